#include "frontend/tensorflow/inlined_size.h"

#include "ir/graph.h"

namespace camshaft::tf {
namespace {

class NodeCounter {
 public:
  explicit NodeCounter(const GraphDef& graph) : graph_(graph) {}

  void add_node(const NodeDef& node, int depth) {
    add(1);
    add_call(node.op, depth);
    for (const auto& [name, value] : node.attrs) {
      const AttrValue::Metadata about = value.metadata();
      if (about.kind != AttrValue::Kind::kFunction) continue;
      const auto callees = about.list_size ? value.as_list<FunctionName>() : std::vector{value.as<FunctionName>()};
      for (const FunctionName& callee : callees) add_call(callee.name, depth);
    }
  }

 private:
  /// Missing functions, recursion and deep nesting are left for the lowering to report.
  void add_call(const std::string& name, int depth) {
    const auto function = graph_.functions.find(name);
    if (function == graph_.functions.end() || depth > Module::kMaxNesting) return;
    const auto [known, is_new] = sizes_.try_emplace(name);
    if (!is_new) return add(known->second);
    const size_t before = total_;
    for (const NodeDef& node : function->second->nodes) add_node(node, depth + 1);
    known->second = total_ - before;
  }

  void add(size_t count) {
    total_ += count;
    if (total_ <= Module::kMaxNodes) return;
    fail(Code::kResourceExhausted, "the graph has more than {} nodes once its functions are inlined",
         Module::kMaxNodes);
  }

  const GraphDef& graph_;
  std::map<std::string, size_t> sizes_;
  size_t total_ = 0;
};

}  // namespace

void require_few_inlined_nodes(const GraphDef& graph, const Plan& plan) {
  if (graph.functions.empty()) return;
  NodeCounter counter(graph);
  for (const Step& step : plan.steps) {
    if (step.node != nullptr) counter.add_node(*step.node, 0);
  }
}

}  // namespace camshaft::tf
