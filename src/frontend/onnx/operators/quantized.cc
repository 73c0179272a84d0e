#include "frontend/onnx/operators/quantized.h"

#include "frontend/onnx/operators/formulas.h"
#include "ops/quantization.h"

namespace camshaft::onnx {

using namespace ops;

namespace {

Value per_column(Value parameter) {
  return parameter && product(parameter.shape()) == Dim(1) ? as_scalar(parameter) : parameter;
}

Value per_row(Value parameter) {
  parameter = per_column(parameter);
  return parameter && parameter.rank() == 1 ? unsqueeze(parameter, {1}) : parameter;
}

}  // namespace

Value real_input(const Call& call, size_t position) {
  return dequantize(call.input(position), {as_scalar(call.input(position + 1)), call.optional_input(position + 2)},
                    DType::kF32);
}

Value requantize(const Call& call, Value x, size_t position, DType fallback) {
  const Value zero_point = call.optional_input(position + 1);
  return quantize(x, {cast(as_scalar(call.input(position)), DType::kF32), zero_point},
                  zero_point ? zero_point.dtype() : fallback);
}

Value whole_product(const QuantizedFactor& a, const QuantizedFactor& b) {
  return integer_matmul(a.codes, b.codes, per_row(a.zero_point), per_column(b.zero_point));
}

Value real_product(const QuantizedFactor& a, const QuantizedFactor& b, Value bias) {
  const Value scale = cast(per_row(a.scale), DType::kF32) * cast(per_column(b.scale), DType::kF32);
  if (is_float(a.codes.dtype()) || is_float(b.codes.dtype())) {
    const auto centered = [](Value codes, Value zero) { return zero ? widen(codes) - widen(zero) : widen(codes); };
    return matmul(centered(a.codes, per_row(a.zero_point)), centered(b.codes, per_column(b.zero_point))) * scale;
  }
  return cast(bias ? whole_product(a, b) + bias : whole_product(a, b), DType::kF32) * scale;
}

QuantizedFactor quantize_dynamically(Value x) {
  const Quantization fitted = fit_uint8(x);
  return {quantize(x, fitted, DType::kU8), fitted.scale, fitted.zero_point};
}

}  // namespace camshaft::onnx
