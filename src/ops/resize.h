#pragma once

#include <vector>

#include "ops/interpolation.h"

namespace camshaft::ops {

struct ResizeAxis {
  int64_t axis = 0;
  /// Of the result.
  Dim size;
  /// Optional, one float: the ratio s of output to input that positions use. Absent means `size` / the input's size.
  Value scale;
  /// For Coordinates::kCrop, one float each: the part of the axis to read, where 0 and 1 are the first and last cell.
  Value crop_start;
  Value crop_end;
};

struct Resize {
  /// Where output i lies in an input of n cells.
  enum class Coordinates : uint8_t {
    kAsymmetric,          ///< i / s
    kHalfPixel,           ///< (i + 1/2) / s - 1/2
    kHalfPixelSymmetric,  ///< The same, centred where n * s is not whole.
    kHalfPixelUnshifted,  ///< (i + 1/2) / s, as in TensorFlow's nearest-neighbour resize.
    kAlignCorners,        ///< i * (n - 1) / (the result's size - 1)
    kCrop,                ///< Corners aligned to the crop. Positions outside the input give `extrapolation`.
  };
  enum class Rounding : uint8_t { kFloor, kCeil, kHalfDown, kHalfUp };

  Interpolation mode = Interpolation::kNearest;
  Coordinates coordinates = Coordinates::kAsymmetric;
  /// For Interpolation::kNearest.
  Rounding rounding = Rounding::kFloor;
  /// An axis resized to one cell reads position 0. With kHalfPixel, this is PyTorch's rule.
  bool single_cell_reads_start = false;
  double cubic_coefficient = -0.75;
  /// Taps outside the input are dropped and the rest rescaled, rather than reading the edge.
  bool excludes_outside = false;
  /// The filter widens by 1 / s when shrinking.
  bool antialias = false;
  double extrapolation = 0;
  /// If not 0, positions are rounded to so many steps per cell. TensorFlow's cubic resize has 1024.
  int steps_per_cell = 0;
};

/// Other axes are left alone. The result has x's type; interpolated integers round and saturate.
Value resize(Value x, std::vector<ResizeAxis> axes, const Resize& options);

/// floor(size * scale), where `scale` is one float. A known scale keeps the size symbolic where it can.
Dim scaled_size(const Dim& size, Value scale);

}  // namespace camshaft::ops
