#include "frontend/onnx/checked_model.h"

#include "ir/graph.h"

namespace camshaft::onnx {

std::string qualified_name(const Node& node) {
  return node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
}

CheckedModel::CheckedModel(Model model) : model_(std::move(model)) {
  dependencies_.add(model_.graph);
  for (const Function& function : model_.functions) {
    functions_[{function.domain, function.name, function.overload}] = &function;
    dependencies_.add(function.body);
    for_each_subgraph(function.defaults, [&](const Graph& graph) { dependencies_.add(graph); });
  }
  std::map<const Graph*, size_t> sizes;
  inlined_size(model_.graph, 0, sizes);
}

const Function* CheckedModel::function_for(const Node& node) const {
  const auto entry = functions_.find({node.domain, node.op_type, node.overload});
  return entry == functions_.end() ? nullptr : entry->second;
}

void CheckedModel::for_each_node(std::span<const Node* const> nodes,
                                 const std::function<void(const Node&)>& visit) const {
  std::set<const Graph*> entered;
  std::vector<std::span<const Node* const>> pending = {nodes};
  for (size_t i = 0; i < pending.size(); ++i) {
    for (const Node* node : std::span(pending[i])) {
      visit(*node);
      for_each_inner_graph(*node, [&](const Graph& inner) {
        if (entered.insert(&inner).second) pending.push_back(dependencies_.needed(inner));
      });
    }
  }
}

void CheckedModel::for_each_inner_graph(const Node& node, const std::function<void(const Graph&)>& visit) const {
  for_each_subgraph(node.attributes, visit);
  if (const Function* function = function_for(node)) visit(function->body);
}

size_t CheckedModel::inlined_size(const Graph& graph, int depth, std::map<const Graph*, size_t>& known) const {
  if (const auto entry = known.find(&graph); entry != known.end()) return entry->second;
  size_t size = graph.nodes.size();
  for (const Node& node : graph.nodes) {
    for_each_inner_graph(node, [&](const Graph& inner) {
      if (depth == Module::kMaxNesting) {
        reject("'{}' is recursive, or functions and graphs nest more than {} deep", qualified_name(node), depth);
      }
      size += inlined_size(inner, depth + 1, known);
    });
    if (size > Module::kMaxNodes) {
      fail(Code::kResourceExhausted, "with its functions inlined, the model has more than {} nodes", Module::kMaxNodes);
    }
  }
  return known[&graph] = size;
}

}  // namespace camshaft::onnx
