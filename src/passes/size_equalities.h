#pragma once

#include "ir/graph.h"

namespace camshaft {

/// A run fails unless the checks on its inputs' shapes hold, so the rest of the program may take their equalities as
/// given. Sizes that an exporter named apart then become one, and reshapes and broadcasts between them fall away.
void apply_size_equalities(Module& module);

/// It is a check that the shapes of the module's inputs alone decide.
bool is_entry_check(const Node& node);

}  // namespace camshaft
