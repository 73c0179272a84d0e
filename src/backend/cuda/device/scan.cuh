#pragma once

#include "prelude.cuh"

/// The running fold of one line, by kGroup threads: a single one, a warp, or the whole block.
template <int kGroup, class T, class Load, class Store, class Fold>
INLINE void scan_line(i64 length, T identity, Load load, Store store, Fold fold) {
  constexpr int kRun = 4;
  constexpr int kWarps = (kGroup + 31) / 32;
  __shared__ T warp_totals[kWarps];
  const int member = threadIdx.x % kGroup;
  T carried = identity;
  for (i64 start = 0; start < length; start += kGroup * kRun) {
    const i64 first = start + member * kRun;
    T values[kRun];
    UNROLL for (int i = 0; i < kRun; ++i) values[i] = first + i < length ? load(first + i) : identity;
    UNROLL for (int i = 1; i < kRun; ++i) values[i] = fold(values[i - 1], values[i]);
    T total = values[kRun - 1];
    T before = identity;
    if constexpr (kGroup > 1) {
      UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        const T other = T(__shfl_up_sync(~0u, +total, distance));
        if (member % 32 >= distance) total = fold(other, total);
      }
      const T previous = T(__shfl_up_sync(~0u, +total, 1));
      if (member % 32 > 0) before = previous;
      total = T(__shfl_sync(~0u, +total, 31));
    }
    if constexpr (kWarps > 1) {
      __syncthreads();
      if (member % 32 == 0) warp_totals[member / 32] = total;
      __syncthreads();
      total = identity;
      for (int warp = 0; warp < kWarps; ++warp) {
        if (warp == member / 32) before = fold(total, before);
        total = fold(total, warp_totals[warp]);
      }
    }
    before = fold(carried, before);
    UNROLL for (int i = 0; i < kRun; ++i) {
      if (first + i < length) store(first + i, fold(before, values[i]));
    }
    carried = fold(carried, total);
  }
}
