#include "camshaft/onnx_parser.h"

#include <algorithm>

#include "frontend/network/editor.h"
#include "frontend/network/onnx_node.h"
#include "frontend/onnx/parser.h"
#include "frontend/onnx/scope.h"

namespace camshaft {
namespace {

std::optional<std::filesystem::path> folder_of(const std::filesystem::path& path) {
  return path.empty() ? std::nullopt : std::optional(path.parent_path());
}

class Importer {
 public:
  Importer(std::shared_ptr<const onnx::CheckedModel> model, const Network& network)
      : model_(std::move(model)), graph_(model_->model().graph), network_(network) {}

  /// With `infers_types`, each node is lowered as it is added.
  std::vector<ParserError> import(bool infers_types) {
    std::vector<ParserError> errors = unsupported_nodes();
    if (!errors.empty()) return errors;
    const onnx::Node* current = nullptr;
    try {
      for (const TensorInfo& input : graph_.inputs) add_input(input);
      for (const onnx::Node* node : model_->dependencies().needed(graph_)) {
        current = node;
        const Layer layer = add_node(*node);
        infers_types = infers_types && is_inferable(layer);
      }
      current = nullptr;
      for (const TensorInfo& output : graph_.outputs) add_output(output.name);
    } catch (const Error& error) {
      errors.push_back(error_at(current, error.code(), error.what()));
    }
    return errors;
  }

 private:
  /// Not if that takes an input's fixed shape, which an edit or a profile may yet give.
  static bool is_inferable(const Layer& layer) try {
    layer.output().dtype();
    return true;
  } catch (const Error& error) {
    if (error.code() != Code::kFailedPrecondition) throw;
    return false;
  }

  ParserError error_at(const onnx::Node* node, Code code, const std::string& message) const {
    if (node == nullptr) return {code, message};
    return {code, message, static_cast<int>(node - graph_.nodes.data()), onnx::display_name(*node), node->op_type};
  }

  std::vector<ParserError> unsupported_nodes() const {
    std::vector<ParserError> errors;
    for (const onnx::Node* node : model_->dependencies().needed(graph_)) {
      model_->for_each_node(std::span(&node, 1), [&](const onnx::Node& inner) {
        if (onnx::is_supported(*model_, inner)) return;
        errors.push_back(
            error_at(node, Code::kUnimplemented, format("operator {} is not supported", onnx::qualified_name(inner))));
      });
    }
    return errors;
  }

  void add_input(const TensorInfo& info) {
    if (graph_.weights.contains(info.name)) return;
    if (!info.dtype || !info.shape || info.kind != Datum::Kind::kTensor || info.is_optional) {
      reject("input '{}': expected a tensor with a type and a rank, got {}", info.name, describe_type(info));
    }
    const NetworkTensor input = network_.add_input(info.name, *info.dtype, *info.shape);
    for (int axis = 0; axis < std::ssize(info.axis_names); ++axis) input.set_axis_name(axis, info.axis_names[axis]);
    tensors_.emplace(info.name, input);
  }

  std::optional<NetworkTensor> find(const std::string& name) {
    if (const auto known = tensors_.find(name); known != tensors_.end()) return known->second;
    const auto weight = graph_.weights.find(name);
    if (weight == graph_.weights.end()) return std::nullopt;
    const Layer layer = network_.add(layers::Constant{weight->second.shape(), weight->second});
    layer.set_name(name);
    layer.output().set_name(name);
    if (weight->second.size() > 0) network_.set_weights_name(weight->second, name);
    return tensors_.emplace(name, layer.output()).first->second;
  }

  /// Appends the names from the main graph that the node's subgraphs read.
  void add_captures(const onnx::Node& node, std::vector<std::string>& names) {
    const auto capture = [&](const std::string& name) {
      if (std::ranges::count(names, name) == 0 && find(name)) names.push_back(name);
    };
    onnx::for_each_subgraph(node.attributes, [&](const onnx::Graph& graph) {
      for (const TensorInfo& output : graph.outputs) capture(output.name);
      for (const onnx::Node& inner : graph.nodes) {
        std::ranges::for_each(inner.inputs, capture);
        add_captures(inner, names);
      }
    });
  }

  Layer add_node(const onnx::Node& node) {
    network::OnnxNode options{model_, &node, node.op_type, node.inputs};
    add_captures(node, options.inputs);
    options.shape_inputs = network::find_shape_inputs(options);
    LayerInputs inputs;
    for (const std::string& name : options.inputs) inputs.push_back(find(name));
    std::vector<std::string> outputs = node.outputs;
    std::erase(outputs, "");
    const Layer layer =
        network_.layer(network_.editor().add_layer(options, inputs, network::kNone, std::ssize(outputs)));
    layer.set_name(onnx::display_name(node));
    for (int i = 0; i < std::ssize(outputs); ++i) {
      layer.output(i).set_name(outputs[i]);
      tensors_.emplace(outputs[i], layer.output(i));
    }
    return layer;
  }

  void add_output(const std::string& name) {
    std::optional<NetworkTensor> output = find(name);
    if (!output) reject("an output of the graph has no name");
    if (output->is_network_input()) {
      output = network_.add(layers::Identity(), {output}).output();
      output->set_name(name + "_output");
    }
    network_.mark_output(*output);
  }

  std::shared_ptr<const onnx::CheckedModel> model_;
  const onnx::Graph& graph_;
  Network network_;
  std::map<std::string, NetworkTensor> tensors_;
};

}  // namespace

OnnxParser::OnnxParser(const std::filesystem::path& path)
    : model_(onnx::parse_model(Blob::map(path), folder_of(path))) {}

OnnxParser::OnnxParser(std::span<const std::byte> bytes, const std::filesystem::path& path)
    : model_(onnx::parse_model(Blob::copy(bytes), folder_of(path))) {}

bool OnnxParser::supports_operator(const std::string& op_type) {
  return onnx::is_supported(onnx::CheckedModel(onnx::Model()), {.op_type = op_type});
}

std::vector<ParserError> OnnxParser::add_to(const Network& network) const {
  const auto model = std::make_shared<const onnx::CheckedModel>(model_);
  std::vector<ParserError> errors = Importer(model, network.clone()).import(/*infers_types=*/true);
  return errors.empty() ? Importer(model, network).import(/*infers_types=*/false) : errors;
}

}  // namespace camshaft
