// The descriptions from which Hopper's copy engine fetches tiles of a product's left operand.
#pragma once

#include "backend/cuda/tensor_core/product.h"

namespace camshaft::cuda {

/// Whether a tensor map can describe the left operand, given that it is aligned and of the operand type.
bool is_mappable(const Target& target, const Product& product);

/// Adds a `TensorMap` for swizzled tiles of `tile_rows` rows and one step, with zeros outside the operand.
std::string add_tensor_map(KernelSource& source, const Product& product, int tile_rows);

}  // namespace camshaft::cuda
