#include "passes/step_builder.h"

#include <algorithm>

#include "base/convert.h"
#include "ops/math.h"
#include "passes/loop_algebra.h"
#include "passes/view.h"

namespace camshaft {
namespace {

using Kind = Instruction::Kind;

constexpr size_t kMaxFormulaLength = 12;

bool is_empty(const Shape& shape) { return std::ranges::count(shape, Dim(0)) > 0; }

Sizes row_major(const Shape& shape) { return ops::all_axes(static_cast<int>(shape.size())); }

/// Steps along an axis of size 1 are never taken, so they may as well be zero.
Access without_idle_strides(const View& view) {
  Access access = view;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) access.strides[axis] = 0;
  }
  return access;
}

bool is_formula(const Loop& loop, const Buffer& target) {
  const Instruction& store = loop.code.back();
  const bool fills_target = loop.sizes == Shape{target.elements} && store.access.offset == 0 &&
                            (target.elements == 1 || store.access.strides[0] == 1);
  return fills_target && loop.code.size() <= kMaxFormulaLength &&
         std::ranges::none_of(loop.code, [](const Instruction& i) {
           return i.reads_memory() || i.kind == Kind::kReduce ||
                  (i.kind == Kind::kApply && (i.fn > Fn::kSelect || i.fn == Fn::kPow));
         });
}

/// An order of the axes of `shape` that keeps elements as near their neighbours in `view` as it can.
Sizes order_after_reshape(const View& view, const Shape& shape, const Shape& refined) {
  const View fine = reshape(view, refined).value();
  View coarse = dense_view(view.buffer, shape);
  size_t part = refined.size();
  for (size_t axis = shape.size(); axis-- > 0;) {
    int64_t nearest = Dim::kHighest;
    for (Dim covered = 1; covered != shape[axis]; covered = covered * refined[part]) {
      if (fine.strides[--part] != 0) nearest = std::min(nearest, std::abs(fine.strides[part].hint()));
    }
    coarse.strides[axis] = nearest == Dim::kHighest ? 0 : nearest;
  }
  return memory_order(coarse);
}

}  // namespace

View narrowed(View view, size_t axis, const Dim& start, const Dim& size) {
  view.offset = view.offset + start * view.strides[axis];
  view.shape[axis] = size;
  return view;
}

DType StepBuilder::dtype_of(const View& view) const {
  return view.buffer == kPositions ? DType::kI64 : schedule_.buffers[view.buffer].dtype;
}

bool StepBuilder::is_constant(const View& view) const {
  return view.buffer != kPositions && schedule_.buffers[view.buffer].kind == Buffer::Kind::kConstant;
}

View StepBuilder::constant(const Tensor& tensor) {
  const auto [entry, is_new] =
      constants_.try_emplace({tensor.data(), tensor.dtype(), tensor.size()}, schedule_.buffers.size());
  if (is_new) schedule_.buffers.push_back({Buffer::Kind::kConstant, tensor.dtype(), tensor.size(), tensor});
  return dense_view(entry->second, to_shape(tensor.shape()));
}

View StepBuilder::allocate(DType dtype, const Shape& shape) { return allocate(dtype, shape, row_major(shape)); }

View StepBuilder::allocate(DType dtype, const Shape& shape, const Sizes& order) {
  return dense_view(schedule_.add_temporary(dtype, product(shape)), shape, order);
}

int StepBuilder::append(Loop& loop, Instruction instruction) {
  loop.code.push_back(std::move(instruction));
  return static_cast<int>(loop.code.size()) - 1;
}

int StepBuilder::cast(Loop& loop, int value, DType dtype) {
  if (loop.code[value].dtype == dtype) return value;
  return append(loop, {.kind = Kind::kCast, .dtype = dtype, .operands = {value, -1, -1}});
}

int StepBuilder::load(Loop& loop, const View& view) const {
  const Access access = without_idle_strides(view);
  const DType dtype = dtype_of(view);
  if (view.buffer == kPositions) return append(loop, {.kind = Kind::kIndex, .dtype = dtype, .access = access});
  if (const auto formula = formulas_.find(view.buffer); formula != formulas_.end()) {
    const int base = static_cast<int>(loop.code.size());
    for (Instruction instruction : formula->second.code) {
      for (int& operand : instruction.operands) operand += operand < 0 ? 0 : base;
      if (instruction.kind == Kind::kStore) return instruction.operands[0];
      if (instruction.kind == Kind::kIndex) {
        const Dim step = instruction.access.strides[0];
        instruction.access = {kPositions, access.strides, instruction.access.offset + step * access.offset};
        for (Dim& stride : instruction.access.strides) stride = stride * step;
      }
      append(loop, std::move(instruction));
    }
  }
  const Tensor& tensor = schedule_.buffers[view.buffer].constant;
  const bool is_uniform = std::ranges::count(access.strides, Dim(0)) == std::ssize(access.strides);
  if (!is_uniform || !access.offset.is_constant() || access.offset.value() < 0 ||
      access.offset.value() >= tensor.size()) {
    return append(loop, {.kind = Kind::kLoad, .dtype = dtype, .access = access});
  }
  Instruction literal{.kind = Kind::kLiteral, .dtype = dtype};
  const void* element = static_cast<const std::byte*>(tensor.data()) + access.offset.value() * element_size(dtype);
  if (is_float(dtype)) convert(element, dtype, &literal.real, DType::kF64, 1);
  else convert(element, dtype, &literal.integer, DType::kI64, 1);
  return append(loop, literal);
}

void StepBuilder::store(Loop loop, int value, const Access& target) {
  if (is_empty(Shape(loop.sizes.begin(), loop.sizes.end() - loop.inner_axes))) return;
  const Buffer& buffer = schedule_.buffers[target.buffer];
  append(loop, {.kind = Kind::kStore, .dtype = buffer.dtype, .operands = {value, -1, -1}, .access = target});
  normalize(loop);
  if (is_formula(loop, buffer)) formulas_[target.buffer] = loop;
  add({.loop = std::move(loop)});
}

void StepBuilder::copy(const View& source, const View& target, bool is_alias_copy) {
  if (is_empty(target.shape)) return;
  Loop loop{.sizes = target.shape};
  const int value = load(loop, source);
  store(std::move(loop), value, target);
  schedule_.steps.back().is_alias_copy = is_alias_copy;
}

View StepBuilder::add_with_epilogue(Step step, DType dtype, const Shape& result_shape) {
  View result = allocate(dtype, result_shape);
  if (is_empty(result_shape)) return result;
  step.result_shape = result_shape;
  step.loop = {.sizes = result_shape, .inner_axes = result_shape.empty() ? 0 : 1};
  append(step.loop, {.kind = Kind::kResult, .dtype = dtype, .access = {kPositions, result.strides, 0}});
  append(step.loop, {.kind = Kind::kStore, .dtype = dtype, .operands = {0, -1, -1}, .access = result});
  normalize(step.loop);
  add(std::move(step));
  return result;
}

void StepBuilder::add(Step step) {
  for (const View& output : step.outputs) formulas_.erase(output.buffer);
  if (origin_ != nullptr) step.origins.push_back(origin_);
  schedule_.steps.push_back(std::move(step));
}

View StepBuilder::copied(const View& view) { return copied(view, row_major(view.shape)); }

View StepBuilder::copied(const View& view, const Sizes& order) {
  View target = allocate(dtype_of(view), view.shape, order);
  copy(view, target);
  return target;
}

View StepBuilder::copied_once(const View& view, size_t leading_axes) {
  View distinct = view;
  for (size_t axis = 0; axis < leading_axes; ++axis) {
    if (view.strides[axis] == 0)
      distinct.shape[axis] = is_constant(view) || view.buffer == kPositions ? 1 : min(view.shape[axis], 1);
  }
  const std::optional<Sizes> shape = constant_sizes(distinct.shape);
  const std::optional<Sizes> strides = constant_sizes(view.strides);
  const bool is_known = is_constant(view) && shape && strides && view.offset.is_constant() &&
                        element_count(*shape) <= schedule_.buffers[view.buffer].constant.size();
  View copy =
      is_known
          ? constant(gather_strided(schedule_.buffers[view.buffer].constant, *shape, *strides, view.offset.value()))
          : copied(distinct);
  for (size_t axis = 0; axis < leading_axes; ++axis) {
    if (view.strides[axis] == 0) copy.strides[axis] = 0;
  }
  return {copy, view.shape};
}

View StepBuilder::in_memory(const View& view) {
  if (view.buffer != kPositions) return view;
  return {without_idle_strides(copied_once(view, view.shape.size())), view.shape};
}

View StepBuilder::dense(const View& view) {
  if (view.buffer == kPositions || !is_dense(view)) return copied(view);
  return {{view.buffer, dense_strides(view.shape), view.offset}, view.shape};
}

View StepBuilder::reshaped(const View& view, const Shape& shape) {
  if (std::optional<View> direct = reshape(view, shape)) return *std::move(direct);
  const std::optional<Shape> refined = common_refinement(view.shape, shape);
  if (!refined) return reshape(copied(view), shape).value();
  View target = allocate(dtype_of(view), shape, order_after_reshape(view, shape, *refined));
  copy(reshape(view, *refined).value(), reshape(target, *refined).value());
  return target;
}

View StepBuilder::with_unit_stride(const View& view) {
  View result = in_memory(view);
  if (view.shape.empty()) return result;
  if (view.shape.back() == 1) result.strides.back() = 1;
  return result.strides.back() == 1 ? result : copied_once(view, view.shape.size() - 1);
}

View StepBuilder::with_even_pixels(const View& view) {
  const Dim& channels = view.shape.back();
  const Dim pixels = product(std::span(view.shape).first(view.shape.size() - 1));
  const std::optional<View> rows = reshape(view, {pixels, channels});
  if (!rows || view.buffer == kPositions || (channels != 1 && rows->strides[1] != 1)) return copied(view);
  const Dim pitch = pixels == 1 ? channels : rows->strides[0];
  if (pitch == 0 || (pitch - channels).lower() < 0) return copied(view);
  Shape spaced = view.shape;
  spaced.back() = pitch;
  return {{view.buffer, dense_strides(spaced), view.offset}, view.shape};
}

View StepBuilder::padded(const View& view, const Shape& before, const Shape& after, const View& fill) {
  Shape shape = view.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = before[axis] + shape[axis] + after[axis];
  if (shape == view.shape) return view;
  View whole = allocate(dtype_of(view), shape, memory_order(view));
  View inside = whole;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (const View& border :
         {narrowed(inside, axis, 0, before[axis]), narrowed(inside, axis, shape[axis] - after[axis], after[axis])}) {
      copy({{fill.buffer, Shape(shape.size(), 0), fill.offset}, border.shape}, border);
    }
    inside = narrowed(inside, axis, before[axis], view.shape[axis]);
  }
  copy(view, inside);
  return whole;
}

}  // namespace camshaft
