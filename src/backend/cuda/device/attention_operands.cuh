// What the attention kernels share: their operands, the masking of scores and the merging of partial softmaxes.
#pragma once

#include "tensor_core.cuh"

#define NEGATIVE_INFINITY __int_as_float(0xff800000)

/// A view [batch, head, row, column].
template <class Element>
struct HeadView {
  using Stored = Element;
  const Stored* data;
  i64 batch_stride;
  i64 head_stride;
  i64 row_stride;
  i64 column_stride;

  INLINE HeadView of_head(u32 batch, u32 head) const {
    return {data + batch * batch_stride + head * head_stride, 0, head_stride, row_stride, column_stride};
  }
  INLINE const Stored* at(u32 row, u32 column) const { return data + row * row_stride + column * column_stride; }
};

enum class Causal { kNone, kUpperLeft, kLowerRight };

/// Config has Operand, Query, Key, Value and Bias (element types), kDepth, kValueDepth, kHasMask, kHasBias,
/// kHasKeyLengths, kCausal, kZeroesNanRows, and kIsAligned: whether runs of 8 are, in query, key and value.
template <class Config>
struct AttentionOperands {
  u32 heads;
  u32 heads_per_key_head;
  u32 queries;
  u32 keys;
  float scale;
  float fill;
  HeadView<typename Config::Query> query;
  HeadView<typename Config::Key> key;
  HeadView<typename Config::Value> value;
  HeadView<u8> mask;
  HeadView<typename Config::Bias> bias;
  HeadView<int> key_lengths;

  /// Narrows every view to one of the batch's heads, counted across the batch.
  INLINE void select(u32 index) {
    const u32 batch = index / heads;
    const u32 head = index % heads;
    query = query.of_head(batch, head);
    key = key.of_head(batch, head / heads_per_key_head);
    value = value.of_head(batch, head / heads_per_key_head);
    mask = mask.of_head(batch, head);
    bias = bias.of_head(batch, head);
    key_lengths = key_lengths.of_head(batch, 0);
  }

  INLINE int key_length() const { return Config::kHasKeyLengths ? max(0, min(*key_lengths.data, int(keys))) : keys; }

  /// How many of the first keys a query sees.
  INLINE int visible_keys(int row, int length) const {
    if (Config::kCausal == Causal::kNone) return length;
    return max(0, min(length, row + 1 + (Config::kCausal == Causal::kLowerRight ? length - int(queries) : 0)));
  }

  /// What turns a product into a score. It is loaded ahead of the product.
  struct Adjustment {
    u8 is_kept = 1;
    typename Config::Bias bias = {};
  };

  INLINE Adjustment adjustment(u32 row, u32 column, bool is_visible) const {
    Adjustment result;
    if (Config::kHasMask && is_visible) result.is_kept = *mask.at(row, column);
    if (Config::kHasBias && is_visible) result.bias = *bias.at(row, column);
    return result;
  }

  INLINE float score(float product, const Adjustment& adjustment, bool is_visible) const {
    float result = adjustment.is_kept ? product * scale : fill;
    if (Config::kHasBias) result += to_float(adjustment.bias);
    return is_visible ? result : NEGATIVE_INFINITY;
  }
};

/// exp(score - peak), and 0 while every score so far is -infinity. Scaling only after the subtraction keeps masks of
/// the lowest float finite.
INLINE float softmax_weight(float score, float peak) {
  float result;
  const float exponent = (score - (peak == NEGATIVE_INFINITY ? 0.0f : peak)) * 1.4426950408889634f;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
}

/// Some columns of a query's result over some of the keys, not yet divided by `total`.
template <int kWidth>
struct Partial {
  float peak = NEGATIVE_INFINITY;
  float total = 0;
  Vector<float, kWidth> sums = {};

  INLINE void add(const Partial& other, float common_peak) {
    const float weight = softmax_weight(other.peak, common_peak);
    total += weight * other.total;
    UNROLL for (int i = 0; i < kWidth; ++i) sums[i] += weight * other.sums[i];
  }

  template <int kCount, class Fetch>
  INLINE static Partial merge(Fetch fetch) {
    if (kCount == 1) return fetch(0);
    Partial parts[kCount];
    Partial result;
    UNROLL for (int i = 0; i < kCount; ++i) {
      parts[i] = fetch(i);
      result.peak = fmaxf(result.peak, parts[i].peak);
    }
    UNROLL for (int i = 0; i < kCount; ++i) result.add(parts[i], result.peak);
    return result;
  }

  template <class Config>
  INLINE Vector<float, kWidth> normalized(const AttentionOperands<Config>& operands) const {
    const bool is_zero = (Config::kZeroesNanRows || operands.keys == 0) && !(total > 0);
    const float inverse = __fdividef(1.0f, total);
    Vector<float, kWidth> result;
    UNROLL for (int i = 0; i < kWidth; ++i) result[i] = is_zero ? 0.0f : sums[i] * inverse;
    return result;
  }
};

/// kCount elements of a row of kDepth, from `column` on, with zeros past its end.
template <int kCount, int kDepth, bool kIsAligned, class Stored>
INLINE Vector<Stored, kCount> load_run(const HeadView<Stored>& view, u32 row, u32 column, bool is_inside) {
  if (!is_inside || column >= kDepth) return {};
  if constexpr (kIsAligned) return load_aligned<kCount>(view.at(row, column));
  return load_vector<kCount>(view.at(row, column), kDepth % kCount == 0 ? kCount : kDepth - int(column));
}
