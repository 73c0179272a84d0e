#pragma once

#include "backend/cuda/tensor_core/product.h"

namespace camshaft::cuda {

/// Whether the kernel reads this product's left operand through any strides and type at no extra cost.
bool gathers_left_operand(const Product& product);

/// Runs independent siblings in one launch (device/gemm.cuh), with tiles chosen at run time from the number of rows.
/// There are at least `fewest_rows` rows whenever it runs.
KernelPtr make_gemm(Compilation& compilation, std::vector<Product> siblings, int64_t fewest_rows = 1);

}  // namespace camshaft::cuda
