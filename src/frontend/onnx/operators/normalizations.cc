#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/windows.h"
#include "ops/normalization.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

double epsilon(const Call& call) { return call.real("epsilon", 1e-5F); }

Value per_channel(const Call& call, size_t position) {
  const Value x = call.input(0);
  return along_axis(require_shape(call.input(position), {x.dim(1)}, call.describe_input(position)), 1, x.rank());
}

Values train_batch_norm(const Call& call) {
  const Value x = widen(call.input(0));
  Sizes axes = spatial_axes(x);
  axes.insert(axes.begin(), 0);
  const Value mean = reduce_mean(x, axes, kDropDims);
  const Value centered = x - along_axis(mean, 1, x.rank());
  const Value variance = reduce_mean(centered * centered, axes, kDropDims);
  const double momentum = call.real("momentum", 0.9F);
  const auto blend = [&](Value running, Value fresh) {
    return cast(cast(running, x.dtype()) * momentum + fresh * (1 - momentum), running.dtype());
  };
  return {batch_norm(call.input(0), 1, call.input(1), call.input(2), mean, variance, epsilon(call)),
          blend(call.input(3), mean), blend(call.input(4), variance), mean, variance};
}

Values batch_normalization(const Call& call) {
  if (call.opset() >= 14 ? call.flag("training_mode") : call.has_output(1)) return train_batch_norm(call);
  const Value x = call.input(0);
  // With spatial = 0 each position has statistics of its own, and a vector is a batch of one channel.
  const Value rows = call.flag("spatial", true) && x.rank() > 1 ? x : flatten_to_matrix(x, 1);
  const auto vector = [&](size_t position) { return flatten(call.input(position)); };
  return {reshape(batch_norm(rows, 1, vector(1), vector(2), vector(3), vector(4), epsilon(call)), x.shape())};
}

Value instance_normalization(const Call& call) {
  return layer_norm(call.input(0), spatial_axes(call.input(0)), per_channel(call, 1), per_channel(call, 2),
                    epsilon(call));
}

Value group_normalization(const Call& call) {
  const Value x = call.input(0);
  const int64_t groups = call.count("num_groups");
  // Opset 18 has a scale and a bias to each group, later ones to each channel.
  const auto spread = [&](size_t position) {
    const Value vector = call.input_of_rank(position, 1);
    if (call.opset() >= 21 || vector.dim(0) != groups) return per_channel(call, position);
    return along_axis(repeat_entries(vector, 0, floor_div(x.dim(1), groups)), 1, x.rank());
  };
  return group_norm(x, 1, groups, spread(1), spread(2), epsilon(call));
}

Sizes normalized_axes(const Call& call) { return axes_from(call.axis(call.input(0).rank(), -1), call.input(0).rank()); }

Values layer_normalization(const Call& call) {
  const Value x = call.input(0);
  const Value y = layer_norm(x, normalized_axes(call), call.input(1), call.optional_input(2), epsilon(call));
  if (call.output_count() == 1) return {y};
  const Standardized statistics = standardize(x, normalized_axes(call), epsilon(call));
  const DType stash = call.dtype("stash_type", DType::kF32);
  return {y, cast(statistics.mean, stash), cast(statistics.inverse_deviation, stash)};
}

Value rms_normalization(const Call& call) {
  const Value scale = call.input(1);
  return cast(rms_norm(call.input(0), normalized_axes(call), scale, epsilon(call)), scale.dtype());
}

Value mean_variance_normalization(const Call& call) {
  const Value x = widen(call.input(0));
  const Sizes axes = call.has("axes") ? call.integers("axes") : Sizes{0, 2, 3};
  const Value centered = x - reduce_mean(x, axes, kKeepDims);
  const Value deviation = sqrt(reduce_mean(centered * centered, axes, kKeepDims));
  return cast(centered / (deviation + call.real("epsilon", 1e-9F)), call.input(0).dtype());
}

Value lp_normalization(const Call& call) {
  const Value x = widen(call.input(0));
  const Sizes axes = {call.integer("axis", -1)};
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) reject("attribute 'p': expected 1 or 2, got {}", p);
  // Dividing by the largest first keeps the sum from overflowing or vanishing.
  const Value largest = reduce_max(abs(x), axes, kKeepDims);
  const Value is_zero = equal(largest, scalar_like(x, 0.0));
  const Value unit = x / keep_where(~(is_zero | elementwise(Fn::kIsInf, {largest})), largest, 1);
  const Value norm = p == 1 ? reduce_sum(abs(unit), axes, kKeepDims) : sqrt(reduce_sum(unit * unit, axes, kKeepDims));
  return cast(unit / keep_where(~is_zero, norm, 1), call.input(0).dtype());
}

Value local_response_normalization(const Call& call) {
  const int64_t size = call.count("size");
  return local_response_norm(call.input(0), 1, (size - 1) / 2, size / 2, call.real("bias", 1),
                             call.real("alpha", 1e-4F) / static_cast<double>(size), call.real("beta", 0.75));
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"BatchNormalization", "epsilon is_test momentum spatial training_mode", batch_normalization},
    {"GroupNormalization", "epsilon num_groups stash_type", group_normalization},
    {"InstanceNormalization", "epsilon", instance_normalization},
    {"LRN", "alpha beta bias size", local_response_normalization},
    {"LayerNormalization", "axis epsilon stash_type", layer_normalization},
    {"LpNormalization", "axis p", lp_normalization},
    {"MeanVarianceNormalization", "axes epsilon", mean_variance_normalization},
    {"RMSNormalization", "axis epsilon stash_type", rms_normalization},
    // ONNX Runtime's name for it, which its optimizer puts in the standard domain.
    {"SimplifiedLayerNormalization", "axis epsilon stash_type", rms_normalization},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
