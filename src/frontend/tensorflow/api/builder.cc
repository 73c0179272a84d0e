#include <cctype>

#include "frontend/tensorflow/api/queries.h"

namespace camshaft::tf {
namespace {

/// Sets an attribute that the inputs imply, or checks it against the value that it has.
void imply(Attrs& attrs, const std::string& name, const AttrValue& value, const Argument& argument,
           std::string_view got) {
  const AttrValue& existing = attrs.emplace(name, value).first->second;
  const AttrValue::Metadata metadata = value.metadata();
  if (metadata.list_size ? existing.as_list<DataType>() == value.as_list<DataType>()
                         : std::ranges::equal(existing.serialized(), value.serialized()))
    return;
  std::string expected = "other types";
  if (metadata.kind == AttrValue::Kind::kInt) expected = format("{} tensors", existing.as<int64_t>());
  else if (!metadata.list_size) expected = to_string(existing.as<DataType>());
  reject("input '{}': expected {} (attribute '{}'), got {}", argument.name, expected, name, got);
}

void infer_attrs(const Argument& argument, const std::vector<Output>& tensors, Attrs& attrs) {
  const bool is_list = !argument.number_attr.empty() || !argument.type_list_attr.empty();
  if (!is_list && tensors.size() != 1)
    reject("input '{}': expected one tensor, got a list of {}", argument.name, tensors.size());
  if (!argument.number_attr.empty())
    imply(attrs, argument.number_attr, std::ssize(tensors), argument, std::to_string(tensors.size()));
  std::vector<DataType> types;
  for (const Output& tensor : tensors) {
    const DataType type = types.emplace_back(tensor.type());
    if (argument.type && type != *argument.type)
      reject("input '{}': expected {}, got {}", argument.name, to_string(*argument.type), to_string(type));
    if (!argument.type_attr.empty()) imply(attrs, argument.type_attr, type, argument, to_string(type));
  }
  if (!argument.type_list_attr.empty()) {
    imply(attrs, argument.type_list_attr, types, argument,
          join(types, ", ", [](DataType type) { return to_string(type); }));
  }
}

void complete_attrs(const Signature& signature, Attrs& attrs) {
  for (const auto& [name, kind, fallback] : signature.attrs) {
    if (fallback) attrs.emplace(name, *fallback);
    if (!attrs.contains(name)) reject("the attribute '{}' ({}) is missing", name, kind);
    const bool is_empty_list = kind.starts_with("list") && attrs[name].metadata().list_size == 0;
    if (!is_empty_list && kind_of(attrs[name]) != kind)
      reject("attribute '{}': expected {}, got {}", name, kind, kind_of(attrs[name]));
  }
}

}  // namespace

void require_member(const GraphDef& graph, const Operation& operation) {
  if (operation.graph().get() != &graph) reject("'{}' belongs to another graph", operation.name());
}

void require_node_name(const std::string& name) {
  require_text(name, "the name");
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) || std::string_view("._-/>").find(c) != std::string_view::npos;
  };
  if (name.empty() || !std::ranges::all_of(name, is_allowed))
    reject("a name needs letters, digits or any of ._-/> and got '{}'", name);
}

std::string input_name(const Output& output) { return output.index == 0 ? output.operation.name() : output.name(); }

OperationBuilder& OperationBuilder::add_input(Output input) { return add_input_list({std::move(input)}); }

OperationBuilder& OperationBuilder::add_input_list(std::vector<Output> inputs) {
  inputs_.push_back(std::move(inputs));
  return *this;
}

OperationBuilder& OperationBuilder::add_control_input(Operation operation) {
  controls_.push_back(std::move(operation));
  return *this;
}

OperationBuilder& OperationBuilder::set_device(std::string device) {
  require_text(device, "the device");
  device_ = std::move(device);
  return *this;
}

OperationBuilder& OperationBuilder::set_attr(const std::string& name, AttrValue value) {
  require_text(name, "the name of an attribute");
  attrs_[name] = std::move(value);
  return *this;
}

Operation OperationBuilder::finish() const {
  require_node_name(name_);
  require_text(type_, "the operation type");
  const std::scoped_lock lock(graph_->mutex);
  const std::shared_ptr<const Signature> signature = find_signature(*graph_, type_);
  if (!signature)
    fail(Code::kNotFound, "node '{}': there is no operation type '{}'; a plugin library can add one", name_, type_);
  NodeDef node{.name = name_, .op = type_, .device = device_, .attrs = attrs_};
  try {
    if (inputs_.size() != signature->inputs.size()) {
      reject("expected {} inputs ({}), got {}", signature->inputs.size(),
             join(signature->inputs, ", ", std::mem_fn(&Argument::name)), inputs_.size());
    }
    for (size_t i = 0; i < inputs_.size(); ++i) {
      for (const Output& input : inputs_[i]) {
        require_member(*graph_, input.operation);
        node.inputs.push_back(input_name(input));
      }
      infer_attrs(signature->inputs[i], inputs_[i], node.attrs);
    }
    for (const Operation& control : controls_) {
      require_member(*graph_, control);
      node.controls.push_back(control.name());
    }
    complete_attrs(*signature, node.attrs);
    if (type_ == "Const") require_type(node.attrs["value"].as<Tensor>(), node.attrs["dtype"].as<DataType>());
  } catch (const Error& error) {
    fail(error.code(), "node '{}' ({}): {}", name_, type_, error.what());
  }
  return {graph_, graph_->nodes.add(std::move(node))};
}

}  // namespace camshaft::tf
