// Convolution and pooling over any number of spatial axes. Data is channels-last, [N, spatial..., C]; a front end with
// another order wraps these in move_axis, which costs nothing.
#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

/// One entry per spatial axis; an empty list means the default.
struct Window {
  enum class Padding : uint8_t {
    kExplicit,
    kSameUpper,  ///< ceil(size / stride) outputs, with an odd cell of padding at the end...
    kSameLower,  ///< ...or at the start.
  };
  enum class Rounding : uint8_t {
    kDown,
    kUp,
    kUpWithinInput,  ///< Up, but no window starts in the padding at the end.
  };
  Sizes strides;
  Sizes dilations;
  Shape before;
  Shape after;
  Padding padding = Padding::kExplicit;
  Rounding rounding = Rounding::kDown;
};

/// A Window with its defaults and SAME padding worked out for one input.
struct ResolvedWindow {
  Sizes kernel;
  Sizes strides;
  Sizes dilations;
  Shape before;
  Shape after;
  Shape output;
};
ResolvedWindow resolve_window(Value x, const Sizes& kernel, const Window& window);

/// `weights` is [M, kernel..., C / groups]; `bias`, if present, [M].
Value conv(Value x, Value weights, Value bias, const Window& window, int64_t groups = 1);

/// `weights` is [C, kernel..., M / groups]. Input i and tap k reach output i * stride + k * dilation - before, and
/// `output` gives the spatial sizes of the result. Of `window`, only strides, dilations and `before` count.
Value conv_transpose(Value x, Value weights, Value bias, const Window& window, const Shape& output, int64_t groups = 1);

/// The sum or maximum (`fn`) of the cells of each window that lie inside the input.
Value pool(Fn fn, Value x, const Sizes& kernel, const Window& window);
/// Divides by the cells inside the input or, with `counts_padding`, inside the padded input.
Value average_pool(Value x, const Sizes& kernel, const Window& window, bool counts_padding);

/// [N, output..., taps, C]: the cells of each window in row-major order, with `fill` outside the input.
Value window_patches(Value x, const Sizes& kernel, const Window& window, Value fill);

}  // namespace camshaft::ops
