#pragma once

#include "backend/cpu/compilation.h"

namespace camshaft::cpu {

/// The right operand of a matmul step, if it is one constant matrix.
std::optional<Filters> matmul_filters(const Step& step, const Compilation& compilation);

/// One kernel for a product with constant weights and the loop that scales, shifts or clamps its left operand.
bool try_add_matmul_with_prologue(const Step& prologue, const Step& step, Compilation& compilation);

void add_matmul(const Step& step, Compilation& compilation);

}  // namespace camshaft::cpu
