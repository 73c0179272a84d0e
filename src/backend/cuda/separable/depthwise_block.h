#pragma once

#include "backend/cuda/compilation.h"

namespace camshaft::cuda {

/// Covers a depthwise convolution in 16 bits, with the dense layer before it, and the dense layer or the squeeze and
/// excite after it.
Selector select_depthwise_block;

}  // namespace camshaft::cuda
