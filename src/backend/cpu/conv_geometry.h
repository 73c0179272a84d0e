#pragma once

#include <algorithm>
#include <array>

#include "backend/cpu/destination.h"
#include "base/memory.h"

namespace camshaft::cpu {

/// The positions [first, end) along one axis.
struct Reach {
  int64_t first = 0;
  int64_t end = 0;

  int64_t count() const { return std::max<int64_t>(end - first, 0); }
};

/// How windows lie along the height or the width.
struct ConvAxis {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;
  int64_t input = 0;
  int64_t output = 0;

  /// Where the first tap of a window lies in the input. It may be outside.
  int64_t start(int64_t position) const { return position * stride - padding; }
  int64_t span() const { return (taps - 1) * dilation + 1; }
  bool contains(int64_t position) const { return static_cast<uint64_t>(position) < static_cast<uint64_t>(input); }
  /// Which of `count` cells, a stride apart from `origin` on, lie in the input.
  Reach inside(int64_t origin, int64_t count) const {
    return {divide_up(std::max<int64_t>(-origin, 0), stride),
            std::min(divide_up(std::max<int64_t>(input - origin, 0), stride), count)};
  }
};

/// A convolution's input in one run.
struct Images {
  /// A row for each pixel.
  Rows<const float> pixels;
  int64_t count = 0;
  ConvAxis y;
  ConvAxis x;

  const float* at(int64_t image, int64_t row, int64_t column) const {
    return pixels.data + ((image * y.input + row) * x.input + column) * pixels.stride;
  }
  int64_t output_pixels() const { return count * y.output * x.output; }
};

/// The sizes of a convolution step.
class ConvGeometry {
 public:
  /// `input` stands in for the step's own.
  ConvGeometry(const Step& step, const View& input, SizeTable& sizes);

  /// Without `pixels.data`.
  Images layout(const Frame& frame) const;
  Images images(const Frame& frame) const;

 private:
  struct Axis {
    ConvAxis fixed;
    SizeRef padding;
    SizeRef input;
    SizeRef output;
  };

  std::array<Axis, 2> axes_;
  BufferId buffer_;
  SizeRef offset_;
  SizeRef pixel_stride_;
  SizeRef count_;
};

/// The height (0) or the width (1) of a convolution step at its typical sizes, with at least one output.
ConvAxis typical_axis(const Step& step, int axis);

/// The distance between neighbouring pixels of [N, H, W, C].
Dim pixel_stride(const View& images);

}  // namespace camshaft::cpu
