#include <algorithm>

#include "base/convert.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "passes/rules/matching.h"
#include "passes/rules/rules.h"

namespace camshaft::rules {
namespace {

/// Adding zero to a float is not neutral, as it turns -0 into 0.
bool is_neutral(Fn fn, double number, DType dtype) {
  if (fn == Fn::kMul || fn == Fn::kDiv || fn == Fn::kPow) return number == 1;
  if (fn == Fn::kAnd) return dtype == DType::kBool && number == 1;
  if (fn == Fn::kSub) return number == 0 && !std::signbit(number);
  return (fn == Fn::kAdd || fn == Fn::kOr || fn == Fn::kXor) && number == 0 && !is_float(dtype);
}

bool is_lossless(DType from, DType to) {
  if (from == DType::kBool) return to != DType::kE8M0;
  if (is_float(from)) return is_float(to) && to >= DType::kF32 && to > from;
  if (is_float(to)) return false;
  return is_integer(to) && bit_width(to) > bit_width(from) && (is_signed_integer(to) || is_unsigned_integer(from));
}

bool is_constant_vector(Value x) { return x.is(Op::kBroadcast) && x.input(0).is(Op::kConstant); }

/// A product or convolution, perhaps transposed and scaled per channel.
bool is_product(Value x) {
  for (const auto& [value, factor] : operands_of(x, Fn::kMul)) {
    if (is_constant_vector(factor)) x = value;
  }
  x = without(Op::kTranspose, x);
  return x.is(Op::kConv) || x.is(Op::kMatMul);
}

bool is_finite_constant(Value x) {
  const std::optional<Tensor> values = ops::known_value(x.input(0));
  return values && std::ranges::all_of(to_doubles(*values), [](double value) { return std::isfinite(value); });
}

/// A constant, perhaps rearranged, that nothing else reads and no refit replaces.
bool is_private_constant(Value x, const Uses& uses) {
  while (uses.of(x) == 1 && (x.is(Op::kReshape) || x.is(Op::kTranspose))) x = x.input(0);
  return uses.of(x) == 1 && x.is(Op::kConstant) && !x.node().attributes.has("refit_name");
}

}  // namespace

Value drop_neutral_operand(Value result, const Uses& /*uses*/) {
  if (!result.is(Op::kElementwise) || result.node().inputs.size() != 2) return {};
  for (const auto& [value, number] : operands_of(result, result.node().fn)) {
    const std::optional<double> known = ops::known_scalar(number);
    if (known && is_neutral(result.node().fn, *known, result.dtype())) return value;
  }
  return {};
}

Value expand_small_power(Value result, const Uses& /*uses*/) {
  if (!result.is(Fn::kPow)) return {};
  const Value x = result.input(0);
  const std::optional<double> exponent = ops::known_scalar(result.input(1));
  if (exponent == 2) return x * x;
  if (exponent == 3 && !(is_float(x.dtype()) && x.dtype() < DType::kF32)) return x * x * x;
  return exponent == -1 && is_float(x.dtype()) ? 1.0 / x : Value();
}

Value merge_casts(Value result, const Uses& /*uses*/) {
  if (!result.is(Op::kCast) || !result.input(0).is(Op::kCast)) return {};
  const Value source = result.input(0).input(0);
  return is_lossless(source.dtype(), result.input(0).dtype()) ? ops::cast(source, result.dtype()) : Value();
}

/// A norm then divides once per row. The inverse of a square root neither overflows nor loses bits.
Value multiply_by_inverse_root(Value result, const Uses& /*uses*/) {
  if (!result.is(Fn::kDiv) || result.dtype() < DType::kF32 || !result.input(1).is(Op::kBroadcast)) return {};
  const Value root = result.input(1).input(0);
  return root.is(Fn::kSqrt) ? result.input(0) * ops::broadcast_to(1.0 / root, result.shape()) : Value();
}

/// A bias and the batch norm after it become the one scale and one shift that epilogues apply in registers.
Value merge_channel_factors(Value result, const Uses& uses) {
  if (result.dtype() != DType::kF32 || (!result.is(Fn::kMul) && !result.is(Fn::kAdd))) return {};
  const Fn fn = result.node().fn;
  for (const auto& [biased, outer] : operands_of(result, fn)) {
    const Value sum = without(Op::kTranspose, biased);
    if (!is_constant_vector(outer) || uses.of(biased) > 1 || uses.of(sum) > 1) continue;
    for (auto [product, bias] : operands_of(sum, Fn::kAdd)) {
      if (!is_constant_vector(bias) || !is_product(product) || !is_finite_constant(outer) || !is_finite_constant(bias))
        continue;
      bias = bias.input(0);
      if (sum != biased) {
        product = ops::transpose(product, biased.node().attributes.integers("order"));
        bias = ops::transpose(bias, biased.node().attributes.integers("order"));
      }
      const Value merged = ops::broadcast_to(ops::elementwise(fn, {bias, outer.input(0)}), result.shape());
      return (fn == Fn::kMul ? product * outer : product) + merged;
    }
  }
  return {};
}

/// Kernels add a bias in registers, but a scale costs them another pass over the result.
Value fold_scale_into_weights(Value result, const Uses& uses) {
  if (result.dtype() != DType::kF32) return {};
  for (const auto& [scaled, factor] : operands_of(result, Fn::kMul)) {
    const Value product = without(Op::kTranspose, scaled);
    if (!product.is(Op::kConv) && !product.is(Op::kMatMul)) continue;
    if (!is_constant_vector(factor) || uses.of(scaled) > 1 || uses.of(product) > 1) continue;
    const Sizes order = product == scaled ? ops::all_axes(result.rank()) : scaled.node().attributes.integers("order");
    const Dim& channels = product.dim(-1);
    const Value scales = factor.input(0), weights = product.input(1);
    const bool is_per_channel = scales.dim(std::ranges::max_element(order) - order.begin()) == channels &&
                                camshaft::product(scales.shape()) == channels;
    if (!is_per_channel || !is_private_constant(weights, uses) || !is_finite_constant(factor)) continue;
    Node node = product.node();
    node.inputs[1] = weights * ops::reshape(scales, product.is(Op::kConv) ? Shape{channels, 1, 1, 1} : Shape{channels});
    const OriginScope origin(result.module(), node.origin);
    return ops::transpose(ops::emit(result.module(), std::move(node)), order);
  }
  return {};
}

}  // namespace camshaft::rules
