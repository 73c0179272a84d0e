// A layer norm's input as one product leaves it for the next (see tensor_core/norm_folding.h): rounded to the operand
// type, with two floats for every group of 32 columns.
//
// A plain group is stored as it is, with its sum and its sum of squares. One that would lose accuracy that way, because
// it is huge, tiny or far from zero for its spread, is rescaled: it is stored as (x - mean) / length, with its mean and
// minus that length. The four lanes that hold a row of a product's tile make each call together.
#pragma once

#include "tensor_core.cuh"

constexpr int kGroupColumns = 32;

template <int kCount>
INLINE Vector<float, kCount> add_over_four_lanes(Vector<float, kCount> values, u32 lanes) {
  UNROLL for (int i = 0; i < 2 * kCount; ++i) {
    values[i % kCount] += __shfl_xor_sync(lanes, values[i % kCount], 1 + i / kCount);
  }
  return values;
}

template <class T>
INLINE bool is_plain(float sum, float squares) {
  constexpr float kMostSquares = kIsSame<T, f16> ? 65504.0f * 65504.0f : 1e36f;
  constexpr float kLeastSquares = kIsSame<T, f16> ? 0x1p-21f : 0;
  // The first term keeps the mean within four deviations of zero.
  return sum * sum <= 30 * squares && squares <= kMostSquares && (squares >= kLeastSquares || squares == 0);
}

/// `run` is this lane's eight values, from `column` on.
template <int kGroups, class T>
INLINE void store_measured(T* matrix, float* all_moments, u64 row, u32 column, const float* run) {
  const u32 lanes = 0xfu << (threadIdx.x & 28);
  Vector<float, 8> values;
  Vector<float, 2> moments = {};
  UNROLL for (int i = 0; i < 8; ++i) {
    values[i] = run[i];
    moments = {moments[0] + run[i], fmaf(run[i], run[i], moments[1])};
  }
  moments = add_over_four_lanes(moments, lanes);
  if (__builtin_expect(!is_plain<T>(moments[0], moments[1]), false)) {
    const float mean = moments[0] * (1.0f / kGroupColumns);
    float spread = 0;
    UNROLL for (int i = 0; i < 8; ++i) spread = fmaf(run[i] - mean, run[i] - mean, spread);
    spread = add_over_four_lanes<1>({spread}, lanes)[0];
    const float inverse = spread > 0 ? rsqrtf(spread) : 0;
    UNROLL for (int i = 0; i < 8; ++i) values[i] = (run[i] - mean) * inverse;
    moments = {mean, -(spread * inverse)};
  }
  T* const target = matrix + row * (kGroups * kGroupColumns) + column;
  if constexpr (kIsSame<T, float>) {
    store_aligned<8>(target, values);
  } else {
    const auto pair = [&](int i) { return pack_pair<T>(values[i], values[i + 1]); };
    *reinterpret_cast<uint4*>(target) = {pair(0), pair(2), pair(4), pair(6)};
  }
  if (threadIdx.x % 4 == 0) store_aligned<2>(all_moments + (row * kGroups + column / kGroupColumns) * 2, moments);
}

/// Takes stored values to (x - mean) / deviation.
struct Standardizer {
  float slope;
  float intercept;
};

struct RowNorm {
  float mean = 0;
  float inverse_deviation = 0;

  INLINE bool is_known() const { return !isnan(inverse_deviation); }
  /// For a plain group.
  INLINE Standardizer standardizer() const { return {inverse_deviation, -mean * inverse_deviation}; }
};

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

  /// Known only if every group is plain.
  INLINE RowNorm norm(float epsilon) const {
    if constexpr (kGroups == 0) return {};
    Vector<float, 2> moments = {};
    int signs = 0;
    UNROLL for (int i = 0; i < kCount * kWidth; ++i) {
      moments[i % 2] += parts_[i / kWidth][i % kWidth];
      if (i % 2 == 1) signs |= __float_as_int(parts_[i / kWidth][i % kWidth]);
    }
    if (signs < 0) moments[1] = __int_as_float(0x7fffffff);
    moments = add_over_four_lanes(moments, ~0u);
    const float mean = moments[0] * (1.0f / kColumns);
    return {mean, rsqrtf(moments[1] * (1.0f / kColumns) - mean * mean + epsilon)};
  }

 private:
  static constexpr int kColumns = kGroups * kGroupColumns;
  static constexpr int kWidth = kGroups % 2 == 0 ? 4 : 2;
  static constexpr int kCount = (kGroups * 2 + 4 * kWidth - 1) / (4 * kWidth);

  Vector<float, kWidth> parts_[kCount > 0 ? kCount : 1] = {};
};

/// What a product needs for rows with rescaled groups, which are rare. With kIsOperand, it multiplies that matrix.
template <int kGroups, bool kIsOperand>
struct KnownMoments {
  const float* data;
  float epsilon;
  const void* matrix;
  const void* packed_weights;
  u32 padded_columns;

  INLINE Vector<float, 2> of_group(u32 row, u32 group) const {
    return load_aligned<2>(data + (u64(row) * kGroups + min(group, kGroups - 1)) * 2);
  }

  INLINE RowNorm norm(u32 row) const {
    // Distances from the first group's mean are small enough to be squared.
    float origin = 0, distances = 0, squares = 0;
    _Pragma("unroll 1") for (u32 group = 0; group < kGroups; ++group) {
      const Vector<float, 2> moments = of_group(row, group);
      const bool is_rescaled = signbit(moments[1]);
      const float mean = is_rescaled ? moments[0] : moments[0] * (1.0f / kGroupColumns);
      const float spread = is_rescaled ? moments[1] * moments[1] : moments[1] - moments[0] * mean;
      if (group == 0) origin = mean;
      distances += mean - origin;
      squares += (mean - origin) * (mean - origin) + spread * (1.0f / kGroupColumns);
    }
    const float distance = distances * (1.0f / kGroups);
    return {origin + distance, rsqrtf(squares * (1.0f / kGroups) - distance * distance + epsilon)};
  }

  INLINE Standardizer standardizer(u32 row, u32 column, RowNorm norm) const {
    const Vector<float, 2> moments = of_group(row, column / kGroupColumns);
    if (!signbit(moments[1])) return norm.standardizer();
    return {-moments[1] * norm.inverse_deviation, (moments[0] - norm.mean) * norm.inverse_deviation};
  }

  /// The product of the standardized row with eight columns. A whole warp makes the call, for one group of columns.
  template <class T>
  INLINE Vector<float, 8> multiply(u32 row, u32 column, RowNorm norm) const {
    constexpr int kTerms = kGroups * kGroupColumns;
    const u32 position = column / kGroupColumns * kGroupColumns + threadIdx.x % 32 / 4;
    float sums[4][4] = {};
    _Pragma("unroll 1") for (u32 first = 0; first < kTerms / kChunk<T>; first += 4) {
      const u32 chunk = first + threadIdx.x % 4;
      const auto stored =
          load_aligned<kChunk<T>>(static_cast<const T*>(matrix) + u64(row) * kTerms + chunk * kChunk<T>);
      const Standardizer line = standardizer(row, chunk * kChunk<T>, norm);
      Vector<float, kChunk<T>> values;
      UNROLL for (int i = 0; i < kChunk<T>; ++i) values[i] = fmaf(to_float(stored[i]), line.slope, line.intercept);
      const uint4 a = narrow_chunk<T>(values);
      const u8* step = static_cast<const u8*>(packed_weights) + u64(chunk / 8) * padded_columns * 128;
      UNROLL for (int j = 0; j < 4; ++j) {
        const uint4 b = *reinterpret_cast<const uint4*>(step + swizzled(position + 8 * j, chunk % 8));
        warp_multiply<T>(sums[j], {a.x, 0, a.y, 0}, b.x, b.y);
        warp_multiply<T>(sums[j], {a.z, 0, a.w, 0}, b.z, b.w);
      }
    }
    Vector<float, 8> run;
    UNROLL for (int i = 0; i < 8; ++i) run[i] = sums[i / 2][i % 2];
    return run;
  }
};
