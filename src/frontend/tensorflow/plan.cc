#include "frontend/tensorflow/plan.h"

#include "frontend/tensorflow/registry.h"

namespace camshaft::tf {
namespace {

class Pruner {
 public:
  Pruner(const GraphDef& graph, const FunctionDef* function, const Attrs* bindings)
      : graph_(graph),
        function_(function),
        nodes_(function != nullptr ? function->nodes : graph.nodes),
        bindings_(bindings) {}

  void add_feed(const std::string& name) {
    if (!feeds_.emplace(name, plan_.steps.size()).second) reject("'{}' is fed twice", name);
    plan_.steps.emplace_back();
  }

  Plan finish(std::span<const std::string> fetches, std::span<const std::string> targets) && {
    for (const std::string& fetch : fetches) plan_.results.push_back(resolve(fetch));
    plan_.targets = resolve_controls(targets);
    for (size_t step = feeds_.size(); step < plan_.steps.size(); ++step) {
      const NodeDef& node = *plan_.steps[step].node;
      std::vector<Edge> inputs;
      for (const std::string& input : node.inputs) inputs.push_back(resolve(input));
      std::vector<int> controls = resolve_controls(node.controls);
      plan_.steps[step].inputs = std::move(inputs);
      plan_.steps[step].controls = std::move(controls);
    }
    return std::move(plan_);
  }

 private:
  int step_of(const std::string& name) {
    const NodeDef& node = nodes_.at(name);
    const auto [entry, is_new] = steps_.emplace(&node, plan_.steps.size());
    if (is_new) plan_.steps.push_back({.node = &node});
    return entry->second;
  }

  /// Reads "node:output_name:position", whose last part may be left out.
  TensorName parse_in_function(const std::string& text) const {
    const size_t colon = text.find(':');
    TensorName name{.node = text.substr(0, colon)};
    const NodeView view(graph_, nodes_.at(name.node), bindings_);
    if (colon == text.npos || !view.is_known()) return name;
    const TensorName within = TensorName::parse(text.substr(colon + 1));
    for (const Argument& output : view.signature().outputs) {
      if (output.name == within.node && within.output < view.length(output))
        return {name.node, name.output + within.output};
      name.output += view.length(output);
    }
    reject("node '{}' ({}) has no output '{}'", name.node, view.op(), within.text());
  }

  Edge resolve(const std::string& text) {
    Edge edge;
    if (const auto fed = feeds_.find(function_ != nullptr ? text : TensorName::parse(text).text());
        fed != feeds_.end()) {
      edge.step = fed->second;
    } else {
      const TensorName name = function_ != nullptr ? parse_in_function(text) : TensorName::parse(text);
      edge = {step_of(name.node), name.output};
    }
    plan_.steps[edge.step].used_outputs.insert(edge.output);
    return edge;
  }

  std::vector<int> resolve_controls(std::span<const std::string> names) {
    std::vector<int> steps;
    for (const std::string& name : names) {
      const bool is_fed = function_ != nullptr ? feeds_.contains(name)
                                               : feeds_.contains(name + ":0") && is_placeholder(nodes_.at(name));
      if (!is_fed) steps.push_back(step_of(name));
    }
    return steps;
  }

  const GraphDef& graph_;
  const FunctionDef* function_;
  const NodeTable& nodes_;
  const Attrs* bindings_;
  std::unordered_map<std::string, int> feeds_;
  std::unordered_map<const NodeDef*, int> steps_;
  Plan plan_;
};

}  // namespace

bool Step::is(std::string_view ops) const {
  if (node == nullptr) return false;
  // RefSwitch and the like only differ in passing on a variable.
  return is_among(std::string_view(node->op).substr(node->op.starts_with("Ref") ? 3 : 0), ops);
}

std::vector<int> Step::dependencies() const {
  std::vector<int> steps = controls;
  for (const Edge input : inputs) steps.push_back(input.step);
  return steps;
}

Edge Plan::input(int step, size_t index) const {
  const Step& reader = steps[step];
  if (index >= reader.inputs.size()) reject("node '{}' ({}) lacks input {}", reader.node->name, reader.node->op, index);
  return reader.inputs[index];
}

Edge Plan::source(Edge edge) const {
  // The bound ends a cycle of such nodes, which lowering reports.
  for (size_t hops = 0; hops < steps.size(); ++hops) {
    const Step& step = steps[edge.step];
    const bool is_loop_switch = step.is("Switch") && steps[input(edge.step, 1).step].is("LoopCond");
    if (!is_loop_switch && !step.is("Identity NextIteration LoopCond")) break;
    edge = input(edge.step, 0);
  }
  return edge;
}

Plan prune_graph(const GraphDef& graph, std::span<const std::string> feeds, std::span<const std::string> fetches,
                 std::span<const std::string> targets) {
  Pruner pruner(graph, nullptr, nullptr);
  for (const std::string& feed : feeds) pruner.add_feed(TensorName::parse(feed).text());
  return std::move(pruner).finish(fetches, targets);
}

Plan prune_function(const GraphDef& graph, const FunctionDef& function, const std::set<int>& outputs,
                    const Attrs& bindings) {
  Pruner pruner(graph, &function, &bindings);
  for (const Argument& input : function.signature.inputs) pruner.add_feed(input.name);
  std::vector<std::string> fetches;
  for (const int output : outputs) {
    if (output >= std::ssize(function.results))
      reject("function '{}' has no output {}", function.signature.name, output);
    fetches.push_back(function.results[output]);
  }
  return std::move(pruner).finish(fetches, function.targets);
}

void for_each_reached_node(const GraphDef& graph, const Plan& plan, const std::function<void(const NodeView&)>& visit) {
  std::set<std::pair<std::string, std::set<int>>> seen;
  std::deque<Step> pending(plan.steps.begin(), plan.steps.end());
  for (; !pending.empty(); pending.pop_front()) {
    const Step& step = pending.front();
    if (step.node == nullptr) continue;
    const NodeView view(graph, *step.node);
    visit(view);
    for (const FunctionName& callee : view.callees(graph)) {
      const auto function = graph.functions.find(callee.name);
      if (function == graph.functions.end()) continue;
      std::set<int> outputs = step.used_outputs;
      if (step.is("While StatelessWhile")) {
        outputs.clear();
        while (outputs.size() < function->second->results.size()) outputs.insert(static_cast<int>(outputs.size()));
      }
      if (!seen.emplace(callee.name, outputs).second) continue;
      std::ranges::move(prune_function(graph, *function->second, outputs, callee.attrs).steps,
                        std::back_inserter(pending));
    }
  }
}

std::vector<std::string> unknown_operations(const GraphDef& graph, const Plan& plan) {
  std::set<std::string> unknown;
  for_each_reached_node(graph, plan, [&](const NodeView& node) {
    if (!node.is_known()) unknown.insert(node.op());
  });
  return {unknown.begin(), unknown.end()};
}

}  // namespace camshaft::tf
