// The softmax between attention's two products, in the two layouts that the kernel keeps scores in.
#pragma once

#include <cstdint>

namespace camshaft::cpu {

/// A softmax that sees its keys a block at a time, with one query in each column. All rows are `columns` long, which is
/// a whole number of vectors.
struct RunningSoftmax {
  int64_t columns = 0;
  /// The highest score so far, and the sum of the weights relative to it.
  float* highest = nullptr;
  float* total = nullptr;
  /// The weighted sum of values so far, [`value_rows`, `columns`].
  float* values = nullptr;
  int64_t value_rows = 0;
};

struct AttentionSoftmax {
  /// Turns [keys, columns] scores into weights, and rescales what has been summed to the new highest score.
  void (*add_keys)(const RunningSoftmax& softmax, float* scores, int64_t keys, bool is_first);
  /// Divides the values by the total weight.
  void (*finish)(const RunningSoftmax& softmax, bool zeroes_nan_rows);
  /// Replaces one query's scores by their softmax. There is room up to a whole number of vectors.
  void (*normalize_row)(float* scores, int64_t keys, bool zeroes_nan_rows);
};

AttentionSoftmax find_attention_softmax();

}  // namespace camshaft::cpu
