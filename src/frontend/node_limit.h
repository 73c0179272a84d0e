#pragma once

#include "base/wire.h"
#include "ir/graph.h"

namespace camshaft {

/// Counts the nodes, which are the fields `tag` of `graph`, so that too many are refused before any takes memory.
inline void require_node_limit(Bytes graph, uint32_t tag) {
  size_t count = 0;
  for (WireReader field(graph); field.next();) count += field.tag() == tag ? 1 : 0;
  if (count > Module::kMaxNodes)
    fail(Code::kResourceExhausted, "nodes in a graph: expected at most {}, got {}", Module::kMaxNodes, count);
}

}  // namespace camshaft
