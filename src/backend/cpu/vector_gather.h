#pragma once

#include "backend/cpu/tile_primitives.h"

namespace camshaft::cpu {

/// Four-byte elements: target[r][c] lies `indices`[r][c] * `stride` elements after source[r][c].
struct WordGather {
  Block source;
  /// int64, with dense rows.
  Block indices;
  Block target;
  int64_t rows = 0;
  int64_t columns = 0;
  /// Of the axis that is indexed.
  int64_t size = 0;
  int64_t stride = 0;
  bool wraps = false;
  bool ignores_bad_indices = false;
};

/// False if the sizes do not suit vectors, or if there is a bad index to report.
bool try_gather(const WordGather& gather);

}  // namespace camshaft::cpu
