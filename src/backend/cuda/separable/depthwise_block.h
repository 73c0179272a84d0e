#pragma once

#include "backend/cuda/compilation.h"

namespace camshaft::cuda {

/// Covers a depthwise convolution in 16 bits, with the dense layer before it, the squeeze and excite after it, or both.
Selector select_depthwise_block;

}  // namespace camshaft::cuda
