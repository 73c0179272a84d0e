// The part of a graph or function that one run needs, with names resolved.
#pragma once

#include <set>

#include "frontend/tensorflow/node_view.h"

namespace camshaft::tf {

struct Edge {
  /// As an output: the step is needed only for its effects.
  static constexpr int kControl = -1;

  int step = 0;
  int output = 0;
  auto operator<=>(const Edge&) const = default;
};

struct Step {
  /// Null for a feed or a function's argument.
  const NodeDef* node = nullptr;
  std::vector<Edge> inputs;
  std::vector<int> controls;
  std::set<int> used_outputs;

  /// `ops` are separated by spaces.
  bool is(std::string_view ops) const;
  /// The steps behind its inputs and controls.
  std::vector<int> dependencies() const;
};

/// A Switch's output that a step hangs on: the step is dead unless `predicate` picks that branch.
struct Guard {
  Edge predicate;
  int branch = 0;
  int branch_count = 2;
};

/// The Merge nodes of one conditional, which become one IR node.
struct SwitchedBranches {
  Edge predicate;
  std::vector<int> merges;
  /// For each of those, which of its inputs is live in each branch.
  std::vector<std::vector<int>> live_inputs;
  /// The steps outside that the branches read.
  std::vector<int> dependencies;
};

/// A loop made of Enter, Merge, Switch, NextIteration and Exit nodes.
struct Frame {
  std::vector<int> enters;
  /// One per variable.
  std::vector<int> merges;
  std::vector<int> switches;
  std::vector<int> exits;
  std::optional<Edge> condition;
};

struct Plan {
  /// The feeds come first, in their order.
  std::vector<Step> steps;
  std::vector<Edge> results;
  std::vector<int> targets;

  std::vector<SwitchedBranches> conditionals;
  std::vector<Frame> frames;
  /// Positions in those two, by the step of a Merge or an Exit.
  std::map<int, int> conditional_of;
  std::map<int, int> frame_of;
  /// What must hold for the results and targets to be live.
  std::vector<Guard> guards;

  /// Input `index` of a step. Throws if there is none.
  Edge input(int step, size_t index) const;
  /// Where the value of `edge` was made, past nodes that only hand it on.
  Edge source(Edge edge) const;
};

/// A feed cuts off what would compute it.
Plan prune_graph(const GraphDef& graph, std::span<const std::string> feeds, std::span<const std::string> fetches,
                 std::span<const std::string> targets);
/// The feeds are the function's arguments, and the results are its `outputs`.
Plan prune_function(const GraphDef& graph, const FunctionDef& function, const std::set<int>& outputs,
                    const Attrs& bindings);

/// Fills in the conditionals, frames and guards of a plan that has its steps.
void find_control_flow(const GraphDef& graph, Plan& plan);

/// Visits the nodes of the plan and of the functions that it calls.
void for_each_reached_node(const GraphDef& graph, const Plan& plan, const std::function<void(const NodeView&)>& visit);
/// The unknown operation types among those, ascending.
std::vector<std::string> unknown_operations(const GraphDef& graph, const Plan& plan);

}  // namespace camshaft::tf
