// Winograd's F(4x4, 3x3): a 4x4 tile of a 3x3 convolution from 36 products instead of 144. It evaluates polynomials at
// 0, ±1/√2, ±√2 and infinity, which keeps the error near that of the plain sum.
#pragma once

#include "backend/cpu/conv_geometry.h"
#include "backend/cpu/weights.h"

namespace camshaft::cpu {

inline constexpr int64_t kWinogradOutputs = 4;
inline constexpr int64_t kWinogradInputs = 6;
inline constexpr int64_t kWinogradPoints = kWinogradInputs * kWinogradInputs;

/// Transformed tiles. Each tile has, at each point, vectors of channels.
struct Spectra {
  float* data = nullptr;
  int64_t tile_stride = 0;
  int64_t point_stride = 0;
  int64_t vector_stride = 0;

  Spectra from_tile(int64_t tile) const {
    return {data + tile * tile_stride, tile_stride, point_stride, vector_stride};
  }
};

/// One tile's input pixels, row by row.
using WinogradPixels = std::array<const float*, kWinogradPoints>;

/// The routines for one instruction set.
struct Winograd {
  void (*transform_input)(const WinogradPixels& pixels, int64_t channels, const Spectra& tile) = nullptr;
  /// Writes the first `height` by `width` pixels of a tile, into an image that is `image_width` wide.
  void (*transform_output)(const Spectra& tile, int64_t channels, int64_t height, int64_t width, int64_t image_width,
                           const Destination& destination) = nullptr;
  /// Gives a [depth, width] matrix for each point, four times the size of the filters.
  FilterTransform transform_filters;

  /// With few tiles, it is faster to read the filters as they are and to transform them in registers. They are then
  /// packed in panels of one vector as [depth, 9, lanes], and spectra lie as [vectors, tiles, points, lanes].
  FilterTransform interleave_filters;
  /// `tiles` is a multiple of this.
  int64_t tile_group = 0;
  /// Meanwhile fetches the panel at `upcoming`.
  void (*multiply_untransformed)(const Spectra& input, int64_t tiles, int64_t depth, const float* panel,
                                 const float* upcoming, float* sums) = nullptr;
};

Winograd choose_winograd();

}  // namespace camshaft::cpu
