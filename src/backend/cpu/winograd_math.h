// Winograd's F(4x4, 3x3): a 4x4 tile of a 3x3 convolution from 36 products instead of 144. It evaluates polynomials at
// 0, ±1/√2, ±√2 and infinity, which keeps the error near that of the plain sum.
#pragma once

#include "backend/cpu/conv_geometry.h"
#include "backend/cpu/weights.h"

namespace camshaft::cpu {

inline constexpr int64_t kWinogradOutputs = 4;
inline constexpr int64_t kWinogradInputs = 6;
inline constexpr int64_t kWinogradPoints = kWinogradInputs * kWinogradInputs;
inline constexpr int64_t kWinogradTaps = 9;
inline constexpr int64_t kWinogradPanelVectors = 2;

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
  /// False if the tile must be computed again directly: the transforms spread an extreme value over all its pixels.
  bool (*transform_output)(const Spectra& tile, int64_t channels, int64_t height, int64_t width, int64_t image_width,
                           const Destination& destination) = nullptr;
  /// Gives a [depth, width] matrix for each point and then for each tap, five times the size of the filters.
  FilterTransform transform_filters;

  /// With few tiles or many filters, it is faster to read the filters as they are and to transform them on the way.
  /// They are then packed as [depth, taps, width], in panels of up to kWinogradPanelVectors.
  FilterTransform interleave_filters;
  /// From spectra [vectors, tiles, points, lanes] to sums [tiles, points, width]. Last, it fetches from `upcoming`.
  void (*multiply_untransformed)(const Spectra& input, int64_t tiles, int64_t depth, Rows<const float> panel,
                                 const float* upcoming, float* sums) = nullptr;
};

Winograd choose_winograd();

}  // namespace camshaft::cpu
