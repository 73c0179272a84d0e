#include "frontend/network/onnx_node.h"

#include "frontend/network/layer_call.h"
#include "frontend/onnx/scope.h"

namespace camshaft::network {
namespace {

Values lower_node(const OnnxNode& options, const LayerCall& call) {
  onnx::Scope scope(*options.model, call.module());
  for (size_t i = 0; i < options.inputs.size(); ++i) {
    if (!options.inputs[i].empty()) scope.define(options.inputs[i], call.input(i));
  }
  scope.lower(std::span(&options.node, 1));
  Values results;
  for (const std::string& name : options.node->outputs) {
    if (!name.empty()) results.push_back(scope.find(name));
  }
  return results;
}

const Registration<OnnxNode> kOnnxNode({
    .name = "OnnxNode",
    .required_inputs = 0,
    .inputs = kAnyNumber,
    .fields = {field<&OnnxNode::op_type>("op_type")},
    .lower = lower_node,
});

}  // namespace

const std::vector<int>& OnnxNode::shape_inputs() const {
  // clang-format off
  static const std::map<std::string, std::vector<int>> kByOperator = {
      {"AffineGrid", {1}}, {"BlackmanWindow", {0}}, {"CenterCropPad", {1}}, {"Col2Im", {1, 2}},
      {"ConstantOfShape", {0}}, {"CumProd", {1}}, {"CumSum", {1}}, {"DFT", {1, 2}}, {"Dropout", {2}}, {"Expand", {1}},
      {"HammingWindow", {0}}, {"HannWindow", {0}}, {"MaxUnpool", {2}}, {"MelWeightMatrix", {0, 1}}, {"OneHot", {1}},
      {"Pad", {1, 3}}, {"Range", {0, 1, 2}}, {"Reduce", {1}}, {"Reshape", {1}}, {"Resize", {2, 3}},
      {"Slice", {1, 2, 3, 4}}, {"Split", {1}}, {"Squeeze", {1}}, {"STFT", {1, 3}}, {"Tile", {1}}, {"TopK", {1}},
      {"Unsqueeze", {1}}, {"Upsample", {1}}, {"", {}},
  };
  // clang-format on
  const auto found = kByOperator.find(op_type.starts_with("Reduce") ? "Reduce" : op_type);
  return found == kByOperator.end() ? kByOperator.at("") : found->second;
}

}  // namespace camshaft::network
