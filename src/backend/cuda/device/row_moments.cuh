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

/// One lane's share of a row's moments. With no groups it does nothing.
template <int kGroups>
class RowMoments {
 public:
  INLINE void load(const float* data, u32 row) {
    const float* first = data + u64(row) * kGroups * 2 + threadIdx.x % 4 * kWidth;
    UNROLL for (int i = 0; i < kCount; ++i) {
      if (kGroups * 2 % (4 * kWidth) == 0 || (i * 4 + threadIdx.x % 4) * kWidth < kGroups * 2) {
        parts_[i] = load_aligned<kWidth>(first + i * 4 * kWidth);
      }
    }
  }

  /// The row's mean and inverse deviation.
  INLINE Vector<float, 2> standardize(float epsilon) const {
    Vector<float, 2> moments = {};
    if constexpr (kGroups > 0) {
      UNROLL for (int i = 0; i < kCount * kWidth; ++i) moments[i % 2] += parts_[i / kWidth][i % kWidth];
      moments = add_over_four_lanes(moments, ~0u);
      const float mean = moments[0] * (1.0f / (kGroups * 32));
      const float variance = moments[1] * (1.0f / (kGroups * 32)) - mean * mean;
      moments = {mean, rsqrtf((variance < 0 ? 0 : variance) + epsilon)};
    }
    return moments;
  }

 private:
  static constexpr int kWidth = kGroups % 2 == 0 ? 4 : 2;
  static constexpr int kCount = (kGroups * 2 + 4 * kWidth - 1) / (4 * kWidth);

  Vector<float, kWidth> parts_[kCount > 0 ? kCount : 1] = {};
};

template <int kGroups>
struct KnownMoments {
  const float* data;
  float epsilon;
};
