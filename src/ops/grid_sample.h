#pragma once

#include "ops/interpolation.h"

namespace camshaft::ops {

struct GridSample {
  /// What lies outside the input.
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };

  Interpolation mode = Interpolation::kLinear;
  Padding padding = Padding::kZeros;
  /// -1 and 1 are the centres of the outermost cells, rather than their outer edges.
  bool align_corners = false;
};

/// Reads x [N, C, spatial...] at `grid` [N, output..., spatial rank], whose last axis holds coordinates in -1..1 with
/// the innermost spatial axis first. Gives [N, C, output...].
Value grid_sample(Value x, Value grid, const GridSample& options);

}  // namespace camshaft::ops
