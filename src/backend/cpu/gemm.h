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
  /// For a paired product (paired_product.h).
  const float* column_terms = nullptr;
  /// What the sums are multiplied by first of all, if the columns were packed at another scale. Whole vectors of
  /// float32.
  const float* column_scales = nullptr;
};

/// Element (k, n) lies at `data` + k * `depth_stride` + n * `column_stride`. It need not be aligned.
struct RightMatrix {
  const float* data = nullptr;
  int64_t depth_stride = 0;
  int64_t column_stride = 0;
};

enum class GemmFormat : uint8_t {
  kFloat,
  /// The right operand is float16, two neighbouring columns to a "float".
  kHalfWeights,
  /// Both operands are bfloat16, two neighbours along the depth to a "float". Packing rounds, and needs an even depth.
  kBf16,
  /// uint8 times int8, four neighbours along the depth to a "float". Each sum is an int32, and goes to a bare output.
  kBytes,
  /// The same for a CPU with no exact product of bytes. Neighbours come in pairs, and the left ones as int16.
  kWidenedBytes,
};

constexpr bool is_integer(GemmFormat format) { return format >= GemmFormat::kBytes; }
constexpr int64_t depth_per_float(GemmFormat format) {
  return format == GemmFormat::kBytes ? 4 : format == GemmFormat::kBf16 || format == GemmFormat::kWidenedBytes ? 2 : 1;
}

/// The routines for one instruction set and format.
struct Gemm {
  GemmFormat format = GemmFormat::kFloat;
  int64_t lanes = 0;
  int64_t panel_width = 0;
  void (*multiply)(const PanelProduct& product, const Destination& destination) = nullptr;
  /// Copies to a dense [depth, columns rounded up to `lanes`], padded with zeros.
  void (*pack)(const RightMatrix& source, int64_t depth, int64_t columns, float* panel) = nullptr;
  /// Makes rows of a left operand from `source`, with `destination`'s scale, bias and clamp alone. It writes
  /// whole vectors.
  void (*prepare)(Rows<const float> source, int64_t rows, int64_t depth, const Destination& destination) = nullptr;

  int64_t depth_per_float() const { return cpu::depth_per_float(format); }
  int64_t floats_per_vector() const {
    return format == GemmFormat::kHalfWeights || format == GemmFormat::kWidenedBytes ? lanes / 2 : lanes;
  }
};

/// Rows that one pass over a panel serves.
inline constexpr int64_t kTileRows = 6;

/// Those for kFloat or kWidenedBytes if the CPU has no instructions for `format`.
Gemm choose_gemm(GemmFormat format = GemmFormat::kFloat);

}  // namespace camshaft::cpu
