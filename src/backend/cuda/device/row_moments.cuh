// The sum and the sum of squares of every 32 columns of a matrix, from which a layer norm of its rows follows (see
// tensor_core/norm_folding.h). The four lanes that hold a row of a product's tile make each call together.
#pragma once

#include "prelude.cuh"

INLINE Vector<float, 2> add_over_four_lanes(Vector<float, 2> moments, u32 lanes) {
  UNROLL for (int i = 0; i < 4; ++i) moments[i % 2] += __shfl_xor_sync(lanes, moments[i % 2], 1 + i / 2);
  return moments;
}

/// `run` is this lane's eight values, from `column` on.
INLINE void store_moments(float* row, u32 column, const float* run) {
  Vector<float, 2> moments = {};
  UNROLL for (int i = 0; i < 8; ++i) moments = {moments[0] + run[i], fmaf(run[i], run[i], moments[1])};
  moments = add_over_four_lanes(moments, 0xfu << (threadIdx.x & 28));
  if (threadIdx.x % 4 == 0) store_aligned<2>(row + column / 32 * 2, moments);
}

struct RowMoments {
  const float* data;
  /// 0 where there are none.
  u32 groups;
  float epsilon;

  /// The row's mean and inverse deviation.
  INLINE Vector<float, 2> standardize(u32 row) const {
    Vector<float, 2> moments = {};
    if (groups == 0) return moments;
    UNROLL for (u32 first = 0; first < groups; first += 4) {
      const u32 group = first + threadIdx.x % 4;
      const auto part = groups % 4 == 0 || group < groups ? load_aligned<2>(data + (u64(row) * groups + group) * 2)
                                                          : Vector<float, 2>{};
      moments = {moments[0] + part[0], moments[1] + part[1]};
    }
    moments = add_over_four_lanes(moments, ~0u);
    const float share = 1.0f / (groups * 32);
    const float mean = moments[0] * share;
    const float variance = moments[1] * share - mean * mean;
    return {mean, rsqrtf((variance < 0 ? 0 : variance) + epsilon)};
  }
};
