// Losses and optimizer steps.
#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "ops/normalization.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

/// `log_chances` is [N, classes, ...], input 1 holds the true classes and input 2 may weigh them.
Value likelihood_loss(const Call& call, Value log_chances) {
  constexpr Indexing kStrict = {.wraps = false};
  const Value given = call.input_of_rank(1, log_chances.rank() - 1);
  const Value counts = call.has("ignore_index")
                           ? ~equal(cast(given, DType::kI64), from_dim(call.module(), call.integer("ignore_index")))
                           : full(call.module(), DType::kBool, given.shape(), 1);
  const Value classes = keep_where(counts, given);
  const Value picked = widen(squeeze(gather_along(log_chances, unsqueeze(classes, {1}), 1, kStrict), {1}));
  const Value weights = keep_where(
      counts, call.has_input(2) ? widen(gather(call.input(2), classes, 0, kStrict)) : scalar_like(picked, 1.0));
  Value loss = keep_where(counts, -picked * weights);
  enum class Reduction : uint8_t { kMean, kSum, kNone };
  const auto reduction = call.choice<Reduction>(
      "reduction", {{"mean", Reduction::kMean}, {"sum", Reduction::kSum}, {"none", Reduction::kNone}});
  if (reduction != Reduction::kNone) loss = reduce_sum(loss, all_axes(loss.rank()), kDropDims);
  if (reduction == Reduction::kMean) loss = loss / reduce_sum(weights, all_axes(weights.rank()), kDropDims);
  return cast(loss, call.input(0).dtype());
}

Values cross_entropy_loss(const Call& call) {
  const Value log_chances = log_softmax(widen(call.input(0)), 1);
  return {likelihood_loss(call, log_chances), cast(log_chances, call.input(0).dtype())};
}

struct Step {
  Value rate;
  /// How many steps came before.
  Value count;
  Value tensor;
  /// With the pull toward zero added.
  Value gradient;
  Values state;
};

/// The inputs are the rate and the count, then all tensors, all gradients, and all of each of `states` kinds of state.
/// `update` gives one tensor's new value and state, and the outputs are grouped as the inputs are.
Values optimize(const Call& call, size_t states, Values (*update)(const Call&, const Step&)) {
  const Values operands = call.inputs(2);
  const size_t tensors = operands.size() / (states + 2);
  if (operands.size() % (states + 2) != 0)
    reject("inputs: expected 2 and a multiple of {}, got {}", states + 2, call.input_count());
  Values results(tensors * (states + 1));
  for (size_t i = 0; i < tensors; ++i) {
    const Value x = operands[i];
    Step step = {cast(call.input(0), x.dtype()), cast(call.input(1), x.dtype()), x,
                 x * call.real("norm_coefficient", 0) + operands[tensors + i]};
    for (size_t kind = 0; kind < states; ++kind) step.state.push_back(operands[tensors * (kind + 2) + i]);
    const Values updated = update(call, step);
    for (size_t kind = 0; kind < updated.size(); ++kind) results[tensors * kind + i] = updated[kind];
  }
  return results;
}

Value is_later(const Step& step) { return greater(step.count, scalar_like(step.count, 0.0)); }

Values adagrad(const Call& call, const Step& step) {
  const Value rate = step.rate / (1.0 + step.count * call.real("decay_factor", 0));
  const Value squares = step.state[0] + step.gradient * step.gradient;
  return {step.tensor - rate * step.gradient / (sqrt(squares) + call.real("epsilon", 1e-6F)), squares};
}

Values adam(const Call& call, const Step& step) {
  const double alpha = call.real("alpha", 0.9F);
  const double beta = call.real("beta", 0.999F);
  const Value average = alpha * step.state[0] + (1 - alpha) * step.gradient;
  const Value squares = beta * step.state[1] + (1 - beta) * step.gradient * step.gradient;
  const auto filled = [&](double decay) { return 1.0 - pow(scalar_like(step.count, decay), step.count); };
  const Value rate = step.rate * keep_where(is_later(step), sqrt(filled(beta)) / filled(alpha), 1);
  const Value moved = step.tensor - rate * average / (sqrt(squares) + call.real("epsilon", 1e-6F));
  return {moved * (1 - call.real("norm_coefficient_post", 0)), average, squares};
}

Values momentum(const Call& call, const Step& step) {
  const double alpha = call.real("alpha");
  const Value share = keep_where(is_later(step), scalar_like(step.count, call.real("beta")), 1);
  const Value velocity = alpha * step.state[0] + share * step.gradient;
  const bool looks_ahead = call.choice<bool>("mode", {{"standard", false}, {"nesterov", true}});
  return {step.tensor - step.rate * (looks_ahead ? step.gradient + alpha * velocity : velocity), velocity};
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"NegativeLogLikelihoodLoss", "ignore_index reduction",
     [](const Call& call) { return likelihood_loss(call, call.input(0)); }},
    {"SoftmaxCrossEntropyLoss", "ignore_index reduction", cross_entropy_loss},
});
const OperatorTable kOptimizers("ai.onnx.preview.training", {
    {"Adagrad", "decay_factor epsilon norm_coefficient", [](const Call& call) { return optimize(call, 1, adagrad); }},
    {"Adam", "alpha beta epsilon norm_coefficient norm_coefficient_post",
     [](const Call& call) { return optimize(call, 2, adam); }},
    {"Momentum", "alpha beta mode norm_coefficient", [](const Call& call) { return optimize(call, 1, momentum); }},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
