#include "backend/cpu/conv_geometry.h"

#include <algorithm>

namespace camshaft::cpu {

Dim pixel_stride(const View& images) {
  // An axis of size 1 may have any stride.
  for (int axis = 2; axis >= 0; --axis) {
    if (images.shape[axis] != Dim(1)) return images.strides[axis];
  }
  return images.shape[3];
}

ConvAxis typical_axis(const Step& step, int axis) {
  const Attributes& attributes = step.node->attributes;
  return {.taps = step.inputs[1].shape[axis + 1].value(),
          .stride = attributes.integers("strides")[axis],
          .dilation = attributes.integers("dilations")[axis],
          .padding = attributes.dims("padding")[axis].hint(),
          .input = step.inputs[0].shape[axis + 1].hint(),
          .output = std::clamp<int64_t>(step.node->types[0].shape[axis + 1].hint(), 1, 1 << 20)};
}

ConvGeometry::ConvGeometry(const Step& step, const View& input, SizeTable& sizes)
    : buffer_(input.buffer),
      offset_(sizes.add(input.offset)),
      pixel_stride_(sizes.add(pixel_stride(input))),
      count_(sizes.add(input.shape[0])) {
  const Attributes& attributes = step.node->attributes;
  for (int axis = 0; axis < 2; ++axis) {
    axes_[axis] = {.fixed = typical_axis(step, axis),
                   .padding = sizes.add(attributes.dims("padding")[axis]),
                   .input = sizes.add(input.shape[axis + 1]),
                   .output = sizes.add(step.node->types[0].shape[axis + 1])};
  }
}

Images ConvGeometry::layout(const Frame& frame) const {
  const auto resolve = [&](const Axis& axis) {
    ConvAxis window = axis.fixed;
    window.padding = frame[axis.padding];
    window.input = frame[axis.input];
    window.output = frame[axis.output];
    return window;
  };
  return {{nullptr, frame[pixel_stride_]}, frame[count_], resolve(axes_[0]), resolve(axes_[1])};
}

Images ConvGeometry::images(const Frame& frame) const {
  Images images = layout(frame);
  images.pixels.data = static_cast<const float*>(frame.addresses[buffer_]) + frame[offset_];
  return images;
}

}  // namespace camshaft::cpu
