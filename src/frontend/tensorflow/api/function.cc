#include <protozero/pbf_writer.hpp>

#include "frontend/tensorflow/api/queries.h"
#include "frontend/tensorflow/plan.h"

namespace camshaft::tf {
namespace {

std::vector<std::string> names_of(const std::vector<Output>& outputs) {
  std::vector<std::string> names;
  for (const Output& output : outputs) names.push_back(output.name());
  return names;
}

/// Writes a FunctionDef, in which tensors are named in a way of their own.
class FunctionWriter {
 public:
  FunctionWriter(const Graph& graph, const std::string& name, const std::vector<Output>& inputs)
      : graph_(graph), signature_{.name = name} {
    for (const Output& input : inputs) {
      std::string argument = format("input_{}", arguments_.size());
      while (graph.find(argument)) argument += '_';
      signature_.inputs.push_back({.name = argument, .type = input.type()});
      arguments_[input.name()] = argument;
    }
  }

  void add_body(const std::vector<Operation>& operations) {
    for (const Operation& operation : operations) {
      require_member(*graph_.definition(), operation);
      if (!is_placeholder(operation.node()) || !arguments_.contains(Output(operation).name()))
        members_.insert(operation.name());
    }
    for (const std::string& name : members_) {
      NodeDef node = graph_.at(name).node();
      if (node.op == "Placeholder") reject("the placeholder '{}' must be one of the function's inputs", name);
      for (std::string& input : node.inputs) input = inner_name(graph_.output(input));
      std::erase_if(node.controls, [&](const std::string& control) {
        return arguments_.contains(control + ":0") && !members_.contains(control);
      });
      for (const std::string& control : node.controls) require_inside(control);
      writer_.add_message(3, node.serialize());
    }
  }

  void add_result(const std::string& name, const Output& output) {
    if (std::ranges::count(signature_.outputs, name, &Argument::name) > 0) reject("two outputs are named '{}'", name);
    signature_.outputs.push_back({.name = name, .type = output.type()});
    protozero::pbf_writer entry(writer_, 4);
    entry.add_string(1, name);
    entry.add_string(2, inner_name(output));
  }

  Function finish() {
    writer_.add_message(1, signature_.serialize());
    return Function::parse(as_bytes(bytes_));
  }

 private:
  void require_inside(const std::string& node) const {
    if (!members_.contains(node)) reject("the function needs '{}', which is neither in its body nor an input", node);
  }

  std::string inner_name(const Output& output) const {
    if (arguments_.contains(output.name())) return arguments_.at(output.name());
    require_inside(output.operation.name());
    const NodeView view(*graph_.definition(), output.operation.node());
    const auto [argument, position] = view.locate(view.signature().outputs, output.index);
    return format("{}:{}:{}", output.operation.name(), argument->name, position);
  }

  const Graph& graph_;
  Signature signature_;
  std::map<std::string, std::string> arguments_;
  std::set<std::string> members_;
  std::string bytes_;
  protozero::pbf_writer writer_{bytes_};
};

}  // namespace

Function Function::from_graph(const std::string& name, const std::vector<Output>& inputs,
                              const std::vector<Output>& outputs, const std::vector<std::string>& output_names,
                              const std::optional<std::vector<Operation>>& operations) {
  require_node_name(name);
  if (outputs.empty()) reject("function '{}' needs at least one output", name);
  if (!output_names.empty() && output_names.size() != outputs.size())
    reject("number of output names: expected {}, got {}", outputs.size(), output_names.size());
  const Graph graph(outputs[0].operation.graph());
  const std::scoped_lock lock(graph.definition()->mutex);
  for (const std::vector<Output>* ends : {&inputs, &outputs}) {
    for (const Output& end : *ends) require_member(*graph.definition(), end.operation);
  }
  std::vector<Operation> between;
  for (const Step& step : prune_graph(*graph.definition(), names_of(inputs), names_of(outputs), {}).steps) {
    if (step.node != nullptr) between.emplace_back(graph.definition(), *step.node);
  }
  FunctionWriter writer(graph, name, inputs);
  writer.add_body(operations.value_or(between));
  for (size_t i = 0; i < outputs.size(); ++i)
    writer.add_result(output_names.empty() ? format("output_{}", i) : output_names[i], outputs[i]);
  return writer.finish();
}

Function Function::parse(Bytes bytes) {
  const std::shared_ptr<const Blob> blob = Blob::copy(bytes);
  Function function(FunctionDef::parse(blob->bytes(), blob));
  if (function.name().empty()) reject("the bytes are no FunctionDef, since they name no function");
  return function;
}

std::string Function::serialize() const { return std::string(as_text(definition_->serialized)); }

const std::string& Function::name() const { return definition_->signature.name; }

AttrValue Function::attr(std::string_view attr_name) const {
  const auto found = definition_->attrs.find(attr_name);
  if (found == definition_->attrs.end())
    fail(Code::kNotFound, "function '{}' has no attribute '{}'", name(), attr_name);
  return found->second;
}

void Function::set_attr(const std::string& attr_name, const AttrValue& value) {
  require_text(attr_name, "the name of an attribute");
  // Of two entries of a map with one key, the later counts.
  *this = parse(as_bytes(serialize() + serialize_attrs(5, {{attr_name, value}})));
}

}  // namespace camshaft::tf
