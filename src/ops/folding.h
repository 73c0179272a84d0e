// What the files behind ops/emit.h share.
#pragma once

#include "ops/emit.h"

namespace camshaft::ops {

/// A tensor with these elements: a constant if they all are.
Value sizes_tensor(Module& module, const Type& type, const Shape& values);

/// The result of a primitive on tensors of sizes, if it is one itself.
std::optional<Value> fold_sizes(Module& module, const Node& node);

/// The value of x, if a short computation on constants gives it.
std::optional<Tensor> constant_value(Value x);

/// Whether the node makes so much more than it is given that computing it while lowering would let a small file take
/// any amount of memory.
bool outgrows(const Node& node, std::span<const Tensor> inputs);

}  // namespace camshaft::ops
