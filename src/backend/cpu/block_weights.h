// Products with weights of 2, 4 or 8 bits that have a scale for each block along the depth. Inputs keep the precision
// of float32.
#pragma once

#include <cstdint>

namespace camshaft::cpu {

/// `width` columns of weights, block after block. A block is `words` rows of 32-bit words, each word holding one
/// column's next codes, then a row of scales and, if `has_zero_points`, a row of those.
struct BlockPanel {
  const uint32_t* data = nullptr;
  int64_t blocks = 0;
  int64_t words = 0;
  bool has_zero_points = false;

  int64_t rows_per_block() const { return words + 1 + int64_t{has_zero_points}; }
};

/// The routines for one number of bits.
struct BlockRoutines {
  /// So many floats describe each block of a prepared row.
  static constexpr int64_t kSummary = 4;

  int64_t width;
  /// With more rows than this, decoding the weights to memory pays.
  int64_t most_direct_rows;
  /// Readies a row of whole blocks, in place, for `multiply_row`.
  void (*prepare_row)(float* x, int64_t blocks, int64_t block_size, float* summaries);
  /// Gives `width` results, decoding each weight in a register. Meanwhile it fetches as much from `upcoming` on.
  void (*multiply_row)(const float* x, const float* summaries, const BlockPanel& panel, const void* upcoming,
                       float* result);
  /// Gives the panel as [depth, width], with rows `stride` apart.
  void (*decode)(const BlockPanel& panel, float* weights, int64_t stride);
};

BlockRoutines find_block_routines(int64_t bits);

}  // namespace camshaft::cpu
