#pragma once

#include "frontend/tensorflow/plan.h"

namespace camshaft::tf {

/// Refuses a plan whose calls would come to too many nodes, in time that grows with the file and not with those.
void require_few_inlined_nodes(const GraphDef& graph, const Plan& plan);

}  // namespace camshaft::tf
