#include "ir/graph.h"

#include <algorithm>
#include <utility>

#include "ir/node_walk.h"

namespace camshaft {

const Dim& Value::dim(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) reject("axis {} does not exist in {}", axis, module().describe(type()));
  return shape()[axis < 0 ? axis + rank() : axis];
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  return found == entries_.end() ? nullptr : &found->second;
}

void Attributes::set(std::string_view name, Attribute value) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name; });
  entries_.emplace_back(name, std::move(value));
}

template <class T>
const T& Attributes::get(std::string_view name) const {
  const T* value = std::get_if<T>(find(name));
  if (value == nullptr) reject("attribute '{}' is {}", name, has(name) ? "of the wrong kind" : "missing");
  return *value;
}

int64_t Attributes::integer(std::string_view name) const { return get<int64_t>(name); }
double Attributes::real(std::string_view name) const { return get<double>(name); }
const std::string& Attributes::text(std::string_view name) const { return get<std::string>(name); }
const Sizes& Attributes::integers(std::string_view name) const { return get<Sizes>(name); }
const Shape& Attributes::dims(std::string_view name) const { return get<Shape>(name); }
const Tensor& Attributes::tensor(std::string_view name) const { return get<Tensor>(name); }

std::string describe(const Origin* origin) {
  if (origin == nullptr) return "node of the compiler's own";
  return format("node '{}' ({})", origin->name, origin->op_type);
}

void rethrow_at(const Origin* origin, const Error& error) {
  if (origin == nullptr || std::string_view(error.what()).starts_with("node '")) throw error;
  const std::string operands = origin->inputs.empty() ? "" : " of " + quote_names(origin->inputs);
  fail(error.code(), "{}{}: {}", describe(origin), operands, error.what());
}

Values Node::results() const {
  Values values;
  for (size_t i = 0; i < types.size(); ++i) values.push_back(result(static_cast<int>(i)));
  return values;
}

Node& Module::add(Node node) {
  if (nodes_.size() >= kMaxNodes) fail(Code::kResourceExhausted, "the model has more than {} nodes", kMaxNodes);
  Node& added = nodes_.emplace_back(std::move(node));
  added.module = this;
  added.origin = current_origin_;
  added.first_value_id = value_count_;
  value_count_ += static_cast<int>(added.types.size());
  const auto define = [&](const Shape& dims) {
    for (const Dim& dim : dims) {
      const std::optional<int> symbol = dim.as_symbol();
      if (symbol && symbols_.at(*symbol).definer == nullptr) symbols_[*symbol].definer = &added;
    }
  };
  for (const Type& type : added.types) define(type.shape);
  if (added.op == Op::kReadSizes) define(added.attributes.dims("symbols"));
  if (added.op != Op::kConstant && added.op != Op::kParameter) current_graph_->nodes.push_back(&added);
  return added;
}

Value Module::add_constant(Tensor value) {
  Type type{.dtype = value.dtype(), .shape = to_shape(value.shape())};
  return add({.op = Op::kConstant, .attributes = {{"value", std::move(value)}}, .types = {std::move(type)}}).result();
}

Value Module::add_parameter(Graph& graph, Type type) {
  return graph.parameters.emplace_back(add({.op = Op::kParameter, .types = {std::move(type)}}).result());
}

void Module::add_output(std::string name, Value value) {
  output_names.push_back(std::move(name));
  main.results.push_back(value);
}

Dim Module::new_symbol(std::string name, int64_t lower, int64_t upper, int64_t hint) {
  symbols_.push_back({.name = std::move(name)});
  return Dim::symbol(static_cast<int>(symbols_.size()) - 1, lower, std::max(lower, upper), hint);
}

std::string Module::describe(const Dim& dim) const {
  return to_string(dim, [&](int id) { return symbols_[id].name.empty() ? format("s{}", id) : symbols_[id].name; });
}

std::string Module::describe(const Type& type) const {
  TensorInfo info{.dtype = type.dtype, .kind = type.kind, .is_optional = type.is_optional};
  if (type.is_ranked) info.shape = Sizes(type.shape.size(), TensorInfo::kDynamic);
  for (const Dim& dim : type.shape) info.axis_names.push_back(dim == Type::kVaries ? "" : describe(dim));
  return describe_type(info);
}

void Module::release_unreachable_nodes() {
  std::vector<bool> is_used(value_count_);
  for (const Value result : main.results) is_used[result.id()] = true;
  for (const Node* node : NodeWalk::forwards(main.nodes))
    for_each_use(*node, [&](Value used) { is_used[used.id()] = true; });
  for (Node& node : nodes_) {
    if (node.op == Op::kConstant && !is_used[node.first_value_id]) node.attributes = {};
  }
}

GraphScope::GraphScope(Module& module, Graph& graph) : module_(module), outer_(module.current_graph_) {
  if (module.nesting_ > Module::kMaxNesting) {
    fail(Code::kResourceExhausted, "control flow is nested more than {} deep", Module::kMaxNesting);
  }
  ++module.nesting_;
  module.current_graph_ = &graph;
}

GraphScope::~GraphScope() {
  --module_.nesting_;
  module_.current_graph_ = outer_;
}

OriginScope::OriginScope(Module& module, const Origin* origin)
    : module_(module), outer_(std::exchange(module.current_origin_, origin)) {}

OriginScope::~OriginScope() { module_.current_origin_ = outer_; }

void for_each_node(const Graph& graph, const std::function<void(Node&)>& visit) {
  for (Node* node : NodeWalk::forwards(graph.nodes)) {
    visit(*node);
    for (const Graph& region : node->regions) for_each_node(region, visit);
  }
}

void for_each_use(const Node& node, const std::function<void(Value)>& visit) {
  for (const Value input : node.inputs) visit(input);
  for (const Graph& region : node.regions) {
    for (const Node* inner : region.nodes) for_each_use(*inner, visit);
    for (const Value result : region.results) visit(result);
  }
}

void for_each_dim(Node& node, const std::function<void(Dim&)>& visit) {
  for (Type& type : node.types) std::ranges::for_each(type.shape, std::cref(visit));
  for (auto& [name, attribute] : node.attributes.entries()) {
    if (auto* dims = std::get_if<Shape>(&attribute)) std::ranges::for_each(*dims, std::cref(visit));
  }
  for (const Graph& region : node.regions) {
    for (const Value parameter : region.parameters) for_each_dim(parameter.node(), visit);
  }
}

std::string_view operation_name(const Node& node) {
  if (node.op == Op::kElementwise) return to_string(node.fn);
  return node.name.empty() ? to_string(node.op) : node.name;
}

}  // namespace camshaft
