#include "ops/packed_sequences.h"

#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

constexpr Indexing kZeroOutside = {.out_of_range = IndexPolicy::kIgnore, .wraps = false};

}  // namespace

PackedSequences::PackedSequences(Value totals, const Dim& tokens) : tokens_(tokens) {
  if (totals.rank() != 1) reject("rank of the running totals of lengths: expected 1, got {}", totals.rank());
  require(totals.module(), totals.dim(0), Relation::kAtLeast, 1, "number of running totals of lengths");
  totals = cast(totals, DType::kI64);
  totals = clamp(totals, scalar_like(totals, 0.0), scalar_like(totals, tokens));
  const Dim batch = totals.dim(0) - 1;
  starts_ = slice(totals, 0, 0, batch);
  lengths_ = relu(slice(totals, 0, 1, batch) - starts_);
}

Dim PackedSequences::longest() const {
  if (lengths_.dim(0) == Dim(1)) return tokens_;
  return clamp(to_dims(relu(reduce_max(lengths_, {0}, kKeepDims)))[0], 0, tokens_);
}

Value PackedSequences::pad(Value packed, const Dim& width, Value offsets) const {
  const Value step = iota(packed.module(), width) - unsqueeze(offsets, {1});
  const Value is_token = less(step, unsqueeze(lengths_, {1})) & ~less(step, scalar_like(step, 0.0));
  return gather(packed, where(is_token, step + unsqueeze(starts_, {1}), scalar_like(step, -1.0)), 0, kZeroOutside);
}

Value PackedSequences::pack(Value padded, Value offsets) const {
  const Value token = iota(padded.module(), tokens_);
  const Value has_ended = less_equal(starts_ + lengths_, unsqueeze(token, {1}));
  // Past the last sequence this is the batch size, and so gives a row that does not exist.
  const Value sequence = reduce_sum(cast(has_ended, DType::kI64), {1}, kDropDims);
  const Value row =
      sequence * scalar_like(token, padded.dim(1)) + token + gather(offsets - starts_, sequence, 0, kZeroOutside);
  Shape rows(padded.shape().begin() + 1, padded.shape().end());
  rows[0] = rows[0] * padded.dim(0);
  return gather(reshape(padded, rows), row, 0, kZeroOutside);
}

}  // namespace camshaft::ops
