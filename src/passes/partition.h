// Splits each graph into segments for the back end, and the nodes that run between them.
#pragma once

#include "passes/lowering.h"

namespace camshaft {

/// A segment, or one node that the runtime runs itself: control flow, a check, or work on the host.
struct Part {
  SegmentSpec segment;
  const Node* node = nullptr;
};

/// In an order in which they can run. Regions are not entered.
std::vector<Part> partition(const Graph& graph);

/// The outputs of a program of one segment that can be updated in place. It adds symbols for their capacities.
std::vector<Alias> find_aliases(Module& module);

/// Whether a value has a fixed shape, and so few elements that the host may compute it.
bool is_small(Value value);

}  // namespace camshaft
