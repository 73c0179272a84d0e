// A plugin with one operator, which multiplies row i of a matrix by `start` + i.
//
//   g++ -std=c++20 -shared -fPIC scale_rows.cc -o libscale_rows.so -lcamshaft
#include <camshaft/plugin.h>

namespace {

using camshaft::OperandType;
using camshaft::OperatorAttributes;
using camshaft::Tensor;

std::vector<OperandType> infer(std::span<const OperandType> inputs, const OperatorAttributes& /*attributes*/) {
  if (inputs[0].dtype != camshaft::DType::kF32 || inputs[0].shape.size() != 2) {
    throw camshaft::Error(camshaft::Code::kInvalidArgument, "expected a float32 matrix");
  }
  return {inputs[0]};
}

std::vector<Tensor> run(std::span<const Tensor> inputs, const OperatorAttributes& attributes) {
  const Tensor result = inputs[0].clone();
  const int64_t start = std::get<int64_t>(attributes.at("start"));
  for (int64_t i = 0; float& value : result.values<float>()) {
    const int64_t row = i++ / result.shape()[1];
    value *= static_cast<float>(start + row);
  }
  return {result};
}

}  // namespace

void camshaft_register_operators() {
  camshaft::register_operator({.name = "ScaleRows",
                               .inputs = {"x"},
                               .outputs = {"y"},
                               .defaults = {{"start", int64_t{1}}},
                               .infer = infer,
                               .run = run});
}
