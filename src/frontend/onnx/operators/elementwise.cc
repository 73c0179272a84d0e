#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

template <Fn kFn>
Value unary(const Call& call) {
  return elementwise(kFn, {call.input(0)});
}

/// Before opset 7, `axis` says where the axes of the second operand begin.
Value second_operand(const Call& call) {
  Value b = call.input(1);
  if (!call.flag("broadcast") || !call.has("axis")) return b;
  const int rank = call.input(0).rank();
  for (const int last = rank - call.axis(rank, 0); b.rank() < last;) b = unsqueeze(b, {-1});
  return b;
}

template <Fn kFn>
Value binary(const Call& call) {
  return elementwise(kFn, {call.input(0), second_operand(call)});
}

template <Fn kFn>
Value swapped(const Call& call) {
  return elementwise(kFn, {second_operand(call), call.input(0)});
}

template <Fn kFn>
Value variadic(const Call& call) {
  Value result;
  for (const Value operand : call.inputs()) result = result ? elementwise(kFn, {result, operand}) : operand;
  return result;
}

Value power(const Call& call) {
  const Value base = call.input(0);
  const Value exponent = second_operand(call);
  if (base.dtype() == exponent.dtype()) return pow(base, exponent);
  DType common = widen(base).dtype();
  if (!is_float(common)) common = is_float(exponent.dtype()) ? DType::kF64 : DType::kI64;
  return cast(pow(cast(base, common), cast(exponent, common)), base.dtype());
}

Value error_function(const Call& call) {
  const Value x = call.input(0);
  return cast(elementwise(Fn::kErf, {is_float(x.dtype()) ? x : cast(x, DType::kF64)}), x.dtype());
}

Value clip(const Call& call) {
  Value x = call.input(0);
  if (call.has("min")) x = maximum(x, scalar_like(x, call.real("min")));
  if (call.has_input(1)) x = maximum(x, as_scalar(call.input(1)));
  if (call.has("max")) x = minimum(x, scalar_like(x, call.real("max")));
  if (call.has_input(2)) x = minimum(x, as_scalar(call.input(2)));
  return x;
}

Value is_infinite(const Call& call) {
  const Value x = widen(call.input(0));
  const bool positive = call.flag("detect_positive", true);
  const bool negative = call.flag("detect_negative", true);
  if (positive && negative) return elementwise(Fn::kIsInf, {x});
  if (!positive && !negative) return full(call.module(), DType::kBool, x.shape(), 0);
  return equal(x, scalar_like(x, positive ? kInfinity : -kInfinity));
}

Value shift(const Call& call) {
  if (!call.has("direction")) reject("the attribute 'direction' is missing");
  const Fn fn = call.choice<Fn>("direction", {{"LEFT", Fn::kShiftLeft}, {"RIGHT", Fn::kShiftRight}});
  return elementwise(fn, {call.input(0), call.input(1)});
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"Abs", "", unary<Fn::kAbs>},
    {"Acos", "", unary<Fn::kAcos>},
    {"Acosh", "", unary<Fn::kAcosh>},
    {"Add", "axis broadcast", binary<Fn::kAdd>},
    {"And", "axis broadcast", binary<Fn::kAnd>},
    {"Asin", "", unary<Fn::kAsin>},
    {"Asinh", "", unary<Fn::kAsinh>},
    {"Atan", "", unary<Fn::kAtan>},
    {"Atanh", "", unary<Fn::kAtanh>},
    {"BitShift", "direction", shift},
    {"BitwiseAnd", "", binary<Fn::kAnd>},
    {"BitwiseNot", "", [](const Call& call) { return ~call.input(0); }},
    {"BitwiseOr", "", binary<Fn::kOr>},
    {"BitwiseXor", "", binary<Fn::kXor>},
    {"Ceil", "", unary<Fn::kCeil>},
    {"Clip", "max min", clip},
    {"Cos", "", unary<Fn::kCos>},
    {"Cosh", "", unary<Fn::kCosh>},
    {"Div", "axis broadcast", binary<Fn::kDiv>},
    {"Equal", "axis broadcast", binary<Fn::kEqual>},
    {"Erf", "", error_function},
    {"Exp", "", unary<Fn::kExp>},
    {"Expm1", "", unary<Fn::kExpm1>},
    {"Floor", "", unary<Fn::kFloor>},
    {"Greater", "axis broadcast", swapped<Fn::kLess>},
    {"GreaterOrEqual", "", swapped<Fn::kLessEqual>},
    {"IsInf", "detect_negative detect_positive", is_infinite},
    {"IsNaN", "", unary<Fn::kIsNan>},
    {"Less", "axis broadcast", binary<Fn::kLess>},
    {"LessOrEqual", "", binary<Fn::kLessEqual>},
    {"Log", "", unary<Fn::kLog>},
    {"Log1p", "", unary<Fn::kLog1p>},
    {"Max", "", variadic<Fn::kMax>},
    {"Mean", "", [](const Call& call) { return variadic<Fn::kAdd>(call) / static_cast<double>(call.input_count()); }},
    {"Min", "", variadic<Fn::kMin>},
    {"Mod", "fmod", [](const Call& call) { return call.flag("fmod") ? binary<Fn::kRem>(call) : binary<Fn::kMod>(call); }},
    {"Mul", "axis broadcast", binary<Fn::kMul>},
    {"Neg", "", unary<Fn::kNeg>},
    {"Not", "", [](const Call& call) { return ~call.input(0); }},
    {"Or", "axis broadcast", binary<Fn::kOr>},
    {"Pow", "axis broadcast", power},
    {"Reciprocal", "", [](const Call& call) { return 1.0 / call.input(0); }},
    {"Round", "", unary<Fn::kRound>},
    {"Sigmoid", "", unary<Fn::kSigmoid>},
    {"Sign", "", unary<Fn::kSign>},
    {"Sin", "", unary<Fn::kSin>},
    {"Sinh", "", unary<Fn::kSinh>},
    {"Sqrt", "", unary<Fn::kSqrt>},
    {"Sub", "axis broadcast", binary<Fn::kSub>},
    {"Sum", "", variadic<Fn::kAdd>},
    {"Tan", "", unary<Fn::kTan>},
    {"Tanh", "", unary<Fn::kTanh>},
    {"Where", "", [](const Call& call) { return where(call.input(0), call.input(1), call.input(2)); }},
    {"Xor", "axis broadcast", binary<Fn::kXor>},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
