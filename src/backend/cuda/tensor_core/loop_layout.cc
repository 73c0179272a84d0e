#include "backend/cuda/tensor_core/loop_layout.h"

#include <algorithm>

namespace camshaft::cuda {
namespace {

using Kind = Instruction::Kind;

/// Makes two axes of one, the second of size `inner`.
void split_axis(Loop& loop, size_t axis, const Dim& outer, const Dim& inner) {
  loop.sizes[axis] = inner;
  loop.sizes.insert(loop.sizes.begin() + axis, outer);
  for (Instruction& op : loop.code) {
    Shape& strides = op.access.strides;
    if (op.has_access()) strides.insert(strides.begin() + axis, strides[axis] * inner);
  }
}

/// Moves an axis to a later position.
void move_axis(Loop& loop, size_t from, size_t to) {
  const auto move = [&](Shape& dims) {
    std::rotate(dims.begin() + from, dims.begin() + from + 1, dims.begin() + to + 1);
  };
  move(loop.sizes);
  for (Instruction& op : loop.code) {
    if (op.has_access()) move(op.access.strides);
  }
}

}  // namespace

Shape row_major_strides(std::span<const Dim> shape, const Dim& unit) {
  Shape strides(shape.size(), unit);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

bool is_row_major(const Loop& loop, const Access& access) {
  const Shape dense = row_major_strides(loop.sizes);
  for (size_t axis = 0; axis < dense.size(); ++axis) {
    if (loop.sizes[axis] != Dim(1) && access.strides[axis] != dense[axis]) return false;
  }
  return access.offset == Dim(0);
}

Loop copy_loop(const View& source, const Access& target, DType dtype) {
  return {.sizes = source.shape,
          .code = {{.kind = Kind::kLoad, .dtype = dtype, .access = source},
                   {.kind = Kind::kStore, .dtype = dtype, .operands = {0, -1, -1}, .access = target}}};
}

std::vector<int> accesses_to(const Loop& loop, Kind kind, BufferId buffer) {
  std::vector<int> found;
  for (int i = 0; i < std::ssize(loop.code); ++i) {
    if (loop.code[i].kind == kind && loop.code[i].access.buffer == buffer) found.push_back(i);
  }
  return found;
}

std::optional<Loop> as_epilogue(Loop loop, int leader, int64_t columns) {
  // An axis of size 1 stays in front, so that there is an outer one.
  split_axis(loop, 0, 1, Dim(loop.sizes[0]));
  loop.inner_axes = 0;
  Dim covered = 1;
  for (size_t placed = 0;; ++placed) {
    if (covered == Dim(columns) && loop.inner_axes == 0) loop.inner_axes = static_cast<int>(placed);
    const Shape& strides = loop.code[leader].access.strides;
    const size_t open = loop.sizes.size() - placed;
    size_t axis = 0;
    while (axis < open && (loop.sizes[axis] == Dim(1) || strides[axis] != covered)) ++axis;
    if (axis == open) break;
    const std::optional<Dim> rest = exact_div(columns, covered);
    const std::optional<Dim> outer = rest && loop.inner_axes == 0 ? exact_div(loop.sizes[axis], *rest) : std::nullopt;
    if (outer && *outer != Dim(1)) split_axis(loop, axis++, *outer, *rest);
    covered = covered * loop.sizes[axis];
    move_axis(loop, axis, loop.sizes.size() - placed - 1);
  }
  if (loop.inner_axes == 0 || !is_row_major(loop, loop.code[leader].access)) return std::nullopt;
  return loop;
}

std::optional<View> source_of_copy(const Loop& copy, const View& view) {
  if (copy.code.size() != 2 || copy.code[0].kind != Kind::kLoad || copy.code[1].kind != Kind::kStore)
    return std::nullopt;
  const Access& from = copy.code[0].access;
  const Access& to = copy.code[1].access;
  if (to.buffer != view.buffer || to.offset != view.offset) return std::nullopt;

  // Each axis of the view takes the next part of one of the copy's.
  View source = {{from.buffer, Shape(view.shape.size()), from.offset}, view.shape};
  Shape used(copy.sizes.size(), 1);
  for (size_t i = view.shape.size(); i-- > 0;) {
    if (view.shape[i] == Dim(1)) continue;
    const auto fits = [&](size_t axis) {
      return used[axis] != copy.sizes[axis] && to.strides[axis] * used[axis] == view.strides[i];
    };
    size_t axis = 0;
    while (axis < used.size() && !fits(axis)) ++axis;
    if (axis == used.size()) return std::nullopt;
    source.strides[i] = from.strides[axis] * used[axis];
    used[axis] = used[axis] * view.shape[i];
  }
  return used == copy.sizes ? std::optional(source) : std::nullopt;
}

}  // namespace camshaft::cuda
