// Changing the constants that carry a `refit_name`.
#pragma once

#include <map>
#include <string>

#include "ir/graph.h"

namespace camshaft::network {

/// Replaces each with a step that fails the run.
void strip_weights(Module& module);
/// Copies in new values, also for those that were stripped. They must have the old type and number of elements.
void replace_weights(Module& module, const std::map<std::string, Tensor>& weights);

}  // namespace camshaft::network
