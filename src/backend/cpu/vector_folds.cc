// Sums, minima and maxima of float32 tiles.
#include <algorithm>
#include <limits>

#include "backend/cpu/dispatch.h"
#include "backend/cpu/tile_primitives.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/vector_folds.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Total : Sum {
  static constexpr float kStart = -0.0F;
  static HWY_INLINE F take(F total, F x) { return hn::Add(total, x); }
};

struct SumOfSquares : Total {
  static HWY_INLINE F take(F total, F x) { return hn::MulAdd(x, x, total); }
};

template <Fn kFn>
struct Extreme {
  static constexpr float kStart = kFn == Fn::kMax ? -kInfinity : kInfinity;
  template <class V>
  static HWY_INLINE V merge(V a, V b) {
    return kFn == Fn::kMax ? maximum(a, b) : minimum(a, b);
  }
  static HWY_INLINE F take(F total, F x) { return merge(total, x); }
};

template <class Fold>
struct Folding {
  static HWY_INLINE F start() { return hn::Set(kF, Fold::kStart); }

  /// The first `lanes` lanes of `count` vectors that lie `stride` apart. Four totals hide latency and lose fewer bits.
  static HWY_INLINE F fold_run(const float* x, int64_t count, int64_t stride, size_t lanes) {
    F totals[4] = {start(), start(), start(), start()};
    for (; count >= 4; count -= 4, x += 4 * stride) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) totals[i] = Fold::take(totals[i], load_first(kF, x + i * stride, lanes));
    }
    F total = Fold::merge(Fold::merge(totals[0], totals[1]), Fold::merge(totals[2], totals[3]));
    for (; count > 0; --count, x += stride) total = Fold::take(total, load_first(kF, x, lanes));
    return total;
  }

  /// Rounding errors grow with the length of a run, so a long one is folded in parts.
  static HWY_INLINE F fold_vectors(const float* x, int64_t count, int64_t stride, size_t lanes) {
    constexpr int64_t kRun = 256;
    F total = start();
    for (; count > 0; count -= kRun, x += kRun * stride)
      total = Fold::merge(total, fold_run(x, std::min(count, kRun), stride, lanes));
    return total;
  }

  static HWY_INLINE F fold_rest(F total, const float* x, int64_t count) {
    return Fold::take(total, hn::IfThenElse(hn::FirstN(kF, count), load_first(kF, x, count), start()));
  }

  static void fold_repeats(const Block& source, int64_t rows, int64_t columns, void* result) {
    for (int64_t row = 0; row < rows; ++row) {
      static_cast<float*>(result)[row] = hn::GetLane(fold_vectors(source.row<float>(row), columns, 0, 1));
    }
  }

  /// Four rows at a time, which share the work of folding across lanes.
  static void fold_columns(const Block& source, int64_t rows, int64_t columns, void* result) {
    if (source.column_stride == 0 && columns > 1) return fold_repeats(source, rows, columns, result);
    const int64_t whole = columns / kLanes * kLanes;
    for (int64_t first = 0; first < rows; first += 4) {
      const float* x[4];
      F totals[4] = {start(), start(), start(), start()};
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) x[i] = source.row<float>(std::min(first + i, rows - 1));
      if (rows - first >= 4 && columns < 16 * kLanes) {
        for (int64_t column = 0; column < whole; column += kLanes) {
#pragma GCC unroll 4
          for (int i = 0; i < 4; ++i) totals[i] = Fold::take(totals[i], hn::LoadU(kF, x[i] + column));
        }
      } else {
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          if (first + i < rows) totals[i] = fold_vectors(x[i], whole / kLanes, kLanes, kLanes);
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        if (whole < columns) totals[i] = fold_rest(totals[i], x[i] + whole, columns - whole);
      }
      store_first(fold_each<Fold>(kF, totals), hn::Full128<float>(), static_cast<float*>(result) + first, rows - first);
    }
  }

  static void fold_rows(const Block& source, int64_t rows, int64_t columns, void* result) {
    if (columns == 1 && source.row_stride == sizeof(float)) return fold_columns(source.transposed(), 1, rows, result);
    const float* x = source.row<float>(0);
    const int64_t stride = source.row_stride / int64_t{sizeof(float)};
    auto* totals = static_cast<float*>(result);
    for (; columns >= kLanes; columns -= kLanes, x += kLanes, totals += kLanes) {
      hn::StoreU(fold_vectors(x, rows, stride, kLanes), kF, totals);
    }
    if (columns > 0) store_first(fold_vectors(x, rows, stride, columns), kF, totals, columns);
  }

  static FoldFunction along(FoldAxis axis) { return axis == FoldAxis::kRows ? fold_rows : fold_columns; }
};

}  // namespace

FoldFunction sum_of_squares(FoldAxis axis) { return Folding<SumOfSquares>::along(axis); }

FoldFunction vector_fold(Fn fn, FoldAxis axis) {
  if (fn == Fn::kAdd) return Folding<Total>::along(axis);
  return fn == Fn::kMax ? Folding<Extreme<Fn::kMax>>::along(axis) : Folding<Extreme<Fn::kMin>>::along(axis);
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

FoldFunction find_fold(Fn fn, DType type, FoldAxis axis) {
  if (type != DType::kF32 || fn == Fn::kMul) return find_scalar_fold(fn, type, axis);
  return CAMSHAFT_DISPATCH(vector_fold)(fn, axis);
}

FoldFunction find_sum_of_squares(FoldAxis axis) { return CAMSHAFT_DISPATCH(sum_of_squares)(axis); }

}  // namespace camshaft::cpu
#endif
