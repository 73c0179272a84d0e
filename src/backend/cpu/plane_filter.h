#pragma once

#include <span>

#include "backend/cpu/destination.h"

namespace camshaft::cpu {

/// sums[output][i] = the sum over taps t of weights[output][t] * source[offsets[t] + i], for i below `length`.
struct PlaneFilter {
  const float* source = nullptr;
  std::span<const int64_t> offsets;
  const float* weights = nullptr;
  Rows<float> sums;
  int64_t outputs = 0;
  int64_t length = 0;
};

/// Up to so many floats past the end of a plane are read, or written.
inline constexpr int64_t kPlaneFilterStep = 64;

void filter_planes(const PlaneFilter& filter);

}  // namespace camshaft::cpu
