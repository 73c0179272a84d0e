// The driver of all changes to a module. It owns the traversal, so a rule sees one node at a time.
#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"

namespace camshaft {

/// Gives values of the same types to use in place of the node's results, adding what nodes it needs; or nothing.
using Rule = std::function<std::optional<Values>(const Node&)>;

enum class Twins : uint8_t { kKeep, kMerge };

/// One pass over every graph, in order, which refolds each node and then offers it to `rule`. Nodes that a rule adds
/// are not offered until the next pass. Tells whether anything changed.
bool rewrite(Module& module, const Rule& rule, Twins twins = Twins::kKeep);

/// Drops the nodes that no output, effect or check needs.
void remove_dead_nodes(Module& module);

/// Replaces each composite that `keeps` does not accept by its decomposition.
void inline_composites(Module& module, const std::function<bool(const Node&)>& keeps = nullptr);

/// How often each value is read, by id.
std::vector<int> count_uses(const Module& module);

}  // namespace camshaft
