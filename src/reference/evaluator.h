// The plain meaning of every primitive: the oracle for tests and checks. Arithmetic is done in float64 or in 64-bit
// integers.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace camshaft::reference {

/// Runs one primitive that computes a tensor from tensors. `symbols` holds the values of symbols by id. The result may
/// share its elements with an input.
Tensor evaluate(const Node& node, std::span<const Tensor> inputs, std::span<const int64_t> symbols);

enum class Rounding : uint8_t {
  /// Each node's result is rounded to its type.
  kEachNode,
  /// Values of float32, float16 and bfloat16 that depend on the inputs' elements are carried, and given back, as
  /// float64. Arithmetic on sizes and constants alone still rounds, since it picks shapes and indices.
  kDeferred,
};

/// Runs a module that holds no composites (see inline_composites) on host values.
std::vector<Datum> evaluate(const Module& module, std::span<const Datum> inputs,
                            Rounding rounding = Rounding::kEachNode);

/// The value that a reduction of nothing gives.
Tensor identity_of(Fn fn, DType dtype);

/// Throws the error of an index outside its axis. Kernels report theirs through this too.
[[noreturn]] void fail_index(const Origin* origin, int64_t index, int64_t size);

}  // namespace camshaft::reference
