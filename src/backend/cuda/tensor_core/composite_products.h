// The composites that the tensor-core kernels take as products: those with quantized weights, and a mixture of
// experts'.
#pragma once

#include "backend/cuda/tensor_core/product.h"

namespace camshaft::cuda {

/// No kernel for any other composite.
Support composite_product_support(const Target& target, const Node& node);

/// Gives their steps what the kernels need: weights that are constants, and evenly spaced rows.
void prepare_composite_products(Schedule& schedule);

/// Absent unless the step is one of them. Experts in full float32 are left to select_plain_product.
std::optional<Product> composite_product(const Compilation& compilation, StepId id);

}  // namespace camshaft::cuda
