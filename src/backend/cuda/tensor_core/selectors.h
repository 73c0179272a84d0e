// What the back end needs to know of the tensor-core kernels.
#pragma once

#include "backend/cuda/compilation.h"

namespace camshaft::cuda {

/// Takes products of less than full precision with constant weights, with their siblings and the loops that fold into
/// them.
Selector select_products;

/// For the composite "attention".
Support attention_support(const Node& node);
Selector select_attention;
/// Covers a 16-bit product or convolution that select_products does not: one of two variables, or with groups.
Selector select_batched_product;

}  // namespace camshaft::cuda
