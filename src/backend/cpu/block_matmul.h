#pragma once

#include "backend/cpu/compilation.h"

namespace camshaft::cpu {

Support block_matmul_support(const Node& node);

/// One kernel for the products with block-quantized weights at the front of `steps` that have the same input. Returns
/// how many steps it took, which may be none.
size_t add_block_matmuls(std::span<const Step> steps, Compilation& compilation);
void add_block_matmul(const Step& step, Compilation& compilation);

}  // namespace camshaft::cpu
