#include "frontend/onnx/dependencies.h"

#include <unordered_set>

#include "base/format.h"
#include "ir/graph.h"

namespace camshaft::onnx {
namespace {

struct Visit {
  int node = 0;
  size_t next_source = 0;
};

[[noreturn]] void fail_cycle(const Graph& graph, const std::vector<Visit>& path, int repeated) {
  std::vector<std::string> names;
  for (auto visit = path.rbegin(); visit != path.rend(); ++visit) {
    names.push_back(display_name(graph.nodes[visit->node]));
    if (visit->node == repeated) break;
  }
  reject("the graph has a cycle through the nodes {}", quote_names(names));
}

}  // namespace

const std::string& display_name(const Node& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

void for_each_subgraph(const AttributeMap& attributes, const std::function<void(const Graph&)>& visit) {
  for (const auto& [name, attribute] : attributes) {
    const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&attribute);
    if (graph != nullptr && *graph) visit(**graph);
  }
}

void Dependencies::add(const Graph& graph) {
  for (const auto& [name, reader] : analyze(graph, 0).captures) {
    constexpr std::string_view kUndefined = "is not an input, a weight or the output of a node";
    if (reader == nullptr) reject("the graph's output '{}' {}", name, kUndefined);
    reject("node '{}' ({}) reads '{}', which {}", display_name(*reader), reader->op_type, name, kUndefined);
  }
}

std::vector<const Node*> Dependencies::needed_for(const Graph& graph, std::span<const std::string> results) const {
  const Flow& flow = flows_.at(&graph);
  std::vector<bool> is_needed(graph.nodes.size());
  for (const std::string& name : results) {
    const auto producer = flow.producers.find(name);
    if (producer != flow.producers.end() && producer->second != kGiven) is_needed[producer->second] = true;
  }
  std::vector<const Node*> needed;
  for (auto node = flow.order.rbegin(); node != flow.order.rend(); ++node) {
    const auto position = *node - graph.nodes.data();
    if (!is_needed[position]) continue;
    needed.push_back(*node);
    for (const int source : flow.sources[position]) is_needed[source] = true;
  }
  return {needed.rbegin(), needed.rend()};
}

std::vector<std::string_view> Dependencies::captures(const Graph& graph) const {
  std::vector<std::string_view> names;
  for (const Read& read : flows_.at(&graph).captures) names.push_back(read.name);
  return names;
}

const Dependencies::Flow& Dependencies::analyze(const Graph& graph, int depth) {
  if (depth > Module::kMaxNesting) reject("graphs nest more than {} deep", Module::kMaxNesting);
  if (const auto known = flows_.find(&graph); known != flows_.end()) return known->second;
  Flow flow;
  find_producers(graph, flow);
  std::unordered_set<std::string_view> captured;
  const auto resolve = [&](const Read& read) {
    const auto producer = flow.producers.find(read.name);
    if (producer != flow.producers.end()) return producer->second;
    if (!read.name.empty() && captured.insert(read.name).second) flow.captures.push_back(read);
    return kGiven;
  };
  for (const Node& node : graph.nodes) {
    std::vector<int>& sources = flow.sources.emplace_back();
    for (const std::string& input : node.inputs) sources.push_back(resolve({input, &node}));
    for_each_subgraph(node.attributes, [&](const Graph& inner) {
      for (const Read& read : analyze(inner, depth + 1).captures) sources.push_back(resolve(read));
    });
    std::erase(sources, kGiven);
  }
  std::vector<std::string> results;
  for (const TensorInfo& output : graph.outputs) {
    resolve({output.name, nullptr});
    results.push_back(output.name);
  }
  sort(graph, flow);
  Flow& stored = flows_[&graph] = std::move(flow);
  stored.needed = needed_for(graph, results);
  return stored;
}

void Dependencies::find_producers(const Graph& graph, Flow& flow) {
  flow.producers.reserve(graph.nodes.size() + graph.weights.size());
  for (const TensorInfo& input : graph.inputs) {
    if (!flow.producers.emplace(input.name, kGiven).second) reject("two inputs are named '{}'", input.name);
  }
  for (const auto& [name, weight] : graph.weights) flow.producers.emplace(name, kGiven);
  for (const Node& node : graph.nodes) {
    for (const std::string& output : node.outputs) {
      if (output.empty() || flow.producers.emplace(output, static_cast<int>(&node - graph.nodes.data())).second)
        continue;
      reject("node '{}' ({}) writes '{}', which is already defined", display_name(node), node.op_type, output);
    }
  }
}

void Dependencies::sort(const Graph& graph, Flow& flow) {
  enum class State : uint8_t { kNew, kOnPath, kPlaced };
  std::vector<State> states(graph.nodes.size(), State::kNew);
  std::vector<Visit> path;
  const auto enter = [&](int node) {
    if (states[node] == State::kOnPath) fail_cycle(graph, path, node);
    if (states[node] == State::kPlaced) return;
    states[node] = State::kOnPath;
    path.push_back({node});
  };
  for (int root = 0; root < std::ssize(graph.nodes); ++root) {
    for (enter(root); !path.empty();) {
      Visit& visit = path.back();
      if (visit.next_source < flow.sources[visit.node].size()) {
        enter(flow.sources[visit.node][visit.next_source++]);
        continue;
      }
      states[visit.node] = State::kPlaced;
      flow.order.push_back(&graph.nodes[visit.node]);
      path.pop_back();
    }
  }
}

}  // namespace camshaft::onnx
