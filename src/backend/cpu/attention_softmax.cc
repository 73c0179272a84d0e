#include "backend/cpu/attention_softmax.h"

#include <algorithm>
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

struct Highest {
  /// A NaN that this skips still reaches the total through its own weight.
  template <class V>
  static HWY_INLINE V merge(V a, V b) {
    return hn::Max(a, b);
  }
};

/// Several rows at once hide each other's latency, and share the work of folding across lanes.
template <int kRows>
class RowGroup {
 public:
  static HWY_INLINE void weigh(const Scores& scores, int64_t first, float* totals) {
    RowGroup group(scores, first);
    const int64_t seen_by_all = std::clamp<int64_t>(scores.reach + first + 1, 0, scores.keys) / kLanes * kLanes;
    // Never -infinity, so that a hidden key's weight is 0 even while all are hidden.
    F folds[4];
    CAMSHAFT_UNROLL for (F& fold : folds) fold = hn::Set(kF, std::numeric_limits<float>::lowest());
    int64_t key = 0;
    for (; key < seen_by_all; key += kLanes) group.score<false>(key, folds);
    for (; key < scores.keys; key += kLanes) group.score<true>(key, folds);
    hn::StoreU(fold_each<Highest>(kF, folds), hn::Full128<float>(), totals + first);

    F highest[kRows];
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) highest[i] = hn::Set(kF, totals[first + i]);
    CAMSHAFT_UNROLL for (F& fold : folds) fold = hn::Zero(kF);
    for (key = 0; key < group.scores_.keys; key += kLanes) group.exponentiate(key, highest, folds);
    hn::StoreU(fold_each<Sum>(kF, folds), hn::Full128<float>(), totals + first);
  }

 private:
  HWY_INLINE RowGroup(const Scores& scores, int64_t first) : scores_(scores) {
    scores_.products = scores.products.at(first, 0);
    scores_.mask = scores.mask.at(first, 0);
    scores_.bias = scores.bias.at(first, 0);
    scores_.reach += first;
  }

  template <bool kHidesSome>
  HWY_INLINE void score(int64_t key, F (&highest)[4]) const {
    const int64_t lanes = kHidesSome ? scores_.keys - key : kLanes;
    F x[kRows];
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) x[i] =
        hn::Mul(hn::LoadU(kF, at(scores_.products, i, key)), hn::Set(kF, scores_.scale));
    if (scores_.mask) {
      CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) {
        const auto is_masked = hn::Eq(load_first(kI, at(scores_.mask, i, key), lanes), hn::Zero(kI));
        x[i] = hn::IfThenElse(hn::RebindMask(kF, is_masked), hn::Set(kF, scores_.fill), x[i]);
      }
    }
    if (scores_.bias) {
      CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) x[i] =
          hn::Add(x[i], load_first(kF, at(scores_.bias, i, key), lanes));
    }
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) {
      if constexpr (kHidesSome) {
        const int64_t seen = std::clamp<int64_t>(scores_.reach + i + 1 - key, 0, std::min(lanes, kLanes));
        x[i] = hn::IfThenElse(hn::FirstN(kF, seen), x[i], hn::Set(kF, -std::numeric_limits<float>::infinity()));
      }
      hn::StoreU(x[i], kF, at(scores_.products, i, key));
      highest[i] = Highest::merge(x[i], highest[i]);
    }
  }

  HWY_INLINE void exponentiate(int64_t key, const F (&highest)[kRows], F (&totals)[4]) const {
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) {
      float* place = at(scores_.products, i, key);
      const F weight = exp2_of_negative(kF, hn::Mul(hn::Sub(hn::LoadU(kF, place), highest[i]), hn::Set(kF, kLog2OfE)));
      hn::StoreU(weight, kF, place);
      totals[i] = hn::Add(totals[i], weight);
    }
  }

  template <class T>
  static HWY_INLINE T* at(Rows<T> matrix, int row, int64_t key) {
    return matrix.data + row * matrix.stride + key;
  }

  /// A copy, which need not be read again after each store.
  Scores scores_;
};

void weigh(const Scores& scores, float* totals) {
  int64_t row = 0;
  for (; row + 4 <= scores.rows; row += 4) RowGroup<4>::weigh(scores, row, totals);
  for (; row < scores.rows; ++row) RowGroup<1>::weigh(scores, row, totals);
}

void divide(Rows<float> sums, int64_t rows, int64_t columns, const float* totals, bool zeroes_nan_rows) {
  for (int64_t row = 0; row < rows; ++row, sums.data += sums.stride) {
    const F factor = hn::Set(kF, 1 / totals[row]);
    const bool is_zeroed = zeroes_nan_rows && !(totals[row] > 0);
    for (float* x = sums.data; x < sums.data + columns; x += kLanes)
      hn::StoreU(is_zeroed ? hn::Zero(kF) : hn::Mul(hn::LoadU(kF, x), factor), kF, x);
  }
}

}  // namespace

AttentionSoftmax attention_softmax() { return {weigh, divide}; }

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {
AttentionSoftmax find_attention_softmax() { return CAMSHAFT_DISPATCH(attention_softmax)(); }
}  // namespace camshaft::cpu
#endif
