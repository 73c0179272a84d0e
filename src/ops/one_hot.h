#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

/// Inserts `axis` (a position in the result) of size `depth`, holding `on` at each index and `off` elsewhere; those two
/// have one element. With `wraps`, -depth..-1 count from the end. Any other index out of range gives only `off`.
Value one_hot(Value indices, const Dim& depth, int64_t axis, Value on, Value off, bool wraps);

}  // namespace camshaft::ops
