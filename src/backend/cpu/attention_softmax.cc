#include "backend/cpu/attention_softmax.h"

#include <limits>

#include "backend/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention_softmax.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

/// Never -infinity, so that a hidden key's weight is 0 even while all are hidden. A NaN that it skips still reaches
/// the total through its own weight.
HWY_INLINE F highest_of(const float* scores, int64_t count, int64_t stride) {
  F a = hn::Set(kF, std::numeric_limits<float>::lowest());
  F b = a;
  for (; count >= 2; count -= 2, scores += 2 * stride) {
    a = hn::Max(hn::LoadU(kF, scores), a);
    b = hn::Max(hn::LoadU(kF, scores + stride), b);
  }
  return hn::Max(count > 0 ? hn::Max(hn::LoadU(kF, scores), a) : a, b);
}

HWY_INLINE F weight_of(F score, F highest) {
  return exp2_of_negative(kF, hn::Mul(hn::Sub(score, highest), hn::Set(kF, kLog2OfE)));
}

/// Returns the sum of the weights.
HWY_INLINE F weigh(float* scores, int64_t count, int64_t stride, F highest) {
  F total = hn::Zero(kF);
#pragma GCC unroll 2
  for (; count > 0; --count, scores += stride) {
    const F weight = weight_of(hn::LoadU(kF, scores), highest);
    hn::StoreU(weight, kF, scores);
    total = hn::Add(total, weight);
  }
  return total;
}

HWY_INLINE void scale(float* x, int64_t count, int64_t stride, F factor) {
  for (; count > 0; --count, x += stride) hn::StoreU(hn::Mul(hn::LoadU(kF, x), factor), kF, x);
}

HWY_INLINE void divide(float* x, int64_t count, int64_t stride, F total, bool zeroes_nan_rows) {
  const F factor = hn::Div(hn::Set(kF, 1.0F), total);
  const auto is_zeroed = hn::And(hn::Not(hn::Gt(total, hn::Zero(kF))), hn::FirstN(kF, zeroes_nan_rows ? kLanes : 0));
  for (; count > 0; --count, x += stride) {
    hn::StoreU(hn::IfThenZeroElse(is_zeroed, hn::Mul(hn::LoadU(kF, x), factor)), kF, x);
  }
}

void add_keys(const RunningSoftmax& softmax, float* scores, int64_t keys, bool is_first) {
  const int64_t stride = softmax.columns;
  for (int64_t column = 0; column < stride; column += kLanes) {
    F highest = highest_of(scores + column, keys, stride);
    F earlier_total = hn::Zero(kF);
    if (!is_first) {
      const F earlier = hn::LoadU(kF, softmax.highest + column);
      highest = hn::Max(highest, earlier);
      const F decay = weight_of(earlier, highest);
      earlier_total = hn::Mul(hn::LoadU(kF, softmax.total + column), decay);
      if (!hn::AllTrue(kF, hn::Eq(earlier, highest))) scale(softmax.values + column, softmax.value_rows, stride, decay);
    }
    hn::StoreU(highest, kF, softmax.highest + column);
    hn::StoreU(hn::Add(earlier_total, weigh(scores + column, keys, stride, highest)), kF, softmax.total + column);
  }
}

void finish(const RunningSoftmax& softmax, bool zeroes_nan_rows) {
  for (int64_t column = 0; column < softmax.columns; column += kLanes) {
    divide(softmax.values + column, softmax.value_rows, softmax.columns, hn::LoadU(kF, softmax.total + column),
           zeroes_nan_rows);
  }
}

void normalize_row(float* scores, int64_t keys, bool zeroes_nan_rows) {
  for (; keys % kLanes != 0; ++keys) scores[keys] = kHidden;
  const int64_t vectors = keys / kLanes;
  const F highest = hn::MaxOfLanes(kF, highest_of(scores, vectors, kLanes));
  divide(scores, vectors, kLanes, hn::SumOfLanes(kF, weigh(scores, vectors, kLanes, highest)), zeroes_nan_rows);
}

}  // namespace

AttentionSoftmax attention_softmax() { return {add_keys, finish, normalize_row}; }

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {
AttentionSoftmax find_attention_softmax() { return CAMSHAFT_DISPATCH(attention_softmax)(); }
}  // namespace camshaft::cpu
#endif
