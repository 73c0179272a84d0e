// What the attention operators of all domains share.
#pragma once

#include "frontend/onnx/call.h"
#include "ops/attention.h"

namespace camshaft::onnx {

/// [B, S, heads * D] as [B, heads, S, D], and back.
Value split_heads(Value x, const Dim& heads);
Value merge_heads(Value x);

/// The attribute `scale` or, if it is missing or zero, 1 / sqrt(query's head size).
double attention_scale(const Call& call, Value query);

/// `fresh` after `past`, which may be absent, on the sequence axis.
Value append_to_cache(Value past, Value fresh);

/// Both of two masks, of which the first may be absent.
Value both(Value mask, Value other);
/// Narrows the mask to keys from `left` before each query's position to `right` after it; a negative bound is none.
/// Query i lies at position i + `offset`, which is int64 and has one element or one to each batch item.
void restrict_to_window(ops::Attention& operands, Value offset, int64_t left, int64_t right);

/// Attention with what lies between its stages. Where only `result` is used and the scores are left alone, the
/// composite does the work and the rest is dropped unrun.
struct AttentionStages {
  Value products;
  Value capped;
  Value scores;
  Value weights;
  Value result;
};
/// A positive `softcap` squashes the products. `sinks`, one to a head if present, are scores of a key with no value.
AttentionStages attend_in_stages(const ops::Attention& operands, double softcap = 0, Value sinks = {});

/// Rotates x [B, heads, S, D] by `cos` and `sin`, which are [B or 1, S, pairs].
Value rotate_heads(Value x, Value cos, Value sin, bool interleaved);

}  // namespace camshaft::onnx
