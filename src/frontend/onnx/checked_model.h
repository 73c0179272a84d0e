#pragma once

#include <functional>
#include <map>
#include <set>
#include <tuple>

#include "camshaft/graph.h"
#include "frontend/onnx/dependencies.h"

namespace camshaft::onnx {

/// "Relu", or "com.microsoft.Gelu".
std::string qualified_name(const Node& node);

/// A model whose graphs can be ordered and whose functions can be inlined.
class CheckedModel {
 public:
  explicit CheckedModel(Model model);
  CheckedModel(const CheckedModel&) = delete;
  CheckedModel& operator=(const CheckedModel&) = delete;

  const Model& model() const { return model_; }
  const Dependencies& dependencies() const { return dependencies_; }
  /// The function that a node calls, or null.
  const Function* function_for(const Node& node) const;

  /// Visits `nodes`, and the needed nodes of their subgraphs and functions. Each graph is entered once.
  void for_each_node(std::span<const Node* const> nodes, const std::function<void(const Node&)>& visit) const;

 private:
  /// Visits the subgraphs of `node` and the body of the function that it calls.
  void for_each_inner_graph(const Node& node, const std::function<void(const Graph&)>& visit) const;
  size_t inlined_size(const Graph& graph, int depth, std::map<const Graph*, size_t>& known) const;

  Model model_;
  Dependencies dependencies_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const Function*> functions_;
};

}  // namespace camshaft::onnx
