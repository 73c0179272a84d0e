#pragma once

#include <functional>

#include "ir/graph.h"

namespace camshaft::ops {

/// Each branch adds its nodes and gives its results. A condition known at build time lowers only its branch. Results
/// may differ in sizes; where they differ in rank, the condition has to be static (ops/inputs.h).
Values conditional(Value condition, const std::function<Values()>& if_true, const std::function<Values()>& if_false);

struct LoopStep {
  /// A bool with one element; absent means true.
  Value go_on;
  Values state;
  /// One value per iteration, of one shape.
  Values collected;
};

struct LoopResults {
  Values state;
  /// Stacked along a new axis 0.
  Values collected;
};

/// Runs while iteration < `limit` and `begin`, then each step's `go_on`, holds; either may be absent. `body` gets the
/// int64 iteration number and the state. It is called again, with looser types, if the state's sizes change.
LoopResults loop(Module& module, Value limit, Value begin, const Values& state,
                 const std::function<LoopStep(Value iteration, const Values& state)>& body);

/// Fails the run with `message` unless every element of `condition` is true.
void assert_that(Value condition, const std::string& message);
/// Reports x to a context's debug listener.
void observe(Value x, const std::string& name);

}  // namespace camshaft::ops
