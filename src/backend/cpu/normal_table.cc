#include "backend/cpu/normal_table.h"

#include <cmath>
#include <numbers>

namespace camshaft::cpu {
namespace {

constexpr int kTerms = NormalTable::kTerms;
using Terms = std::array<double, kTerms>;

/// Interpolates at Chebyshev's nodes, which leaves an error of about 1.5e-7.
Terms fit(int piece) {
  Terms nodes;
  Terms terms;
  for (int i = 0; i < kTerms; ++i) {
    nodes[i] = std::cos((i + 0.5) * std::numbers::pi / kTerms) / 2;
    terms[i] = std::erfc(-(piece + nodes[i]) / NormalTable::kPiecesPerUnit / std::numbers::sqrt2) / 2;
  }
  // Newton's divided differences, which are then multiplied out.
  for (int order = 1; order < kTerms; ++order) {
    for (int i = kTerms - 1; i >= order; --i) terms[i] = (terms[i] - terms[i - 1]) / (nodes[i] - nodes[i - order]);
  }
  for (int node = kTerms - 2; node >= 0; --node) {
    for (int i = node; i + 1 < kTerms; ++i) terms[i] -= nodes[node] * terms[i + 1];
  }
  return terms;
}

NormalTable make_table() {
  constexpr int kLast = NormalTable::kPieces / 2 - 1;
  NormalTable table{};
  table.coefficients[0][kLast] = 1;
  for (int piece = -kLast; piece < kLast; ++piece) {
    const Terms terms = fit(piece);
    for (int i = 0; i < kTerms; ++i)
      table.coefficients[i][piece & (NormalTable::kPieces - 1)] = static_cast<float>(terms[i]);
  }
  return table;
}

}  // namespace

const NormalTable kNormalTable = make_table();

}  // namespace camshaft::cpu
