#include <array>

#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/heads.h"
#include "ops/control_flow.h"
#include "ops/normalization.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

/// A mask that is shorter than the keys hides the rest.
void add_mask(const Call& call, Attention& operands, Value mask) {
  const bool is_bool = mask.dtype() == DType::kBool;
  if (!is_bool && !is_float(mask.dtype())) mask = cast(mask, operands.query.dtype());
  if (mask.rank() > 0 && call.opset() >= 24) {
    Shape after(mask.rank());
    after.back() = max(operands.key.dim(2) - mask.dim(-1), 0);
    mask = pad(mask, Shape(mask.rank()), after, PadMode::kConstant, scalar_like(mask, is_bool ? 0 : -kInfinity));
  }
  (is_bool ? operands.mask : operands.bias) = mask;
}

void add_positions(const Call& call, Attention& operands, const Dim& past_length) {
  const Dim queries = operands.query.dim(2);
  Value offset = from_dim(call.module(), past_length);
  if (call.has_input(6)) {
    const Value lengths = call.input_of_rank(6, 1);
    offset = lengths - from_dim(call.module(), queries);
    operands.key_lengths =
        cast(clamp(lengths, scalar_like(lengths, 0.0), scalar_like(lengths, operands.key.dim(2))), DType::kI32);
  }
  int64_t right = call.integer("right_window_size", -1);
  if (call.flag("is_causal")) {
    if (call.has_input(6) || past_length + queries == operands.key.dim(2)) {
      operands.causal = Attention::Causal::kLowerRight;
    } else if (past_length == 0) {
      operands.causal = Attention::Causal::kUpperLeft;
    } else {
      right = 0;
    }
  }
  restrict_to_window(operands, offset, call.integer("left_window_size", -1), right);
}

Values scaled_dot_product(const Call& call) {
  const bool is_packed = call.input(0).rank() == 3;
  const auto heads = [&](size_t position, std::string_view count) {
    return is_packed ? split_heads(call.input(position), call.count(count)) : call.input_of_rank(position, 4);
  };
  if (call.has_input(4) != call.has_input(5)) reject("past keys and past values must come together");
  const Value query = heads(0, "q_num_heads");
  const Value values = append_to_cache(call.optional_input(5), heads(2, "kv_num_heads"));
  Attention operands = {.query = query,
                        .key = append_to_cache(call.optional_input(4), heads(1, "kv_num_heads")),
                        .value = cast(values, query.dtype()),
                        .scale = call.real("scale", attention_scale(call, query))};
  if (call.has_input(3)) add_mask(call, operands, call.input(3));
  add_positions(call, operands, call.has_input(4) ? call.input(4).dim(2) : Dim(0));
  operands.zeroes_nan_rows = operands.mask || operands.bias || operands.key_lengths;
  const AttentionStages stages = attend_in_stages(operands, call.real("softcap", 0));
  const std::array shown = {stages.products, stages.capped, stages.scores, stages.weights};
  const int64_t mode = call.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3) reject("attribute 'qk_matmul_output_mode': expected 0 to 3, got {}", mode);
  return {is_packed ? merge_heads(stages.result) : stages.result, operands.key, values,
          cast(shown[mode], query.dtype())};
}

Value flexible_attention(const Call& call) {
  const Value query = call.input_of_rank(0, 4);
  const Attention operands = {
      .query = query, .key = call.input(1), .value = call.input(2), .scale = attention_scale(call, query)};
  if (!call.has("score_mod") && !call.has("prob_mod")) return attention(operands);
  const auto modified = [&](std::string_view name, Value x) {
    if (!call.has(name)) return x;
    const Values results = call.lower(call.graph(name), {cast(x, call.dtype("softmax_precision", x.dtype()))});
    if (results.size() != 1) reject("outputs of '{}': expected 1, got {}", name, results.size());
    return cast(require_shape(results[0], x.shape(), name), x.dtype());
  };
  return attend(modified("prob_mod", softmax(modified("score_mod", attention_products(operands)), 3)), operands);
}

/// `angles` gives a row of a cos or sin table for each batch item and position.
template <class Angles>
Value rotate_input(const Call& call, const Dim& heads, Angles angles) {
  const bool is_packed = call.input(0).rank() == 3;
  const Value x = is_packed ? split_heads(call.input(0), heads) : call.input_of_rank(0, 4);
  const auto table = [&](size_t which) {
    const Value rows = angles(which, x.dim(2));
    return call.flag("rotary_embedding_dim") ? slice(rows, -1, 0, call.count("rotary_embedding_dim") / 2) : rows;
  };
  const Value turned = rotate_heads(x, table(0), table(1), call.flag("interleaved"));
  return is_packed ? merge_heads(turned) : turned;
}

Value rotary_embedding(const Call& call) {
  return rotate_input(call, call.input(0).rank() == 3 ? call.count("num_heads") : 0, [&](size_t which, const Dim&) {
    if (!call.has_input(3)) return call.input_of_rank(1 + which, 3);
    return gather(call.input_of_rank(1 + which, 2), call.input_of_rank(3, 2), 0, {.wraps = false});
  });
}

Value microsoft_rotary_embedding(const Call& call) {
  if (call.flag("is_packed_batching")) fail(Code::kUnimplemented, "packed batches are not supported");
  const Dim heads =
      call.flag("num_heads") ? call.count("num_heads") : floor_div(call.input(0).dim(-1), call.input(2).dim(-1) * 2);
  return rotate_input(call, heads, [&](size_t which, const Dim& length) {
    // A single number is the first position.
    const Value given = call.input(1);
    const Value positions = given.rank() < 2 ? as_scalar(given) + iota_along(call.module(), length, 1, 2) : given;
    return gather(call.input_of_rank(2 + which, 2), positions, 0, {.wraps = false});
  });
}

Values linear_attention(const Call& call) {
  struct Rule {
    bool decays;
    bool corrects;
  };
  const auto rule = call.choice<Rule>(
      "update_rule",
      {{"gated_delta", {true, true}}, {"linear", {false, false}}, {"gated", {true, false}}, {"delta", {false, true}}});
  const int64_t query_heads = call.count("q_num_heads");
  const int64_t key_heads = call.count("kv_num_heads");
  const int64_t state_heads = call.flag("v_num_heads") ? call.count("v_num_heads") : key_heads;
  const auto heads = [&](size_t position, const Dim& count) {
    return split_heads(cast(call.input(position), DType::kF32), count);
  };
  const Value queries = repeat_entries(heads(0, query_heads), 1, state_heads / key_heads);
  const Value keys = repeat_entries(heads(1, key_heads), 1, state_heads / key_heads);
  const Value values = heads(2, state_heads);
  const Value decays = rule.decays ? exp(heads(4, state_heads)) : Value();
  const Value rates = rule.corrects ? heads(5, call.input(5).dim(2)) : Value();
  const Dim& steps = keys.dim(2);
  const Shape memory = {keys.dim(0), state_heads, keys.dim(3), values.dim(3)};
  const Value past = call.has_input(3) ? require_shape(call.input(3), memory, call.describe_input(3))
                                       : full(call.module(), call.input(0).dtype(), memory, 0);

  const LoopResults results =
      loop(call.module(), from_dim(call.module(), steps), {}, {cast(past, DType::kF32)},
           [&](Value step, const Values& state) {
             const auto row = [&](Value x) { return unsqueeze(gather(x, step, 2), {2}); };
             const Value kept = rule.decays ? state[0] * swap_axes(row(decays), 2, 3) : state[0];
             const Value update = rule.corrects ? row(rates) * (row(values) - matmul(row(keys), kept)) : row(values);
             const Value next = kept + swap_axes(row(keys), 2, 3) * update;
             const Value readers =
                 unflatten(gather(queries, step, 2), 1, {state_heads, floor_div(queries.dim(1), state_heads)});
             LoopStep outcome = {.state = {next}, .collected = {flatten_to_matrix(matmul(readers, next), 1)}};
             if (call.has_output(2)) outcome.collected.push_back(next);
             return outcome;
           });
  const auto by_batch = [&](size_t i) {
    return swap_axes(require_dim(results.collected[i], 0, steps, "number of steps"), 0, 1);
  };
  return {cast(by_batch(0) * attention_scale(call, queries), call.input(0).dtype()),
          cast(results.state[0], past.dtype()), call.has_output(2) ? cast(by_batch(1), past.dtype()) : Value()};
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"Attention",
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap "
     "softmax_precision",
     scaled_dot_product},
    {"LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", linear_attention},
    {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", rotary_embedding},
});
const OperatorTable kPreviewOperators("ai.onnx.preview", {
    {"FlexAttention", "prob_mod scale score_mod softmax_precision", flexible_attention},
});
const OperatorTable kMicrosoftOperators(kMicrosoftDomain, {
    {"RotaryEmbedding", "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
     microsoft_rotary_embedding},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
