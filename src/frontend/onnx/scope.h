#pragma once

#include <string_view>
#include <unordered_map>

#include "frontend/onnx/call.h"
#include "frontend/onnx/checked_model.h"

namespace camshaft::onnx {

/// Whether a node is one of the model's functions, a custom operator or a built-in one.
bool is_supported(const CheckedModel& model, const Node& node);

/// One graph or function body while it is lowered: the values that its names stand for.
class Scope {
 public:
  /// For the model's main graph.
  Scope(const CheckedModel& model, Module& module) : model_(model), module_(module), graph_(model.model().graph) {}

  Module& module() const { return module_; }
  int64_t opset(std::string_view domain) const;
  /// The attribute that the function around this scope was called with, or its default. Null if there is neither.
  const Attribute* function_attribute(std::string_view name) const;

  /// `name` must outlive the scope.
  void define(std::string_view name, Value value) { values_[name] = value; }
  /// Absent for "", and for an optional input that a function's caller left out.
  Value find(std::string_view name);

  void lower(std::span<const Node* const> nodes);
  Values lower_subgraph(const Graph& graph, const Values& arguments);

 private:
  Scope(const Scope& outer, const Graph& graph);

  Values lower_body(const Values& arguments);
  Values lower_function(const Function& function, const Call& call, const Values& arguments);
  Values dispatch(const Call& call, const Values& inputs);
  void lower_node(const Node& node);

  const CheckedModel& model_;
  Module& module_;
  const Graph& graph_;
  /// The scope whose names this one may read.
  Scope* parent_ = nullptr;
  const Function* function_ = nullptr;
  const Call* caller_ = nullptr;
  int depth_ = 0;
  std::unordered_map<std::string_view, Value> values_;
};

}  // namespace camshaft::onnx
