#pragma once

#include "backend/cpu/conv_geometry.h"

namespace camshaft::cpu {

/// Output pixels of one image, in the rows [first_row, end_row) and the columns [first_column, end_column).
struct Patch {
  int64_t first_row = 0;
  int64_t end_row = 0;
  int64_t first_column = 0;
  int64_t end_column = 0;
  /// At least one vector of them.
  int64_t channels = 0;
};

/// One image, or a ring of its rows: row y lies in place y & `row_mask`.
struct DepthwiseInput {
  Rows<const float> pixels;
  int64_t row_mask = -1;
};

/// A convolution whose groups fit a vector, and have as many outputs as inputs, runs as a depthwise one does.
struct DepthwiseFilters {
  /// [tap rows, group size, tap columns] rows of channels.
  Rows<const float> weights;
  /// A power of two.
  int32_t group_size = 1;

  DepthwiseFilters from(int64_t channel) const { return {weights.at(0, channel), group_size}; }
  /// The kernels read weights in an order that the processor does not foresee.
  void prefetch(const Images& images, int64_t channels) const {
    weights.prefetch(images.y.taps * group_size * images.x.taps, channels);
  }
};

/// The routines for one instruction set.
struct DepthwiseMath {
  /// Row 0 of `destination` is the patch's first pixel.
  void (*convolve)(const Images& images, const DepthwiseInput& input, const Patch& patch,
                   const DepthwiseFilters& filters, const Destination& destination) = nullptr;
  void (*add_rows)(Rows<float> matrix, int64_t rows, int64_t columns, float* totals) = nullptr;
  /// True if it holds NaN or infinity, and perhaps if it holds huge numbers.
  bool (*has_extremes)(Rows<const float> matrix, int64_t rows, int64_t columns) = nullptr;
};

DepthwiseMath choose_depthwise();

}  // namespace camshaft::cpu
