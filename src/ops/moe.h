#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

/// Groups the pairs of a token and a chosen expert into blocks with one expert each, so that a product with each
/// pair's own weights is one batched matmul. Work follows the number of pairs, whatever the number of experts, and no
/// size depends on the choices.
class ExpertRouting {
 public:
  /// `choices` is [tokens, k]. One outside 0..`expert_count`-1 is dropped.
  ExpertRouting(Value choices, const Dim& expert_count);

  /// [tokens, n] or [tokens, k, n] as [blocks, rows, n].
  Value to_blocks(Value x) const;
  /// [blocks, rows, n] as [tokens, k, n], with zeros for dropped pairs.
  Value to_pairs(Value blocks) const;
  /// [experts] as [blocks], each block taking its expert's.
  Value of_blocks(Value per_expert) const;
  /// Each block times its expert's `weights` [experts, n, m], plus its `bias` [experts, m] if that is present.
  ///
  /// At its heart is the composite "expert_matmul" of `blocks`, `weights` and each block's int64 expert, which is
  /// held within those there are.
  Value project(Value blocks, Value weights, Value bias) const;

 private:
  void sort_into_blocks(Value experts, const Dim& expert_count);

  Shape choices_shape_;
  Dim rows_ = 1;
  /// For each pair its row among all blocks, for each such row its pair, and for each block its expert; or -1.
  Value row_of_pair_;
  Value pair_of_row_;
  Value expert_of_block_;
};

}  // namespace camshaft::ops
