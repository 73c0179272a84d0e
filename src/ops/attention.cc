#include "ops/attention.h"

#include "ops/composite.h"
#include "ops/emit.h"
#include "ops/inputs.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/normalization.h"

namespace camshaft::ops {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

const CompositeRegistration kAttention("attention", [](const Node& node) {
  const Attention operands = Attention::of(node);
  return Values{attend(attention_weights(mask_scores(attention_products(operands), operands), operands), operands)};
});

/// Checks the shapes against each other, and makes equal sizes provably so.
Attention fitted(Attention a) {
  for (const Value x : {a.query, a.key, a.value}) {
    if (x.rank() != 4 || !is_float(x.dtype())) {
      reject("attention: expected floats of rank 4, got {}", x.module().describe(x.type()));
    }
  }
  Module& module = a.query.module();
  a.key =
      require_shape(cast(a.key, a.query.dtype()), {a.query.dim(0), a.key.dim(1), a.key.dim(2), a.query.dim(3)}, "keys");
  a.value = require_shape(cast(a.value, a.query.dtype()), {a.key.dim(0), a.key.dim(1), a.key.dim(2), a.value.dim(3)},
                          "values");
  if (a.query.dim(1) != a.key.dim(1)) {
    const int64_t heads = static_size(module, a.query.dim(1), "the number of heads");
    const int64_t key_heads = static_size(module, a.key.dim(1), "the number of heads");
    if (key_heads == 0 || heads % key_heads != 0)
      reject("query heads: expected a multiple of {}, got {}", key_heads, heads);
  }
  const Shape scores = {a.query.dim(0), a.query.dim(1), a.query.dim(2), a.key.dim(2)};
  if (a.mask) a.mask = broadcast_to(cast(a.mask, DType::kBool), scores);
  if (a.bias) a.bias = broadcast_to(is_float(a.bias.dtype()) ? a.bias : cast(a.bias, a.query.dtype()), scores);
  if (a.key_lengths) a.key_lengths = broadcast_to(cast(a.key_lengths, DType::kI32), {a.query.dim(0)});
  return a;
}

/// `rows` [B, H, S, K] times `matrices` [B, Hkv, K, N]. The heads that share a matrix become more rows.
Value grouped_product(Value rows, Value matrices) {
  const Dim group = exact_div(rows.dim(1), matrices.dim(1)).value_or(1);
  const Value stacked = reshape(rows, {rows.dim(0), matrices.dim(1), group * rows.dim(2), rows.dim(3)});
  return reshape(matmul(stacked, widen(matrices)), {rows.dim(0), rows.dim(1), rows.dim(2), matrices.dim(3)});
}

Value key_limit(const Attention& a) {
  return a.key_lengths ? along_axis(cast(a.key_lengths, DType::kI64), 0, 4) : from_dim(a.key.module(), a.key.dim(2));
}

}  // namespace

Attention Attention::of(const Node& node) {
  const Attributes& attributes = node.attributes;
  size_t next = 3;
  const auto optional = [&](std::string_view flag) { return attributes.flag(flag) ? node.inputs.at(next++) : Value(); };
  return {.query = node.inputs.at(0),
          .key = node.inputs.at(1),
          .value = node.inputs.at(2),
          .mask = optional("has_mask"),
          .bias = optional("has_bias"),
          .key_lengths = optional("has_key_lengths"),
          .scale = attributes.real("scale"),
          .fill = attributes.real("fill"),
          .causal = static_cast<Causal>(attributes.integer("causal")),
          .zeroes_nan_rows = attributes.flag("zeroes_nan_rows")};
}

Value attention(const Attention& operands) {
  const Attention a = fitted(operands);
  Values inputs = {a.query, a.key, a.value, a.mask, a.bias, a.key_lengths};
  std::erase(inputs, Value());
  const auto flag = [](bool value) { return int64_t{value}; };
  return composite(
      "attention", std::move(inputs),
      {{.dtype = a.query.dtype(), .shape = {a.query.dim(0), a.query.dim(1), a.query.dim(2), a.value.dim(3)}}},
      {{"has_mask", flag(a.mask != Value())},
       {"has_bias", flag(a.bias != Value())},
       {"has_key_lengths", flag(a.key_lengths != Value())},
       {"scale", a.scale},
       {"fill", a.fill},
       {"causal", static_cast<int64_t>(a.causal)},
       {"zeroes_nan_rows", flag(a.zeroes_nan_rows)}})[0];
}

Value attention_products(const Attention& operands) {
  const Attention a = fitted(operands);
  return grouped_product(widen(a.query), swap_axes(a.key, 2, 3)) * a.scale;
}

Value mask_scores(Value products, const Attention& operands) {
  const Attention a = fitted(operands);
  Module& module = products.module();
  Value scores = a.mask ? where(a.mask, products, scalar_like(products, a.fill)) : products;
  if (a.bias) scores = scores + cast(a.bias, scores.dtype());
  const Value keys = iota_along(module, a.key.dim(2), 3, 4);
  const Value hidden = scalar_like(scores, kMinusInfinity);
  if (a.key_lengths) scores = where(less(keys, key_limit(a)), scores, hidden);
  if (a.causal == Attention::Causal::kNone) return scores;
  Value last_key = iota_along(module, a.query.dim(2), 2, 4);
  if (a.causal == Attention::Causal::kLowerRight)
    last_key = last_key + (key_limit(a) - from_dim(module, a.query.dim(2)));
  return where(less_equal(keys, last_key), scores, hidden);
}

Value attention_weights(Value scores, const Attention& operands) {
  const Value weights = softmax(scores, -1);
  return operands.zeroes_nan_rows ? where(is_nan(weights), scalar_like(weights, 0.0), weights) : weights;
}

Value attend(Value weights, const Attention& operands) {
  const Attention a = fitted(operands);
  Value value = a.value;
  if (a.key_lengths) {
    // The unused end of a cache may hold anything, and zero times NaN is NaN.
    value = where(less(iota_along(value.module(), value.dim(2), 2, 4), key_limit(a)), value, scalar_like(value, 0.0));
  }
  return cast(grouped_product(widen(weights), value), a.query.dtype());
}

Value rotary(Value x, Value cos, Value sin, bool interleaved) {
  const Dim& half = cos.dim(-1);
  const Value turned = slice(x, -1, 0, 2 * half);
  Shape paired = turned.shape();
  paired.back() = half;
  const int64_t pair_axis = interleaved ? -1 : -2;
  paired.insert(paired.end() + pair_axis + 1, 2);
  const Value pairs = widen(reshape(turned, paired));
  const auto spread = [&](Value table) {
    return broadcast_to(unsqueeze(cast(table, pairs.dtype()), {pair_axis}), paired);
  };
  const Value signs = along_axis(cast(constant(x.module(), Tensor::of<float>({-1, 1})), pairs.dtype()), pair_axis, 2);
  const Value partners = widen(reverse(reshape(turned, paired), pair_axis));
  const Value result = reshape(cast(pairs * spread(cos) + partners * signs * spread(sin), x.dtype()), turned.shape());
  return concat({result, slice(x, -1, 2 * half, x.dim(-1) - 2 * half)}, -1);
}

}  // namespace camshaft::ops
