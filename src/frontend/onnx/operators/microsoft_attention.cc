#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/heads.h"
#include "frontend/onnx/operators/quantized.h"
#include "ops/normalization.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

void refuse_if(bool is_used, std::string_view feature) {
  if (is_used) fail(Code::kUnimplemented, "{} is not supported", feature);
}

/// bool, broadcasting to the scores. A vector holds where each item's keys end and then, maybe, where they start.
Value visible_keys(Value mask, const Attention& operands) {
  const Dim batch = operands.query.dim(0);
  const Dim keys = operands.key.dim(2);
  if (mask.rank() == 1) {
    const Value key = iota_along(mask.module(), keys, 3, 4, mask.dtype());
    const Value has_starts = equal(from_dim(mask.module(), mask.dim(0)), from_dim(mask.module(), batch * 2));
    const Value starts = keep_where(has_starts, slice(mask, 0, mask.dim(0) - batch, batch));
    return less(key, along_axis(slice(mask, 0, 0, batch), 0, 4)) & greater_equal(key, along_axis(starts, 0, 4));
  }
  const Dim queries = operands.query.dim(2);
  if (mask.rank() == 4) mask = slice(slice(mask, 2, keys - queries, queries), 3, 0, keys);
  while (mask.rank() < 4) mask = unsqueeze(mask, {1});
  return greater(mask, scalar_like(mask, 0.0));
}

/// What Attention and MultiHeadAttention do once they have heads. A hidden key gets a large finite penalty.
AttentionStages attend_with_penalty(const Call& call, Attention operands, Value mask, Value bias) {
  operands.scale = attention_scale(call, operands.query);
  operands.bias = bias;
  if (call.flag("unidirectional")) operands.causal = Attention::Causal::kLowerRight;
  if (mask) {
    const Value zero = scalar_like(widen(operands.query), 0.0);
    const Value penalty = keep_where(visible_keys(mask, operands), zero, call.real("mask_filter_value", -10000));
    operands.bias = bias ? widen(bias) + penalty : penalty;
  }
  return attend_in_stages(operands);
}

/// `projected` holds queries, keys and values side by side, and `past` keys and values stacked.
Values self_attention(const Call& call, Value projected, Value mask, Value past, Value bias) {
  refuse_if(call.flag("past_present_share_buffer"), "'past_present_share_buffer'");
  refuse_if(call.flag("do_rotary"), "'do_rotary'");
  const Sizes& widths = call.integers("qkv_hidden_sizes");
  const Values parts = widths.size() == 3 ? split(projected, 2, to_shape(widths)) : split_evenly(projected, 2, 3);
  const auto heads = [&](int which) {
    const Value fresh = split_heads(parts[which], call.count("num_heads"));
    return append_to_cache(past && which > 0 ? take(past, 0, which - 1) : Value(), fresh);
  };
  const Attention operands = {.query = heads(0), .key = heads(1), .value = heads(2)};
  const Value result = merge_heads(attend_with_penalty(call, operands, mask, bias).result);
  return {result, call.has_output(1) ? stack({operands.key, operands.value}, 0) : Value()};
}

Values projected_attention(const Call& call) {
  const Value projected = matmul(call.input_of_rank(0, 3), call.input_of_rank(1, 2));
  return self_attention(call, call.has_input(2) ? projected + call.input(2) : projected, call.optional_input(3),
                        call.optional_input(4), call.optional_input(5));
}

Values quantized_attention(const Call& call) {
  const Value projected = real_product({call.input_of_rank(0, 3), call.input(3), call.optional_input(6)},
                                       {call.input_of_rank(1, 2), call.input(4), call.optional_input(7)});
  const Value bias = call.input(2);
  return self_attention(call, cast(projected, bias.dtype()) + bias, call.optional_input(5), call.optional_input(8), {});
}

/// Queries, keys or values (`which` is 0, 1 or 2) as heads, from any of the layouts that MultiHeadAttention takes.
Value multi_head_operand(const Call& call, int which) {
  const Dim count = call.count("num_heads");
  Value heads;
  if (call.input(0).rank() == 5) {
    heads = swap_axes(take(call.input(0), 3, which), 1, 2);
  } else if (which > 0 && call.input(1).rank() == 5) {
    heads = swap_axes(take(call.input(1), 3, which - 1), 1, 2);
  } else if (call.input(which).rank() == 4) {
    // From a cache, with the bias already in it.
    return call.input(which);
  } else {
    heads = split_heads(call.input(which), count);
  }
  if (!call.has_input(3)) return heads;
  const Dim query_width = call.input(0).rank() == 5 ? count * heads.dim(3) : call.input(0).dim(2);
  return heads + reshape(slice(call.input_of_rank(3, 1), 0, query_width * which, count * heads.dim(3)),
                         {count, 1, heads.dim(3)});
}

Values multi_head_attention(const Call& call) {
  refuse_if(call.has_input(8) || call.has_input(9), "a cache with its length or beams given apart");
  const Attention operands = {.query = multi_head_operand(call, 0),
                              .key = append_to_cache(call.optional_input(6), multi_head_operand(call, 1)),
                              .value = append_to_cache(call.optional_input(7), multi_head_operand(call, 2))};
  const AttentionStages stages = attend_with_penalty(call, operands, call.optional_input(4), call.optional_input(5));
  return {merge_heads(stages.result), operands.key, operands.value, cast(stages.scores, operands.query.dtype())};
}

/// The new queries, keys and values as heads, normalized and rotated. The first of each item lies at `starts`.
Values grouped_heads(const Call& call, Value starts) {
  const Dim query_heads = call.count("num_heads");
  const Dim key_heads = call.count("kv_num_heads");
  Values heads =
      call.has_input(1)
          ? Values{split_heads(call.input(0), query_heads), split_heads(call.input(1), key_heads),
                   split_heads(call.input(2), key_heads)}
          : split(split_heads(call.input(0), query_heads + key_heads * 2), 1, {query_heads, key_heads, key_heads});
  const Value counted = unsqueeze(starts, {1}) + iota_along(call.module(), heads[0].dim(2), 1, 2);
  const Value positions = call.has_input(9) ? call.input_of_rank(9, 2) : counted;
  const auto angles = [&](size_t position) {
    return gather(call.input_of_rank(position, 2), positions, 0, {.wraps = false});
  };
  for (const size_t which : {0, 1}) {
    if (call.has_input(14 + which)) {
      const double epsilon =
          call.real(which == 0 ? "q_norm_epsilon" : "k_norm_epsilon", call.real("qk_norm_epsilon", 1e-6F));
      heads[which] = rms_norm(heads[which], {3}, call.input(14 + which), epsilon);
    }
    if (call.flag("do_rotary"))
      heads[which] = rotate_heads(heads[which], angles(7), angles(8), call.flag("rotary_interleaved"));
  }
  return heads;
}

/// The cache either grows to `total` or is a buffer with room. Either way each item's new rows go to its `starts`.
Value write_cache(Value past, Value fresh, Value starts, const Dim& total) {
  if (!past) return fresh;
  const Value room = pad(past, Shape(4), {0, 0, max(total - past.dim(2), 0), 0});
  const Value rows = along_axis(starts, 0, 4) + iota_along(past.module(), fresh.dim(2), 2, 4);
  return scatter_along(room, rows, fresh, 2, {}, {.wraps = false});
}

Values group_query_attention(const Call& call) {
  refuse_if(call.has_input(12) || call.has_input(13), "a quantized cache");
  refuse_if(call.has_input(16), "'query_seqlens'");
  refuse_if(call.flag("sliding_window_cache"), "'sliding_window_cache'");
  const Value fresh = from_dim(call.module(), call.input(0).dim(1));
  const Value lengths = cast(flatten(call.input(5)), DType::kI64) + 1.0;
  // A first prompt is padded on the right, so an item may be shorter than the rows that it brings.
  const Value starts = relu(lengths - fresh);
  const Values heads = grouped_heads(call, starts);
  const Dim total = call.size_input(6);
  Attention operands = {.query = heads[0],
                        .key = write_cache(call.optional_input(3), heads[1], starts, total),
                        .value = write_cache(call.optional_input(4), heads[2], starts, total),
                        .scale = attention_scale(call, heads[0])};
  const Dim capacity = operands.key.dim(2);
  const bool is_causal = call.flag("causal", true);
  operands.key_lengths =
      cast(minimum(is_causal ? starts + fresh : relu(lengths), from_dim(call.module(), capacity)), DType::kI32);
  if (is_causal) operands.causal = Attention::Causal::kLowerRight;
  if (call.has_input(10)) {
    operands.bias = pad(call.input_of_rank(10, 4), Shape(4), {0, 0, 0, capacity - call.input(10).dim(3)});
  }
  if (const int64_t window = call.integer("local_window_size", -1); window > 0)
    restrict_to_window(operands, starts, window - 1, -1);
  Value sinks = call.optional_input(11);
  if (!sinks && call.integer("smooth_softmax", 0) == 1) sinks = full(call.module(), DType::kF32, {1}, 0);
  const AttentionStages stages = attend_in_stages(operands, call.real("softcap", 0), sinks);
  const Value shown = call.integer("qk_output", 0) == 2 ? stages.weights : stages.scores;
  return {merge_heads(stages.result), operands.key, operands.value,
          call.has_output(3) ? cast(slice(shown, 3, 0, total), heads[0].dtype()) : Value()};
}

// clang-format off
const OperatorTable kOperators(kMicrosoftDomain, {
    {"Attention",
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim scale "
     "unidirectional",
     projected_attention},
    {"GroupQueryAttention",
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size num_heads "
     "q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax softcap "
     "v_quant_type",
     group_query_attention},
    {"MultiHeadAttention", "mask_filter_value num_heads scale unidirectional", multi_head_attention},
    {"QAttention", "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
     quantized_attention},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
