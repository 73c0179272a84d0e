#pragma once

#include "passes/lowering.h"

namespace camshaft {

/// Has products of dequantized operands work on the quantized ones, where the back end has a kernel for that: 8-bit
/// inputs times 8-bit weights, and float inputs times weights that stay packed.
void use_quantized_products(Module& module, const SupportQuery& support);

}  // namespace camshaft
