#include "frontend/tensorflow/lowering.h"

#include <utility>

#include "base/progress.h"
#include "frontend/tensorflow/call.h"
#include "frontend/tensorflow/while_loop.h"
#include "ops/control_flow.h"
#include "ops/plugin.h"

namespace camshaft::tf {
namespace {

/// Attributes of kinds that operators cannot take, such as types and shapes, are left out.
OperatorAttributes operator_attributes(const Call& call) {
  using Kind = AttrValue::Kind;
  OperatorAttributes attributes;
  for (const auto& [name, value] : call.node().attrs) {
    const auto [kind, list_size, total_size] = value.metadata();
    if (list_size) {
      if (kind == Kind::kInt || kind == Kind::kNone) attributes[name] = value.as_list<int64_t>();
      if (kind == Kind::kFloat) attributes[name] = Tensor::of(value.as_list<float>());
      if (kind == Kind::kString) attributes[name] = Tensor::of(value.as_list<std::string>());
      continue;
    }
    if (kind == Kind::kInt) attributes[name] = value.as<int64_t>();
    if (kind == Kind::kBool) attributes[name] = int64_t{value.as<bool>()};
    if (kind == Kind::kFloat) attributes[name] = double{value.as<float>()};
    if (kind == Kind::kString) attributes[name] = value.as<std::string>();
    if (kind == Kind::kTensor) attributes[name] = value.as<Tensor>();
  }
  return attributes;
}

}  // namespace

Value Lowering::add_handle(Handle handle) {
  const Value value = module_.add_constant(Tensor::scalar(handle.variables.front().name));
  handles_[&value.node()] = std::move(handle);
  return value;
}

const Handle* Lowering::find_handle(Value value) const {
  const auto found = value ? handles_.find(&value.node()) : handles_.end();
  return found == handles_.end() ? nullptr : &found->second;
}

Value Lowering::dereference(Value value) {
  const Handle* handle = find_handle(value);
  return handle != nullptr && handle->is_ref ? variables_.read(handle->variables[0]) : value;
}

std::filesystem::path Lowering::file_named(Value name) const {
  const std::filesystem::path path =
      ops::static_value(ops::reshape(name, {}), "the file's name").values<std::string>()[0];
  const std::optional<std::filesystem::path>& folder = environment_.folder;
  if (!folder) return path;
  const std::filesystem::path inside = path.lexically_normal().lexically_relative(*folder);
  if (folder->empty() || inside.empty() || *inside.begin() == "..") {
    fail(Code::kPermissionDenied, "a model may only read files in its SavedModel folder, not '{}'", path.string());
  }
  return *folder / inside;
}

const Plan& Lowering::plan_of(const FunctionName& function, const std::set<int>& outputs) {
  const auto [entry, is_new] = function_plans_.try_emplace({function.name, outputs});
  if (is_new) {
    const auto definition = graph().functions.find(function.name);
    if (definition == graph().functions.end())
      fail(Code::kNotFound, "the graph has no function named '{}'", function.name);
    entry->second = prune_function(graph(), *definition->second, outputs, function.attrs);
    find_control_flow(graph(), entry->second);
  }
  return entry->second;
}

Values Lowering::call(const FunctionName& function, const Values& arguments, const std::set<int>& outputs) {
  const Plan& plan = plan_of(function, outputs);
  const Values values = PlanLowering(*this, plan, arguments, &function.attrs).run(plan.results);
  Values results(outputs.empty() ? 0 : *outputs.rbegin() + 1);
  for (size_t next = 0; const int output : outputs) results[output] = values[next++];
  return results;
}

/// Forgets the values that were made while it lived, since they belong to a branch or to one iteration.
class PlanLowering::Region {
 public:
  explicit Region(PlanLowering& owner) : owner_(owner), outer_count_(owner.bound_.size()) {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() {
    for (; owner_.bound_.size() > outer_count_; owner_.bound_.pop_back()) owner_.values_[owner_.bound_.back()].reset();
  }

 private:
  PlanLowering& owner_;
  size_t outer_count_;
};

PlanLowering::PlanLowering(Lowering& lowering, const Plan& plan, const Values& feeds, const Attrs* bindings)
    : lowering_(lowering), plan_(plan), bindings_(bindings), values_(plan.steps.size()), is_open_(plan.steps.size()) {
  const auto expected = std::ranges::count(plan.steps, nullptr, &Step::node);
  if (expected != std::ssize(feeds))
    reject("number of the function's arguments: expected {}, got {}", expected, feeds.size());
  if (lowering.depth_ >= Module::kMaxNesting) {
    fail(Code::kUnimplemented, "calls are nested more than {} deep; a function cannot call itself",
         Module::kMaxNesting);
  }
  for (size_t i = 0; i < feeds.size(); ++i) values_[i] = Values{feeds[i]};
  ++lowering.depth_;
}

Values PlanLowering::run(const std::vector<Edge>& edges) {
  for (const Guard& guard : plan_.guards) {
    const Value is_taken = choose_branch(evaluate({guard.predicate})[0], guard.branch_count, [&](int branch) {
      return Values{ops::integer_scalar(lowering_.module(), DType::kBool, branch == guard.branch)};
    })[0];
    ops::assert_that(is_taken, "what was asked for lies in a branch that this run does not take");
  }
  require(plan_.targets);
  return evaluate(edges);
}

Values PlanLowering::evaluate(const std::vector<Edge>& edges) {
  Values values;
  for (const Edge edge : edges) require({edge.step});
  for (const Edge edge : edges) {
    values.push_back(edge.output == Edge::kControl ? Value() : lowering_.dereference(value_of(edge)));
  }
  return values;
}

void PlanLowering::require(std::vector<int> steps) {
  // A step is pushed again, as its complement, below its dependencies.
  std::ranges::reverse(steps);
  while (!steps.empty()) {
    const int step = steps.back();
    steps.pop_back();
    if (step < 0) {
      if (!values_[~step]) lower_step(~step);
      is_open_[~step] = false;
    } else if (!values_[step]) {
      if (is_open_[step]) reject("node '{}' depends on itself", plan_.steps[step].node->name);
      is_open_[step] = true;
      steps.push_back(~step);
      const std::vector<int> dependencies = dependencies_of(step);
      steps.insert(steps.end(), dependencies.rbegin(), dependencies.rend());
    }
  }
}

std::vector<int> PlanLowering::dependencies_of(int step) const {
  if (plan_.conditional_of.contains(step)) return plan_.conditionals[plan_.conditional_of.at(step)].dependencies;
  if (plan_.frame_of.contains(step)) return plan_.frames[plan_.frame_of.at(step)].enters;
  return plan_.steps[step].is("Merge") ? std::vector{plan_.input(step, 0).step} : plan_.steps[step].dependencies();
}

Value PlanLowering::value_of(Edge edge) const {
  const Values& values = values_[edge.step].value();
  if (edge.output < std::ssize(values) && values[edge.output]) return values[edge.output];
  const NodeDef* node = plan_.steps[edge.step].node;
  if (node == nullptr) reject("argument {} of the function has no value", edge.step);
  fail(Code::kOutOfRange, "node '{}' ({}) gives no output {}", node->name, node->op, edge.output);
}

void PlanLowering::bind(int step, Values values) {
  values_[step] = std::move(values);
  bound_.push_back(step);
}

void PlanLowering::lower_step(int step) {
  if (++lowering_.lowered_steps_ > Module::kMaxNodes) {
    // Loops are lowered more than once, and a function may be handed on as an attribute.
    fail(Code::kResourceExhausted, "the graph's loops and calls come to more than {} nodes", Module::kMaxNodes);
  }
  report_progress({"importing"});
  const NodeDef& node = *plan_.steps[step].node;
  with_origin(lowering_.module(), {node.name, node.op, node.inputs}, [&] {
    if (plan_.conditional_of.contains(step))
      return lower_conditional(plan_.conditionals[plan_.conditional_of.at(step)]);
    if (plan_.frame_of.contains(step)) return lower_frame(plan_.frames[plan_.frame_of.at(step)]);
    bind(step, lower_operation(plan_.steps[step]));
  });
}

Values PlanLowering::lower_operation(const Step& step) {
  const GraphDef& graph = lowering_.graph();
  const NodeView view(graph, *step.node, bindings_);
  if (!view.is_known()) {
    fail(Code::kUnimplemented,
         "the outputs need operations that Camshaft lacks: {}. Ask for outputs that come before them, feed their "
         "results, or add them with a plugin library",
         join(unknown_operations(graph, lowering_.main_), ", ", std::identity()));
  }
  const std::vector<Argument>& arguments = view.signature().inputs;
  Values inputs;
  for (const Edge edge : step.inputs) {
    const Value value = value_of(edge);
    const bool stays =
        lowering_.find_handle(value) == nullptr || view.locate(arguments, std::ssize(inputs)).first->is_ref;
    inputs.push_back(stays ? value : lowering_.dereference(value));
    if (step.is("Merge")) break;
  }
  if (graph.functions.contains(view.op())) return lowering_.call(view.callees(graph)[0], inputs, step.used_outputs);
  const Call call(view, lowering_, inputs, step.used_outputs);
  const Builtin* builtin = find_builtin(view.op());
  if (builtin == nullptr)
    return ops::call_operator(call.module(), *find_operator(view.op()), inputs, operator_attributes(call));
  if (std::optional<Values> results = lower_complex(call)) return *std::move(results);
  return builtin->lower(call);
}

void PlanLowering::lower_conditional(const SwitchedBranches& conditional) {
  const std::vector<int>& merges = conditional.merges;
  const auto tells_input = [&](int merge) { return plan_.steps[merge].used_outputs.contains(1); };
  const int count = static_cast<int>(conditional.live_inputs[0].size());
  const Values results = choose_branch(evaluate({conditional.predicate})[0], count, [&](int branch) {
    const Region region(*this);
    Values values;
    for (size_t i = 0; i < merges.size(); ++i) {
      const int live = conditional.live_inputs[i][branch];
      values.push_back(evaluate({plan_.input(merges[i], live)})[0]);
      if (tells_input(merges[i])) values.push_back(ops::integer_scalar(lowering_.module(), DType::kI32, live));
    }
    return values;
  });
  for (auto next = results.begin(); const int merge : merges) {
    const auto first = std::exchange(next, next + 1 + tells_input(merge));
    bind(merge, {first, next});
  }
}

void PlanLowering::lower_frame(const Frame& frame) {
  if (!frame.condition) reject("the loop has no LoopCond node");
  std::vector<Edge> initial, state, next;
  for (const int merge : frame.merges) {
    initial.push_back(plan_.input(merge, 0));
    state.push_back({merge, 0});
    next.push_back(plan_.input(merge, 1));
  }
  const auto variable_behind = [&](int step) {
    const auto found = std::ranges::find(state, plan_.source(plan_.input(step, 0)));
    if (found == state.end()) reject("node '{}' does not read a variable of its loop", plan_.steps[step].node->name);
    return found - state.begin();
  };
  const auto evaluate_for = [&](const Values& values, const std::vector<Edge>& edges) {
    const Region region(*this);
    for (size_t i = 0; i < values.size(); ++i) bind(frame.merges[i], {values[i]});
    for (const int step : frame.switches) bind(step, Values(2, values[variable_behind(step)]));
    return evaluate(edges);
  };
  const Values last = lower_while(lowering_.module(), evaluate(initial),
                                  {plan_, state, {*frame.condition}, evaluate_for}, {plan_, state, next, evaluate_for});
  for (const int exit : frame.exits) bind(exit, {last[variable_behind(exit)]});
}

}  // namespace camshaft::tf
