// The one layout of weights that the tiled and the matrix-vector kernels share.
//
// It is [step][column][128 bytes of terms], so any tile of a step is one contiguous copy. The 16-byte chunks of each
// column are swizzled as the tensor cores read them from shared memory. Within every 32 columns, column 8t + 2j + i
// lies at 8j + 2t + i, which leaves each thread with the sums of eight consecutive columns.
#pragma once

#include "backend/cuda/weights.h"

namespace camshaft::cuda {

/// Terms in a chunk, and in a step.
inline int64_t chunk_depth(DType operand) { return 16 / static_cast<int64_t>(element_size(operand)); }
inline int64_t step_depth(DType operand) { return 8 * chunk_depth(operand); }

inline constexpr int64_t kColumnGroup = 32;
/// A tile this wide may start at any group of columns.
inline constexpr int64_t kWidestTile = 192;

inline int64_t packed_position(int64_t column) {
  return column / kColumnGroup * kColumnGroup + column % 8 / 2 * 8 + column % kColumnGroup / 8 * 2 + column % 2;
}

struct PackedWeights {
  const void* address = nullptr;
  int64_t padded_columns = 0;
};

/// `view` is [columns, taps..., channels]. Each tap is padded with zeros to `tap_depth` terms. float32 is rounded to
/// TF32.
PackedWeights pack_weights(Weights& weights, const ConstantView& view, int64_t tap_depth, DType dtype);

}  // namespace camshaft::cuda
