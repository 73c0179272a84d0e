#include <protozero/pbf_writer.hpp>

#include "camshaft/plugin.h"
#include "frontend/tensorflow/api/queries.h"
#include "frontend/tensorflow/registry.h"

namespace camshaft::tf {
namespace {

/// Builds a function in a graph of its own, and adds it to `outer` with those that it calls.
template <class Build>
FunctionName trace_function(Graph& outer, const std::string& name, const std::vector<Output>& examples, Build build) {
  Graph inner;
  for (const Function& function : outer.functions()) inner.add_function(function);
  std::vector<Output> arguments;
  for (const Output& example : examples) arguments.emplace_back(inner.placeholder(example.type()));
  const std::vector<Output> results = build(inner, arguments);
  for (const Output& result : results) require_member(*inner.definition(), result.operation);
  for (const Function& function : inner.functions()) outer.add_function(function);
  const Function function = Function::from_graph(outer.unique_name(name), arguments, results);
  outer.add_function(function);
  return {function.name()};
}

std::string describe_types(const std::vector<Output>& outputs) {
  return join(outputs, ", ", [](const Output& output) { return to_string(output.type()); });
}

}  // namespace

Graph::Graph() : definition_(std::make_shared<GraphDef>()) {}

OperationBuilder Graph::new_operation(std::string type, std::string name) {
  return {definition_, std::move(type), std::move(name)};
}

Operation Graph::add(const std::string& type, const std::vector<Output>& inputs, const Attrs& attrs,
                     const std::string& name) {
  const std::scoped_lock lock(definition_->mutex);
  OperationBuilder builder = new_operation(type, name.empty() ? unique_name(type) : name);
  for (const Output& input : inputs) builder.add_input(input);
  for (const auto& [attr, value] : attrs) builder.set_attr(attr, value);
  return builder.finish();
}

Operation Graph::constant(const AttrValue& tensor, const std::string& name) {
  tensor.as<Tensor>();
  const Bytes message = bytes_field(tensor.serialized(), static_cast<uint32_t>(AttrValue::Kind::kTensor));
  return add("Const", {}, {{"value", tensor}, {"dtype", static_cast<DataType>(integer_field(message, 1))}}, name);
}

Operation Graph::placeholder(DataType type, const PartialShape& shape, const std::string& name) {
  return add("Placeholder", {}, {{"dtype", type}, {"shape", shape}}, name);
}

std::vector<Output> Graph::while_loop(const std::vector<Output>& initial, const LoopCondition& condition,
                                      const LoopBody& body, const std::string& name) {
  const FunctionName test =
      trace_function(*this, "loop_condition", initial, [&](Graph& graph, const std::vector<Output>& variables) {
        const Output result = condition(graph, variables);
        if (result.type() != DataType::kBool)
          reject("the loop's condition: expected Bool, got {}", to_string(result.type()));
        return std::vector{result};
      });
  const FunctionName step =
      trace_function(*this, "loop_body", initial, [&](Graph& graph, const std::vector<Output>& variables) {
        const std::vector<Output> next = body(graph, variables);
        if (describe_types(next) != describe_types(initial))
          reject("the loop's body: expected ({}), got ({})", describe_types(initial), describe_types(next));
        return next;
      });
  const std::scoped_lock lock(definition_->mutex);
  const Operation loop = new_operation("While", name.empty() ? unique_name("while_loop") : name)
                             .add_input_list(initial)
                             .set_attr("cond", test)
                             .set_attr("body", step)
                             .finish();
  std::vector<Output> last;
  while (last.size() < initial.size()) last.emplace_back(loop, static_cast<int>(last.size()));
  return last;
}

std::string Graph::unique_name(const std::string& stem) const {
  const std::scoped_lock lock(definition_->mutex);
  for (int& number = definition_->first_free_numbers[stem];; ++number) {
    std::string name = format("{}_{}", stem, number);
    if (definition_->nodes.find(name) == nullptr && !definition_->functions.contains(name)) return name;
  }
}

std::optional<Operation> Graph::find(std::string_view name) const {
  require_text(name, "the name");
  const std::scoped_lock lock(definition_->mutex);
  const NodeDef* node = definition_->nodes.find(name);
  return node != nullptr ? std::optional(Operation(definition_, *node)) : std::nullopt;
}

Operation Graph::at(std::string_view name) const {
  require_text(name, "the name");
  const std::scoped_lock lock(definition_->mutex);
  return {definition_, definition_->nodes.at(name)};
}

Output Graph::output(std::string_view name) const {
  const TensorName tensor = TensorName::parse(name);
  return at(tensor.node).output(tensor.output);
}

std::vector<Operation> Graph::operations() const {
  const std::scoped_lock lock(definition_->mutex);
  std::vector<Operation> all;
  for (const NodeDef& node : definition_->nodes) all.emplace_back(definition_, node);
  return all;
}

Graph::Versions Graph::versions() const {
  const std::scoped_lock lock(definition_->mutex);
  return {definition_->producer, definition_->min_consumer};
}

std::string Graph::op_def(const std::string& type) const {
  const std::scoped_lock lock(definition_->mutex);
  const std::shared_ptr<const Signature> signature = find_signature(*definition_, type);
  if (!signature) fail(Code::kNotFound, "there is no operation type '{}'", type);
  return signature->serialize();
}

std::vector<Function> Graph::functions() const {
  const std::scoped_lock lock(definition_->mutex);
  std::vector<Function> all;
  for (const auto& entry : definition_->functions) all.emplace_back(entry.second);
  return all;
}

std::string Graph::to_graph_def() const {
  const std::scoped_lock lock(definition_->mutex);
  return definition_->serialize();
}

std::string list_kernels(const std::optional<std::string>& type) {
  std::vector<std::string> names = registered_operators();
  for (const auto& entry : builtins()) names.push_back(entry.first);
  std::string bytes;
  protozero::pbf_writer list(bytes);
  for (const std::string& name : names) {
    if (type && name != *type) continue;
    // Every operation runs in a session on either device.
    for (const char* device : {"CPU", "GPU"}) {
      protozero::pbf_writer kernel(list, 1);
      kernel.add_string(1, name);
      kernel.add_string(2, device);
    }
  }
  return bytes;
}

std::map<std::string, std::vector<std::string>> operation_families() {
  std::map<std::string, std::vector<std::string>> families;
  for (const auto& [name, builtin] : builtins()) families[std::string(builtin.family)].push_back(name);
  return families;
}

}  // namespace camshaft::tf
