#include "ops/normalization.h"

#include "ops/composite.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/window.h"

namespace camshaft::ops {
namespace {

/// The shift keeps exp finite.
Value shifted(Value x, int64_t axis) { return widen(x) - reduce_max(widen(x), {axis}, kKeepDims); }

const CompositeRegistration kSoftmax("softmax", [](const Node& node) {
  const int64_t axis = node.attributes.integer("axis");
  const Value e = exp(shifted(node.inputs[0], axis));
  return Values{cast(e * (1.0 / reduce_sum(e, {axis}, kKeepDims)), node.types[0].dtype)};
});

Value scale_and_shift(Value normalized, Value scale, Value bias, DType dtype) {
  const Shape shape = normalized.shape();
  if (scale) normalized = normalized * broadcast_to(cast(scale, normalized.dtype()), shape);
  if (bias) normalized = normalized + broadcast_to(cast(bias, normalized.dtype()), shape);
  return cast(normalized, dtype);
}

}  // namespace

Value softmax(Value x, int64_t axis) {
  if (!is_float(x.dtype())) reject("softmax is not defined for {}", to_string(x.dtype()));
  return composite("softmax", {x}, {x.type()}, {{"axis", int64_t{normalize_axis(axis, x.rank())}}})[0];
}

Value log_softmax(Value x, int64_t axis) {
  const Value centred = shifted(x, axis);
  // A largest term is exactly 1. Added to the others it would swallow them, so it is left for log1p to add.
  const Value is_largest = cast(equal(centred, scalar_like(centred, 0.0)), centred.dtype());
  const Value others = reduce_sum(exp(centred) - is_largest, {axis}, kKeepDims);
  const Value excess = others + (reduce_sum(is_largest, {axis}, kKeepDims) - 1.0);
  return cast(centred - elementwise(Fn::kLog1p, {excess}), x.dtype());
}

Standardized standardize(Value x, const Sizes& axes, double epsilon) {
  x = widen(x);
  const Value mean = reduce_mean(x, axes, kKeepDims);
  const Value centred = x - mean;
  const Value inverse_deviation = 1.0 / sqrt(reduce_mean(centred * centred, axes, kKeepDims) + epsilon);
  return {.normalized = centred * inverse_deviation, .mean = mean, .inverse_deviation = inverse_deviation};
}

Value layer_norm(Value x, const Sizes& axes, Value scale, Value bias, double epsilon) {
  return scale_and_shift(standardize(x, axes, epsilon).normalized, scale, bias, x.dtype());
}

Value rms_norm(Value x, const Sizes& axes, Value scale, double epsilon) {
  const Value wide = widen(x);
  return scale_and_shift(wide * (1.0 / sqrt(reduce_mean(wide * wide, axes, kKeepDims) + epsilon)), scale, {},
                         x.dtype());
}

Value group_norm(Value x, int64_t channel_axis, int64_t groups, Value scale, Value bias, double epsilon) {
  const int axis = normalize_axis(channel_axis, x.rank());
  if (groups < 1) reject("groups: expected at least 1, got {}", groups);
  Shape grouped = x.shape();
  grouped[axis] = floor_div(x.dim(axis), groups);
  grouped.insert(grouped.begin() + axis, groups);
  Sizes axes = all_axes(x.rank() + 1);
  std::erase_if(axes, [&](int64_t other) { return other == 0 || other == axis; });
  return scale_and_shift(reshape(standardize(reshape(x, grouped), axes, epsilon).normalized, x.shape()), scale, bias,
                         x.dtype());
}

Value batch_norm(Value x, int64_t channel_axis, Value scale, Value bias, Value mean, Value variance, double epsilon) {
  const Value wide = widen(x);
  const auto per_channel = [&](Value vector) { return along_axis(cast(vector, wide.dtype()), channel_axis, x.rank()); };
  // One multiply-add per element, with factors that fold when they are constants.
  const Value factor = per_channel(scale) / sqrt(per_channel(variance) + epsilon);
  return scale_and_shift(wide, factor, per_channel(bias) - per_channel(mean) * factor, x.dtype());
}

Value local_response_norm(Value x, int64_t channel_axis, int64_t before, int64_t after, double bias, double alpha,
                          double beta) {
  const Value rows = move_axis(widen(x), channel_axis, -1);
  const Value squares = unsqueeze(flatten_to_matrix(rows * rows, rows.rank() - 1), {2});
  const Value sums =
      reshape(pool(Fn::kAdd, squares, {before + after + 1}, {.before = {before}, .after = {after}}), rows.shape());
  return move_axis(cast(rows / pow(bias + alpha * sums, scalar_like(rows, beta)), x.dtype()), -1, channel_axis);
}

Value along_axis(Value vector, int64_t axis, int rank) {
  Shape shape(rank, 1);
  shape[normalize_axis(axis, rank)] = product(vector.shape());
  return reshape(vector, std::move(shape));
}

}  // namespace camshaft::ops
