#include "ops/activation.h"

#include "ops/math.h"

namespace camshaft::ops {
namespace {

/// Keeps a factor of 1 out of the graph, where it would hide the usual form of a function from the rules.
Value scaled(Value x, double factor) { return factor == 1 ? x : x * factor; }

Value is_negative(Value x) { return less(x, scalar_like(x, 0.0)); }

Value expm1(Value x) { return elementwise(Fn::kExpm1, {x}); }

}  // namespace

Value parametric_relu(Value x, Value slope) { return where(is_negative(x), x * slope, x); }

Value leaky_relu(Value x, double slope) {
  const Value wide = widen(x);
  return cast(parametric_relu(wide, scalar_like(wide, slope)), x.dtype());
}

Value thresholded_relu(Value x, double threshold) {
  const Value wide = widen(x);
  return where(greater(wide, scalar_like(wide, threshold)), x, scalar_like(x, 0.0));
}

Value elu(Value x, double alpha) { return selu(x, alpha, 1); }

Value selu(Value x, double alpha, double gamma) {
  const Value wide = widen(x);
  return cast(scaled(where(is_negative(wide), scaled(expm1(wide), alpha), wide), gamma), x.dtype());
}

Value celu(Value x, double alpha) {
  const Value wide = widen(x);
  return cast(where(is_negative(wide), scaled(expm1(wide / alpha), alpha), wide), x.dtype());
}

Value softsign(Value x) {
  const Value wide = widen(x);
  return cast(wide / (abs(wide) + 1.0), x.dtype());
}

Value softplus(Value x, double alpha, double beta) {
  const Value wide = scaled(widen(x), beta);
  return cast(scaled(relu(wide) + elementwise(Fn::kLog1p, {exp(-abs(wide))}), alpha), x.dtype());
}

Value scaled_tanh(Value x, double alpha, double beta) {
  return cast(scaled(tanh(scaled(widen(x), beta)), alpha), x.dtype());
}

Value hard_sigmoid(Value x, double alpha, double beta) {
  return cast(clamp(widen(x) * alpha + beta, 0.0, 1.0), x.dtype());
}

Value hard_swish(Value x) {
  const Value wide = widen(x);
  return cast(wide * hard_sigmoid(wide, 1.0 / 6, 0.5), x.dtype());
}

Value swish(Value x, double alpha) {
  const Value wide = widen(x);
  return cast(wide * sigmoid(scaled(wide, alpha)), x.dtype());
}

Value mish(Value x) {
  const Value wide = widen(x);
  return cast(wide * tanh(softplus(wide)), x.dtype());
}

Value shrink(Value x, double threshold, double bias) {
  const Value wide = is_float(x.dtype()) ? widen(x) : cast(x, DType::kF64);
  const Value upper = where(greater(wide, scalar_like(wide, threshold)), wide - bias, scalar_like(wide, 0.0));
  return cast(where(less(wide, scalar_like(wide, -threshold)), wide + bias, upper), x.dtype());
}

}  // namespace camshaft::ops
