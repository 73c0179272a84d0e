#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

/// int64 [rank, n]: the positions, in row-major order, of the n elements that are not zero or an empty string.
Value nonzero(Value x);

}  // namespace camshaft::ops
