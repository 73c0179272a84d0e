#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

struct Unique {
  /// x with only the m distinct slices left.
  Value values;
  /// int64 [m]: where in x each first occurs.
  Value first_indices;
  /// int64 [n]: which of `values` each slice of x is.
  Value inverse;
  /// int64 [m].
  Value counts;
};

/// The distinct slices of x along `axis`, ascending if `sorted` and else in order of first occurrence. It takes strings
/// too. All NaNs count as one value, above every number.
Unique unique(Value x, int64_t axis, bool sorted);

}  // namespace camshaft::ops
