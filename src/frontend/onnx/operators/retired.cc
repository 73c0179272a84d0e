// Experimental operators that ONNX dropped in version 1.5, and that older published models still hold.
#include "frontend/onnx/call.h"
#include "ops/activation.h"
#include "ops/normalization.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

Value scale_image(const Call& call) {
  const Value x = call.input_of_rank(0, 4);
  const Value scaled = x * call.real("scale", 1);
  if (!call.has("bias")) return scaled;
  return scaled + along_axis(cast(constant(call.module(), Tensor::of(call.reals("bias"))), x.dtype()), 1, 4);
}

/// `border` is left, top, right, bottom. `scale`, if given, is the result's height and width.
Value crop_image(const Call& call) {
  Value x = call.input_of_rank(0, 4);
  const Sizes& border = call.integers("border");
  const Sizes& sizes = call.integers("scale");
  if (border.size() != 4) reject("length of 'border': expected 4, got {}", border.size());
  if (!sizes.empty() && sizes.size() != 2) reject("length of 'scale': expected 2, got {}", sizes.size());
  for (const int i : {0, 1}) {
    x = slice(x, 2 + i, border[1 - i], sizes.empty() ? x.dim(2 + i) - border[1 - i] - border[3 - i] : sizes[i]);
  }
  return x;
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"Affine", "alpha beta",
     [](const Call& call) { return call.input(0) * call.real("alpha", 1) + call.real("beta", 0); }},
    {"Crop", "border scale", crop_image},
    {"ImageScaler", "bias scale", scale_image},
    {"ParametricSoftplus", "alpha beta",
     [](const Call& call) { return softplus(call.input(0), call.real("alpha"), call.real("beta")); }},
    {"ScaledTanh", "alpha beta",
     [](const Call& call) { return scaled_tanh(call.input(0), call.real("alpha"), call.real("beta")); }},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
