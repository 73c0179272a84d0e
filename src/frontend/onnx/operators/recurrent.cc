#include <algorithm>
#include <array>
#include <cctype>

#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"

#include "ops/recurrent.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

struct ActivationSpelling {
  std::string_view name;
  /// How many of alpha and beta it takes from the node's lists.
  int parameters = 0;
  GateActivation defaults;
};

using Kind = GateActivation::Kind;

constexpr std::array<ActivationSpelling, 11> kActivations = {{
    {"sigmoid", 0, {Kind::kSigmoid}},
    {"tanh", 0, {Kind::kTanh}},
    {"relu", 0, {Kind::kRelu}},
    {"softsign", 0, {Kind::kSoftsign}},
    {"softplus", 0, {Kind::kSoftplus}},
    {"leakyrelu", 1, {Kind::kLeakyRelu, 0.01F}},
    {"thresholdedrelu", 1, {Kind::kThresholdedRelu, 1}},
    {"elu", 1, {Kind::kElu, 1}},
    {"affine", 2, {Kind::kAffine, 1, 0}},
    {"scaledtanh", 2, {Kind::kScaledTanh, 1, 1}},
    {"hardsigmoid", 2, {Kind::kHardSigmoid, 0.2F, 0.5}},
}};

std::vector<GateActivation> read_activations(const Call& call, size_t count) {
  const std::vector<double> alphas = call.reals("activation_alpha");
  const std::vector<double> betas = call.reals("activation_beta");
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<GateActivation> activations;
  for (const std::string& name : call.texts("activations")) {
    const auto spelling = std::ranges::find_if(kActivations, [&](const ActivationSpelling& known) {
      return std::ranges::equal(known.name, name, {}, {}, [](unsigned char letter) { return std::tolower(letter); });
    });
    if (spelling == kActivations.end()) reject("attribute 'activations': '{}' is not a known activation", name);
    GateActivation& activation = activations.emplace_back(spelling->defaults);
    if (spelling->parameters > 0 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (spelling->parameters > 1 && beta != betas.end()) activation.beta = *beta++;
  }
  if (activations.empty()) return {};
  if (activations.size() < count) reject("length of 'activations': expected {}, got {}", count, activations.size());
  activations.resize(count);
  return activations;
}

Values lower_layer(const Call& call, Cell cell, Value input_weights, Value recurrent_weights) {
  enum class Direction : uint8_t { kForward, kReverse, kBoth };
  const auto direction = call.choice<Direction>(
      "direction",
      {{"forward", Direction::kForward}, {"reverse", Direction::kReverse}, {"bidirectional", Direction::kBoth}});
  const int directions = direction == Direction::kBoth ? 2 : 1;
  recurrent_weights = require_dim(recurrent_weights, 0, directions, "number of directions");
  if (call.has("hidden_size"))
    recurrent_weights = require_dim(recurrent_weights, 2, call.count("hidden_size"), "hidden size");
  const bool is_batch_major = call.flag("layout");
  const auto relayout = [&](Value x) { return x && is_batch_major ? swap_axes(x, 0, 1) : x; };
  const Values biases = call.has_input(3) ? split_evenly(call.input_of_rank(3, 2), 1, 2) : Values(2);
  const RecurrentResults results = recurrent_layer({
      .x = relayout(call.input(0)),
      .input_weights = input_weights,
      .recurrent_weights = recurrent_weights,
      .input_bias = biases[0],
      .recurrent_bias = biases[1],
      .hidden = relayout(call.optional_input(5)),
      .cell = relayout(call.optional_input(6)),
      .peepholes = cell == Cell::kLstm ? call.optional_input(7) : Value(),
      .lengths = call.optional_input(4),
      .options = {.cell = cell,
                  .runs_backward = direction == Direction::kReverse,
                  .resets_after_product = call.flag("linear_before_reset"),
                  .couples_forget_gate = call.flag("input_forget"),
                  .clip = call.real("clip", 0),
                  .activations = read_activations(call, directions * activation_count(cell))},
  });
  return {is_batch_major ? swap_axes(results.outputs, 0, 1) : swap_axes(results.outputs, 1, 2),
          relayout(results.hidden), relayout(results.cell)};
}

template <Cell kCell>
Values layer(const Call& call) {
  return lower_layer(call, kCell, call.input(1), call.input_of_rank(2, 3));
}

/// The weights are transposed, with a scale for each direction or for each of its columns. Inputs keep their precision.
Values quantized_lstm(const Call& call) {
  const auto weights = [&](size_t position, size_t scale_position) {
    const auto parameter = [&](size_t at) {
      return unsqueeze(cast(flatten_to_matrix(call.input(at), 1), DType::kF32), {2});
    };
    const Value codes = cast(swap_axes(call.input_of_rank(position, 3), 1, 2), DType::kF32);
    return (codes - parameter(scale_position + 1)) * parameter(scale_position);
  };
  return lower_layer(call, Cell::kLstm, weights(1, 8), weights(2, 10));
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"GRU",
     "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset "
     "output_sequence",
     layer<Cell::kGru>},
    {"LSTM", "activation_alpha activation_beta activations clip direction hidden_size input_forget layout output_sequence",
     layer<Cell::kLstm>},
    {"RNN", "activation_alpha activation_beta activations clip direction hidden_size layout output_sequence",
     layer<Cell::kRnn>},
});
const OperatorTable kMicrosoftOperators(kMicrosoftDomain, {
    {"DynamicQuantizeLSTM", "activation_alpha activation_beta activations clip direction hidden_size input_forget",
     quantized_lstm},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
