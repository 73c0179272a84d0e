#include "ops/moe.h"

#include "ops/composite.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

constexpr Indexing kSkipping = {.out_of_range = IndexPolicy::kIgnore, .wraps = false};

Value quotient(Value x, const Dim& divisor) { return elementwise(Fn::kFloorDiv, {x, scalar_like(x, divisor)}); }

/// `count` copies of -1, but for `values` at `positions`.
Value place(Value values, Value positions, const Dim& count) {
  return scatter_along(full(values.module(), DType::kI64, {count}, -1), positions, values, 0, {}, kSkipping);
}

Values decompose_expert_matmul(const Node& node) {
  const Value weights = node.inputs[1];
  return {matmul(node.inputs[0],
                 gather(weights, fold_index(node.inputs[2], weights.dim(0), PadMode::kEdge), 0, kSkipping))};
}

const CompositeRegistration kExpertMatMul("expert_matmul", decompose_expert_matmul);

}  // namespace

ExpertRouting::ExpertRouting(Value choices, const Dim& expert_count) : choices_shape_(choices.shape()) {
  const Dim pairs = product(choices_shape_);
  const Value experts = reshape(cast(choices, DType::kI64), {pairs});
  const Value is_valid = less(experts, scalar_like(experts, expert_count)) & ~less(experts, scalar_like(experts, 0.0));
  row_of_pair_ = pair_of_row_ = iota(choices.module(), pairs);
  expert_of_block_ = experts;
  // With no more pairs than experts, few share one, and each pair is its own block.
  const bool sorts = (expert_count - pairs).lower() < 0;
  if (sorts) sort_into_blocks(experts, expert_count);
  row_of_pair_ = where(is_valid, row_of_pair_, scalar_like(experts, -1.0));
  if (sorts) {
    const Dim blocks = min(pairs, floor_div(pairs + expert_count * (rows_ - 1), rows_));
    pair_of_row_ = place(pair_of_row_, row_of_pair_, blocks * rows_);
    expert_of_block_ = place(experts, quotient(row_of_pair_, rows_), blocks);
  }
}

void ExpertRouting::sort_into_blocks(Value experts, const Dim& expert_count) {
  // Blocks of an expert's average share: padding then at most doubles the work.
  rows_ = max(ceil_div(experts.dim(0), max(expert_count, 1)), 1);
  const Value column = unsqueeze(experts, {1});
  const Value chosen = cast(equal(column, iota(experts.module(), expert_count)), DType::kI64);
  const Value earlier = squeeze(gather_along(cumulative(Fn::kAdd, chosen, 0, true), column, 1, kSkipping), {1});
  const Value blocks = quotient(reduce_sum(chosen, {0}, kDropDims) + scalar_like(chosen, rows_ - 1), rows_);
  const Value first_block = gather(cumulative(Fn::kAdd, blocks, 0, true), experts, 0, kSkipping);
  row_of_pair_ = first_block * scalar_like(first_block, rows_) + earlier;
}

Value ExpertRouting::to_blocks(Value x) const {
  const bool is_per_pair = x.rank() == 3;
  const Value sources = is_per_pair ? pair_of_row_ : quotient(pair_of_row_, max(choices_shape_[1], 1));
  const Value rows = gather(flatten_to_matrix(x, x.rank() - 1), sources, 0, kSkipping);
  return reshape(rows, {expert_of_block_.dim(0), rows_, x.dim(-1)});
}

Value ExpertRouting::to_pairs(Value blocks) const {
  return gather(flatten_to_matrix(blocks, 2), reshape(row_of_pair_, choices_shape_), 0, kSkipping);
}

Value ExpertRouting::of_blocks(Value per_expert) const {
  return gather(per_expert, fold_index(expert_of_block_, per_expert.dim(0), PadMode::kEdge), 0, kSkipping);
}

Value ExpertRouting::project(Value blocks, Value weights, Value bias) const {
  const Type type{.dtype = blocks.dtype(), .shape = {blocks.dim(0), blocks.dim(1), weights.dim(2)}};
  const Value products = composite("expert_matmul", {blocks, weights, expert_of_block_}, {type})[0];
  return bias ? products + unsqueeze(gather(bias, expert_of_block_, 0, kSkipping), {1}) : products;
}

}  // namespace camshaft::ops
