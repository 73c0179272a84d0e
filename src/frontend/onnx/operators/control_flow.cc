#include "ops/control_flow.h"
#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "ops/sequence.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

Values branch(const Call& call) {
  return conditional(
      call.input(0), [&] { return call.lower(call.graph("then_branch"), {}); },
      [&] { return call.lower(call.graph("else_branch"), {}); });
}

/// Bodies declare the iteration number and the condition either as scalars or as vectors of one.
Value as_declared(Value scalar, const TensorInfo& declared) {
  return raise_rank(scalar, declared.shape ? static_cast<int>(declared.shape->size()) : 0);
}

/// A body's results: the next state, which may be a plain value where the state is an optional, then those to collect.
LoopStep split_results(const Values& results, const Values& state) {
  if (results.size() < state.size()) {
    reject("state values from the body: expected {}, got {}", state.size(), results.size());
  }
  const auto boundary = results.begin() + std::ssize(state);
  LoopStep step = {.state = {results.begin(), boundary}, .collected = {boundary, results.end()}};
  for (size_t i = 0; i < state.size(); ++i) {
    if (state[i].type().is_optional && !step.state[i].type().is_optional) step.state[i] = optional_of(step.state[i]);
  }
  return step;
}

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Values repeat(const Call& call) {
  const Graph& body = call.graph("body");
  if (body.inputs.size() < 2 || body.outputs.empty())
    reject("the body must take an iteration number and a condition, and give a condition");
  Values first;
  for (size_t i = 2; i < call.input_count(); ++i) first.push_back(call.any_input(i));
  const Value limit = call.has_input(0) ? as_scalar(call.input(0)) : Value();
  const Value begin = call.has_input(1) ? as_scalar(call.input(1)) : Value();
  Values last;
  LoopResults results = loop(call.module(), limit, begin, first, [&](Value iteration, const Values& state) {
    const Value truth = scalar(call.module(), DType::kBool, 1);
    const Values given =
        call.lower(body, joined({as_declared(iteration, body.inputs[0]), as_declared(truth, body.inputs[1])}, state));
    last.assign(given.begin() + 1, given.end());
    LoopStep step = split_results(last, state);
    // With a trip count and no condition, the one that the body gives is ignored.
    if (begin || !limit) step.go_on = given[0];
    return step;
  });
  for (size_t i = 0; i < std::min(first.size(), last.size()); ++i) {
    if (!last[i].type().is_optional) results.state[i] = optional_value(results.state[i]);
  }
  return joined(results.state, results.collected);
}

/// Entry i of a list attribute that is all zeros if missing.
int64_t entry(const Call& call, std::string_view name, size_t i) {
  const Sizes& list = call.integers(name);
  if (!list.empty() && i >= list.size()) reject("length of '{}': expected over {}, got {}", name, i, list.size());
  return list.empty() ? 0 : list[i];
}

/// `operands` are the state and then the tensors to scan. Only `length` steps are taken, if it is given.
LoopResults scan_once(const Call& call, const Values& operands, std::optional<Dim> length) {
  const int64_t count = call.count("num_scan_inputs");
  if (count > std::ssize(operands)) reject("inputs: expected at least {}, got {}", count, operands.size());
  Values scanned(operands.end() - count, operands.end());
  for (size_t i = 0; i < scanned.size(); ++i) {
    const Value whole = move_axis(scanned[i], entry(call, "scan_input_axes", i), 0);
    scanned[i] = length ? slice(whole, 0, 0, *length) : whole;
    scanned[i] = require_dim(scanned[i], 0, scanned[0].dim(0), "length of a scanned input");
    if (entry(call, "scan_input_directions", i) != 0 || entry(call, "directions", i) != 0)
      scanned[i] = reverse(scanned[i], 0);
  }
  const Dim steps = scanned[0].dim(0);
  LoopResults results = loop(call.module(), from_dim(call.module(), steps), {},
                             {operands.begin(), operands.end() - count}, [&](Value iteration, const Values& state) {
                               Values arguments = state;
                               for (const Value whole : scanned) arguments.push_back(gather(whole, iteration, 0));
                               return split_results(call.lower(call.graph("body"), arguments), state);
                             });
  for (size_t i = 0; i < results.collected.size(); ++i) {
    Value stacked = require_dim(results.collected[i], 0, steps, "number of steps");
    if (entry(call, "scan_output_directions", i) != 0) stacked = reverse(stacked, 0);
    results.collected[i] = move_axis(stacked, 0, entry(call, "scan_output_axes", i));
  }
  return results;
}

/// In opset 8 every operand has a batch axis in front, and input 0 may give each item's length.
Values scan_batch(const Call& call) {
  const Values operands = call.inputs(1);
  const Value batch = from_dim(call.module(), operands[0].dim(0));
  return loop(call.module(), batch, {}, {},
              [&](Value item, const Values&) {
                Values own;
                for (const Value operand : operands) own.push_back(gather(operand, item, 0));
                const auto length =
                    call.has_input(0) ? std::optional(to_dims(gather(call.input(0), item, 0))[0]) : std::nullopt;
                LoopResults results = scan_once(call, own, length);
                const Dim longest = own.back().dim(0);
                for (Value& stacked : results.collected) {
                  Shape after(stacked.rank());
                  after[0] = longest - stacked.dim(0);
                  stacked = require_dim(pad(stacked, Shape(stacked.rank()), after), 0, longest, "number of steps");
                }
                return LoopStep{.collected = joined(results.state, results.collected)};
              })
      .collected;
}

Values scan(const Call& call) {
  if (call.opset() < 9) return scan_batch(call);
  const LoopResults results = scan_once(call, call.inputs(), std::nullopt);
  return joined(results.state, results.collected);
}

Values map_sequence(const Call& call) {
  const Graph& body = call.graph("body");
  const Dim length = sequence_length(call.any_input(0));
  Values outputs;
  for (const TensorInfo& output : body.outputs) {
    outputs.push_back(empty_sequence(call.module(), output.dtype.value_or(call.any_input(0).dtype())));
  }
  return loop(call.module(), from_dim(call.module(), length), {}, outputs,
              [&](Value position, const Values& state) {
                Values arguments;
                for (size_t i = 0; i < call.input_count(); ++i) {
                  const Value operand = call.any_input(i);
                  if (!operand.type().is_tensor()) {
                    require(call.module(), sequence_length(operand), Relation::kEqual, length,
                            "length of " + call.describe_input(i));
                  }
                  arguments.push_back(operand.type().is_tensor() ? operand : sequence_at(operand, position));
                }
                Values next = call.lower(body, arguments);
                for (size_t i = 0; i < next.size(); ++i) next[i] = sequence_insert(state[i], next[i]);
                return LoopStep{.state = next};
              })
      .state;
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"If", "else_branch then_branch", branch},
    {"Loop", "body", repeat},
    {"Scan",
     "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     scan},
    {"SequenceMap", "body", map_sequence},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
