#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "ops/activation.h"
#include "ops/normalization.h"
#include "ops/one_hot.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

Value gelu(const Call& call, Value x) {
  return elementwise(call.choice<Fn>("approximate", {{"none", Fn::kGelu}, {"tanh", Fn::kGeluTanh}}), {x});
}

/// `gate` times input 1, rounded once.
Value gated(const Call& call, Value gate) {
  const Value linear = require_shape(call.input(1), gate.shape(), call.describe_input(1));
  return cast(gate * widen(linear), linear.dtype());
}

Value prelu(const Call& call) {
  const Value x = call.input(0);
  const Value slope = call.input(1);
  // Before opset 7 a vector of slopes runs along the channels.
  const bool is_per_channel = call.opset() < 7 && slope.rank() == 1 && x.rank() > 1;
  return parametric_relu(x, is_per_channel ? along_axis(slope, 1, x.rank()) : slope);
}

Value scaled_elu(const Call& call) {
  return selu(call.input(0), call.real("alpha", 1.67326319217681884765625),
              call.real("gamma", 1.05070102214813232421875));
}

Value hardmax(Value x, int64_t axis) {
  const Value best = arg_reduce(Fn::kMax, x, axis, kDropDims);
  return one_hot(best, x.dim(axis), axis, scalar_like(x, 1.0), scalar_like(x, 0.0), /*wraps=*/false);
}

template <Value (*kNormalize)(Value, int64_t)>
Value over_rows(const Call& call) {
  return normalize_rows(call, call.input(0), call.opset(), kNormalize);
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"Celu", "alpha", [](const Call& call) { return celu(call.input(0), call.real("alpha", 1)); }},
    {"Elu", "alpha", [](const Call& call) { return elu(call.input(0), call.real("alpha", 1)); }},
    {"GeGLU", "approximate", [](const Call& call) { return gated(call, gelu(call, widen(call.input(0)))); }},
    {"Gelu", "approximate", [](const Call& call) { return gelu(call, call.input(0)); }},
    {"HardSigmoid", "alpha beta",
     [](const Call& call) { return hard_sigmoid(call.input(0), call.real("alpha", 0.2F), call.real("beta", 0.5)); }},
    {"HardSwish", "", [](const Call& call) { return hard_swish(call.input(0)); }},
    {"Hardmax", "axis", over_rows<hardmax>},
    {"LeakyRelu", "alpha", [](const Call& call) { return leaky_relu(call.input(0), call.real("alpha", 0.01F)); }},
    {"LogSoftmax", "axis", over_rows<log_softmax>},
    {"Mish", "", [](const Call& call) { return mish(call.input(0)); }},
    {"PRelu", "", prelu},
    {"Relu", "", [](const Call& call) { return relu(call.input(0)); }},
    {"Selu", "alpha gamma", scaled_elu},
    {"Shrink", "bias lambd",
     [](const Call& call) { return shrink(call.input(0), call.real("lambd", 0.5), call.real("bias", 0)); }},
    {"Softmax", "axis", over_rows<softmax>},
    {"Softplus", "", [](const Call& call) { return softplus(call.input(0)); }},
    {"Softsign", "", [](const Call& call) { return softsign(call.input(0)); }},
    {"SwiGLU", "alpha", [](const Call& call) { return gated(call, swish(widen(call.input(0)), call.real("alpha", 1))); }},
    {"Swish", "alpha", [](const Call& call) { return swish(call.input(0), call.real("alpha", 1)); }},
    {"ThresholdedRelu", "alpha", [](const Call& call) { return thresholded_relu(call.input(0), call.real("alpha", 1)); }},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
