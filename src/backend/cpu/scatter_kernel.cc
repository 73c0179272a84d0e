#include <algorithm>

#include "backend/cpu/index_position.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/tile_program.h"
#include "backend/cpu/view_ref.h"
#include "base/convert.h"
#include "base/scalar_math.h"
#include "reference/evaluator.h"

namespace camshaft::cpu {
namespace {

/// One row of updates, each with its own index.
struct ElementUpdates {
  Block indices;
  Block updates;
  Block target;
  int64_t count;
  /// Of the target's indexed axis; the stride is in bytes.
  int64_t size;
  int64_t stride;
  bool wraps;
};

/// Makes the updates from `column` on, up to the first whose int64 index is out of range. Returns where it stopped.
template <class T, T (*kCombine)(T, T)>
int64_t update_elements(const ElementUpdates row, int64_t column) {
  for (; column < row.count; ++column) {
    const int64_t position = index_position(row.indices.at<int64_t>(0, column), row.size, row.wraps);
    if (position < 0) break;
    T& element = *reinterpret_cast<T*>(&row.target.at<std::byte>(0, column) + position * row.stride);
    element = kCombine(element, row.updates.at<T>(0, column));
  }
  return column;
}

template <class T>
T replace(T /*old*/, T update) {
  return update;
}

using ElementFunction = int64_t (*)(ElementUpdates, int64_t);

/// Null for all but the usual types.
ElementFunction find_element_function(DType dtype, std::optional<Fn> combine) {
  if (!combine && element_size(dtype) == 4) return update_elements<uint32_t, replace>;
  if (!combine && element_size(dtype) == 8 && !is_complex(dtype)) return update_elements<uint64_t, replace>;
  if (combine == Fn::kAdd && dtype == DType::kI64) return update_elements<int64_t, scalar::add>;
  if (combine == Fn::kAdd && dtype == DType::kF32) return update_elements<float, scalar::add>;
  if (combine == Fn::kMin && dtype == DType::kF32) return update_elements<float, scalar::min>;
  return combine == Fn::kMax && dtype == DType::kF32 ? update_elements<float, scalar::max> : nullptr;
}

/// Works on one thread and in row-major order, since the order of updates to one element matters. Where the index is
/// the same along the last axis, it moves runs of elements at once.
class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(const Step& step, const CompileContext& context)
      : indices_(step.inputs[0], context),
        updates_(step.inputs[1], context),
        target_(step.outputs[0], context),
        origin_(step.node->origin),
        computing_(computing_type(target_.dtype)),
        copy_(find_copy(updates_.element_bytes)) {
    const Attributes& attributes = step.node->attributes;
    axis_ = static_cast<int>(attributes.integer("axis"));
    wraps_ = attributes.flag("wraps");
    ignores_bad_indices_ = static_cast<IndexPolicy>(attributes.integer("out_of_range")) == IndexPolicy::kIgnore;
    const bool combines = attributes.flag("combines");
    if (indices_.dtype == DType::kI64)
      update_elements_ = find_element_function(target_.dtype, combines ? std::optional(step.node->fn) : std::nullopt);
    if (!combines) return;
    combine_ = find_map(step.node->fn, computing_);
    if (computing_ == target_.dtype) return;
    widen_ = find_conversion(target_.dtype, computing_);
    narrow_ = find_conversion(computing_, target_.dtype);
  }

  void run(const Frame& frame) const override {
    const int last = updates_.rank() - 1;
    LoopIndex index;
    int64_t rows = 1;
    for (int axis = 0; axis < last; ++axis) {
      rows *= updates_.size(frame, axis);
      index[axis] = 0;
    }
    if (updates_.size(frame, last) == 0) return;
    for (; rows > 0; --rows) {
      scatter_row(frame, index);
      for (int axis = last; axis-- > 0 && ++index[axis] == updates_.size(frame, axis);) index[axis] = 0;
    }
  }

 private:
  static constexpr int64_t kChunk = 256;

  int64_t read_index(const std::byte* element) const {
    if (indices_.dtype == DType::kI64) return *reinterpret_cast<const int64_t*>(element);
    if (indices_.dtype == DType::kI32) return *reinterpret_cast<const int32_t*>(element);
    int64_t index = 0;
    convert(element, indices_.dtype, &index, DType::kI64, 1);
    return index;
  }

  void scatter_row(const Frame& frame, const LoopIndex& index) const {
    const int last = updates_.rank() - 1;
    const auto row_of = [&](const ViewRef& view, int skipped_axis) {
      int64_t position = 0;
      for (int axis = 0; axis < last; ++axis)
        position += axis == skipped_axis ? 0 : index[axis] * view.stride(frame, axis);
      return Block{view.element(frame, position), 0,
                   skipped_axis == last ? 0 : view.stride(frame, last) * view.element_bytes};
    };
    const Block indices = row_of(indices_, -1);
    const Block updates = row_of(updates_, -1);
    const Block target = row_of(target_, axis_);
    const int64_t size = target_.size(frame, axis_);
    const int64_t stride = target_.stride(frame, axis_) * target_.element_bytes;
    const int64_t columns = updates_.size(frame, last);
    const int64_t run = indices.column_stride == 0 && axis_ != last ? kChunk : 1;
    for (int64_t column = 0; column < columns; column += run) {
      if (run == 1 && update_elements_ != nullptr) {
        column = update_elements_({indices, updates, target, columns, size, stride, wraps_}, column);
        if (column == columns) return;
      }
      const int64_t given = read_index(&indices.at<std::byte>(0, column));
      const int64_t position = index_position(given, size, wraps_);
      if (position < 0) {
        if (ignores_bad_indices_) continue;
        reference::fail_index(origin_, given, size);
      }
      update({&updates.at<std::byte>(0, column), 0, updates.column_stride},
             {&target.at<std::byte>(0, column) + position * stride, 0, target_.element_bytes},
             std::min(run, columns - column));
    }
  }

  void update(const Block& updates, const Block& target, int64_t count) const {
    if (combine_ == nullptr) return copy_(updates, target, 1, count);
    std::array<std::array<uint64_t, kChunk>, 3> buffers;
    const auto buffer = [&](int which, size_t bytes) {
      return Block{reinterpret_cast<std::byte*>(buffers[which].data()), 0, static_cast<int64_t>(bytes)};
    };
    const Block dense = buffer(0, target_.element_bytes);
    copy_(updates, dense, 1, count);
    if (widen_ == nullptr) return combine_({1, count, target, {target, dense}});
    const Block old_values = buffer(1, element_size(computing_));
    const Block new_values = buffer(2, element_size(computing_));
    widen_({1, count, old_values, {target}, target_.dtype, computing_});
    widen_({1, count, new_values, {dense}, target_.dtype, computing_});
    combine_({1, count, old_values, {old_values, new_values}});
    narrow_({1, count, target, {old_values}, computing_, target_.dtype});
  }

  ViewRef indices_;
  ViewRef updates_;
  ViewRef target_;
  const Origin* origin_;
  DType computing_;
  CopyFunction copy_;
  ElementFunction update_elements_ = nullptr;
  MapFunction combine_ = nullptr;
  MapFunction widen_ = nullptr;
  MapFunction narrow_ = nullptr;
  int axis_ = 0;
  bool wraps_ = false;
  bool ignores_bad_indices_ = false;
};

}  // namespace

std::unique_ptr<Kernel> make_scatter_kernel(const Step& step, const CompileContext& context) {
  return std::make_unique<ScatterKernel>(step, context);
}

}  // namespace camshaft::cpu
