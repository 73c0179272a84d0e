// A float32 product with a third fewer multiplications, for CPUs whose adders would otherwise idle beside the
// multipliers. Two of every three steps along the depth are done as one, by Winograd's identity
//
//   a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) - a₀a₁ - b₀b₁
//
// whose last two terms are summed once for each row and once for each column. That is as accurate as the plain product
// only if a and b are of one size. So rows and columns are scaled by powers of two, and weights must be dense.
#pragma once

#include <optional>

#include "backend/cpu/gemm.h"

namespace camshaft::cpu {

/// A product that is done in parts must start each at a multiple of this depth.
inline constexpr int64_t kPairedGroup = 6;
/// With less of any of these, preparing the rows costs more than pairing saves.
inline constexpr int64_t kLeastPairedRows = 12;
inline constexpr int64_t kLeastPairedDepth = 32;
inline constexpr int64_t kLeastPairedColumns = 80;

/// The floats that a prepared row takes. An odd number of cache lines spreads the rows over the cache's sets.
inline int64_t paired_row_stride(int64_t depth) { return ((depth + 2 + 15) / 16 | 1) * 16; }

struct PairedGemm {
  int64_t panel_width;
  /// Writes the term and the root mean square of each of a packed panel's `width` columns. False if it holds only whole
  /// numbers, if it is too sparse to pair, or if some column is not finite or is too extreme to scale.
  bool (*survey)(const float* panel, int64_t depth, int64_t width, float* column_terms, float* column_sizes);
  void (*scale_columns)(float* panel, int64_t depth, int64_t width, const float* factors);
  /// Joins the runs of each row, scales it to a root mean square near `size`, and puts its term and its inverse scale
  /// in the last two floats of its stride. False if some row is not finite or is too extreme to scale.
  bool (*prepare)(const LeftRows& source, int64_t rows, int64_t depth, float size, float* target);
  /// As Gemm's, for prepared rows and a product with `column_terms`, whose panel is at least two vectors wide.
  decltype(Gemm::multiply) multiply;
};

/// Nothing where it would not be faster than `gemm`.
std::optional<PairedGemm> choose_paired_gemm(const Gemm& gemm);

}  // namespace camshaft::cpu
