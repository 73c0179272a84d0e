#pragma once

#include "base/format.h"
#include "frontend/tensorflow/graph_def.h"

namespace camshaft::tf {

/// That of a function in the graph, a built-in operation or a plugin's operator. Null for an unknown type.
std::shared_ptr<const Signature> find_signature(const GraphDef& graph, const std::string& op);

/// A node together with its signature, which gives its defaults and the layout of its operands.
class NodeView {
 public:
  /// `bindings` are the attributes of the call of the function that the node is in.
  NodeView(const GraphDef& graph, const NodeDef& node, const Attrs* bindings = nullptr);

  const NodeDef& node() const { return node_; }
  const std::string& op() const { return node_.op; }
  bool is_known() const { return signature_ != nullptr; }
  /// Throws Code::kUnimplemented unless it is known.
  const Signature& signature() const;

  /// The node's own value, or the default. Null if there is neither.
  const AttrValue* find(std::string_view name) const;
  /// Each throws if the attribute is missing or of another kind.
  template <class T>
  T get(std::string_view name) const {
    return read(name, &AttrValue::as<T>);
  }
  template <class T>
  std::vector<T> list(std::string_view name) const {
    return read(name, &AttrValue::as_list<T>);
  }
  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  std::string text(std::string_view name) const;
  Sizes integers(std::string_view name) const;
  DType dtype(std::string_view name) const;
  /// False where this version of the operation has no such attribute.
  bool flag(std::string_view name) const;
  /// The position of a text attribute's value among `choices`.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices) const;

  /// How many tensors an argument stands for.
  int length(const Argument& argument) const;
  int length(const std::vector<Argument>& arguments) const;
  /// The argument that tensor `index` belongs to, and its position in there.
  std::pair<const Argument*, int> locate(const std::vector<Argument>& arguments, int index) const;
  /// Nothing where the node does not tell.
  std::optional<DataType> output_type(int index) const;
  /// The functions that it calls, by its type or in its attributes.
  std::vector<FunctionName> callees(const GraphDef& graph) const;

 private:
  template <class T>
  T read(std::string_view name, T (AttrValue::*convert)() const) const {
    const AttrValue* value = find(name);
    if (value == nullptr) reject("the attribute '{}' is missing", name);
    try {
      return (value->*convert)();
    } catch (const Error& error) {
      fail(error.code(), "attribute '{}': {}", name, error.what());
    }
  }

  const NodeDef& node_;
  const Attrs* bindings_;
  std::shared_ptr<const Signature> signature_;
};

}  // namespace camshaft::tf
