#include "frontend/onnx/scope.h"

#include "base/progress.h"
#include "frontend/onnx/custom_operators.h"
#include "frontend/onnx/tensor_reader.h"
#include "frontend/onnx/tensorrt_names.h"

namespace camshaft::onnx {
namespace {

const BuiltIn* operator_for(const Node& node) {
  const std::string_view domain = is_tensorrt_operator(node.op_type) ? kTensorRtDomain : node.domain;
  const auto entry = built_in_operators().find({domain, node.op_type});
  return entry == built_in_operators().end() ? nullptr : &entry->second;
}

void note_source(Module& module, const Tensor& tensor) {
  const std::shared_ptr<const Blob> file = file_behind(tensor);
  if (!file || std::ranges::find(module.sources, file) != module.sources.end()) return;
  file->require_unchanged();
  module.sources.push_back(file);
}

}  // namespace

bool is_supported(const CheckedModel& model, const Node& node) {
  return model.function_for(node) != nullptr || operator_for(node) != nullptr ||
         find_custom_operator(model.model(), node);
}

Scope::Scope(const Scope& outer, const Graph& graph)
    : model_(outer.model_),
      module_(outer.module_),
      graph_(graph),
      function_(outer.function_),
      caller_(outer.caller_),
      depth_(outer.depth_ + 1) {
  if (depth_ > Module::kMaxNesting) reject("functions and graphs nest more than {} deep", Module::kMaxNesting);
}

int64_t Scope::opset(std::string_view domain) const {
  const bool is_own = function_ != nullptr && function_->opsets.contains(domain);
  const Opsets& opsets = is_own ? function_->opsets : model_.model().opsets;
  const auto entry = opsets.find(domain);
  return entry == opsets.end() ? kNewestOpset : entry->second;
}

const Attribute* Scope::function_attribute(std::string_view name) const {
  if (function_ == nullptr) reject("a reference to the attribute '{}' lies outside any function", name);
  if (const Attribute* given = caller_->find(name)) return given;
  const auto fallback = function_->defaults.find(name);
  return fallback == function_->defaults.end() ? nullptr : &fallback->second;
}

Value Scope::find(std::string_view name) {
  if (name.empty()) return {};
  if (const auto entry = values_.find(name); entry != values_.end()) return entry->second;
  if (const auto weight = graph_.weights.find(name); weight != graph_.weights.end()) {
    if (!weight->second) reject("weight '{}': expected a tensor, got an empty handle", name);
    note_source(module_, weight->second);
    return values_[weight->first] = module_.add_constant(weight->second);
  }
  if (parent_ == nullptr) reject("'{}' is not defined here", name);
  return parent_->find(name);
}

void Scope::lower(std::span<const Node* const> nodes) {
  for (const Node* const& node : nodes) {
    if (depth_ == 0) report_progress({"importing", static_cast<size_t>(&node - nodes.data()), nodes.size()});
    with_origin(module_, {display_name(*node), node->op_type, node->inputs}, [&] { lower_node(*node); });
  }
}

Values Scope::lower_subgraph(const Graph& graph, const Values& arguments) {
  const auto lacks_default = [&](const TensorInfo& input) { return !graph.weights.contains(input.name); };
  if (arguments.size() > graph.inputs.size() ||
      std::any_of(graph.inputs.begin() + std::ssize(arguments), graph.inputs.end(), lacks_default)) {
    reject("inputs of the subgraph '{}': expected {}, got {}", graph.name, arguments.size(), graph.inputs.size());
  }
  Scope inner(*this, graph);
  inner.parent_ = this;
  Values results = inner.lower_body(arguments);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i]) reject("output {} of the subgraph '{}' has no value", i, graph.name);
  }
  return results;
}

Values Scope::lower_body(const Values& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) define(graph_.inputs[i].name, arguments[i]);
  lower(model_.dependencies().needed(graph_));
  Values results;
  for (const TensorInfo& output : graph_.outputs) results.push_back(find(output.name));
  return results;
}

Values Scope::lower_function(const Function& function, const Call& call, const Values& arguments) {
  const size_t parameters = function.body.inputs.size();
  if (arguments.size() > parameters) reject("inputs: expected at most {}, got {}", parameters, arguments.size());
  Values padded = arguments;
  padded.resize(parameters);
  Scope inner(*this, function.body);
  inner.function_ = &function;
  inner.caller_ = &call;
  return inner.lower_body(padded);
}

Values Scope::dispatch(const Call& call, const Values& inputs) {
  if (const auto custom = find_custom_operator(model_.model(), call.node()))
    return lower_custom_operator(call, *custom);
  if (const Function* function = model_.function_for(call.node())) return lower_function(*function, call, inputs);
  if (const BuiltIn* built_in = operator_for(call.node())) return built_in->lower(call);
  fail(Code::kUnimplemented, "this operator is not supported");
}

void Scope::lower_node(const Node& node) {
  Values inputs;
  for (const std::string& name : node.inputs) inputs.push_back(find(name));
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* tensor = std::get_if<Tensor>(&attribute)) note_source(module_, *tensor);
  }
  const Values results = dispatch(Call(node, inputs, *this), inputs);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= results.size() || !results[i]) reject("the operator gives no output {} ('{}')", i, node.outputs[i]);
    define(node.outputs[i], results[i]);
  }
}

}  // namespace camshaft::onnx
