#pragma once

#include <array>

namespace camshaft::cpu {

/// The normal distribution function in pieces, for vector units that can look up 32 entries at once. Piece i, for i
/// from -16 to 15, lies at place i mod 32 and is a polynomial in x * kPiecesPerUnit - i. The outermost are 0 and 1.
struct NormalTable {
  static constexpr int kPieces = 32;
  static constexpr int kTerms = 5;
  static constexpr float kPiecesPerUnit = 2.625F;

  alignas(64) std::array<std::array<float, kPieces>, kTerms> coefficients;
};

extern const NormalTable kNormalTable;

}  // namespace camshaft::cpu
