#pragma once

#include "backend/cpu/conv_geometry.h"

namespace camshaft::cpu {

/// Some pixels of one output row of a depthwise convolution.
struct DepthwiseRow {
  /// The pixels of the first input row that the windows cover, and how far apart `tap_rows` such rows lie.
  Rows<const float> pixels;
  int64_t row_stride = 0;
  int64_t tap_rows = 0;
  /// A row for each of their taps.
  Rows<const float> weights;
  WindowAxis x;
  int64_t first = 0;
  int64_t count = 0;
  /// At least one vector of them.
  int64_t channels = 0;
};

/// Row 0 of `destination` is pixel `first`.
using DepthwiseFunction = void (*)(const DepthwiseRow& row, const Destination& destination);

DepthwiseFunction choose_depthwise();

}  // namespace camshaft::cpu
