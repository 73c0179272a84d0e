// The matrix product that every other is built on: some rows times one panel of columns, on the calling thread.
#pragma once

#include <cstdint>

#include "backend/cpu/destination.h"

namespace camshaft::cpu {

/// The left operand. Each row is made of `runs` stretches of consecutive elements.
struct LeftRows {
  /// Row i starts at `data` + i * `stride` + `offset`, and has one run...
  const float* data = nullptr;
  int64_t stride = 0;
  /// ...or, given a table, its run r starts at `table`[r * `stride` + i] + `offset`.
  const float* const* table = nullptr;
  int64_t offset = 0;
  int64_t runs = 1;
};

/// In a bfloat16 product, each "float" of both operands holds two neighbours along the depth.
struct PanelProduct {
  LeftRows left;
  /// [runs * depth, columns], readable up to whole vectors.
  Rows<const float> right;
  int64_t rows = 0;
  /// At most Gemm::panel_width.
  int64_t columns = 0;
  /// Of one run.
  int64_t depth = 0;
  /// A long product is done in parts. All but the first add to the output, and only the last finishes it.
  bool is_first = true;
  bool is_last = true;
  /// Memory that is needed next, to be fetched little by little meanwhile.
  const void* upcoming = nullptr;
  int64_t upcoming_bytes = 0;
};

/// Element (k, n) lies at `data` + k * `depth_stride` + n * `column_stride`. It need not be aligned.
struct RightMatrix {
  const float* data = nullptr;
  int64_t depth_stride = 0;
  int64_t column_stride = 0;
};

/// The routines for one instruction set.
struct Gemm {
  int64_t lanes = 0;
  int64_t panel_width = 0;
  void (*multiply)(const PanelProduct& product, const Destination& destination) = nullptr;
  /// Copies to a dense [depth, columns rounded up to `lanes`], padded with zeros.
  void (*pack)(const RightMatrix& source, int64_t depth, int64_t columns, float* panel) = nullptr;
  /// Elements of depth in each "float" of the operands.
  int64_t packing = 1;
};

/// Rows that one pass over a panel serves.
inline constexpr int64_t kTileRows = 6;

Gemm choose_gemm();
/// Only if has_bf16_dot_product(). It packs with rounding, and needs an even depth for that.
Gemm choose_bf16_gemm();

}  // namespace camshaft::cpu
