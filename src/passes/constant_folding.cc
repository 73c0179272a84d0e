#include "passes/constant_folding.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/progress.h"
#include "ir/node_walk.h"
#include "passes/rewrite.h"

namespace camshaft {
namespace {

// Masks and position tables are made from nothing, and are worth this much memory.
constexpr double kFreeBytes = 16 << 20;
constexpr double kMaxStoredBytes = 1 << 16;
// From 4-bit weights to float32.
constexpr double kMaxTargetGrowth = 8;
constexpr int kMaxChain = 64;

/// Computations on constants are folded where something else first reads them, so a chain is fused and run as a whole.
class Folder {
 public:
  Folder(Module& module, FoldingStage stage, const ConstantEvaluator& evaluate)
      : module_(module), stage_(stage), evaluate_(evaluate) {}

  void run(Graph& graph) {
    for (Node* node : NodeWalk::forwards(graph.nodes)) {
      if (const std::optional<Recipe> recipe = recipe_of(*node)) {
        recipes_[node] = *recipe;
        if (recipe->depth < kMaxChain) continue;
        recipes_[node].depth = 0;
      }
      for (const Value input : node->inputs) choose(input);
      for (Graph& region : node->regions) run(region);
    }
    for (const Value result : graph.results) choose(result);
  }

  void replace() {
    if (values_.empty()) return;
    rewrite(module_, [&](const Node& node) -> std::optional<Values> {
      const auto found = values_.find(&node);
      return found == values_.end() ? std::nullopt : std::optional(Values{found->second});
    });
  }

 private:
  struct Recipe {
    /// Of the constants that it is made from, as far as they account for its size.
    double total_bytes = 0;
    int depth = 0;
  };

  static double bytes_of(const Type& type) {
    return static_cast<double>(product(type.shape).value()) * static_cast<double>(element_size(type.dtype));
  }

  std::optional<Recipe> recipe_of(Value value) const {
    if (const auto found = recipes_.find(&value.node()); found != recipes_.end()) return found->second;
    if (!value.is(Op::kConstant) || (stage_ == FoldingStage::kPortable && value.node().attributes.has("refit_name")))
      return std::nullopt;
    return Recipe{bytes_of(value.type()), 0};
  }

  std::optional<Recipe> recipe_of(Node& node) const {
    bool is_static = node.op <= Op::kSort || (node.op == Op::kComposite && node.types.size() == 1);
    for_each_dim(node, [&](const Dim& dim) { is_static = is_static && dim.is_constant(); });
    Recipe recipe;
    for (const Value input : node.inputs) {
      const std::optional<Recipe> part = is_static ? recipe_of(input) : std::nullopt;
      if (!part) return std::nullopt;
      const bool is_joined = node.op == Op::kConcat || node.op == Op::kPad;
      recipe.total_bytes =
          is_joined ? recipe.total_bytes + part->total_bytes : std::max(recipe.total_bytes, part->total_bytes);
      recipe.depth = std::max(recipe.depth, part->depth + 1);
    }
    return is_static ? std::optional(recipe) : std::nullopt;
  }

  bool is_worth_folding(Value value, const Recipe& recipe) const {
    const double bytes = bytes_of(value.type());
    if (stage_ == FoldingStage::kPortable)
      return bytes <= std::max(kMaxStoredBytes, recipe.total_bytes) && !is_dequantized(value);
    return bytes <= std::max(kFreeBytes, kMaxTargetGrowth * recipe.total_bytes);
  }

  /// A back end may have a kernel for the quantized form.
  bool is_dequantized(Value value, int budget = 8) const {
    if (value.is(Op::kCast) && element_size(value.input(0).dtype()) == 1 && value.input(0).dtype() != DType::kBool)
      return true;
    return budget > 0 &&
           std::ranges::any_of(value.node().inputs, [&](Value input) { return is_dequantized(input, budget - 1); });
  }

  void choose(Value value) {
    const Node& node = value.node();
    const auto recipe = recipes_.find(&node);
    if (recipe == recipes_.end() || !visited_.insert(&node).second) return;
    // A view costs nothing, and leaves tied weights shared.
    if (is_view(node.op) || node.op == Op::kIota || !is_worth_folding(value, recipe->second)) {
      for (const Value input : node.inputs) choose(input);
      return;
    }
    report_progress({"computing constants", values_.size()});
    auto part = std::make_unique<Module>();
    std::unordered_map<const Node*, Value> copies;
    part->add_output("value", copy(value, *part, copies));
    part->sources = module_.sources;
    try {
      values_[&node] = module_.add_constant(evaluate_(std::move(part)));
    } catch (const Error& error) {
      // A bad index may lie in a branch that never runs. If not, the run reports it.
      if (error.code() != Code::kInvalidArgument) throw;
    }
  }

  Value copy(Value value, Module& target, std::unordered_map<const Node*, Value>& copies) const {
    if (const auto folded = values_.find(&value.node()); folded != values_.end()) value = folded->second;
    if (const auto found = copies.find(&value.node()); found != copies.end()) return found->second;
    Node node = value.node();
    for (Value& input : node.inputs) input = copy(input, target, copies);
    return copies[&value.node()] = target.add(std::move(node)).result();
  }

  Module& module_;
  FoldingStage stage_;
  const ConstantEvaluator& evaluate_;
  std::unordered_map<const Node*, Recipe> recipes_;
  std::unordered_set<const Node*> visited_;
  std::unordered_map<const Node*, Value> values_;
};

}  // namespace

void fold_constants(Module& module, FoldingStage stage, const ConstantEvaluator& evaluate) {
  Folder folder(module, stage, evaluate);
  folder.run(module.main);
  folder.replace();
  remove_dead_nodes(module);
  module.release_unreachable_nodes();
}

}  // namespace camshaft
