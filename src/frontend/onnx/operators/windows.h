// What convolutions, pools and their quantized and fused forms share. ONNX keeps channels on axis 1.
#pragma once

#include "frontend/onnx/call.h"
#include "ops/window.h"

namespace camshaft::onnx {

inline Value channels_last(Value x) { return ops::move_axis(x, 1, -1); }
inline Value channels_first(Value x) { return ops::move_axis(x, -1, 1); }

/// The number of axes after batch and channels, of which there must be one at least.
int spatial_rank(Value x);
Sizes spatial_axes(Value x);

/// A list attribute with an entry for each of `count` axes, or `fallback` for each.
Sizes per_axis(const Call& call, std::string_view name, int count, int64_t fallback);

/// From `strides`, `dilations`, `pads`, `auto_pad` and `ceil_mode`, with every list filled in.
ops::Window read_window(const Call& call, int spatial_rank);

/// `kernel_shape`, which must be there.
Sizes read_kernel(const Call& call, Value x);

/// Conv with the node's attributes, on operands in ONNX's layout.
Value convolve(const Call& call, Value x, Value weights, Value bias);
/// AveragePool likewise.
Value pool_average(const Call& call, Value x);

}  // namespace camshaft::onnx
