// Integer products for a back end whose kernels multiply only uint8 by int8, four elements at a time.
#pragma once

#include "passes/lowering.h"

namespace camshaft {

/// The int8 128 lower than a uint8, or the uint8 128 higher than an int8.
Value flip_signedness(Value bytes);

/// An integer product's result by way of such operands. Absent for any other node, or if that has no kernel either.
Value with_supported_operands(const Node& node, const SupportQuery& support);

/// Does so for each product that has no kernel as it stands.
void adapt_integer_operands(Module& module, const SupportQuery& support);

}  // namespace camshaft
