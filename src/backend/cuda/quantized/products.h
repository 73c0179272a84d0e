// The composites that multiply by quantized weights, which the tensor-core kernels take as products.
#pragma once

#include "backend/cuda/tensor_core/product.h"

namespace camshaft::cuda {

/// No kernel for any other composite.
Support quantized_support(const Target& target, const Node& node);

/// Gives their steps what the kernels need: weights that are constants, and evenly spaced rows.
void prepare_quantized_products(Schedule& schedule);

/// Absent unless the step is one of them.
std::optional<Product> quantized_product(const Compilation& compilation, StepId id);

/// For block weights in full float32, which the tensor cores do not have. They are decoded to working memory first.
KernelPtr make_expanding_product(Compilation& compilation, const Product& product, int64_t fewest_rows);

}  // namespace camshaft::cuda
