// The softmax between attention's two products. Its division is left until after the second.
#pragma once

#include <cstdint>

#include "backend/cpu/destination.h"

namespace camshaft::cpu {

/// The scores of consecutive queries: where(mask, products * scale, fill) + bias.
struct Scores {
  /// Each row has room for a whole number of vectors.
  Rows<float> products;
  int64_t rows = 0;
  int64_t keys = 0;
  /// Row i sees the keys up to i + `reach`.
  int64_t reach = 0;
  float scale = 1;
  float fill = 0;
  Rows<const int32_t> mask;
  Rows<const float> bias;
};

struct AttentionSoftmax {
  /// Replaces the products by weights, padded with zeros to whole vectors, and gives each row's total. `totals` has
  /// room for three more.
  void (*weigh)(const Scores& scores, float* totals);
  /// Divides each row of `sums`, in whole vectors, by its total.
  void (*divide)(Rows<float> sums, int64_t rows, int64_t columns, const float* totals, bool zeroes_nan_rows);
};

AttentionSoftmax find_attention_softmax();

}  // namespace camshaft::cpu
