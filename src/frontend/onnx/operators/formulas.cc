#include "frontend/onnx/operators/formulas.h"

#include "ops/reinterpret.h"

namespace camshaft::onnx {

using namespace ops;

namespace {

Value times(Value x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : cast(cast(x, DType::kF64) * factor, x.dtype());
}

}  // namespace

Sizes axes_from(int first, int rank) {
  const Sizes axes = all_axes(rank);
  return {axes.begin() + first, axes.end()};
}

Value take(Value x, int64_t axis, const Dim& position) { return squeeze(slice(x, axis, position, 1), {axis}); }

Value as_scalar(Value x) { return reshape(x, {}); }

Value flatten(Value x) { return reshape(x, {product(x.shape())}); }

Value unflatten(Value x, int64_t axis, const Shape& sizes) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + normalize_axis(axis, x.rank())), sizes.begin(), sizes.end());
  return reshape(x, shape);
}

Value keep_where(Value condition, Value x, double fill) { return where(condition, x, scalar_like(x, fill)); }

Value repeat_entries(Value x, int64_t axis, const Dim& times) {
  axis = normalize_axis(axis, x.rank());
  Shape spread = x.shape();
  spread.insert(spread.begin() + axis + 1, times);
  Shape merged = x.shape();
  merged[axis] = merged[axis] * times;
  return reshape(broadcast_to(unsqueeze(x, {axis + 1}), spread), merged);
}

Value cast_with_text(Value x, DType target) {
  if (x.dtype() == target) return x;
  if (x.dtype() == DType::kString) return parse_numbers(x, target);
  return target == DType::kString ? format_numbers(x) : cast(x, target);
}

Value plus_optional(const Call& call, Value x, size_t position) {
  return call.has_input(position) ? x + call.input(position) : x;
}

Value scaled_product(const Call& call, Value a, Value b) {
  if (call.flag("transA") && a.rank() > 1) a = swap_axes(a, -1, -2);
  if (call.flag("transB") && b.rank() > 1) b = swap_axes(b, -1, -2);
  return times(matmul(a, b), call.real("alpha", 1));
}

Value general_product(const Call& call, Value a, Value b, Value c) {
  if (b.rank() != 2) reject("rank of the second factor: expected 2, got {}", b.rank());
  const Value product = scaled_product(call, a, b);
  const double beta = call.real("beta", 1);
  return c && beta != 0 ? product + broadcast_to(times(c, beta), product.shape()) : product;
}

Value normalize_rows(const Call& call, Value x, int64_t opset, Value (*normalize)(Value, int64_t)) {
  const int axis = call.axis(x.rank(), opset >= 13 || x.rank() < 2 ? -1 : 1);
  if (opset >= 13 || axis == x.rank() - 1) return normalize(x, axis);
  return reshape(normalize(flatten_to_matrix(x, axis), 1), x.shape());
}

}  // namespace camshaft::onnx
