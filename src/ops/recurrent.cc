#include "ops/recurrent.h"

#include <algorithm>

#include "ops/activation.h"
#include "ops/composite.h"
#include "ops/control_flow.h"
#include "ops/emit.h"
#include "ops/inputs.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

using Kind = GateActivation::Kind;

Value activate(const GateActivation& activation, Value x) {
  const auto [kind, alpha, beta] = activation;
  // clang-format off
  switch (kind) {
    case Kind::kSigmoid: return sigmoid(x);
    case Kind::kTanh: return tanh(x);
    case Kind::kRelu: return relu(x);
    case Kind::kSoftsign: return softsign(x);
    case Kind::kSoftplus: return softplus(x);
    case Kind::kLeakyRelu: return leaky_relu(x, alpha);
    case Kind::kThresholdedRelu: return thresholded_relu(x, alpha);
    case Kind::kElu: return elu(x, alpha);
    case Kind::kAffine: return x * alpha + beta;
    case Kind::kScaledTanh: return scaled_tanh(x, alpha, beta);
    case Kind::kHardSigmoid: return hard_sigmoid(x, alpha, beta);
  }
  // clang-format on
  reject("unknown gate activation {}", static_cast<int>(kind));
}

GateActivation usual_activation(Cell cell, size_t position) {
  const bool is_gate = cell != Cell::kRnn && position % activation_count(cell) == 0;
  return {is_gate ? Kind::kSigmoid : Kind::kTanh};
}

/// One direction of a recurrence, as a loop.
class Direction {
 public:
  Direction(const Recurrence& operands, int64_t index)
      : operands_(operands), options_(operands.options), index_(index), size_(operands.weights.dim(2)) {}

  RecurrentResults run() const {
    Module& module = operands_.weights.module();
    const Value projections = pick(operands_.projections, 2);
    const Value weights = swap_axes(pick(operands_.weights), 0, 1);
    const Value steps = from_dim(module, projections.dim(0));
    const bool is_backward = options_.is_backward(index_);
    Values first = {pick(operands_.hidden)};
    if (operands_.cell) first.push_back(pick(operands_.cell));
    const LoopResults results = loop(module, steps, {}, first, [&](Value iteration, const Values& state) {
      const Value position = is_backward ? steps - 1.0 - iteration : iteration;
      return within_lengths(position, state, step(gather(projections, position, 0), weights, state));
    });
    const Value outputs = require_dim(results.collected[0], 0, projections.dim(0), "number of steps");
    return {is_backward ? reverse(outputs, 0) : outputs, results.state[0], operands_.cell ? results.state[1] : Value()};
  }

 private:
  Value pick(Value x, int64_t axis = 0) const { return squeeze(slice(x, axis, index_, 1), {axis}); }
  Value gates(Value x, int64_t first, int64_t count = 1) const { return slice(x, -1, size_ * first, size_ * count); }

  Value activation(size_t which, Value x) const {
    const size_t position = index_ * activation_count(options_.cell) + which;
    if (options_.clip > 0 && which < 2) x = clamp(x, -options_.clip, options_.clip);
    const bool is_usual = options_.activations.empty();
    return activate(is_usual ? usual_activation(options_.cell, position) : options_.activations.at(position), x);
  }

  Values step(Value projection, Value weights, const Values& state) const {
    if (options_.cell == Cell::kGru) return {gru_step(projection, weights, state[0])};
    const Value sums = projection + matmul(state[0], weights);
    return options_.cell == Cell::kLstm ? lstm_step(sums, state[1]) : Values{activation(0, sums)};
  }

  Value gru_step(Value projection, Value weights, Value hidden) const {
    const Value products = matmul(hidden, options_.resets_after_product ? weights : gates(weights, 0, 2));
    const Value update = activation(0, gates(projection, 0) + gates(products, 0));
    const Value reset = activation(0, gates(projection, 1) + gates(products, 1));
    const Value bias = pick(operands_.candidate_bias);
    const Value memory = options_.resets_after_product ? reset * (gates(products, 2) + bias)
                                                       : matmul(reset * hidden, gates(weights, 2)) + bias;
    return (1.0 - update) * activation(1, gates(projection, 2) + memory) + update * hidden;
  }

  Values lstm_step(Value sums, Value cell) const {
    const auto gate = [&](int64_t which, Value seen) {
      const Value sum = gates(sums, which);
      return activation(0, operands_.peepholes ? sum + gates(pick(operands_.peepholes), which) * seen : sum);
    };
    const Value input = gate(0, cell);
    const Value forget = options_.couples_forget_gate ? 1.0 - input : gate(2, cell);
    const Value next_cell = forget * cell + input * activation(1, gates(sums, 3));
    return {gate(1, next_cell) * activation(2, next_cell), next_cell};
  }

  LoopStep within_lengths(Value position, const Values& state, Values next) const {
    Value output = next[0];
    if (operands_.lengths) {
      const Value is_live = less(cast(position, DType::kI32), unsqueeze(operands_.lengths, {1}));
      output = where(is_live, output, scalar_like(output, 0.0));
      for (size_t i = 0; i < next.size(); ++i) next[i] = where(is_live, next[i], state[i]);
    }
    return {.state = next, .collected = {output}};
  }

  const Recurrence& operands_;
  const RecurrentOptions& options_;
  int64_t index_;
  Dim size_;
};

Values decompose_recurrence(const Node& node) {
  const Recurrence operands = Recurrence::of(node);
  Values outputs;
  Values hidden;
  Values cells;
  for (int64_t index = 0; index < operands.weights.dim(0).value(); ++index) {
    const RecurrentResults direction = Direction(operands, index).run();
    outputs.push_back(direction.outputs);
    hidden.push_back(direction.hidden);
    cells.push_back(direction.cell);
  }
  Values results = {stack(outputs, 2), stack(hidden, 0)};
  if (operands.cell) results.push_back(stack(cells, 0));
  return results;
}

const CompositeRegistration kRecurrence("recurrence", decompose_recurrence);

/// A row of kind, alpha and beta for each, or no rows if all are the usual ones.
Tensor activation_table(const RecurrentOptions& options) {
  std::vector<double> table;
  bool is_usual = true;
  for (size_t i = 0; i < options.activations.size(); ++i) {
    const auto [kind, alpha, beta] = options.activations[i];
    is_usual &= kind == usual_activation(options.cell, i).kind;
    table.insert(table.end(), {static_cast<double>(kind), alpha, beta});
  }
  return Tensor::of(is_usual ? std::vector<double>() : table);
}

Value checked_lengths(Value lengths, const Dim& batch, const Dim& steps) {
  lengths = cast(require_shape(lengths, {batch}, "the sequence lengths"), DType::kI32);
  const Value held = clamp(lengths, scalar_like(lengths, 0.0), scalar_like(lengths, steps));
  assert_that(equal(held, lengths), "a sequence length is negative or exceeds the number of steps");
  return held;
}

}  // namespace

Recurrence Recurrence::of(const Node& node) {
  const Attributes& attributes = node.attributes;
  Recurrence operands;
  operands.options = {.cell = static_cast<Cell>(attributes.integer("cell")),
                      .runs_backward = attributes.flag("runs_backward"),
                      .resets_after_product = attributes.flag("resets_after_product"),
                      .couples_forget_gate = attributes.flag("couples_forget_gate"),
                      .clip = attributes.real("clip")};
  const std::span<const double> table = attributes.tensor("activations").values<const double>();
  for (size_t i = 0; i + 2 < table.size(); i += 3) {
    operands.options.activations.push_back({static_cast<Kind>(table[i]), table[i + 1], table[i + 2]});
  }
  size_t next = 0;
  const auto take = [&](bool is_present) { return is_present ? node.inputs.at(next++) : Value(); };
  operands.projections = take(true);
  operands.weights = take(true);
  operands.hidden = take(true);
  operands.cell = take(operands.options.cell == Cell::kLstm);
  operands.candidate_bias = take(operands.options.cell == Cell::kGru);
  operands.peepholes = take(attributes.flag("has_peepholes"));
  operands.lengths = take(attributes.flag("has_lengths"));
  return operands;
}

bool Recurrence::is_plain() const {
  const auto is_relu = [&](const GateActivation& f) { return options.cell == Cell::kRnn && f.kind == Kind::kRelu; };
  return !peepholes && options.clip <= 0 && !options.couples_forget_gate &&
         std::ranges::all_of(options.activations, is_relu);
}

RecurrentResults recurrence(const Recurrence& operands) {
  const RecurrentOptions& options = operands.options;
  Values inputs = {operands.projections,    operands.weights,   operands.hidden, operands.cell,
                   operands.candidate_bias, operands.peepholes, operands.lengths};
  std::erase(inputs, Value());
  Type outputs = operands.projections.type();
  outputs.shape[3] = operands.weights.dim(2);
  std::vector<Type> types = {outputs, operands.hidden.type()};
  if (operands.cell) types.push_back(operands.cell.type());
  const Values results = composite("recurrence", inputs, types,
                                   {{"cell", static_cast<int64_t>(options.cell)},
                                    {"runs_backward", int64_t{options.runs_backward}},
                                    {"resets_after_product", int64_t{options.resets_after_product}},
                                    {"couples_forget_gate", int64_t{options.couples_forget_gate}},
                                    {"clip", options.clip},
                                    {"activations", activation_table(options)},
                                    {"has_peepholes", int64_t{static_cast<bool>(operands.peepholes)}},
                                    {"has_lengths", int64_t{static_cast<bool>(operands.lengths)}}});
  return {results[0], results[1], operands.cell ? results[2] : Value()};
}

RecurrentResults recurrent_layer(const RecurrentLayer& layer) {
  Module& module = layer.x.module();
  if (layer.x.rank() != 3) reject("rank of the input: expected 3, got {}", layer.x.rank());
  if (!is_float(layer.x.dtype()))
    reject("type of the input: expected a float type, got {}", to_string(layer.x.dtype()));
  const Cell cell = layer.options.cell;
  const DType dtype = widen(layer.x).dtype();
  const Dim steps = layer.x.dim(0);
  const Dim batch = layer.x.dim(1);
  const int64_t directions = static_size(module, layer.recurrent_weights.dim(0), "its number of directions");
  const int64_t size = static_size(module, layer.recurrent_weights.dim(2), "its hidden size");
  const int64_t width = gate_count(cell) * size;
  if (directions != 1 && directions != 2) reject("number of directions: expected 1 or 2, got {}", directions);
  const auto operand = [&](Value given, const Shape& shape, std::string_view subject) {
    return given ? cast(require_shape(given, shape, subject), dtype) : full(module, dtype, shape, 0);
  };

  Recurrence operands = {.options = layer.options};
  operands.weights = operand(layer.recurrent_weights, {directions, width, size}, "the recurrent weights");
  operands.hidden = operand(layer.hidden, {directions, batch, size}, "the initial hidden state");
  if (cell == Cell::kLstm) operands.cell = operand(layer.cell, {directions, batch, size}, "the initial cell state");
  if (layer.peepholes) operands.peepholes = operand(layer.peepholes, {directions, 3 * size}, "the peepholes");
  if (layer.lengths) operands.lengths = checked_lengths(layer.lengths, batch, steps);

  Value recurrent_bias = operand(layer.recurrent_bias, {directions, width}, "the recurrent bias");
  if (cell == Cell::kGru) {
    operands.candidate_bias = slice(recurrent_bias, 1, 2 * size, size);
    recurrent_bias = pad(slice(recurrent_bias, 1, 0, 2 * size), {0, 0}, {0, size});
  }
  const Value bias = operand(layer.input_bias, {directions, width}, "the input bias") + recurrent_bias;
  const Value weights = operand(layer.input_weights, {directions, width, layer.x.dim(2)}, "the input weights");
  const Value products = matmul(widen(layer.x), swap_axes(flatten_to_matrix(weights, 2), 0, 1));
  operands.projections = reshape(products + reshape(bias, {directions * width}), {steps, batch, directions, width});

  RecurrentResults results = recurrence(operands);
  for (Value* result : {&results.outputs, &results.hidden, &results.cell}) {
    if (*result) *result = cast(*result, layer.x.dtype());
  }
  return results;
}

}  // namespace camshaft::ops
