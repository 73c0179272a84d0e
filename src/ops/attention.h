#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

/// The composite "attention". In at least float32:
///
///   scores = where(mask, scale * query keyᵀ, fill) + bias, and -infinity at keys hidden by `causal` or `key_lengths`
///   result = softmax(scores) value
///
/// Query head h uses key and value head h / (H / Hkv).
struct Attention {
  enum class Causal : uint8_t {
    kNone,
    kUpperLeft,   ///< Query i sees keys up to i.
    kLowerRight,  ///< Query i sees keys up to i + (the key length) - Sq.
  };

  Value query;        ///< [B, H, Sq, D]
  Value key;          ///< [B, Hkv, Sk, D]
  Value value;        ///< [B, Hkv, Sk, Dv]
  Value mask;         ///< Optional: bool, broadcasts to [B, H, Sq, Sk].
  Value bias;         ///< Optional: a float type, broadcasts likewise.
  Value key_lengths;  ///< Optional: int32 [B], within 0..Sk. Later keys and values are not read.
  double scale = 1;
  double fill = -std::numeric_limits<double>::infinity();
  Causal causal = Causal::kNone;
  /// A row whose softmax is NaN, as when it sees no key, gives zeros.
  bool zeroes_nan_rows = false;

  /// The node's inputs are the values that are present, in the order above, with mask and bias at full size.
  static Attention of(const Node& node);
};

/// [B, H, Sq, Dv].
Value attention(const Attention& operands);

/// The stages of the decomposition, for front ends that must show or alter what lies between: `scale * query keyᵀ`,
/// then masks and bias, then the softmax, then its product with `value`. All but the last are [B, H, Sq, Sk], widened.
Value attention_products(const Attention& operands);
Value mask_scores(Value products, const Attention& operands);
Value attention_weights(Value scores, const Attention& operands);
Value attend(Value weights, const Attention& operands);

/// Turns pairs within the first 2 * cos.dim(-1) elements of x's last axis: (a, b) becomes (a cos - b sin, a sin +
/// b cos). Pairs are neighbours if `interleaved`, else half that length apart. cos and sin broadcast on the other axes.
Value rotary(Value x, Value cos, Value sin, bool interleaved);

}  // namespace camshaft::ops
