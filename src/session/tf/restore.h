#pragma once

#include "frontend/tensorflow/meta_graph.h"

namespace camshaft::tf {

/// Restores the variables of a SavedModel and runs its initializer, in a new store.
Environment restore(const MetaGraph& meta);

}  // namespace camshaft::tf
