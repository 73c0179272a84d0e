#pragma once

#include "ir/graph.h"

namespace camshaft {

/// The rewrites that suit every target, as far as `level` allows.
void simplify(Module& module, OptimizationLevel level);

}  // namespace camshaft
