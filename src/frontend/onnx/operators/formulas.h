// Formulas that operators of several files build on.
#pragma once

#include "frontend/onnx/call.h"

namespace camshaft::onnx {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The axes from `first` to the last.
Sizes axes_from(int first, int rank);
/// The entry at `position` on `axis`, without that axis.
Value take(Value x, int64_t axis, const Dim& position);
/// The one element of x, with rank 0.
Value as_scalar(Value x);
/// x as a vector.
Value flatten(Value x);
/// x with `axis` replaced by axes of these sizes.
Value unflatten(Value x, int64_t axis, const Shape& sizes);
/// x where `condition` holds, and elsewhere `fill`.
Value keep_where(Value condition, Value x, double fill = 0);
/// x with each entry along `axis` repeated on the spot.
Value repeat_entries(Value x, int64_t axis, const Dim& times);
/// A cast that also reads numbers from strings and writes them as strings.
Value cast_with_text(Value x, DType target);

/// x plus the input at `position`, if there is one.
Value plus_optional(const Call& call, Value x, size_t position);
/// Gemm's product of two matrices, with `transA`, `transB` and `alpha`.
Value scaled_product(const Call& call, Value a, Value b);
/// Gemm as a whole. `c` may be absent.
Value general_product(const Call& call, Value a, Value b, Value c);
/// Softmax's rule before opset 13: everything from `axis` onward is one row for `normalize`.
Value normalize_rows(const Call& call, Value x, int64_t opset, Value (*normalize)(Value, int64_t));

}  // namespace camshaft::onnx
