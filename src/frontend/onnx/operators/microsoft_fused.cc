// Operators that ONNX Runtime's optimizer writes in place of several standard ones.
#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/windows.h"
#include "ops/activation.h"
#include "ops/normalization.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

double epsilon(const Call& call) { return call.real("epsilon", 1e-12F); }

Values skip_layer_normalization(const Call& call) {
  const Value sum = plus_optional(call, call.input(0), 4) + call.input(1);
  const Standardized statistics = standardize(sum, {sum.rank() - 1}, epsilon(call));
  return {layer_norm(sum, {sum.rank() - 1}, call.input(2), call.optional_input(3), epsilon(call)), statistics.mean,
          statistics.inverse_deviation, sum};
}

Values skip_rms_normalization(const Call& call) {
  const Value sum = plus_optional(call, call.input(0), 3) + call.input(1);
  const Value mean_square = reduce_mean(widen(sum) * widen(sum), {-1}, kKeepDims);
  return {rms_norm(sum, {sum.rank() - 1}, call.input(2), epsilon(call)),
          full(call.module(), mean_square.dtype(), mean_square.shape(), 0), 1.0 / sqrt(mean_square + epsilon(call)),
          sum};
}

Values embed_and_normalize(const Call& call) {
  const Value words = call.input_of_rank(0, 2);
  const auto embed = [&](size_t table, Value ids) {
    return gather(call.input_of_rank(table, 2), ids, 0, {.wraps = false});
  };
  Value sum = embed(2, words) + embed(3, call.has_input(8) ? call.input(8) : iota(call.module(), words.dim(1)));
  if (call.has_input(1)) sum = sum + embed(4, call.input(1));
  const Value lengths =
      call.has_input(7)
          ? reduce_sum(cast(equal(call.input(7), scalar_like(call.input(7), 1.0)), DType::kI32), {1}, kDropDims)
          : full(call.module(), DType::kI32, {words.dim(0)}, 0);
  return {layer_norm(sum, {2}, call.input(5), call.input(6), epsilon(call)), lengths, sum};
}

Value group_norm_with_activation(const Call& call) {
  const Value x = call.input(0);
  const int64_t axis = call.flag("channels_last", true) ? x.rank() - 1 : 1;
  const auto per_channel = [&](size_t position) {
    return along_axis(cast(call.input(position), x.dtype()), axis, x.rank());
  };
  const Value y =
      group_norm(x, axis, call.count("groups"), per_channel(1), per_channel(2), call.real("epsilon", 1e-5F));
  return call.flag("activation") ? swish(y) : y;
}

Value gelu(Value x) { return elementwise(Fn::kGelu, {x}); }
Value fast_gelu(Value x) { return elementwise(Fn::kGeluTanh, {x}); }

Value split_gelu(const Call& call) {
  const Values halves = split_evenly(call.input(0) + call.input(1), -1, 2);
  return halves[0] * gelu(halves[1]);
}

/// The function that the attribute `activation` names.
Value activate(const Call& call, Value x, double alpha, double beta) {
  const std::string name = call.text("activation", "");
  if (name.empty()) return x;
  if (name == "Relu") return relu(x);
  if (name == "Tanh") return tanh(x);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "Softplus") return softplus(x);
  if (name == "Softsign") return softsign(x);
  if (name == "HardSwish") return hard_swish(x);
  if (name == "LeakyRelu") return leaky_relu(x, alpha);
  if (name == "Elu") return elu(x, alpha);
  if (name == "ThresholdedRelu") return thresholded_relu(x, alpha);
  if (name == "HardSigmoid") return hard_sigmoid(x, alpha, beta);
  if (name == "Clip") return clamp(x, alpha, beta);
  fail(Code::kUnimplemented, "the activation '{}' is not supported", name);
}

Value fused_conv(const Call& call) {
  std::vector<double> parameters = call.reals("activation_params");
  parameters.resize(2);
  const Value sum = plus_optional(call, convolve(call, call.input(0), call.input(1), call.optional_input(2)), 3);
  return activate(call, sum, parameters[0], parameters[1]);
}

Value fused_gemm(const Call& call) {
  const Value result = general_product(call, call.input(0), call.input(1), call.optional_input(2));
  return activate(call, result, call.real("activation_alpha", 0), call.real("activation_beta", 0));
}

Value fused_matmul(const Call& call) {
  const auto factor = [&](size_t position, std::string_view name) {
    return call.flag(name) ? move_axis(call.input(position), 0, -2) : call.input(position);
  };
  return scaled_product(call, factor(0, "transBatchA"), factor(1, "transBatchB"));
}

Value channels_last_conv(const Call& call) {
  return channels_last(
      convolve(call, channels_first(call.input(0)), channels_first(call.input(1)), call.optional_input(2)));
}

Value pairwise_distances(const Call& call) {
  const Value differences = unsqueeze(call.input_of_rank(0, 2), {1}) - call.input_of_rank(1, 2);
  const Value squares = reduce_sum(differences * differences, {2}, kDropDims);
  return call.choice<bool>("metric", {{"sqeuclidean", false}, {"euclidean", true}}) ? sqrt(squares) : squares;
}

// clang-format off
const OperatorTable kOperators(kMicrosoftDomain, {
    {"BiasAdd", "", [](const Call& call) { return call.input(0) + call.input(1) + call.input(2); }},
    {"BiasGelu", "", [](const Call& call) { return gelu(call.input(0) + call.input(1)); }},
    {"BiasSplitGelu", "", split_gelu},
    {"CDist", "metric", pairwise_distances},
    {"EmbedLayerNormalization", "epsilon mask_index_type", embed_and_normalize},
    {"FastGelu", "", [](const Call& call) { return fast_gelu(plus_optional(call, call.input(0), 1)); }},
    {"FusedConv", "activation activation_params auto_pad dilations group kernel_shape pads strides", fused_conv},
    {"FusedGemm", "activation activation_alpha activation_beta activation_gamma alpha beta transA transB", fused_gemm},
    {"FusedMatMul", "alpha transA transB transBatchA transBatchB", fused_matmul},
    {"Gelu", "", [](const Call& call) { return gelu(call.input(0)); }},
    {"GemmFastGelu", "",
     [](const Call& call) { return fast_gelu(plus_optional(call, matmul(call.input(0), call.input(1)), 2)); }},
    {"GroupNorm", "activation channels_last epsilon groups", group_norm_with_activation},
    {"NhwcConv", "auto_pad dilations group kernel_shape pads strides", channels_last_conv},
    {"QuickGelu", "alpha", [](const Call& call) { return swish(call.input(0), call.real("alpha", 1.702F)); }},
    {"SkipLayerNormalization", "epsilon", skip_layer_normalization},
    {"SkipSimplifiedLayerNormalization", "epsilon", skip_rms_normalization},
    {"TransposeMatMul", "alpha transA transB", fused_matmul},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
