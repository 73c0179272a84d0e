#include "frontend/network/onnx_node.h"

#include <ranges>
#include <set>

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

const std::vector<int>& steering_inputs(const std::string& op_type) {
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

using Names = std::set<std::string_view>;

void add_steering_reads(const onnx::CheckedModel& model, const onnx::Node& node, Names& names);

/// The names, of `graph` or from around it, whose values decide a shape in it.
Names steering_names(const onnx::CheckedModel& model, const onnx::Graph& graph) {
  Names names;
  for (const onnx::Node* node : model.dependencies().needed(graph) | std::views::reverse) {
    const bool steers = std::ranges::any_of(node->outputs, [&](const auto& name) { return names.contains(name); });
    if (steers && !reads_only_shapes(node->op_type)) names.insert(node->inputs.begin(), node->inputs.end());
    add_steering_reads(model, *node, names);
  }
  return names;
}

void add_steering_reads(const onnx::CheckedModel& model, const onnx::Node& node, Names& names) {
  for (const int position : steering_inputs(node.op_type)) {
    if (position < std::ssize(node.inputs) && !node.inputs[position].empty()) names.insert(node.inputs[position]);
  }
  onnx::for_each_subgraph(node.attributes,
                          [&](const onnx::Graph& graph) { names.merge(steering_names(model, graph)); });
  if (const onnx::Function* function = model.function_for(node)) {
    const Names inner = steering_names(model, function->body);
    for (size_t i = 0; i < std::min(node.inputs.size(), function->body.inputs.size()); ++i) {
      if (inner.contains(function->body.inputs[i].name)) names.insert(node.inputs[i]);
    }
  }
}

}  // namespace

std::vector<int> find_shape_inputs(const OnnxNode& layer) {
  std::vector<int> positions = steering_inputs(layer.op_type);
  Names steering;
  add_steering_reads(*layer.model, *layer.node, steering);
  for (int i = 0; i < std::ssize(layer.inputs); ++i) {
    const bool is_weight = layer.model->model().graph.weights.contains(layer.inputs[i]);
    if (is_weight && steering.contains(layer.inputs[i]) && std::ranges::count(positions, i) == 0)
      positions.push_back(i);
  }
  return positions;
}

}  // namespace camshaft::network
