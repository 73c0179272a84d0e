#include "passes/partition.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ir/node_walk.h"
#include "passes/rewrite.h"

namespace camshaft {
namespace {

constexpr int64_t kMaxHostElements = 64;
// A graph far larger than any language model's is cut into segments whose steps stay in cache while they are compiled.
constexpr size_t kMaxUncutNodes = 30'000;
constexpr size_t kCutSegmentNodes = 1'000;

/// Kernels take neither strings nor complex numbers.
bool needs_runtime(const Node& node) {
  if (node.op >= Op::kCheck && node.op != Op::kComposite) return true;
  return node.types[0].dtype > DType::kF64 ||
         std::ranges::any_of(node.inputs, [](Value input) { return input.dtype() > DType::kF64; });
}

/// Small computations that only lead from host values to sizes, conditions and counters stay on the host, so that no
/// segment ends and no device is waited for on their account.
std::unordered_set<const Node*> find_runtime_nodes(const Graph& graph, bool is_region) {
  std::unordered_set<int> wanted;
  const auto want_if_counter = [&](Value value) {
    if (!is_float(value.dtype())) wanted.insert(value.id());
  };
  if (is_region) std::ranges::for_each(graph.results, want_if_counter);
  for (const Node* entry : NodeWalk::backwards(graph.nodes)) {
    const Node& node = *entry;
    if (needs_runtime(node)) std::ranges::for_each(node.inputs, want_if_counter);
    if (needs_runtime(node) || !wanted.contains(node.first_value_id)) continue;
    for (const Value input : node.inputs) wanted.insert(input.id());
  }
  std::unordered_set<const Node*> on_runtime;
  std::unordered_set<int> on_device;
  for (const Node* node : NodeWalk::forwards(graph.nodes)) {
    const auto is_at_hand = [&](Value input) {
      return (is_small(input) || input.is(Op::kConstant)) && !on_device.contains(input.node().first_value_id);
    };
    const bool stays =
        needs_runtime(*node) || (node->op != Op::kComposite && wanted.contains(node->first_value_id) &&
                                 is_small(node->result()) && std::ranges::all_of(node->inputs, is_at_hand));
    if (stays) on_runtime.insert(node);
    else on_device.insert(node->first_value_id);
  }
  return on_runtime;
}

class Partitioner {
 public:
  std::vector<Part> run(const Graph& graph) {
    const bool is_region = !graph.nodes.empty() && &graph != &graph.nodes[0]->module->main;
    const std::unordered_set<const Node*> on_runtime = find_runtime_nodes(graph, is_region);
    for (const Node* node : NodeWalk::forwards(graph.nodes)) {
      if (on_runtime.contains(node)) add_runtime_node(*node);
      else add_kernel_node(*node);
      if (graph.nodes.size() > kMaxUncutNodes && open_.nodes.size() == kCutSegmentNodes) close_segment();
    }
    for (const Value result : graph.results) export_value(result);
    close_segment();
    std::vector<Part> parts;
    for (Part& part : parts_) {
      if (part.node != nullptr || !part.segment.outputs.empty()) parts.push_back(std::move(part));
    }
    return parts;
  }

 private:
  static constexpr size_t kOpen = -1;

  /// Makes the segment that computes `value`, if one here does, store it. Tells whether that is the open one.
  bool export_value(Value value) {
    const auto home = homes_.find(value.node().first_value_id);
    if (home == homes_.end()) return false;
    SegmentSpec& segment = home->second == kOpen ? open_ : parts_[home->second].segment;
    if (exported_.insert(value.id()).second) segment.outputs.push_back(value);
    return home->second == kOpen;
  }

  void add_kernel_node(const Node& node) {
    for (const Value input : node.inputs) {
      const auto home = homes_.find(input.node().first_value_id);
      if (home != homes_.end() && home->second != kOpen && !is_free_to_recompute(input)) export_value(input);
    }
    open_.nodes.push_back(&node);
    homes_[node.first_value_id] = kOpen;
  }

  /// It runs ahead of the open segment unless it needs one of that segment's results.
  void add_runtime_node(const Node& node) {
    bool must_wait = false;
    for (const Value input : node.inputs) must_wait |= export_value(input);
    for (const Graph& region : node.regions) must_wait |= export_captures(region);
    if (must_wait) close_segment();
    parts_.push_back({.node = &node});
  }

  bool export_captures(const Graph& region) {
    bool must_wait = false;
    const std::unordered_set<const Node*> on_runtime = find_runtime_nodes(region, true);
    for (const Node* inner : region.nodes) {
      for (const Value input : inner->inputs) {
        if (on_runtime.contains(inner) || !is_free_to_recompute(input)) must_wait |= export_value(input);
      }
      for (const Graph& nested : inner->regions) must_wait |= export_captures(nested);
    }
    for (const Value result : region.results) must_wait |= export_value(result);
    return must_wait;
  }

  void close_segment() {
    for (const Node* node : open_.nodes) homes_[node->first_value_id] = parts_.size();
    parts_.push_back({.segment = std::exchange(open_, {})});
  }

  std::vector<Part> parts_;
  SegmentSpec open_;
  /// By the id of a node's first result.
  std::unordered_map<int, size_t> homes_;
  std::unordered_set<int> exported_;
};

}  // namespace

bool is_small(Value value) {
  const std::optional<Sizes> sizes = constant_sizes(value.shape());
  return value.type().is_tensor() && sizes && element_count(*sizes) <= kMaxHostElements;
}

std::vector<Part> partition(const Graph& graph) { return Partitioner().run(graph); }

std::vector<Alias> find_aliases(Module& module) {
  const std::vector<int> uses = count_uses(module);
  std::vector<Alias> aliases;
  for (const Value output : module.main.results) {
    const bool is_update = output.is(Op::kConcat) || output.is(Op::kScatter);
    if (!is_update || needs_runtime(output.node()) || std::ranges::count(module.main.results, output) > 1) continue;
    const Value input = output.input(0);
    if (!input.is(Op::kParameter) || uses[input.id()] != 1) continue;
    Alias alias{.input = input, .output = output};
    if (output.is(Op::kConcat)) {
      alias.axis = static_cast<int>(output.node().attributes.integer("axis"));
      if (input.dim(*alias.axis).is_constant()) continue;
      alias.input_capacity = module.new_symbol("capacity", 0, Module::kMaxSize, input.dim(*alias.axis).hint());
      alias.output_capacity = module.new_symbol("capacity", 0, Module::kMaxSize, output.dim(*alias.axis).hint());
    }
    aliases.push_back(std::move(alias));
  }
  return aliases;
}

}  // namespace camshaft
