#pragma once

#include "backend/cpu/tile_primitives.h"

namespace camshaft::cpu {

/// Fills each row of `target` with the four-byte elements at `indices` of a dense row of `size` in `source`. That takes
/// one shuffle for each vector if neighbouring indices lie close together, as when an image is enlarged. Otherwise, or
/// if one is out of range, it returns false.
bool try_gather_nearby(const Block& source, int64_t size, const int64_t* indices, const Block& target, int64_t rows,
                       int64_t columns);

}  // namespace camshaft::cpu
