#include "ops/attention.h"

#include <cmath>

#include "frontend/network/layer_call.h"
#include "ops/collective.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/packed_sequences.h"
#include "ops/quantization.h"

namespace camshaft::network {
namespace {

using namespace layers;
using Causal = ops::Attention::Causal;

/// Brings one packed side of an attention to [B, H, S, D], and back.
class Unpacker {
 public:
  /// Aligning queries to the end lets one causal rule serve sequences of every length.
  Unpacker(const LayerCall& call, Attention::Input tokens, Attention::Input totals, bool aligns_to_end)
      : sequences_(running_totals(call, totals), call.input(tokens).dim(0)), width_(sequences_.longest()) {
    const Value lengths = sequences_.lengths();
    offsets_ = aligns_to_end ? ops::scalar_like(lengths, width_) - lengths
                             : ops::full(call.module(), DType::kI64, lengths.shape(), 0);
  }

  Value lengths() const { return ops::cast(sequences_.lengths(), DType::kI32); }
  Value pad(Value packed) const { return ops::swap_axes(sequences_.pad(packed, width_, offsets_), 1, 2); }
  Value pack(Value padded) const { return sequences_.pack(ops::swap_axes(padded, 1, 2), offsets_); }
  /// Takes the part of a mask's axis that the longest sequence needs.
  Value fit_mask(Value mask, int axis) const {
    return mask.dim(axis) == Dim(1) ? mask : ops::slice(mask, axis, 0, width_);
  }

 private:
  static Value running_totals(const LayerCall& call, Attention::Input totals) {
    if (call.optional_input(totals)) return call.index_input(totals);
    reject("the packed form needs the {} lengths", totals == Attention::kQueryLengths ? "query" : "key-value");
  }

  ops::PackedSequences sequences_;
  Dim width_;
  Value offsets_;
};

Value operand(const LayerCall& call, Attention::Input input, SequenceForm form, std::string_view subject) {
  require_rank(call.input(input), form == SequenceForm::kPacked ? 3 : 4, subject);
  require_type(call.input(input), call.float_input(Attention::kQuery).dtype(), subject);
  return call.input(input);
}

Value mask_of(const Attention& options, const LayerCall& call) {
  const Value mask = call.optional_input(Attention::kMask);
  if (!mask) return mask;
  if (options.causal_kind != CausalMask::kNone) reject("a mask and a causal kind cannot both be set");
  require_rank(mask, 4, "the mask");
  require_type_among(mask.dtype(), {DType::kBool, call.input(Attention::kQuery).dtype()}, "type of the mask");
  return mask;
}

/// Every rank gets all keys and values. Causality then turns on where this rank's queries lie, so it becomes a mask.
void gather_from_ranks(ops::Attention& operands, int64_t ranks) {
  const ops::RankGroup everyone{.size = ranks};
  for (Value* x : {&operands.key, &operands.value}) {
    *x = ops::reshape(ops::move_axis(ops::exchange(*x, everyone, {}), 0, 2),
                      {x->dim(0), x->dim(1), x->dim(2) * ranks, x->dim(3)});
  }
  if (operands.causal == Causal::kNone) return;
  Module& module = operands.query.module();
  const Dim queries = operands.query.dim(2);
  const Dim keys = operands.key.dim(2);
  Value last_seen =
      ops::iota_along(module, queries, 2, 4) + ops::position_in(module, everyone) * ops::from_dim(module, queries);
  if (operands.causal == Causal::kLowerRight) {
    const Value length = operands.key_lengths ? ops::unsqueeze(ops::cast(operands.key_lengths, DType::kI64), {1, 2, 3})
                                              : ops::from_dim(module, keys);
    last_seen = last_seen + length - ops::from_dim(module, queries * ranks);
  }
  operands.mask = ops::less_equal(ops::iota(module, keys), last_seen);
  operands.causal = Causal::kNone;
}

Value unnormalized_weights(const ops::Attention& operands) {
  const Value scores = ops::mask_scores(ops::attention_products(operands), operands);
  return ops::where(ops::equal(scores, ops::scalar_like(scores, -INFINITY)), ops::scalar_like(scores, 0.0), scores);
}

Value attend(const Attention& options, const LayerCall& call, const ops::Attention& operands) {
  const Value scale = call.optional_input(Attention::kQuantizeScale);
  const DType rounded_to = options.normalization_quantize_to_type;
  if (static_cast<bool>(scale) != (rounded_to != DType::kF32)) reject("a quantization scale and type go together");
  const bool is_softmax = options.norm_op == AttentionNormalization::kSoftmax;
  if (is_softmax && !scale) return ops::attention(operands);

  Value weights = is_softmax
                      ? ops::attention_weights(ops::mask_scores(ops::attention_products(operands), operands), operands)
                      : unnormalized_weights(operands);
  if (scale) {
    const ops::Quantization quantization{.scale = ops::widen(ops::reshape(scale, {}))};
    weights = ops::dequantize(ops::quantize(weights, quantization, rounded_to), quantization, weights.dtype());
  }
  return ops::cast(ops::attend(weights, operands), operands.query.dtype());
}

Values lower_attention(const Attention& options, const LayerCall& call) {
  constexpr Causal kCausal[] = {Causal::kNone, Causal::kUpperLeft, Causal::kLowerRight};
  ops::Attention operands{.query = operand(call, Attention::kQuery, options.query_form, "the query"),
                          .key = operand(call, Attention::kKey, options.key_value_form, "the key"),
                          .value = operand(call, Attention::kValue, options.key_value_form, "the value"),
                          .causal = kCausal[static_cast<int>(options.causal_kind)]};
  Value mask = mask_of(options, call);
  std::optional<Unpacker> queries;
  if (options.query_form == SequenceForm::kPacked) {
    queries.emplace(call, Attention::kQuery, Attention::kQueryLengths, operands.causal == Causal::kLowerRight);
    operands.query = queries->pad(operands.query);
    if (mask) mask = queries->fit_mask(mask, 2);
  }
  if (options.key_value_form == SequenceForm::kPacked) {
    const Unpacker keys(call, Attention::kKey, Attention::kKeyValueLengths, false);
    operands.key = keys.pad(operands.key);
    operands.value =
        keys.pad(ops::require_dim(operands.value, 0, call.input(Attention::kKey).dim(0), "tokens of the value"));
    operands.key_lengths = keys.lengths();
    if (mask) mask = keys.fit_mask(mask, 3);
  } else if (call.optional_input(Attention::kKeyValueLengths)) {
    const Value lengths = ops::cast(call.index_input(Attention::kKeyValueLengths), DType::kI32);
    const Value most = ops::scalar_like(lengths, operands.key.dim(2) * options.num_ranks);
    operands.key_lengths = ops::minimum(ops::relu(lengths), most);
  }
  if (mask) (mask.dtype() == DType::kBool ? operands.mask : operands.bias) = mask;
  operands.zeroes_nan_rows = mask || operands.key_lengths || operands.causal == Causal::kLowerRight;
  if (options.num_ranks > 1) gather_from_ranks(operands, options.num_ranks);
  const Value result = attend(options, call, operands);
  return {queries ? queries->pack(result) : result};
}

void check_attention(const Attention& options) {
  require_type_among(options.normalization_quantize_to_type, {DType::kF32, DType::kF8E4M3, DType::kI8},
                     "normalization_quantize_to_type");
  require_within(options.num_ranks, 1, kMaxRanks, "num_ranks");
  const bool is_packed = options.query_form == SequenceForm::kPacked || options.key_value_form == SequenceForm::kPacked;
  if (is_packed && options.num_ranks > 1) reject("packed sequences cannot be split among ranks");
}

const Registration<Attention> kAttention({
    .name = "Attention",
    .required_inputs = 3,
    .inputs = 7,
    .fields = {choice<&Attention::norm_op, AttentionNormalization::kSoftmax>("norm_op"),
               choice<&Attention::causal_kind, CausalMask::kLowerRight>("causal_kind"),
               choice<&Attention::query_form, SequenceForm::kPacked>("query_form"),
               choice<&Attention::key_value_form, SequenceForm::kPacked>("key_value_form"),
               field<&Attention::normalization_quantize_to_type>("normalization_quantize_to_type"),
               field<&Attention::num_ranks>("num_ranks")},
    .check = check_attention,
    .lower = lower_attention,
});

const Registration<AttentionOutput> kAttentionOutput({.name = "AttentionOutput", .required_inputs = 0, .outputs = 0});

}  // namespace
}  // namespace camshaft::network
