// Changing the axes of fused loops, and joining two of them.
#pragma once

#include <optional>

#include "passes/schedule.h"

namespace camshaft {

/// Drops unused and repeated instructions, orders and merges axes, and works out `is_per_row`, as Loop promises.
void normalize(Loop& loop);

/// One loop that runs `producer`, then `consumer` on the values that it stores. There is none unless each such value is
/// loaded at the very index that stores it, or along the row that it was reduced from.
std::optional<Loop> fuse(const Loop& producer, const Loop& consumer);

}  // namespace camshaft
