// Operations that move elements without computing. Reshapes, transposes, slices and broadcasts cost nothing at run
// time, so build freely on them. Every axis argument may be negative.
#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

Value reshape(Value x, Shape shape);
/// As ONNX and TensorFlow spell it: one size may be -1, and with `zero_copies` a 0 takes x's size at that position.
Value reshape_inferring(Value x, Shape shape, bool zero_copies);
/// [product of the sizes before `axis`, product of the rest].
Value flatten_to_matrix(Value x, int axis);
/// `axes` are positions in the result.
Value unsqueeze(Value x, const Sizes& axes);
Value squeeze(Value x, const Sizes& axes);
/// Adds leading axes of size 1.
Value raise_rank(Value x, int rank);

Value transpose(Value x, const Sizes& order);
Value move_axis(Value x, int64_t from, int64_t to);
Value swap_axes(Value x, int64_t a, int64_t b);

/// The shape that NumPy broadcasts the two to.
Shape broadcast_shapes(const Shape& a, const Shape& b);
Value broadcast_to(Value x, const Shape& shape);
Value tile(Value x, const Shape& repeats);

/// result[i] = x[start + i * step] for i below `size`. The range is checked.
Value slice(Value x, int64_t axis, const Dim& start, const Dim& size, const Dim& step = 1);
/// Python's x[start:end:step]: negative bounds count from the end, and all are clamped. Dim::kHighest and Dim::kLowest
/// stand for an open end.
Value slice_range(Value x, int64_t axis, const Dim& start, const Dim& end, int64_t step = 1);
Value reverse(Value x, int64_t axis);
Values split(Value x, int64_t axis, const Shape& sizes);
Values split_evenly(Value x, int64_t axis, int64_t parts);
Value concat(const Values& parts, int64_t axis);
Value stack(const Values& parts, int64_t axis);

enum class PadMode : uint8_t {
  kConstant,
  kEdge,
  kReflect,    ///< 2 1 | 0 1 2
  kSymmetric,  ///< 1 0 | 0 1 2
  kWrap,
};
/// Amounts are per axis; negative ones crop. `fill` has one element, and is zero if absent.
Value pad(Value x, const Shape& before, const Shape& after, PadMode mode = PadMode::kConstant, Value fill = {});
/// Maps any integer position into 0..size-1 as that mode of padding (not kConstant) does.
Value fold_index(Value index, const Dim& size, PadMode mode);

struct Indexing {
  IndexPolicy out_of_range = IndexPolicy::kError;
  /// -n..-1 count from the end.
  bool wraps = true;
};
/// NumPy's take: `axis` is replaced by the axes of `indices`.
Value gather(Value data, Value indices, int64_t axis, Indexing indexing = {});
/// NumPy's take_along_axis: one rank, and off the axis the sizes are equal or a constant 1.
Value gather_along(Value data, Value indices, int64_t axis, Indexing indexing = {});
/// The last axis of `indices` holds positions in the axes of `data` after `batch_axes`.
Value gather_nd(Value data, Value indices, int batch_axes = 0, Indexing indexing = {});
/// The inverse of gather_along. `indices` broadcast to `updates`, whose sizes off the axis are those of `data`.
/// `combine` (add, mul, min or max) merges with the old value.
Value scatter_along(Value data, Value indices, Value updates, int64_t axis, std::optional<Fn> combine = {},
                    Indexing indexing = {});
Value scatter_nd(Value data, Value indices, Value updates, std::optional<Fn> combine = {}, Indexing indexing = {});

}  // namespace camshaft::ops
