// Giving symbols their values during a run: the same for the reference evaluator and the runtime.
#pragma once

#include <span>

#include "ir/graph.h"

namespace camshaft {

/// Checks `value` against one input of `module`, and sets the symbols that the input defines. Inputs go in order.
void bind_input(const Module& module, size_t input, const Datum& value, std::span<int64_t> symbols);

/// Sets the symbols that `value`'s node defines from what it came to. Throws if that does not have the promised type.
void bind_result(Value value, const Datum& result, std::span<int64_t> symbols);

/// Runs a kReadSizes node on a host tensor.
void read_sizes(const Node& node, const Tensor& values, std::span<int64_t> symbols);

/// Runs a kCheck node.
void run_check(const Node& check, std::span<const int64_t> symbols);

/// The shape of a loop's stacked result, given the values collected.
Sizes stacked_shape(Value result, std::span<const Tensor> collected, std::span<const int64_t> symbols);

}  // namespace camshaft
