// The ways to convolve. Each `try_` function adds a kernel and returns true if its way suits the step.
#pragma once

#include "backend/cpu/compilation.h"

namespace camshaft::cpu {

/// One kernel for a pointwise product and the depthwise convolution that alone reads its result.
bool try_add_expanded_depthwise(const Step& expansion, const Step& step, Compilation& compilation);
bool try_add_depthwise(const Step& step, const Filters& filters, Compilation& compilation);
bool try_add_winograd(const Step& step, const Filters& filters, Compilation& compilation);

/// Takes the best of the ways above or else a matrix product whose rows are read where they lie in the image.
void add_conv(const Step& step, Compilation& compilation);

}  // namespace camshaft::cpu
