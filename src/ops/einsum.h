#pragma once

#include <string_view>

#include "ir/graph.h"

namespace camshaft::ops {

/// NumPy's einsum, with letters of either case, `...` and sizes of 1 that broadcast. Products become matmuls.
Value einsum(std::string_view equation, const Values& operands);
/// Throws if no operands could fit the equation.
void check_einsum_syntax(std::string_view equation);

}  // namespace camshaft::ops
