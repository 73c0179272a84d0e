#pragma once

#include <cstdint>

namespace camshaft::cpu {

/// Where a gather's or scatter's index points along an axis of `size`, or -1 if that is outside it.
inline int64_t index_position(int64_t index, int64_t size, bool wraps) {
  const int64_t position = index < 0 && wraps ? index + size : index;
  return static_cast<uint64_t>(position) < static_cast<uint64_t>(size) ? position : -1;
}

}  // namespace camshaft::cpu
