#pragma once

#include <algorithm>

#include "backend/backend.h"
#include "base/memory.h"

namespace camshaft::cpu {

/// The cells of one window that lie inside the input, on one axis. Positions are in elements.
struct Taps {
  /// How many cells of the window come before them.
  int64_t skipped;
  int64_t start;
  int64_t count;
  int64_t step;
};

/// One spatial axis of a step whose node has the attributes of a kWindow.
class WindowAxis {
 public:
  WindowAxis(const Step& step, const CompileContext& context, int axis)
      : kernel_(step.node->attributes.integers("kernel")[axis]),
        stride_(step.node->attributes.integers("strides")[axis]),
        dilation_(step.node->attributes.integers("dilations")[axis]),
        padding_(context.sizes.add(step.node->attributes.dims("padding")[axis])),
        input_size_(context.sizes.add(step.inputs[0].shape[axis + 1])),
        input_stride_(context.sizes.add(step.inputs[0].strides[axis + 1])),
        output_size_(context.sizes.add(step.node->types[0].shape[axis + 1])) {}

  int64_t kernel() const { return kernel_; }
  int64_t output_size(const Frame& frame) const { return frame[output_size_]; }
  int64_t stride() const { return stride_; }
  int64_t span() const { return (kernel_ - 1) * dilation_ + 1; }
  int64_t input_size(const Frame& frame) const { return frame[input_size_]; }
  /// Where a window's first cell lies in the input. It may be outside.
  int64_t start(const Frame& frame, int64_t output) const { return output * stride_ - frame[padding_]; }

  Taps taps(const Frame& frame, int64_t output) const { return taps(frame, output, frame[input_stride_]); }
  /// For a copy of the input whose cells lie `cell_stride` apart.
  Taps taps(const Frame& frame, int64_t output, int64_t cell_stride) const {
    const int64_t start = this->start(frame, output);
    const int64_t room = frame[input_size_] - start;
    const int64_t first = start >= 0 ? 0 : divide_up(-start, dilation_);
    const int64_t end = room >= span() ? kernel_ : divide_up(std::max<int64_t>(room, 0), dilation_);
    return {first, (start + first * dilation_) * cell_stride, end - first, dilation_ * cell_stride};
  }

 private:
  int64_t kernel_;
  int64_t stride_;
  int64_t dilation_;
  SizeRef padding_;
  SizeRef input_size_;
  SizeRef input_stride_;
  SizeRef output_size_;
};

}  // namespace camshaft::cpu
