#include "base/convert.h"
#include "ir/graph.h"

namespace camshaft {
namespace {

std::string print(Value value) {
  if (!value.is(Op::kConstant)) return format("%{}", value.id());
  const Tensor& tensor = value.node().attributes.tensor("value");
  if (tensor.size() == 1 && tensor.dtype() <= DType::kF64) return format("{}", to_doubles(tensor).front());
  return format("%{}:{}", value.id(), describe_type(tensor));
}

std::string print(const Module& module, const Attribute& attribute) {
  if (const auto* integer = std::get_if<int64_t>(&attribute)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&attribute)) return format("{}", *real);
  if (const auto* text = std::get_if<std::string>(&attribute)) return "'" + *text + "'";
  if (const auto* sizes = std::get_if<Sizes>(&attribute)) return to_string(*sizes);
  if (const auto* tensor = std::get_if<Tensor>(&attribute)) return describe_type(*tensor);
  return "[" + join(std::get<Shape>(attribute), ", ", [&](const Dim& dim) { return module.describe(dim); }) + "]";
}

void print(const Module& module, const Graph& graph, const std::string& indent, std::string& text) {
  const auto list = [](const Values& values) { return join(values, ", ", [](Value value) { return print(value); }); };
  const auto declare = [&](Value value) { return print(value) + ": " + module.describe(value.type()); };
  text += format("{}({}) {{\n", indent, join(graph.parameters, ", ", declare));
  for (const Node* node : graph.nodes) {
    text += format("{}  {} = {}({})", indent, join(node->results(), ", ", declare), operation_name(*node),
                   list(node->inputs));
    if (node->op == Op::kReduce || node->op == Op::kScan || node->op == Op::kWindow) {
      text += format(" fn={}", to_string(node->fn));
    }
    for (const auto& [name, attribute] : node->attributes.entries()) {
      text += format(" {}={}", name, print(module, attribute));
    }
    text += node->origin == nullptr ? "\n" : format("  # {}\n", node->origin->name);
    for (const Graph& region : node->regions) print(module, region, indent + "    ", text);
  }
  text += format("{}  return {}\n{}}}\n", indent, list(graph.results), indent);
}

}  // namespace

std::string to_string(const Module& module) {
  std::string text;
  print(module, module.main, "", text);
  return text;
}

}  // namespace camshaft
