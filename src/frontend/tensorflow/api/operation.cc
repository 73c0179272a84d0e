#include "camshaft/plugin.h"
#include "frontend/tensorflow/api/queries.h"
#include "frontend/tensorflow/source.h"
#include "ir/host_operation.h"

namespace camshaft::tf {
namespace {

NodeView view_of(const Operation& operation) {
  const std::scoped_lock lock(operation.graph()->mutex);
  return {*operation.graph(), operation.node()};
}

int list_length(const NodeView& view, const std::vector<Argument>& arguments, std::string_view name) {
  const auto found = std::ranges::find(arguments, name, &Argument::name);
  if (found == arguments.end()) reject("node '{}' ({}) has no argument '{}'", view.node().name, view.op(), name);
  return view.length(*found);
}

/// A plugin's operator infers its types from its operands' shapes, for which those of vectors stand in if need be.
DataType inferred_type(const Output& output) {
  const Operation& operation = output.operation;
  if (const std::unique_ptr<Module> module = lower_alone(output)) return to_data_type(module->main.results[0].dtype());
  const std::shared_ptr<const Operator> definition = find_operator(operation.type());
  if (!definition) fail(Code::kUnimplemented, "the type of '{}' ({}) is not known", output.name(), operation.type());
  Graph probe;
  std::vector<Output> operands;
  for (int i = 0; i < operation.input_count(); ++i) {
    const PartialShape shape = operation.input(i).shape();
    operands.emplace_back(probe.placeholder(operation.input(i).type(), shape.rank() ? shape : PartialShape::of({-1})));
  }
  const std::unique_ptr<Module> module =
      lower_alone({probe.add(operation.type(), operands, operation.node().attrs), output.index});
  if (!module)
    reject("'{}' ({}) cannot infer its type from its inputs: declare their shapes", output.name(), operation.type());
  return to_data_type(module->main.results[0].dtype());
}

}  // namespace

const std::string& Operation::name() const { return node_->name; }
const std::string& Operation::type() const { return node_->op; }
const std::string& Operation::device() const { return node_->device; }
int Operation::input_count() const { return static_cast<int>(node_->inputs.size()); }

int Operation::output_count() const {
  const NodeView view = view_of(*this);
  return view.length(view.signature().outputs);
}

Output Operation::input(int index) const {
  if (index < 0 || index >= input_count())
    fail(Code::kOutOfRange, "node '{}' has {} inputs, and so no number {}", name(), input_count(), index);
  return Graph(graph_).output(node_->inputs[index]);
}

Output Operation::output(int index) const {
  const NodeView view = view_of(*this);
  if (view.is_known()) view.locate(view.signature().outputs, index);
  return {*this, index};
}

int Operation::input_list_length(std::string_view argument) const {
  const NodeView view = view_of(*this);
  return list_length(view, view.signature().inputs, argument);
}

int Operation::output_list_length(std::string_view argument) const {
  const NodeView view = view_of(*this);
  return list_length(view, view.signature().outputs, argument);
}

std::vector<Operation> Operation::control_inputs() const {
  std::vector<Operation> operations;
  for (const std::string& control : node_->controls) operations.push_back(Graph(graph_).at(control));
  return operations;
}

std::vector<Operation> Operation::control_outputs() const {
  std::vector<Operation> operations = Graph(graph_).operations();
  std::erase_if(operations,
                [&](const Operation& other) { return std::ranges::count(other.node_->controls, name()) == 0; });
  return operations;
}

AttrValue Operation::attr(std::string_view attr_name) const {
  const NodeView view = view_of(*this);
  const AttrValue* value = view.find(attr_name);
  if (value == nullptr)
    fail(Code::kNotFound, "node '{}' has no attribute '{}'; it has {}", name(), attr_name, quote_names(attr_names()));
  return *value;
}

std::vector<std::string> Operation::attr_names() const {
  std::vector<std::string> names;
  for (const auto& entry : node_->attrs) names.push_back(entry.first);
  return names;
}

std::string Output::name() const { return TensorName{operation.name(), index}.text(); }

DataType Output::type() const {
  const std::optional<DataType> declared = view_of(operation).output_type(index);
  return declared ? *declared : inferred_type(*this);
}

PartialShape Output::shape() const {
  operation.output(index);
  if (is_placeholder(operation.node()) || operation.type().starts_with("Variable")) {
    if (const NodeView view = view_of(operation); view.find("shape") != nullptr) return view.get<PartialShape>("shape");
  }
  const std::unique_ptr<Module> module = lower_alone(*this);
  if (!module || !module->main.results[0].type().is_tensor()) return {};
  Sizes sizes;
  for (const Dim& dim : module->main.results[0].shape())
    sizes.push_back(dim.is_constant() ? dim.value() : PartialShape::kUnknown);
  return PartialShape::of(sizes);
}

std::vector<Input> Output::consumers() const {
  std::vector<Input> found;
  for (const Operation& other : Graph(operation.graph()).operations()) {
    for (int i = 0; i < other.input_count(); ++i) {
      const TensorName source = TensorName::parse(other.node().inputs[i]);
      if (source.node == operation.name() && source.output == index) found.push_back({other, i});
    }
  }
  return found;
}

std::unique_ptr<Module> lower_alone(const Output& output) {
  const std::shared_ptr<GraphDef>& graph = output.operation.graph();
  const std::scoped_lock lock(graph->mutex);
  const std::vector<std::string> fetches{output.name()};
  Interface interface{.is_open = true};
  for (const Step& step : prune_graph(*graph, {}, fetches, {}).steps) {
    if (step.is("Variable VariableV2 VarHandleOp") && !NodeView(*graph, *step.node).get<PartialShape>("shape").rank())
      return nullptr;
    if (!is_placeholder(*step.node)) continue;
    interface.inputs.push_back(port_of(*graph, step.node->name));
    interface.inputs.back().info.has_default = false;
  }
  try {
    return GraphSource({.graph = graph, .resources = std::make_shared<ResourceStore>()}, interface)
        .lower({.outputs = fetches});
  } catch (const MissingFacts&) {
    return nullptr;
  } catch (const Error&) {
    // A run reports it, unless its feeds cut the fault off.
    return nullptr;
  }
}

}  // namespace camshaft::tf
