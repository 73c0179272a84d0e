// What the quantized operators of all domains share.
#pragma once

#include "frontend/onnx/call.h"

namespace camshaft::onnx {

/// The float32 tensor that the input at `position` stands for, with its scale and zero point in the next two inputs.
Value real_input(const Call& call, size_t position);
/// x quantized by the scale at `position` and the zero point after it, to that one's type or else to `fallback`.
Value requantize(const Call& call, Value x, size_t position, DType fallback);

/// A factor of a matrix product. The scale and zero point have one element, or one to each row of the first factor or
/// column of the second.
struct QuantizedFactor {
  Value codes;
  Value scale;
  Value zero_point;
};
/// The int32 product of the two, less their zero points.
Value whole_product(const QuantizedFactor& a, const QuantizedFactor& b);
/// In float32, with an optional int32 `bias` added before scaling.
Value real_product(const QuantizedFactor& a, const QuantizedFactor& b, Value bias = {});
/// A float tensor quantized over its own range.
QuantizedFactor quantize_dynamically(Value x);

}  // namespace camshaft::onnx
