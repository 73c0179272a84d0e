// Products with weights of 2, 4 or 8 bits that have a scale for each block along the depth. Inputs stay float32.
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
  int64_t width;
  /// Readies a row of whole blocks, in place, for `multiply_row`, and sums each block.
  void (*prepare_row)(float* x, int64_t blocks, int64_t block_size, float* block_sums);
  /// Gives `width` results, decoding each weight in a register.
  void (*multiply_row)(const float* x, const float* block_sums, const BlockPanel& panel, float* result);
  /// Gives the panel as a dense [depth, width].
  void (*decode)(const BlockPanel& panel, float* weights);
};

BlockRoutines find_block_routines(int64_t bits);

}  // namespace camshaft::cpu
