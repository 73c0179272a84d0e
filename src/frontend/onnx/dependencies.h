// Which nodes each node waits for, and so the order in which they can be lowered.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "camshaft/graph.h"

namespace camshaft::onnx {

/// The node's name or, if it has none, that of its first output.
const std::string& display_name(const Node& node);

/// Visits the graphs that the attributes hold.
void for_each_subgraph(const AttributeMap& attributes, const std::function<void(const Graph&)>& visit);

/// The data flow of some graphs and of those within them. The graphs must outlive it.
class Dependencies {
 public:
  /// Throws if there is a cycle, if a name is defined twice, or if one is read that nothing defines.
  void add(const Graph& graph);
  /// Likewise, but the graph may read names from around it.
  void add_open(const Graph& graph) { analyze(graph, 0); }

  /// Every node, after those that it reads from, and otherwise in the order given.
  std::span<const Node* const> order(const Graph& graph) const { return flows_.at(&graph).order; }
  /// Of those, the ones that `results` depend on.
  std::vector<const Node*> needed_for(const Graph& graph, std::span<const std::string> results) const;
  /// The ones that the graph's outputs depend on.
  std::span<const Node* const> needed(const Graph& graph) const { return flows_.at(&graph).needed; }

  /// The names from around `graph` that it reads.
  std::vector<std::string_view> captures(const Graph& graph) const;

 private:
  struct Read {
    std::string_view name;
    /// Null for an output of the graph.
    const Node* reader = nullptr;
  };
  struct Flow {
    /// Positions in Graph::nodes, or kGiven for an input or a weight.
    std::unordered_map<std::string_view, int> producers;
    /// By node, the nodes that it or its subgraphs read from.
    std::vector<std::vector<int>> sources;
    /// Names from the graphs around this one.
    std::vector<Read> captures;
    std::vector<const Node*> order;
    std::vector<const Node*> needed;
  };
  static constexpr int kGiven = -1;

  const Flow& analyze(const Graph& graph, int depth);
  static void find_producers(const Graph& graph, Flow& flow);
  static void sort(const Graph& graph, Flow& flow);

  std::unordered_map<const Graph*, Flow> flows_;
};

}  // namespace camshaft::onnx
