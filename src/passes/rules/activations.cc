#include <algorithm>
#include <array>
#include <numbers>

#include "ops/math.h"
#include "ops/normalization.h"
#include "passes/rules/matching.h"
#include "passes/rules/rules.h"

namespace camshaft::rules {
namespace {

constexpr int kMaxDepth = 6;

/// Coefficients, from the constant up.
using Cubic = std::array<double, 4>;

std::optional<Cubic> multiply(const Cubic& a, const Cubic& b) {
  Cubic result = {};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] * b[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

/// `value` as a polynomial in x, however it is bracketed.
std::optional<Cubic> as_cubic(Value value, Value x, int depth = kMaxDepth) {
  if (value == x) return Cubic{0, 1};
  if (const std::optional<double> number = ops::known_scalar(value)) return Cubic{*number};
  if (depth == 0 || !value.is(Op::kElementwise) || value.node().inputs.size() != 2) return std::nullopt;
  const std::optional<Cubic> a = as_cubic(value.input(0), x, depth - 1);
  std::optional<Cubic> b = a ? as_cubic(value.input(1), x, depth - 1) : std::nullopt;
  if (!b) return std::nullopt;
  if (value.is(Fn::kMul)) return multiply(*a, *b);
  if (value.is(Fn::kDiv) && *b == Cubic{b->front()}) return multiply(*a, {1 / b->front()});
  if (value.is(Fn::kPow) && *a == Cubic{0, 1} && *b == Cubic{3}) return Cubic{0, 0, 0, 1};
  if (!value.is(Fn::kAdd)) return std::nullopt;
  std::ranges::transform(*a, *b, b->begin(), std::plus());
  return b;
}

/// Equal but for how constants round in that type, or in the six digits that they are often typed with.
bool is_near(const std::optional<Cubic>& got, const Cubic& expected, DType dtype) {
  const double tolerance = dtype == DType::kF64   ? 1e-14
                           : dtype == DType::kF32 ? 3e-6
                           : dtype == DType::kF16 ? 1e-3
                                                  : 8e-3;
  return got &&
         std::ranges::equal(*got, expected, [&](double a, double b) { return std::abs(a - b) <= tolerance * b; });
}

/// Collects the factors of a product that are not numbers, and gives the product of those that are.
double collect_factors(Value x, Values& factors, int depth = 3) {
  if (const std::optional<Scaled> scaled = as_scaled(x); scaled && depth > 0) {
    return scaled->factor * collect_factors(scaled->value, factors, depth - 1);
  }
  if (x.is(Fn::kMul) && depth > 0)
    return collect_factors(x.input(0), factors, depth - 1) * collect_factors(x.input(1), factors, depth - 1);
  factors.push_back(x);
  return 1;
}

/// GELU of x, if `gate` is 1 + erf or 1 + tanh of the right polynomial.
Value gelu_of(Value x, Value gate) {
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  for (const auto& [curve, one] : operands_of(gate, Fn::kAdd)) {
    if (ops::known_scalar(one) != 1 || (!curve.is(Fn::kErf) && !curve.is(Fn::kTanh))) continue;
    const bool is_exact = curve.is(Fn::kErf);
    const Cubic expected =
        is_exact ? Cubic{0, 1 / std::numbers::sqrt2} : Cubic{0, kRootOfTwoOverPi, 0, 0.044715 * kRootOfTwoOverPi};
    if (is_near(as_cubic(curve.input(0), x), expected, x.dtype()))
      return ops::elementwise(is_exact ? Fn::kGelu : Fn::kGeluTanh, {x});
  }
  return {};
}

bool is_row_reduction(Value broadcast, Fn fn, Value of, int64_t axis) {
  const Value reduced = without(Op::kBroadcast, broadcast);
  return reduced.is(Op::kReduce) && reduced.node().fn == fn && reduced.input(0) == of &&
         reduced.node().attributes.integers("axes") == Sizes{axis};
}

bool is_shifted_by_maximum(Value x, int64_t axis) {
  return x.is(Fn::kSub) && is_row_reduction(x.input(1), Fn::kMax, x.input(0), axis);
}

}  // namespace

Value recognize_gelu(Value result, const Uses& /*uses*/) {
  if ((!result.is(Fn::kMul) && !result.is(Fn::kDiv)) || result.dtype() < DType::kF16) return {};
  Values factors;
  if (collect_factors(result, factors) != 0.5 || factors.size() != 2) return {};
  const Value gelu = gelu_of(factors[0], factors[1]);
  return gelu ? gelu : gelu_of(factors[1], factors[0]);
}

Value recognize_softmax(Value result, const Uses& uses) {
  if (!result.is(Fn::kDiv)) return {};
  const Value e = result.input(0);
  const int axis = e.rank() - 1;
  if (!e.is(Fn::kExp) || uses.of(e) > 2 || !is_row_reduction(result.input(1), Fn::kAdd, e, axis)) return {};
  return is_shifted_by_maximum(e.input(0), axis) ? ops::softmax(e.input(0).input(0), axis) : Value();
}

Value recognize_log_softmax(Value result, const Uses& /*uses*/) {
  const Value logarithm = result.is(Fn::kSub) ? without(Op::kBroadcast, result.input(1)) : result;
  if (logarithm == result || !logarithm.is(Fn::kLog) || !logarithm.input(0).is(Op::kReduce)) return {};
  const Value shifted = result.input(0);
  const Value e = logarithm.input(0).input(0);
  if (!e.is(Fn::kExp) || e.input(0) != shifted) return {};
  for (const int64_t axis : logarithm.input(0).node().attributes.integers("axes")) {
    if (is_row_reduction(logarithm.input(0), Fn::kAdd, e, axis) && is_shifted_by_maximum(shifted, axis)) {
      return ops::log_softmax(shifted.input(0), axis);
    }
  }
  return {};
}

}  // namespace camshaft::rules
