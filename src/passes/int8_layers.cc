#include "passes/int8_layers.h"

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "passes/lowering.h"

namespace camshaft {
namespace {

constexpr int64_t kLeastDepth = 32;
// Inputs that were not among the samples reach a little further.
constexpr double kHeadroom = 1.05;
constexpr double kLargestWeightCode = 127;

/// The weights as [outputs, taps..., channels].
Tensor filters_of(const Node& layer) {
  const Tensor weights = ops::known_value(layer.inputs[1]).value();
  if (layer.op == Op::kConv) return weights.clone();
  const Sizes& shape = weights.shape();
  return gather_strided(weights, {shape[1], shape[0]}, {1, shape[1]}, 0);
}

/// Calls `visit(output, channel, weight, position)`.
template <class Visit>
void for_each_weight(const Tensor& filters, Visit visit) {
  const std::span<const float> weights = filters.values<float>();
  const size_t channels = filters.shape().back();
  const size_t per_output = weights.size() / filters.shape()[0];
  for (size_t start = 0; start < weights.size(); start += channels) {
    for (size_t channel = 0; channel < channels; ++channel)
      visit(start / per_output, channel, weights[start + channel], start + channel);
  }
}

std::vector<double> weight_scales(const Tensor& filters, const InputCoding& coding) {
  std::vector<double> scales(filters.shape()[0], std::numeric_limits<float>::min());
  for_each_weight(filters, [&](size_t output, size_t channel, float weight, size_t /*position*/) {
    scales[output] = std::max(scales[output], std::abs(weight * coding.step[channel]) * (1 / kLargestWeightCode));
  });
  return scales;
}

/// Proportional to the variance that rounding adds to the layer's outputs.
double rounding_noise(const Tensor& filters, const ChannelStatistics& input, const InputCoding& coding) {
  double from_inputs = 0;
  for_each_weight(filters, [&](size_t /*output*/, size_t channel, float weight, size_t /*position*/) {
    from_inputs += weight * coding.step[channel] * weight * coding.step[channel];
  });
  double code_variance = 0;
  for (size_t channel = 0; channel < input.channels(); ++channel)
    code_variance += input.variance(channel) / std::pow(coding.step[channel], 2);
  double from_weights = 0;
  for (const double scale : weight_scales(filters, coding)) from_weights += scale * scale * code_variance;
  const int64_t taps = filters.size() / filters.shape()[0] / filters.shape().back();
  return from_inputs + from_weights * static_cast<double>(taps);
}

/// A few observations understate a channel's range, so it is then taken from their spread.
ChannelStatistics with_likely_range(ChannelStatistics input) {
  constexpr double kManyObservations = 2000;
  constexpr double kDeviations = 4.5;
  const bool is_signed = std::ranges::min(input.lowest) < 0;
  for (size_t channel = 0; channel < input.channels() && input.count < kManyObservations; ++channel) {
    const double reach = kDeviations * std::sqrt(input.variance(channel));
    input.highest[channel] = std::max(input.highest[channel], input.mean(channel) + reach);
    if (is_signed) input.lowest[channel] = std::min(input.lowest[channel], input.mean(channel) - reach);
  }
  return input;
}

/// With `evenness` 0 all channels share the step of the widest; with 1 each would have its own.
InputCoding coding_with(const ChannelStatistics& input, bool keeps_zero, double evenness) {
  const bool is_signed = std::ranges::min(input.lowest) < 0;
  InputCoding coding{.zero = keeps_zero && is_signed ? 128 : 0};
  std::vector<double> ranges;
  for (size_t channel = 0; channel < input.channels(); ++channel) {
    const double reach = std::max(std::abs(input.lowest[channel]), std::abs(input.highest[channel]));
    ranges.push_back(!is_signed ? reach : keeps_zero ? 2 * reach : input.highest[channel] - input.lowest[channel]);
  }
  const double widest = std::max(std::ranges::max(ranges), 1e-20);
  for (size_t channel = 0; channel < ranges.size(); ++channel) {
    // A channel that the samples left nearly still may yet move.
    const double step = kHeadroom * widest * std::pow(std::max(ranges[channel] / widest, 1e-2), evenness) / 254;
    const double middle = (input.lowest[channel] + input.highest[channel]) / 2;
    coding.step.push_back(step);
    coding.origin.push_back(is_signed && !keeps_zero ? step * (std::rint(middle / step) - 128) : 0);
  }
  return coding;
}

Value float_vector(Module& module, const std::vector<double>& values) {
  return ops::constant(module, from_doubles(DType::kF32, {std::ssize(values)}, values));
}

Value plus_unless_zero(Value x, const std::vector<double>& terms) {
  return std::ranges::count(terms, 0.0) == std::ssize(terms) ? x : x + float_vector(x.module(), terms);
}

Value centered(Value codes, const InputCoding& coding) {
  const Value numbers = ops::cast(codes, DType::kF32);
  return coding.zero == 0 ? numbers : numbers - coding.zero;
}

}  // namespace

bool can_quantize(const Node& node) {
  const bool is_dense = node.op == Op::kMatMul ? node.inputs[1].rank() == 2
                                               : node.op == Op::kConv && node.attributes.integer("groups") == 1;
  if (!is_dense || node.types[0].dtype != DType::kF32) return false;
  const std::optional<Tensor> weights =
      is_free_to_recompute(node.inputs[1]) ? ops::known_value(node.inputs[1]) : std::nullopt;
  return weights && weights->size() > 0 && weights->size() / node.types[0].shape.back().value() >= kLeastDepth;
}

Value ChannelStatistics::measure(Value x) {
  const Sizes axes = ops::all_axes(x.rank() - 1);
  const Value wide = ops::cast(x, DType::kF64);
  const Value count = ops::scalar_like(wide, product(std::span(x.shape()).first(axes.size())));
  return ops::stack({ops::reduce(Fn::kMin, wide, axes, ops::kDropDims), ops::reduce_max(wide, axes, ops::kDropDims),
                     ops::reduce_sum(wide, axes, ops::kDropDims), ops::reduce_sum(wide * wide, axes, ops::kDropDims),
                     ops::broadcast_to(count, {x.dim(-1)})},
                    0);
}

void ChannelStatistics::add(const Tensor& measured) {
  const std::span<const double> rows = measured.values<double>();
  const size_t width = measured.shape().back();
  lowest.resize(width, std::numeric_limits<double>::infinity());
  highest.resize(width, -std::numeric_limits<double>::infinity());
  sum.resize(width);
  squares.resize(width);
  for (size_t channel = 0; channel < width; ++channel) {
    lowest[channel] = std::min(lowest[channel], rows[channel]);
    highest[channel] = std::max(highest[channel], rows[width + channel]);
    sum[channel] += rows[2 * width + channel];
    squares[channel] += rows[3 * width + channel];
  }
  count += rows.back();
}

double ChannelStatistics::variance(size_t channel) const {
  return std::max(squares[channel] / count - mean(channel) * mean(channel), 0.0);
}

std::optional<InputCoding> choose_coding(const ChannelStatistics& input, const std::vector<const Node*>& readers) {
  if (input.count == 0 || !std::ranges::all_of(input.squares, [](double value) { return std::isfinite(value); }))
    return std::nullopt;
  // The padding of a convolution must stand for zero in every channel.
  const bool keeps_zero = std::ranges::count(readers, Op::kConv, &Node::op) > 0;
  std::vector<Tensor> filters;
  for (const Node* reader : readers) filters.push_back(filters_of(*reader));
  std::optional<InputCoding> best;
  double least_noise = std::numeric_limits<double>::infinity();
  for (const double evenness : {0.0, 0.25, 0.5, 0.75}) {
    InputCoding coding = coding_with(with_likely_range(input), keeps_zero, evenness);
    double noise = 0;
    for (const Tensor& weights : filters) noise += rounding_noise(weights, input, coding);
    if (noise < least_noise) best = std::move(coding);
    least_noise = std::min(least_noise, noise);
  }
  return best;
}

QuantizedWeights quantize_weights(const Node& layer, const ChannelStatistics& input, const InputCoding& coding) {
  const Tensor filters = filters_of(layer);
  const std::vector<double> scales = weight_scales(filters, coding);
  const Tensor codes = Tensor::uninitialized(DType::kI8, filters.shape());
  const std::span<int8_t> code_values = codes.values<int8_t>();
  std::vector<double> bias(scales.size());
  for_each_weight(filters, [&](size_t output, size_t channel, float weight, size_t position) {
    const double code = std::rint(weight * coding.step[channel] / scales[output]);
    code_values[position] = static_cast<int8_t>(code);
    const double mean = input.mean(channel);
    bias[output] += weight * mean - code * scales[output] * (mean - coding.origin[channel]) / coding.step[channel];
  });
  return {codes, from_doubles(DType::kF32, {std::ssize(scales)}, scales),
          from_doubles(DType::kF32, {std::ssize(bias)}, bias)};
}

Value encode_input(Value x, const InputCoding& coding, bool pools_codes) {
  if (pools_codes && x.is(Op::kWindow) && x.node().fn == Fn::kMax) {
    Node pool = x.node();
    pool.inputs = {encode_input(x.input(0), coding, false)};
    return ops::emit(x.module(), std::move(pool));
  }
  std::vector<double> factors;
  std::vector<double> shifts;
  for (size_t channel = 0; channel < coding.step.size(); ++channel) {
    factors.push_back(1 / coding.step[channel]);
    shifts.push_back(coding.zero - coding.origin[channel] / coding.step[channel]);
  }
  const Value scaled = plus_unless_zero(x * float_vector(x.module(), factors), shifts);
  return ops::cast(ops::clamp(ops::round(scaled), 0, 255), DType::kU8);
}

Value decode_input(Value codes, const InputCoding& coding) {
  return plus_unless_zero(centered(codes, coding) * float_vector(codes.module(), coding.step), coding.origin);
}

Value quantized_layer(const Node& layer, Value codes, const InputCoding& coding, const QuantizedWeights& weights) {
  Module& module = codes.module();
  // The steps are in the weights. Any factor but 1, which would be dropped, marks the codes as dequantized.
  const Value input = centered(codes, coding) * 0.5;
  Shape per_output(weights.codes.rank(), 1);
  per_output[0] = weights.scales.size();
  std::vector<double> scales = to_doubles(weights.scales);
  for (double& scale : scales) scale *= 2;
  const Value filters = ops::cast(ops::constant(module, weights.codes), DType::kF32) *
                        ops::reshape(float_vector(module, scales), per_output);
  Node product = layer;
  product.inputs = {input, layer.op == Op::kConv ? filters : ops::swap_axes(filters, 0, 1)};
  return ops::emit(module, std::move(product)) + ops::constant(module, weights.bias);
}

}  // namespace camshaft
