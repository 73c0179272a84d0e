#pragma once

#include "backend/cuda/tensor_core/product.h"

namespace camshaft::cuda {

/// For block weights in full float32, which the tensor cores do not have. They are decoded to working memory first.
/// There are at least `fewest_rows` rows whenever it runs.
KernelPtr make_expanding_product(Compilation& compilation, const Product& product, int64_t fewest_rows);

}  // namespace camshaft::cuda
