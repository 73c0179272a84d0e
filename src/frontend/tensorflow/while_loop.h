// The lowering that both styles of control flow share.
#pragma once

#include "frontend/tensorflow/plan.h"
#include "ir/graph.h"

namespace camshaft::tf {

/// A loop's condition or its body.
struct LoopPart {
  const Plan& plan;
  /// Where it reads each variable.
  std::vector<Edge> state;
  /// The condition, or each variable's next value.
  std::vector<Edge> results;
  /// Lowers it for one state, and gives the values of any edges.
  std::function<Values(const Values& state, const std::vector<Edge>& edges)> evaluate;
};

/// Gives the last state. A loop that only counts gets a trip count, and a list that it fills in order becomes one
/// stacked tensor, so that iterations need nothing from the host.
Values lower_while(Module& module, const Values& initial, const LoopPart& condition, const LoopPart& body);

/// Runs the one of `count` branches that `index` picks. False picks 0 and true 1; an integer out of range picks the
/// last.
Values choose_branch(Value index, int count, const std::function<Values(int)>& branch);

/// As a bool scalar: a scalar is true unless it is zero or "", and any other tensor unless it is empty.
Value truth_of(Value x);

}  // namespace camshaft::tf
