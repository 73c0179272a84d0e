// The user's nodes that a rewrite has merged into one. They are kept in an attribute, and so in engine files.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace camshaft::ops {

/// Records that `node` does the work of those that made `merged`, besides that of its own origin.
void set_merged_sources(Node& node, const Values& merged);

/// What was recorded, if anything.
std::vector<const Origin*> merged_sources(const Node& node);

}  // namespace camshaft::ops
