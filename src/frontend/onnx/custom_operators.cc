#include "frontend/onnx/custom_operators.h"

#include "frontend/onnx/checked_model.h"
#include "ops/plugin.h"

namespace camshaft::onnx {
namespace {

OperatorAttribute to_operator_attribute(const std::string& name, const Attribute& attribute) {
  return std::visit(
      [&]<class T>(const T& value) -> OperatorAttribute {
        if constexpr (std::is_same_v<T, std::vector<double>>) {
          return Tensor::of(std::vector<float>(value.begin(), value.end()));
        } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
          return Tensor::of(value);
        } else if constexpr (std::is_constructible_v<OperatorAttribute, T>) {
          return value;
        } else {
          reject("attribute '{}': a custom operator cannot take a graph or a type", name);
        }
      },
      attribute);
}

}  // namespace

std::shared_ptr<const Operator> find_custom_operator(const Model& model, const Node& node) {
  const std::string qualified = qualified_name(node);
  for (const std::shared_ptr<const Operator>& own : model.operators) {
    if (own && (own->name == qualified || own->name == node.op_type)) return own;
  }
  const std::shared_ptr<const Operator> registered = find_operator(qualified);
  return registered || node.domain.empty() ? registered : find_operator(node.op_type);
}

Values lower_custom_operator(const Call& call, const Operator& definition) {
  OperatorAttributes attributes;
  for (const auto& [name, written] : call.node().attributes) {
    if (const Attribute* resolved = call.find(name)) attributes[name] = to_operator_attribute(name, *resolved);
  }
  return ops::call_operator(call.module(), definition, call.input_count() > 0 ? call.inputs() : Values(), attributes);
}

}  // namespace camshaft::onnx
