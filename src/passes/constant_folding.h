#pragma once

#include <functional>

#include "ir/graph.h"

namespace camshaft {

/// Runs a module with no inputs and one result.
using ConstantEvaluator = std::function<Tensor(std::unique_ptr<Module>)>;

enum class FoldingStage : uint8_t {
  /// For the program that is saved: nothing grows, and refittable weights stay as they are.
  kPortable,
  /// For one back end, which has by now claimed the quantized weights that it has kernels for.
  kTarget,
};

/// Replaces computations on constants by their values, one tensor at a time.
void fold_constants(Module& module, FoldingStage stage, const ConstantEvaluator& evaluate);

}  // namespace camshaft
