#include "passes/simplify.h"

#include "passes/rewrite.h"

namespace camshaft {

void simplify(Module& module, OptimizationLevel level) {
  remove_dead_nodes(module);
  if (level == OptimizationLevel::kNone) return;
  rewrite(module, nullptr, Twins::kMerge);
  remove_dead_nodes(module);
}

}  // namespace camshaft
