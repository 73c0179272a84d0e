// Constants, and layers that work element by element.
#include <cmath>

#include "frontend/network/layer_call.h"
#include "ops/activation.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::network {
namespace {

using namespace layers;

void check_constant(const Constant& options) { element_count(options.shape); }

Values lower_constant(const Constant& options, const LayerCall& call) {
  if (options.weights.size() > 0) return {call.weights("constant", options.weights, options.shape)};
  const int64_t count = element_count(options.shape);
  if (count != 0) reject("number of constant weights: expected {}, got none", count);
  return {ops::constant(call.module(), Tensor(options.weights.dtype(), options.shape))};
}

const Registration<Constant> kConstant({
    .name = "Constant",
    .required_inputs = 0,
    .fields = {field<&Constant::shape>("shape"), field<&Constant::weights>("weights")},
    .check = check_constant,
    .lower = lower_constant,
});

const Registration<Identity> kIdentity({
    .name = "Identity",
    .lower = [](const Identity&, const LayerCall& call) { return call.inputs(); },
});

const Registration<Cast> kCast({
    .name = "Cast",
    .fields = {field<&Cast::to_type>("to_type")},
    .lower = [](const Cast& options,
                const LayerCall& call) { return Values{ops::cast(call.input(0), options.to_type)}; },
});

void check_activation(const Activation& options) {
  for (const auto& [name, value] : {std::pair("alpha", options.alpha), std::pair("beta", options.beta)}) {
    const bool is_open_bound = options.type == ActivationType::kClip && std::isinf(value.value_or(0));
    if (value && !std::isfinite(*value) && !is_open_bound) reject("{}: expected a finite number, got {}", name, *value);
  }
}

std::pair<double, double> default_parameters(ActivationType type) {
  switch (type) {
    case ActivationType::kLeakyRelu:
      return {0.01, 0};
    case ActivationType::kElu:
    case ActivationType::kThresholdedRelu:
      return {1, 0};
    case ActivationType::kSelu:
      return {1.6732632423543772, 1.0507009873554805};
    case ActivationType::kSoftplus:
    case ActivationType::kScaledTanh:
      return {1, 1};
    case ActivationType::kClip:
      return {-INFINITY, INFINITY};
    case ActivationType::kHardSigmoid:
      return {0.2, 0.5};
    default:
      return {0, 0};
  }
}

void complete_activation(Activation& options, const RankQuery&) {
  const auto [alpha, beta] = default_parameters(options.type);
  options.alpha = options.alpha.value_or(alpha);
  options.beta = options.beta.value_or(beta);
}

Value activate(Value x, ActivationType type, double alpha, double beta) {
  switch (type) {
    case ActivationType::kRelu:
      return ops::relu(x);
    case ActivationType::kSigmoid:
      return ops::sigmoid(x);
    case ActivationType::kTanh:
      return ops::tanh(x);
    case ActivationType::kLeakyRelu:
      return ops::leaky_relu(x, alpha);
    case ActivationType::kElu:
      return ops::elu(x, alpha);
    case ActivationType::kSelu:
      return ops::selu(x, alpha, beta);
    case ActivationType::kSoftsign:
      return ops::softsign(x);
    case ActivationType::kSoftplus:
      return ops::softplus(x, alpha, beta);
    case ActivationType::kClip:
      return ops::clamp(x, alpha, std::max(alpha, beta));
    case ActivationType::kHardSigmoid:
      return ops::hard_sigmoid(x, alpha, beta);
    case ActivationType::kScaledTanh:
      return ops::scaled_tanh(x, alpha, beta);
    case ActivationType::kThresholdedRelu:
      return ops::thresholded_relu(x, alpha);
    case ActivationType::kGeluErf:
      return ops::elementwise(Fn::kGelu, {x});
    case ActivationType::kGeluTanh:
      break;
  }
  return ops::elementwise(Fn::kGeluTanh, {x});
}

Values lower_activation(const Activation& options, const LayerCall& call) {
  const Value x = options.type == ActivationType::kRelu ? call.input(0) : call.float_input(0);
  return {activate(x, options.type, *options.alpha, *options.beta)};
}

const Registration<Activation> kActivation({
    .name = "Activation",
    .fields = {choice<&Activation::type, ActivationType::kGeluTanh>("type"), field<&Activation::alpha>("alpha"),
               field<&Activation::beta>("beta")},
    .check = check_activation,
    .complete = complete_activation,
    .lower = lower_activation,
});

Values lower_parametric_relu(const ParametricRelu&, const LayerCall& call) {
  const Value x = call.float_input(0);
  return {ops::parametric_relu(x, ops::broadcast_to(call.input(1), x.shape()))};
}

const Registration<ParametricRelu> kParametricRelu({.name = "ParametricReLU",
                                                    .required_inputs = 2,
                                                    .lower = lower_parametric_relu});

Values lower_unary(const Unary& options, const LayerCall& call) {
  if (options.op == UnaryOperation::kRecip) return {1.0 / call.float_input(0)};
  if (options.op == UnaryOperation::kNot) return {~call.bool_input(0)};
  constexpr Fn kFunctions[] = {Fn::kExp,   Fn::kLog,   Fn::kSqrt,  Fn::kDiv,  Fn::kAbs,   Fn::kNeg,  Fn::kSin,
                               Fn::kCos,   Fn::kTan,   Fn::kSinh,  Fn::kCosh, Fn::kAsin,  Fn::kAcos, Fn::kAtan,
                               Fn::kAsinh, Fn::kAcosh, Fn::kAtanh, Fn::kCeil, Fn::kFloor, Fn::kErf,  Fn::kXor,
                               Fn::kSign,  Fn::kRound, Fn::kIsInf, Fn::kIsNan};
  return {ops::elementwise(kFunctions[static_cast<int>(options.op)], call.inputs())};
}

const Registration<Unary> kUnary({
    .name = "Unary",
    .fields = {choice<&Unary::op, UnaryOperation::kIsNan>("op")},
    .lower = lower_unary,
});

Values lower_elementwise(const Elementwise& options, const LayerCall& call) {
  require_alike(call.inputs());
  if (options.op >= ElementwiseOperation::kAnd && options.op <= ElementwiseOperation::kXor) call.bool_input(0);
  if (options.op == ElementwiseOperation::kGreater) return {ops::greater(call.input(0), call.input(1))};
  constexpr Fn kFunctions[] = {Fn::kAdd,      Fn::kMul, Fn::kMax, Fn::kMin, Fn::kSub,   Fn::kDiv,  Fn::kPow,
                               Fn::kFloorDiv, Fn::kAnd, Fn::kOr,  Fn::kXor, Fn::kEqual, Fn::kLess, Fn::kLess};
  return {ops::elementwise(kFunctions[static_cast<int>(options.op)], call.inputs())};
}

const Registration<Elementwise> kElementwise({
    .name = "ElementWise",
    .required_inputs = 2,
    .fields = {choice<&Elementwise::op, ElementwiseOperation::kLess>("op")},
    .lower = lower_elementwise,
});

Values lower_select(const Select&, const LayerCall& call) {
  require_alike({call.input(1), call.input(2)});
  require_rank(call.input(0), call.input(1).rank(), "the condition");
  return {ops::where(call.bool_input(0), call.input(1), call.input(2))};
}

const Registration<Select> kSelect({.name = "Select", .required_inputs = 3, .lower = lower_select});

/// The shape of a Scale layer's weights, which broadcasts to x.
Sizes coefficient_shape(const Scale& options, Value x) {
  if (options.mode == ScaleMode::kUniform) return {};
  Shape shape(x.shape().begin() + ops::normalize_axis(*options.channel_axis, x.rank()), x.shape().end());
  if (options.mode == ScaleMode::kChannel) std::fill(shape.begin() + 1, shape.end(), 1);
  const std::optional<Sizes> sizes = constant_sizes(shape);
  if (!sizes) reject("the axes that the weights span must have fixed sizes, got {}", x.module().describe(x.type()));
  return *sizes;
}

Values lower_scale(const Scale& options, const LayerCall& call) {
  const Sizes shape = coefficient_shape(options, call.input(0));
  Value x = ops::widen(call.float_input(0));
  const auto apply = [&](Fn fn, std::string_view role, const Tensor& weights) {
    if (const Value operand = call.weights(role, weights, shape)) {
      x = ops::elementwise(fn, {x, ops::cast(operand, x.dtype())});
    }
  };
  apply(Fn::kMul, "scale", options.scale);
  apply(Fn::kAdd, "shift", options.shift);
  apply(Fn::kPow, "power", options.power);
  return {ops::cast(x, call.input(0).dtype())};
}

void complete_scale(Scale& options, const RankQuery& rank) {
  if (!options.channel_axis) options.channel_axis = default_channel_axis(rank());
}

const Registration<Scale> kScale({
    .name = "Scale",
    .fields = {choice<&Scale::mode, ScaleMode::kElementwise>("mode"), field<&Scale::shift>("shift"),
               field<&Scale::scale>("scale"), field<&Scale::power>("power"),
               field<&Scale::channel_axis>("channel_axis")},
    .complete = complete_scale,
    .lower = lower_scale,
});

}  // namespace
}  // namespace camshaft::network
