#include "frontend/tensorflow/node_view.h"

#include "camshaft/plugin.h"
#include "frontend/tensorflow/registry.h"

namespace camshaft::tf {
namespace {

constexpr int64_t kMaxListLength = 1 << 20;

/// Its arguments have no types: the operator's own function infers them.
std::shared_ptr<const Signature> plugin_signature(const Operator& definition) {
  const auto signature = std::make_shared<Signature>(Signature{.name = definition.name});
  for (const std::string& name : definition.inputs) signature->inputs.push_back({.name = name});
  for (const std::string& name : definition.outputs) signature->outputs.push_back({.name = name});
  return signature;
}

}  // namespace

std::shared_ptr<const Signature> find_signature(const GraphDef& graph, const std::string& op) {
  if (const auto found = graph.functions.find(op); found != graph.functions.end()) {
    return {found->second, &found->second->signature};
  }
  if (const Builtin* builtin = find_builtin(op)) return {std::shared_ptr<void>(), &builtin->signature};
  const std::shared_ptr<const Operator> definition = find_operator(op);
  return definition ? plugin_signature(*definition) : nullptr;
}

NodeView::NodeView(const GraphDef& graph, const NodeDef& node, const Attrs* bindings)
    : node_(node), bindings_(bindings), signature_(find_signature(graph, node.op)) {}

const Signature& NodeView::signature() const {
  if (!is_known()) fail(Code::kUnimplemented, "node '{}' has the unknown operation type '{}'", node_.name, op());
  return *signature_;
}

const AttrValue* NodeView::find(std::string_view name) const {
  if (const auto own = node_.attrs.find(name); own != node_.attrs.end()) {
    const std::optional<std::string> placeholder = own->second.placeholder();
    if (!placeholder) return &own->second;
    return bindings_ != nullptr && bindings_->contains(*placeholder) ? &bindings_->at(*placeholder) : nullptr;
  }
  const AttrDef* declared = is_known() ? signature_->find_attr(name) : nullptr;
  return declared != nullptr && declared->fallback ? &*declared->fallback : nullptr;
}

int64_t NodeView::integer(std::string_view name) const { return get<int64_t>(name); }
double NodeView::real(std::string_view name) const { return get<float>(name); }
std::string NodeView::text(std::string_view name) const { return get<std::string>(name); }
Sizes NodeView::integers(std::string_view name) const { return list<int64_t>(name); }
DType NodeView::dtype(std::string_view name) const { return to_dtype(get<DataType>(name)); }
bool NodeView::flag(std::string_view name) const { return find(name) != nullptr && get<bool>(name); }

int NodeView::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string value = text(name);
  const auto* found = std::ranges::find(choices, value);
  if (found == choices.end()) {
    reject("attribute '{}': expected one of {}, got '{}'", name, join(choices, ", ", std::identity()), value);
  }
  return static_cast<int>(found - choices.begin());
}

int NodeView::length(const Argument& argument) const {
  int64_t count = argument.number_attr.empty() ? 1 : integer(argument.number_attr);
  if (!argument.type_list_attr.empty()) count = std::ssize(list<DataType>(argument.type_list_attr));
  if (count < 0 || count > kMaxListLength)
    reject("length of '{}': expected 0 to {}, got {}", argument.name, kMaxListLength, count);
  return static_cast<int>(count);
}

int NodeView::length(const std::vector<Argument>& arguments) const {
  int count = 0;
  for (const Argument& argument : arguments) count += length(argument);
  return count;
}

std::pair<const Argument*, int> NodeView::locate(const std::vector<Argument>& arguments, int index) const {
  int position = index;
  for (const Argument& argument : arguments) {
    const int count = length(argument);
    if (position >= 0 && position < count) return {&argument, position};
    position -= count;
  }
  fail(Code::kOutOfRange, "node '{}' ({}) has {} {}, and so no number {}", node_.name, op(), length(arguments),
       &arguments == &signature().inputs ? "inputs" : "outputs", index);
}

std::optional<DataType> NodeView::output_type(int index) const {
  if (!is_known()) return std::nullopt;
  const auto [argument, position] = locate(signature_->outputs, index);
  if (!argument->type_list_attr.empty()) return list<DataType>(argument->type_list_attr)[position];
  if (!argument->type_attr.empty() && find(argument->type_attr) != nullptr) return get<DataType>(argument->type_attr);
  return argument->type;
}

std::vector<FunctionName> NodeView::callees(const GraphDef& graph) const {
  if (graph.functions.contains(op())) return {{op(), node_.attrs}};
  std::vector<FunctionName> functions;
  if (!is_known()) return functions;
  for (const AttrDef& attr : signature_->attrs) {
    if (attr.kind == "func") functions.push_back(get<FunctionName>(attr.name));
    if (attr.kind == "list(func)") std::ranges::move(list<FunctionName>(attr.name), std::back_inserter(functions));
  }
  return functions;
}

}  // namespace camshaft::tf
