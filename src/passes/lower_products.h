// Lowering matmul, conv and window nodes.
#pragma once

#include "passes/step_builder.h"

namespace camshaft {

/// One step for the back end's kernel. The first input is already laid out as Step::Kind promises.
View lower_product_to_kernel(StepBuilder& steps, const Node& node, std::vector<View> inputs);

/// A reducing loop, for the types that a back end has no kernel for.
View lower_product_to_loop(StepBuilder& steps, const Node& node, const std::vector<View>& inputs);

}  // namespace camshaft
