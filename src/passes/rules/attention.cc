// Rebuilds the attention composite from the products, masks and softmax that exporters spell out.
#include "ops/attention.h"

#include <algorithm>

#include "ops/composite.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/sources.h"
#include "passes/rules/matching.h"
#include "passes/rules/rules.h"

namespace camshaft::rules {
namespace {

constexpr int kMaxStages = 12;

bool is_attention_type(DType dtype) { return dtype >= DType::kF16 && dtype <= DType::kF32; }

/// A reshape of the batch axes alone.
bool regroups_batch(Value x) {
  return x.is(Op::kReshape) && x.rank() >= 2 && x.input(0).rank() >= 2 && x.input(0).dim(-1) == x.dim(-1) &&
         x.input(0).dim(-2) == x.dim(-2);
}

bool changes_nothing(Value x) {
  return regroups_batch(x) ||
         (x.is(Op::kCast) && is_attention_type(x.input(0).dtype()) && is_attention_type(x.dtype()));
}

struct Bias {
  Value value;
  /// What it is multiplied by after it is added.
  double factor = 1;
  /// Whether the mask comes later, and so replaces it too.
  bool is_masked = false;
};

/// What lies between the product of queries and keys, and the softmax.
struct Scores {
  Value product;
  double scale = 1;
  Value mask;
  bool mask_hides = false;
  double fill = 0;
  std::vector<Bias> biases;
  /// From the product on.
  Values stages;
  /// Batch and heads, if some stage has them as two axes.
  Shape leading;
};

std::optional<Scores> match_scores(Value x, const Uses& uses, int stages = kMaxStages) {
  if (stages == 0 || uses.of(x) > 1) return std::nullopt;
  std::optional<Scores> scores;
  if (x.is(Op::kMatMul) && x.input(1).rank() == x.rank()) scores = Scores{.product = x};
  if (changes_nothing(x)) scores = match_scores(x.input(0), uses, stages - 1);
  if (const std::optional<Scaled> scaled = as_scaled(x)) {
    scores = match_scores(scaled->value, uses, stages - 1);
    // A factor above 1 could make a bias overflow where the sum did not.
    if (!scores || scores->mask || (!scores->biases.empty() && std::abs(scaled->factor) > 1)) return std::nullopt;
    scores->scale *= scaled->factor;
    for (Bias& bias : scores->biases) bias.factor *= scaled->factor;
  }
  for (const auto& [inner, bias] : operands_of(x, Fn::kAdd)) {
    if (scores) break;
    scores = match_scores(inner, uses, stages - 1);
    if (scores && ops::known_scalar(bias) != 0) scores->biases.push_back({bias});
  }
  for (size_t kept = 1; x.is(Fn::kSelect) && !scores && kept <= 2; ++kept) {
    const std::optional<double> fill = ops::known_scalar(x.input(3 - kept));
    scores = fill ? match_scores(x.input(kept), uses, stages - 1) : std::nullopt;
    if (!scores) continue;
    if (scores->mask) return std::nullopt;
    for (Bias& bias : scores->biases) bias.is_masked = true;
    scores->mask = x.input(0);
    scores->mask_hides = kept == 2;
    scores->fill = *fill;
  }
  if (scores) scores->stages.push_back(x);
  if (scores && x.rank() == 4) scores->leading = {x.dim(0), x.dim(1)};
  return scores;
}

/// A batch of matrices, traced back to where it was last laid out.
struct Matrices {
  Value source;
  bool is_transposed = false;
  double factor = 1;
};

Matrices trace_matrices(Value x, bool takes_factor) {
  Matrices matrices{.source = x};
  for (int stage = 0; stage < kMaxStages; ++stage, x = matrices.source) {
    Sizes swapped = ops::all_axes(x.rank());
    std::swap(swapped.back(), swapped[swapped.size() - 2]);
    const bool swaps = x.is(Op::kTranspose) && x.node().attributes.integers("order") == swapped;
    const std::optional<Scaled> scaled = takes_factor ? as_scaled(x) : std::nullopt;
    if (!swaps && !scaled && !regroups_batch(x)) break;
    matrices = {scaled ? scaled->value : x.input(0), matrices.is_transposed != swaps,
                matrices.factor * (scaled ? scaled->factor : 1)};
  }
  return matrices;
}

/// How many neighbours in the batch are one matrix, as the heads of a group are.
int64_t repeats_of(Value x, const Dim& heads) {
  if (!x.is(Op::kBroadcast) || x.rank() < 3 || !x.dim(-3).is_constant() || !heads.is_constant()) return 1;
  Shape single = x.shape();
  single[single.size() - 3] = 1;
  return x.input(0).shape() == single && exact_div(heads, x.dim(-3)) ? x.dim(-3).value() : 1;
}

Value with_leading(Value x, const Dim& batch, const Dim& heads) {
  return ops::emit(x.module(),
                   {.op = Op::kReshape, .inputs = {x}, .types = {{.shape = {batch, heads, x.dim(-2), x.dim(-1)}}}});
}

Value arrange(const Matrices& matrices, const Shape& leading, int64_t repeats) {
  const Value x = with_leading(repeats > 1 ? matrices.source.input(0) : matrices.source, leading[0],
                               floor_div(leading[1], repeats));
  return matrices.is_transposed ? ops::swap_axes(x, 2, 3) : x;
}

Shape leading_of(const Scores& scores, Value query) {
  if (!scores.leading.empty()) return scores.leading;
  const std::span<const Dim> batch = std::span(query.shape()).first(query.shape().size() - 2);
  if (batch.empty()) return {1, 1};
  return {product(batch.first(batch.size() - 1)), batch.back()};
}

/// The sum of the biases, as it must be if it is added after `mask`.
Value total_bias(const Scores& scores, Value mask, const Shape& leading) {
  Value total;
  for (const auto& [value, factor, is_masked] : scores.biases) {
    Value bias =
        with_leading(scores.biases.size() > 1 || factor != 1 ? ops::widen(value) : value, leading[0], leading[1]);
    if (factor != 1) bias = bias * factor;
    if (is_masked) bias = ops::where(mask, bias, ops::scalar_like(bias, 0.0));
    total = total ? total + bias : bias;
  }
  return total;
}

}  // namespace

Value recognize_attention(Value result, const Uses& uses) {
  if (!result.is(Op::kMatMul) || !is_attention_type(result.dtype()) || result.input(1).rank() != result.rank())
    return {};
  ops::Attention attention;
  Value weights = result.input(0);
  int readers = 1;
  for (int stage = 0; stage < kMaxStages && uses.of(weights) <= readers; ++stage) {
    const bool is_guard = weights.is(Fn::kSelect) && weights.input(0).is(Fn::kIsNan) &&
                          weights.input(0).input(0) == weights.input(2) && ops::known_scalar(weights.input(1)) == 0;
    if (!is_guard && !changes_nothing(weights)) break;
    attention.zeroes_nan_rows |= is_guard;
    readers = is_guard ? 2 : 1;
    weights = weights.input(is_guard ? 2 : 0);
  }
  if (!ops::is_composite(weights.node(), "softmax") || uses.of(weights) > readers ||
      weights.node().attributes.integer("axis") != weights.rank() - 1) {
    return {};
  }
  const std::optional<Scores> scores = match_scores(weights.input(0), uses);
  if (!scores || scores->product.dtype() != result.dtype()) return {};

  const Matrices query = trace_matrices(scores->product.input(0), /*takes_factor=*/true);
  Matrices key = trace_matrices(scores->product.input(1), /*takes_factor=*/true);
  key.is_transposed = !key.is_transposed;
  const Matrices value = trace_matrices(result.input(1), /*takes_factor=*/false);
  const Shape leading = leading_of(*scores, query.source);
  const int64_t repeats = repeats_of(key.source, leading[1]) == repeats_of(value.source, leading[1])
                              ? repeats_of(key.source, leading[1])
                              : 1;
  attention.query = arrange(query, leading, 1);
  attention.key = arrange(key, leading, repeats);
  attention.value = arrange(value, leading, repeats);
  attention.scale = scores->scale * query.factor * key.factor;
  if (scores->mask) {
    attention.mask = with_leading(scores->mask_hides ? ~scores->mask : scores->mask, leading[0], leading[1]);
    attention.fill = scores->fill;
  }
  attention.bias = total_bias(*scores, attention.mask, leading);
  const Value fused = ops::attention(attention);
  Values merged = scores->stages;
  merged.push_back(weights);
  ops::set_merged_sources(fused.node(), merged);
  return ops::emit(result.module(), {.op = Op::kReshape, .inputs = {fused}, .types = {result.type()}});
}

}  // namespace camshaft::rules
