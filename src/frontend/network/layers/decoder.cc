// Rotary embedding, the key-value cache and mixtures of experts.
#include <cmath>

#include "frontend/network/layer_call.h"
#include "frontend/network/layers/quantization.h"
#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/block_quantization.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/moe.h"
#include "ops/movement.h"
#include "ops/packed_sequences.h"

namespace camshaft::network {
namespace {

using namespace layers;

void check_rotary(const RotaryEmbedding& options) {
  const int64_t size = options.rotary_embedding_dim;
  if (size < 0 || size % 2 != 0) reject("rotary_embedding_dim: expected 0 or a positive even number, got {}", size);
}

Values lower_rotary(const RotaryEmbedding& options, const LayerCall& call) {
  const Value x = call.float_input(0);
  require_rank(x, 4, "input 0");
  const Dim rotated = options.rotary_embedding_dim == 0 ? x.dim(3) : Dim(options.rotary_embedding_dim);
  ops::require(call.module(), rotated, Relation::kAtMost, x.dim(3), "rotated size");
  ops::require(call.module(), mod(rotated, 2), Relation::kEqual, 0, "rotated size modulo 2");
  const auto angles = [&](size_t input, std::string_view subject) {
    Value table = call.float_input(input);
    require_rank(table, call.optional_input(3) ? 2 : 3, subject);
    table = ops::require_dim(table, table.rank() - 1, floor_div(rotated, 2), format("last size of {}", subject));
    if (call.optional_input(3)) {
      require_rank(call.input(3), 2, "the positions");
      table = ops::gather(table, call.index_input(3), 0, {.wraps = false});
    }
    return ops::unsqueeze(ops::cast(ops::broadcast_to(table, {x.dim(0), x.dim(2), table.dim(2)}), x.dtype()), {1});
  };
  return {ops::rotary(x, angles(1, "the cosines"), angles(2, "the sines"), options.interleaved)};
}

const Registration<RotaryEmbedding> kRotaryEmbedding({
    .name = "RotaryEmbedding",
    .required_inputs = 3,
    .inputs = 4,
    .fields = {field<&RotaryEmbedding::interleaved>("interleaved"),
               field<&RotaryEmbedding::rotary_embedding_dim>("rotary_embedding_dim")},
    .check = check_rotary,
    .lower = lower_rotary,
});

Values lower_kv_cache_update(const KvCacheUpdate& options, const LayerCall& call) {
  const Value cache = call.input(0);
  require_rank(cache, 4, "the cache");
  const bool is_packed = options.update_form == SequenceForm::kPacked;
  if (is_packed != static_cast<bool>(call.optional_input(3))) reject("update lengths and the packed form go together");
  Value update = call.input(1);
  require_type(update, cache.dtype(), "the update");
  require_rank(update, is_packed ? 3 : 4, "the update");

  const Dim tokens = update.dim(is_packed ? 0 : 2);
  const Shape padded = {cache.dim(0), cache.dim(1), tokens, cache.dim(3)};
  const auto per_item = [&](Value x, std::string_view subject) {
    return ops::unsqueeze(ops::require_shape(ops::cast(x, DType::kI64), {cache.dim(0)}, subject), {1, 2, 3});
  };
  const Value first = per_item(call.index_input(2), "the write indices");
  const Value token = ops::iota_along(call.module(), tokens, 2, 4);
  Value position = first + token;
  if (is_packed) {
    // Each batch item is offered every token, and drops those of the others.
    const ops::PackedSequences sequences(call.index_input(3), tokens);
    const Value step = token - per_item(sequences.starts(), "the packed sequences");
    const Value is_own = ops::less(step, per_item(sequences.lengths(), "the packed sequences")) &
                         ~ops::less(step, ops::scalar_like(step, 0.0));
    position = ops::where(is_own, first + step, ops::scalar_like(step, -1.0));
    update = ops::require_shape(update, {tokens, cache.dim(1), cache.dim(3)}, "the update");
    update = ops::broadcast_to(ops::swap_axes(update, 0, 1), padded);
  }
  return {ops::scatter_along(cache, position, ops::require_shape(update, padded, "the update"), 2, {},
                             {.out_of_range = IndexPolicy::kIgnore, .wraps = false})};
}

const Registration<KvCacheUpdate> kKvCacheUpdate({
    .name = "KVCacheUpdate",
    .required_inputs = 3,
    .inputs = 4,
    .fields = {choice<&KvCacheUpdate::update_form, SequenceForm::kPacked>("update_form")},
    .lower = lower_kv_cache_update,
});

void check_moe(const Moe& options) {
  require_within(options.swiglu_param_limit, 0, INFINITY, "swiglu_param_limit");
  if (!std::isfinite(options.swiglu_param_alpha + options.swiglu_param_beta)) {
    reject("swiglu_param_alpha and swiglu_param_beta must be finite");
  }
  require_type_among(options.quantization_to_type, {DType::kF32, DType::kF8E4M3, DType::kF4E2M1},
                     "quantization_to_type");
  require_block_shape(options.quantization_block_shape, "quantization_block_shape");
  require_scale_type(options.dyn_q_output_scale_type, "dyn_q_output_scale_type");
}

Value gated(const Moe& options, Value gate, Value up) {
  if (options.activation_type == MoeActivation::kNone) return gate * up;
  if (const double limit = options.swiglu_param_limit; std::isfinite(limit)) {
    gate = ops::minimum(gate, ops::scalar_like(gate, limit));
    up = ops::clamp(up, -limit, limit);
  }
  return ops::swish(gate, options.swiglu_param_alpha) *
         (options.swiglu_param_beta == 0 ? up : up + options.swiglu_param_beta);
}

/// Quantizes and dequantizes the experts' inner values.
Value rounded(const Moe& options, const LayerCall& call, const ops::ExpertRouting& routing, Value blocks) {
  const DType target = options.quantization_to_type;
  if (target == DType::kF32) return blocks;
  if (options.quantization_block_shape.empty()) {
    const Value scale = ops::widen(call.float_input(Moe::kScale));
    const ops::Quantization quantization{
        .scale = product(scale.shape()) == Dim(1)
                     ? ops::reshape(scale, {})
                     : routing.of_blocks(
                           ops::require_shape(scale, {call.input(Moe::kGate).dim(0)}, "a scale for each expert"))};
    return ops::dequantize(ops::quantize(blocks, quantization, target), quantization, blocks.dtype());
  }
  const Value pairs = routing.to_pairs(blocks);
  Shape shape = call.input(Moe::kExperts).shape();
  shape.push_back(blocks.dim(2));
  const ops::DynamicallyQuantized stored =
      ops::quantize_dynamically(ops::reshape(pairs, shape), options.quantization_block_shape, target,
                                options.dyn_q_output_scale_type, call.optional_input(Moe::kScale));
  return routing.to_blocks(
      ops::reshape(ops::dequantize(stored.values, stored.quantization, blocks.dtype()), pairs.shape()));
}

Values lower_moe(const Moe& options, const LayerCall& call) {
  const Value hidden = call.float_input(Moe::kHidden);
  require_rank(hidden, 3, "the hidden states");
  if (!call.optional_input(Moe::kGate)) reject("the experts' weights are not set");
  require_rank(call.input(Moe::kGate), 3, "the gate weights");
  const Dim experts = call.input(Moe::kGate).dim(0);
  const Dim inner = call.input(Moe::kGate).dim(2);
  const Shape chosen = {hidden.dim(0), hidden.dim(1), call.input(Moe::kExperts).dim(-1)};
  const Value choices = ops::require_shape(call.index_input(Moe::kExperts), chosen, "the chosen experts");
  const Value scores = ops::require_shape(call.float_input(Moe::kScores), chosen, "the scores");

  const ops::ExpertRouting routing(ops::flatten_to_matrix(choices, 2), experts);
  const bool has_biases =
      call.optional_input(Moe::kGateBias) || call.optional_input(Moe::kUpBias) || call.optional_input(Moe::kDownBias);
  const auto project = [&](Value x, Moe::Input matrices, Moe::Input biases, const Dim& width, std::string_view name) {
    const auto checked = [&](Moe::Input input, const Shape& shape, std::string_view what) {
      const std::string subject = format("the {} {}", name, what);
      require_type(call.input(input), hidden.dtype(), subject);
      return ops::require_shape(call.input(input), shape, subject);
    };
    return routing.project(x, checked(matrices, {experts, x.dim(2), width}, "weights"),
                           has_biases ? checked(biases, {experts, width}, "biases") : Value());
  };
  const Value x = routing.to_blocks(ops::flatten_to_matrix(hidden, 2));
  const Value gate = ops::widen(project(x, Moe::kGate, Moe::kGateBias, inner, "gate"));
  const Value up = ops::widen(project(x, Moe::kUp, Moe::kUpBias, inner, "up"));
  const Value middle = rounded(options, call, routing, ops::cast(gated(options, gate, up), hidden.dtype()));
  const Value results =
      ops::widen(routing.to_pairs(project(middle, Moe::kDown, Moe::kDownBias, hidden.dim(2), "down")));
  const Value weights = ops::unsqueeze(ops::cast(ops::flatten_to_matrix(scores, 2), results.dtype()), {2});
  return {
      ops::reshape(ops::cast(ops::reduce_sum(results * weights, {1}, ops::kDropDims), hidden.dtype()), hidden.shape())};
}

const Registration<Moe> kMoe({
    .name = "MoE",
    .required_inputs = 3,
    .inputs = 10,
    .fields = {choice<&Moe::activation_type, MoeActivation::kSilu>("activation_type"),
               field<&Moe::swiglu_param_limit>("swiglu_param_limit"),
               field<&Moe::swiglu_param_alpha>("swiglu_param_alpha"),
               field<&Moe::swiglu_param_beta>("swiglu_param_beta"),
               field<&Moe::quantization_to_type>("quantization_to_type"),
               field<&Moe::quantization_block_shape>("quantization_block_shape"),
               field<&Moe::dyn_q_output_scale_type>("dyn_q_output_scale_type")},
    .check = check_moe,
    .lower = lower_moe,
});

}  // namespace
}  // namespace camshaft::network
