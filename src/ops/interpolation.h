// What resize and grid_sample share.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace camshaft::ops {

enum class Interpolation : uint8_t { kNearest, kLinear, kCubic };

/// How many cells a linear or cubic filter reaches to each side.
constexpr int filter_radius(Interpolation mode) { return mode == Interpolation::kCubic ? 2 : 1; }

/// The weight of a cell at a signed `distance` from the sampled position.
Value filter_weight(Interpolation mode, Value distance, double cubic_coefficient);

/// A cell that a position reads: its int64 index, which may lie outside the input, and its weight.
struct Tap {
  Value index;
  Value weight;
};

/// The taps of a linear or cubic filter, each shaped like `position`.
std::vector<Tap> filter_taps(Interpolation mode, Value position, double cubic_coefficient);

/// A whole number as int64. One too far out to index anything stays far out.
Value to_index(Value position);

/// x in the float type that it is interpolated in, and a result back in `dtype`: integers round and saturate.
Value to_interpolated(Value x);
Value from_interpolated(Value result, DType dtype);

}  // namespace camshaft::ops
