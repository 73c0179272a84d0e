// The ways to convolve. Kernels read their images from `input`, which is float32.
#pragma once

#include "backend/cpu/stem.h"

namespace camshaft::cpu {

bool is_narrow_conv(const Step& step, const Filters& filters, const Compilation& compilation);
std::unique_ptr<Kernel> make_narrow_conv_kernel(const Step& step, const View& input, const Filters& filters,
                                                Compilation& compilation);

/// Whether all weights are finite, so that their products with the padding are zero.
bool may_skip_padding(const Filters& filters);

bool is_depthwise(const Filters& filters, const Compilation& compilation);
std::unique_ptr<Kernel> make_depthwise_kernel(const Step& step, const View& input, const Filters& filters,
                                              Compilation& compilation);

bool suits_winograd(const Step& step, const Filters& filters, const Compilation& compilation);
std::unique_ptr<Kernel> make_winograd_kernel(const Step& step, const View& input, const Filters& filters,
                                             Compilation& compilation);

bool suits_dilated_conv(const Step& step, const Filters& filters);
std::unique_ptr<Kernel> make_dilated_conv_kernel(const Step& step, const View& input, const Filters& filters,
                                                 Compilation& compilation);

/// One kernel for a depthwise convolution and its neighbours at the front of `steps`: the pointwise product or the
/// `stem` before it, and the pointwise product or the sum over pixels after it. Returns how many steps it took, which
/// may be none.
size_t add_depthwise_block(std::span<const Step> steps, const std::optional<StemSteps>& stem, Compilation& compilation);

/// Takes the best of the ways above or else a matrix product whose rows are read where they lie in the image.
/// It also serves integer convolutions, whose third input is the code that pads.
void add_conv(const Step& step, Compilation& compilation);

}  // namespace camshaft::cpu
