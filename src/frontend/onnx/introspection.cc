#include <set>

#include "base/format.h"
#include "frontend/onnx/checked_model.h"

namespace camshaft::onnx {
namespace {

/// A DOT string. A backslash would otherwise begin an escape, and an ampersand an entity.
std::string quoted_label(std::string_view text) {
  std::string label = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') label += '\\';
    if (letter == '&') {
      label += "&amp;";
    } else {
      label +=
          letter == '\n' ? std::string("\\n") : std::string(1, static_cast<unsigned char>(letter) < ' ' ? ' ' : letter);
    }
  }
  return label + '"';
}

class Drawing {
 public:
  explicit Drawing(const Graph& graph) : text_(format("digraph {} {{\n", quoted_label(graph.name))) {
    for (const TensorInfo& input : graph.inputs) sources_.emplace(input.name, add_terminal(input));
    for (const auto& [name, weight] : graph.weights) {
      if (!sources_.contains(name)) sources_[name] = add_box("note", name + "\n" + describe_type(weight));
    }
    const int first = boxes_;
    for (const Node& node : graph.nodes) {
      const int box = add_box("box", qualified_name(node) + (node.name.empty() ? "" : "\n" + node.name));
      for (const std::string& output : node.outputs) sources_[output] = box;
    }
    for (int i = 0; i < std::ssize(graph.nodes); ++i) {
      for (const std::string& input : graph.nodes[i].inputs) add_arrow(input, first + i);
    }
    for (const TensorInfo& output : graph.outputs) add_arrow(output.name, add_terminal(output));
  }

  std::string text() const { return text_ + "}\n"; }

 private:
  int add_box(std::string_view shape, const std::string& label) {
    text_ += format("  n{} [shape={}, label={}];\n", boxes_, shape, quoted_label(label));
    return boxes_++;
  }

  int add_terminal(const TensorInfo& info) {
    return add_box("ellipse", info.dtype ? info.name + "\n" + describe_type(info) : info.name);
  }

  void add_arrow(const std::string& value, int target) {
    const auto source = sources_.find(value);
    if (value.empty() || source == sources_.end()) return;
    text_ += format("  n{} -> n{} [label={}];\n", source->second, target, quoted_label(value));
  }

  std::string text_;
  int boxes_ = 0;
  std::unordered_map<std::string_view, int> sources_;
};

}  // namespace

std::vector<size_t> execution_order(const Graph& graph) {
  Dependencies dependencies;
  dependencies.add_open(graph);
  std::vector<size_t> positions;
  for (const Node* node : dependencies.order(graph)) positions.push_back(node - graph.nodes.data());
  return positions;
}

Summary summarize(const Model& model) {
  Summary summary;
  std::vector<const Graph*> pending = {&model.graph};
  for (const Function& function : model.functions) pending.push_back(&function.body);
  std::set<const Graph*> seen;
  while (!pending.empty()) {
    const Graph* graph = pending.back();
    pending.pop_back();
    if (!seen.insert(graph).second) continue;
    summary.nodes += std::ssize(graph->nodes);
    for (const auto& [name, weight] : graph->weights) {
      summary.parameters += weight.size();
      summary.weight_bytes += (weight.size() * bit_width(weight.dtype()) + 7) / 8;
    }
    for (const Node& node : graph->nodes) {
      ++summary.operators[qualified_name(node)];
      for_each_subgraph(node.attributes, [&](const Graph& inner) { pending.push_back(&inner); });
    }
  }
  return summary;
}

std::string to_graphviz(const Graph& graph) { return Drawing(graph).text(); }

}  // namespace camshaft::onnx
