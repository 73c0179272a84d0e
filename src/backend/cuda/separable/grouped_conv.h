#pragma once

#include "backend/cuda/compilation.h"

namespace camshaft::cuda {

/// Covers a convolution in 16 bits with a small window and several channels in each of several groups.
Selector select_grouped_conv;

}  // namespace camshaft::cuda
