#include "ops/control_flow.h"

#include "frontend/tensorflow/call.h"
#include "frontend/tensorflow/while_loop.h"

namespace camshaft::tf {
namespace {

using namespace ops;

Values pass_on(const Call& call) { return call.inputs(); }
Value first_input(const Call& call) { return call[0]; }
Values nothing(const Call& /*call*/) { return {}; }

Value unfed_placeholder(const Call& call) {
  const PartialShape shape = call.get<PartialShape>("shape");
  reject("this placeholder is needed but was not fed: give it a value of type {} and shape {}",
         to_string(call.get<DataType>("dtype")), to_string(shape));
}

// Switch and Merge nodes that matter are lowered with the conditional or loop that they belong to.
Values all_branches(const Call& call) { return Values(call.length(call.signature().outputs), call[0]); }
Values first_live(const Call& call) { return {call[0], integer_scalar(call.module(), DType::kI32, 0)}; }

Values assertion(const Call& call) {
  std::string message;
  for (const Value data : call.inputs("data")) {
    const std::optional<Tensor> text = data.dtype() == DType::kString ? known_value(data) : std::nullopt;
    if (text) message += (message.empty() ? "" : " ") + to_string(*text);
  }
  assert_that(call[0], message);
  return {};
}

Value check_numerics(const Call& call) {
  assert_that(~is_nan(call[0] * 0.0), call.text("message") + ": the tensor has NaN or infinite values");
  return call[0];
}

Values print(const Call& call) {
  for (const Value x : call.inputs(call.op() == "Print" ? "data" : "input")) observe(x, call.node().name);
  return {call[0]};
}

Values call_function(const Call& call) {
  return call.lowering().call(call.get<FunctionName>("f"), call.inputs(), call.used_outputs());
}

Values branch(const Call& call) {
  const bool is_case = call.op().ends_with("Case");
  const std::vector<FunctionName> branches =
      is_case ? call.list<FunctionName>("branches")
              : std::vector{call.get<FunctionName>("else_branch"), call.get<FunctionName>("then_branch")};
  const Values used =
      choose_branch(is_case ? call.scalar(0) : truth_of(call[0]), static_cast<int>(branches.size()), [&](int chosen) {
        Values values = call.lowering().call(branches[chosen], {call.inputs().begin() + 1, call.inputs().end()},
                                             call.used_outputs());
        std::erase(values, Value());
        return values;
      });
  Values results;
  for (size_t next = 0; const int output : call.used_outputs()) {
    results.resize(output);
    results.push_back(used[next++]);
  }
  return results;
}

/// The used outputs of a While, and the variables that they and the condition hang on.
std::set<int> live_variables(const Call& call, const FunctionName& body, const Plan& condition) {
  std::set<int> live = call.used_outputs();
  const auto add_arguments = [&](const Plan& plan) {
    for (int i = 0; i < std::ssize(plan.steps) && plan.steps[i].node == nullptr; ++i) {
      if (!plan.steps[i].used_outputs.empty()) live.insert(i);
    }
  };
  add_arguments(condition);
  for (size_t known = -1; live.size() != known;) {
    known = live.size();
    add_arguments(call.lowering().plan_of(body, live));
  }
  return live;
}

Values while_loop(const Call& call) {
  Lowering& lowering = call.lowering();
  const auto condition = call.get<FunctionName>("cond"), body = call.get<FunctionName>("body");
  const std::set<int> live = live_variables(call, body, lowering.plan_of(condition, {0}));
  Values initial;
  std::vector<Edge> state;
  for (const int variable : live) {
    initial.push_back(call[variable]);
    state.push_back({variable, 0});
  }
  const auto spread = [&](const Values& values) {
    Values all(call.inputs().size());
    for (size_t i = 0; i < values.size(); ++i) all[state[i].step] = values[i];
    return all;
  };
  const auto part = [&](const FunctionName& function, const std::set<int>& outputs) {
    const Plan& plan = lowering.plan_of(function, outputs);
    return LoopPart{plan, state, plan.results, [&](const Values& values, const std::vector<Edge>& edges) {
                      return PlanLowering(lowering, plan, spread(values), &function.attrs).run(edges);
                    }};
  };
  return spread(lower_while(call.module(), initial, part(condition, {0}), part(body, live)));
}

constexpr Definition kDefinitions[] = {
    {"Placeholder", "-> output:dtype; shape=?", unfed_placeholder},
    {"PlaceholderV2", "-> output:dtype; shape:shape", unfed_placeholder},
    {"PlaceholderWithDefault", "input:dtype -> output:dtype; shape:shape", first_input},
    {"Identity StopGradient Snapshot GuaranteeConst DebugGradientIdentity", "input:T -> output:T", first_input},
    {"RefIdentity", "input:&T -> output:&T", first_input},
    {"PreventGradient", "input:T -> output:T; message=''", first_input},
    {"DeepCopy", "x:T -> y:T", first_input},
    {"IdentityN", "input:*T -> output:*T", pass_on},
    {"NoOp ControlTrigger", "->", nothing},
    {"Enter", "data:T -> output:T; frame_name:string is_constant=false", first_input},
    {"RefEnter", "data:&T -> output:&T; frame_name:string is_constant=false", first_input},
    {"Exit NextIteration", "data:T -> output:T", first_input},
    {"RefExit RefNextIteration", "data:&T -> output:&T", first_input},
    {"LoopCond", "input:Bool -> output:Bool", first_input},
    {"Switch", "data:T pred:Bool -> output_false:T output_true:T", all_branches},
    {"RefSwitch", "data:&T pred:Bool -> output_false:&T output_true:&T", all_branches},
    {"Merge", "inputs:N*T -> output:T value_index:Int32", first_live},
    {"RefMerge", "inputs:&N*T -> output:&T value_index:Int32", first_live},
    {"Assert", "condition:Bool data:*T ->", assertion},
    {"CheckNumerics CheckNumericsV2", "tensor:T -> output:T; message:string", check_numerics},
    {"Print", "input:T data:*U -> output:T; message=''", print},
    {"PrintV2", "input:String ->", print},
    {"PartitionedCall StatefulPartitionedCall", "args:*Tin -> output:*Tout; f:func", call_function},
    {"If StatelessIf", "cond:Tcond input:*Tin -> output:*Tout; then_branch:func else_branch:func", branch},
    {"Case StatelessCase", "branch_index:Int32 input:*Tin -> output:*Tout; branches:list(func)", branch},
    {"While StatelessWhile", "input:*T -> output:*T; cond:func body:func", while_loop},
    {"_SwitchN", "data:T output_index:Int32 -> outputs:num_outs*T", all_branches},
};
const Registration kRegistration("Inputs and control flow", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
