// The plain meaning of every primitive: the oracle for tests and checks. Arithmetic is done in float64 or in 64-bit
// integers, and each node's result is rounded to its type.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace camshaft::reference {

/// Runs one primitive that computes a tensor from tensors. `symbols` holds the values of symbols by id. The result may
/// share its elements with an input.
Tensor evaluate(const Node& node, std::span<const Tensor> inputs, std::span<const int64_t> symbols);

using Observer = std::function<void(const Node& node, std::span<const Datum> results)>;

/// Runs a module that holds no composites (see inline_composites) on host values.
std::vector<Datum> evaluate(const Module& module, std::span<const Datum> inputs, const Observer& observe = nullptr);

/// The value that a reduction of nothing gives.
Tensor identity_of(Fn fn, DType dtype);

/// Throws the error of an index outside its axis. Kernels report theirs through this too.
[[noreturn]] void fail_index(const Origin* origin, int64_t index, int64_t size);

}  // namespace camshaft::reference
