#include <cmath>
#include <numbers>

#include "frontend/tensorflow/call.h"
#include "frontend/tensorflow/ops/shared.h"
#include "ops/activation.h"
#include "ops/reinterpret.h"

namespace camshaft::tf {
namespace {

using namespace ops;

template <Fn fn>
Value unary(const Call& call) {
  return elementwise(fn, {call[0]});
}

template <Fn fn>
Value binary(const Call& call) {
  return elementwise(fn, {call[0], call[1]});
}

Value is_zero(Value x) { return equal(x, scalar_like(x, 0.0)); }
Value zero_where(Value condition, Value x) { return where(condition, scalar_like(x, 0.0), x); }

Value add(const Call& call) {
  if (call[0].dtype() != DType::kString) return call[0] + call[1];
  const Shape shape = broadcast_shapes(call[0].shape(), call[1].shape());
  return join_strings({broadcast_to(call[0], shape), broadcast_to(call[1], shape)}, "");
}

Value add_all(const Call& call) {
  Value sum = call[0];
  for (size_t i = 1; call.has_input(i); ++i) sum = sum + require_shape(call[i], sum.shape(), "each term");
  return sum;
}

Value truncating_divide(const Call& call) {
  const Value quotient = call[0] / call[1];
  if (!is_float(quotient.dtype())) return quotient;
  return where(less(quotient, scalar_like(quotient, 0.0)), ceil(quotient), floor(quotient));
}

Value squared_difference(const Call& call) {
  const Value difference = call[0] - call[1];
  return difference * difference;
}

Value are_equal(const Call& call) {
  if (call.flag("incompatible_shape_error")) return equal(call[0], call[1]);
  const Sizes a = static_shape(call[0], "the shape of x"), b = static_shape(call[1], "the shape of y");
  const auto [left, right] = std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend(),
                                           [](int64_t m, int64_t n) { return m == n || m == 1 || n == 1; });
  return left == a.rend() || right == b.rend() ? equal(call[0], call[1]) : scalar(call.module(), DType::kBool, 0);
}

/// Shifts by more than the width stop there, and those by less than 0 do nothing.
template <Fn fn>
Value shift(const Call& call) {
  return elementwise(fn, {call[0], clamp(call[1], 0, bit_width(call[1].dtype()) - 1)});
}

/// x, if `argument` is -x / sqrt(2), as in the usual spelling of GELU.
Value gelu_operand(Value argument) {
  if (!argument.is(Fn::kMul)) return {};
  for (const size_t side : {0, 1}) {
    const double factor = known_scalar(argument.input(side)).value_or(0);
    if (std::abs(factor - std::numbers::sqrt2 / 2) < 1e-3 && argument.input(1 - side).is(Fn::kNeg)) {
      return argument.input(1 - side).input(0) * argument.input(side);
    }
  }
  return {};
}

Value complementary_erf(const Call& call) {
  if (const Value scaled = gelu_operand(call[0])) return 1.0 + elementwise(Fn::kErf, {scaled});
  // From here on 1 - erf(x) has lost its leading digits, and Laplace's continued fraction converges fast.
  const Value x = widen(call[0]);
  const bool is_double = x.dtype() == DType::kF64;
  const Value tail = maximum(x, scalar_like(x, is_double ? 2.5 : 1.5));
  Value fraction = tail;
  for (int term = is_double ? 40 : 24; term > 0; --term) fraction = tail + (term / 2.0) / fraction;
  const Value far = exp(-tail * tail) * std::numbers::inv_sqrtpi / fraction;
  return cast(where(equal(x, tail), far, 1.0 - elementwise(Fn::kErf, {x})), call[0].dtype());
}

/// A condition of rank 1 picks whole rows.
Value select_rows(const Call& call) {
  Shape shape = call[0].shape();
  if (shape.size() == 1) shape.resize(std::max(call[1].rank(), 1), 1);
  return where(reshape(call[0], shape), call[1], require_shape(call[2], call[1].shape(), call.describe_input(2)));
}

Value bucketize(const Call& call) {
  const Value bounds = cast(constant(call.module(), Tensor::of(call.list<float>("boundaries"))), DType::kF64);
  return reduce_sum(cast(~less(unsqueeze(cast(call[0], DType::kF64), {-1}), bounds), DType::kI32), {-1}, kDropDims);
}

Value cast_to(const Call& call) {
  const DType target = call.dtype("DstT");
  if (!is_complex(target)) return cast(call[0], target);
  const Value real = cast(call[0], target == DType::kC64 ? DType::kF32 : DType::kF64);
  return bitcast(stack({real, zeros(call.module(), real.dtype(), real.shape())}, -1), target);
}

/// Lanczos's approximation, reflected below 1/2.
Value log_gamma(const Call& call) {
  constexpr double kSeries[] = {676.5203681218851,  -1259.1392167224028,  771.32342877765313,    -176.61502916214059,
                                12.507343278686905, -0.13857109526572012, 9.9843695780195716e-6, 1.5056327351493116e-7};
  const Value x = cast(call[0], DType::kF64), is_reflected = less(x, scalar_like(x, 0.5));
  const Value z = where(is_reflected, -x, x - 1.0);
  Value sum = scalar_like(x, 0.99999999999980993);
  for (double offset = 0; const double coefficient : kSeries) sum = sum + coefficient / (z + ++offset);
  const Value direct = (z + 0.5) * log(z + 7.5) - (z + 7.5) + log(sum * std::sqrt(2 * std::numbers::pi));
  const Value sine = abs(elementwise(Fn::kSin, {(x - round(x)) * std::numbers::pi}));
  const Value result = where(is_reflected, log(std::numbers::pi / sine) - direct, direct);
  return cast(where(elementwise(Fn::kIsInf, {x}), abs(x), result), call[0].dtype());
}

Value count_bits(const Call& call) {
  const Value x = unsqueeze(call[0], {-1});
  const Value bits =
      elementwise(Fn::kShiftRight, {x, iota(call.module(), bit_width(x.dtype()), x.dtype())}) & scalar_like(x, 1.0);
  return cast(reduce_sum(bits, {-1}, kDropDims), DType::kU8);
}

constexpr Definition kDefinitions[] = {
    {"Abs", "x:T -> y:T", unary<Fn::kAbs>},
    {"Neg", "x:T -> y:T", unary<Fn::kNeg>},
    {"Sign", "x:T -> y:T", unary<Fn::kSign>},
    {"Exp", "x:T -> y:T", unary<Fn::kExp>},
    {"Expm1", "x:T -> y:T", unary<Fn::kExpm1>},
    {"Log", "x:T -> y:T", unary<Fn::kLog>},
    {"Log1p", "x:T -> y:T", unary<Fn::kLog1p>},
    {"Sqrt", "x:T -> y:T", unary<Fn::kSqrt>},
    {"Sin", "x:T -> y:T", unary<Fn::kSin>},
    {"Cos", "x:T -> y:T", unary<Fn::kCos>},
    {"Tan", "x:T -> y:T", unary<Fn::kTan>},
    {"Sinh", "x:T -> y:T", unary<Fn::kSinh>},
    {"Cosh", "x:T -> y:T", unary<Fn::kCosh>},
    {"Tanh", "x:T -> y:T", unary<Fn::kTanh>},
    {"Asin", "x:T -> y:T", unary<Fn::kAsin>},
    {"Acos", "x:T -> y:T", unary<Fn::kAcos>},
    {"Atan", "x:T -> y:T", unary<Fn::kAtan>},
    {"Asinh", "x:T -> y:T", unary<Fn::kAsinh>},
    {"Acosh", "x:T -> y:T", unary<Fn::kAcosh>},
    {"Atanh", "x:T -> y:T", unary<Fn::kAtanh>},
    {"Erf", "x:T -> y:T", unary<Fn::kErf>},
    {"Erfc", "x:T -> y:T", complementary_erf},
    {"Floor", "x:T -> y:T", unary<Fn::kFloor>},
    {"Ceil", "x:T -> y:T", unary<Fn::kCeil>},
    {"Sigmoid", "x:T -> y:T", unary<Fn::kSigmoid>},
    {"Round Rint", "x:T -> y:T", [](const Call& call) { return is_float(call[0].dtype()) ? round(call[0]) : call[0]; }},
    {"Rsqrt", "x:T -> y:T", [](const Call& call) { return cast(1.0 / sqrt(widen(call[0])), call[0].dtype()); }},
    {"Reciprocal Inv", "x:T -> y:T", [](const Call& call) { return 1.0 / call[0]; }},
    {"Square", "x:T -> y:T", [](const Call& call) { return call[0] * call[0]; }},
    {"IsNan", "x:T -> y:Bool", unary<Fn::kIsNan>},
    {"IsInf", "x:T -> y:Bool", unary<Fn::kIsInf>},
    {"IsFinite", "x:T -> y:Bool", [](const Call& call) { return ~(is_nan(call[0]) | unary<Fn::kIsInf>(call)); }},

    {"Add AddV2", "x:T y:T -> z:T", add},
    {"AddN", "inputs:N*T -> sum:T", add_all},
    {"AccumulateNV2", "inputs:N*T -> sum:T; shape:shape", add_all},
    {"Sub", "x:T y:T -> z:T", binary<Fn::kSub>},
    {"Mul", "x:T y:T -> z:T", binary<Fn::kMul>},
    {"Div RealDiv", "x:T y:T -> z:T", binary<Fn::kDiv>},
    {"TruncateDiv", "x:T y:T -> z:T", truncating_divide},
    {"FloorDiv", "x:T y:T -> z:T", binary<Fn::kFloorDiv>},
    {"Mod TruncateMod", "x:T y:T -> z:T", binary<Fn::kRem>},
    {"FloorMod", "x:T y:T -> z:T", binary<Fn::kMod>},
    {"Pow", "x:T y:T -> z:T", binary<Fn::kPow>},
    {"Minimum", "x:T y:T -> z:T", binary<Fn::kMin>},
    {"Maximum", "x:T y:T -> z:T", binary<Fn::kMax>},
    {"Atan2", "y:T x:T -> z:T", binary<Fn::kAtan2>},
    {"SquaredDifference", "x:T y:T -> z:T", squared_difference},
    {"DivNoNan", "x:T y:T -> z:T", [](const Call& call) { return zero_where(is_zero(call[1]), call[0] / call[1]); }},
    {"MulNoNan", "x:T y:T -> z:T", [](const Call& call) { return zero_where(is_zero(call[1]), call[0] * call[1]); }},
    {"Xdivy", "x:T y:T -> z:T", [](const Call& call) { return zero_where(is_zero(call[0]), call[0] / call[1]); }},
    {"Xlogy", "x:T y:T -> z:T", [](const Call& call) { return zero_where(is_zero(call[0]), call[0] * log(call[1])); }},
    {"Xlog1py", "x:T y:T -> z:T",
     [](const Call& call) { return zero_where(is_zero(call[0]), call[0] * elementwise(Fn::kLog1p, {call[1]})); }},
    {"ClipByValue", "t:T clip_value_min:T clip_value_max:T -> output:T",
     [](const Call& call) { return maximum(minimum(call[0], call[2]), call[1]); }},

    {"Equal", "x:T y:T -> z:Bool; incompatible_shape_error=true", are_equal},
    {"NotEqual", "x:T y:T -> z:Bool; incompatible_shape_error=true", [](const Call& call) { return ~are_equal(call); }},
    {"ApproximateEqual", "x:T y:T -> z:Bool; tolerance=1e-05",
     [](const Call& call) { return less(abs(call[0] - call[1]), scalar_like(call[0], call.real("tolerance"))); }},
    {"Less", "x:T y:T -> z:Bool", binary<Fn::kLess>},
    {"LessEqual", "x:T y:T -> z:Bool", binary<Fn::kLessEqual>},
    {"Greater", "x:T y:T -> z:Bool", [](const Call& call) { return greater(call[0], call[1]); }},
    {"GreaterEqual", "x:T y:T -> z:Bool", [](const Call& call) { return greater_equal(call[0], call[1]); }},
    {"LogicalAnd", "x:Bool y:Bool -> z:Bool", binary<Fn::kAnd>},
    {"BitwiseAnd", "x:T y:T -> z:T", binary<Fn::kAnd>},
    {"LogicalOr", "x:Bool y:Bool -> z:Bool", binary<Fn::kOr>},
    {"BitwiseOr", "x:T y:T -> z:T", binary<Fn::kOr>},
    {"BitwiseXor", "x:T y:T -> z:T", binary<Fn::kXor>},
    {"LogicalNot", "x:Bool -> y:Bool", [](const Call& call) { return ~call[0]; }},
    {"Invert", "x:T -> y:T", [](const Call& call) { return ~call[0]; }},
    {"LeftShift", "x:T y:T -> z:T", shift<Fn::kShiftLeft>},
    {"RightShift", "x:T y:T -> z:T", shift<Fn::kShiftRight>},
    {"Select", "condition:Bool t:T e:T -> output:T", select_rows},
    {"SelectV2", "condition:Bool t:T e:T -> output:T",
     [](const Call& call) { return where(call[0], call[1], call[2]); }},
    {"Bucketize", "input:T -> output:Int32; boundaries:list(float)", bucketize},
    {"Cast", "x:SrcT -> y:DstT", cast_to},
    {"Bitcast", "input:T -> output:type", [](const Call& call) { return bitcast(call[0], call.dtype("type")); }},

    {"Relu", "features:T -> activations:T", [](const Call& call) { return relu(call[0]); }},
    {"Relu6", "features:T -> activations:T", [](const Call& call) { return clamp(call[0], 0, 6); }},
    {"LeakyRelu", "features:T -> activations:T; alpha=0.2 T=Float",
     [](const Call& call) { return leaky_relu(call[0], call.real("alpha")); }},
    {"Elu", "features:T -> activations:T", [](const Call& call) { return elu(call[0], 1); }},
    {"Selu", "features:T -> activations:T",
     [](const Call& call) { return selu(call[0], 1.6732632423543772, 1.0507009873554805); }},
    {"Softplus", "features:T -> activations:T", [](const Call& call) { return softplus(call[0]); }},
    {"Softsign", "features:T -> activations:T", [](const Call& call) { return softsign(call[0]); }},
    {"Lgamma", "x:T -> y:T", log_gamma},
    {"PopulationCount", "x:T -> y:UInt8", count_bits},
};
const Registration kRegistration("Elementwise", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
