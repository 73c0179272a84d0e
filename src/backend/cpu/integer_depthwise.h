#pragma once

#include "backend/cpu/compilation.h"

namespace camshaft::cpu {

/// Whether an integer product with fixed weights is a convolution that `add_integer_depthwise` takes.
bool is_integer_depthwise(const Node& node);
void add_integer_depthwise(const Step& step, Compilation& compilation);

}  // namespace camshaft::cpu
