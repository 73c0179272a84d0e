// The rewrites that suit every target. Each gives a value to replace a node's one result, or an absent Value. Each must
// hold for NaN, infinity and empty tensors, and none changes a node that has other readers.
#pragma once

#include <span>

#include "ir/graph.h"

namespace camshaft::rules {

/// How often values are read. That bears only on whether a rewrite pays.
class Uses {
 public:
  explicit Uses(std::vector<int> counts) : counts_(std::move(counts)) {}
  int of(Value value) const { return value.id() < std::ssize(counts_) ? counts_[value.id()] : 1; }

 private:
  std::vector<int> counts_;
};

using Rule = Value(Value result, const Uses& uses);

// arithmetic.cc
Rule drop_neutral_operand, expand_small_power, merge_casts, multiply_by_inverse_root, merge_channel_factors,
    fold_scale_into_weights;
// activations.cc
Rule recognize_gelu, recognize_softmax, recognize_log_softmax;
// attention.cc
Rule recognize_attention;
// group_norm.cc
Rule normalize_groups_by_channel;
// indices.cc
Rule decide_comparison, slice_instead_of_gather;
// movement.cc
Rule transpose_before_broadcast, merge_axes_last, repeat_by_broadcast, swap_halves_by_view, swap_neighbours_by_gather,
    fold_pad_into_window;

}  // namespace camshaft::rules
