#pragma once

#include "backend/cpu/compilation.h"

namespace camshaft::cpu {

/// The right operand of a matmul step, if it is one constant matrix.
std::optional<Filters> matmul_filters(const Step& step, const Compilation& compilation);

void add_matmul(const Step& step, Compilation& compilation);

}  // namespace camshaft::cpu
