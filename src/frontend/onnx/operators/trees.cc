#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/convert.h"
#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/forest.h"
#include "frontend/onnx/operators/lookup.h"
#include "frontend/onnx/operators/scores.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

/// Lists with one entry to a node or vote, all as long as the first.
class Columns {
 public:
  Columns(const Call& call, std::string_view first) : call_(call), length_(call.integers(first).size()) {}

  size_t length() const { return length_; }
  const Sizes& integers(const std::string& name) const { return checked(name, call_.integers(name)); }
  /// All zeros if it is missing.
  Sizes flags(const std::string& name) const { return call_.integers(name).empty() ? Sizes(length_) : integers(name); }
  std::vector<double> reals(const std::string& name) const {
    const Tensor list = first_list(call_, {name, name + "_as_tensor"});
    return checked(name, list ? to_doubles(list) : std::vector<double>());
  }
  template <class T>
  const std::vector<T>& checked(const std::string& name, const std::vector<T>& list) const {
    if (list.size() != length_) reject("length of '{}': expected {}, got {}", name, length_, list.size());
    return list;
  }

 private:
  const Call& call_;
  size_t length_;
};

/// Nodes are named by their tree and their id within it.
class NodePositions {
 public:
  NodePositions(const Sizes& trees, const Sizes& ids) {
    for (size_t i = 0; i < trees.size(); ++i) positions_.emplace_hint(positions_.end(), std::pair(trees[i], ids[i]), i);
  }
  int64_t at(int64_t tree, int64_t id) const {
    const auto entry = positions_.find({tree, id});
    if (entry == positions_.end()) reject("tree {} has no node {}", tree, id);
    return entry->second;
  }

 private:
  std::map<std::pair<int64_t, int64_t>, int64_t> positions_;
};

void read_mode(const std::string& mode, TreeNode& node) {
  static constexpr std::array<std::string_view, 7> kModes = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                                             "BRANCH_EQ",  "BRANCH_NEQ", "LEAF"};
  const auto* match = std::ranges::find(kModes, mode);
  if (match == kModes.end())
    reject("mode of a tree node: expected one of {}, got '{}'", join(kModes, ", ", std::identity()), mode);
  node.is_leaf = mode == "LEAF";
  node.comparison = static_cast<Comparison>(match - kModes.begin());
}

void read_votes(const Call& call, const std::string& prefix, const NodePositions& positions, Forest& forest) {
  const Columns votes(call, prefix + "_ids");
  const Sizes& targets = votes.integers(prefix + "_ids");
  const Sizes& trees = votes.integers(prefix + "_treeids");
  const Sizes& ids = votes.integers(prefix + "_nodeids");
  const std::vector<double> weights = votes.reals(prefix + "_weights");
  for (size_t i = 0; i < votes.length(); ++i)
    forest.nodes[positions.at(trees[i], ids[i])].votes.push_back({targets[i], weights[i]});
}

/// The form of TreeEnsembleClassifier and TreeEnsembleRegressor, whose votes are in lists that begin with `prefix`.
Forest read_named_nodes(const Call& call, const std::string& prefix, int64_t targets) {
  const Columns nodes(call, "nodes_treeids");
  const Sizes& trees = nodes.integers("nodes_treeids");
  const NodePositions positions(trees, nodes.integers("nodes_nodeids"));
  const std::vector<std::string>& modes = nodes.checked("nodes_modes", call.texts("nodes_modes"));
  const Sizes& features = nodes.integers("nodes_featureids");
  const Sizes& if_true = nodes.integers("nodes_truenodeids");
  const Sizes& if_false = nodes.integers("nodes_falsenodeids");
  const Sizes nan_is_true = nodes.flags("nodes_missing_value_tracks_true");
  const std::vector<double> operands = nodes.reals("nodes_values");
  Forest forest = {.targets = targets};
  std::vector<bool> is_child(nodes.length());
  for (size_t i = 0; i < nodes.length(); ++i) {
    TreeNode& node = forest.nodes.emplace_back(TreeNode{.feature = features[i], .nan_is_true = nan_is_true[i] != 0});
    read_mode(modes[i], node);
    if (node.is_leaf) continue;
    node.operands = {operands[i]};
    node.if_true = positions.at(trees[i], if_true[i]);
    node.if_false = positions.at(trees[i], if_false[i]);
    is_child[node.if_true] = is_child[node.if_false] = true;
  }
  std::set<int64_t> rooted;
  for (int64_t i = 0; i < std::ssize(is_child); ++i) {
    if (!is_child[i] && rooted.insert(trees[i]).second) forest.roots.push_back(i);
  }
  read_votes(call, prefix, positions, forest);
  return forest;
}

/// TreeEnsemble's form, in which leaves have lists of their own. They follow the other nodes here.
Forest read_numbered_nodes(const Call& call) {
  const Columns nodes(call, "nodes_featureids");
  const Columns leaves(call, "leaf_targetids");
  const Sizes modes = nodes.checked("nodes_modes", to_integers(call.tensor("nodes_modes")));
  const Sizes nan_is_true = nodes.flags("nodes_missing_value_tracks_true");
  const std::vector<double> operands = nodes.reals("nodes_splits");
  const std::vector<double> members =
      call.has("membership_values") ? to_doubles(call.tensor("membership_values")) : std::vector<double>();
  const auto children = [&](const std::string& side) {
    Sizes positions = nodes.integers("nodes_" + side + "nodeids");
    const Sizes& is_leaf = nodes.integers("nodes_" + side + "leafs");
    for (size_t i = 0; i < positions.size(); ++i)
      positions[i] = saturating_add(positions[i], is_leaf[i] != 0 ? std::ssize(positions) : 0);
    return positions;
  };
  const Sizes if_true = children("true");
  const Sizes if_false = children("false");
  Forest forest = {.roots = call.integers("tree_roots"), .targets = call.count("n_targets")};
  auto member = members.begin();
  for (const int64_t feature : nodes.integers("nodes_featureids")) {
    const size_t i = forest.nodes.size();
    if (modes[i] < 0 || modes[i] > 6) reject("mode of a tree node: expected 0 to 6, got {}", modes[i]);
    TreeNode& node = forest.nodes.emplace_back(TreeNode{.comparison = static_cast<Comparison>(modes[i]),
                                                        .feature = feature,
                                                        .operands = {operands[i]},
                                                        .if_true = if_true[i],
                                                        .if_false = if_false[i],
                                                        .nan_is_true = nan_is_true[i] != 0});
    if (node.comparison != Comparison::kMember) continue;
    const auto end = std::find_if(member, members.end(), [](double value) { return std::isnan(value); });
    node.operands.assign(member, end);
    member = end == members.end() ? end : end + 1;
  }
  const Sizes& targets = leaves.integers("leaf_targetids");
  const std::vector<double> weights = leaves.reals("leaf_weights");
  for (size_t i = 0; i < leaves.length(); ++i)
    forest.nodes.push_back({.is_leaf = true, .votes = {{targets[i], weights[i]}}});
  return forest;
}

/// `aggregate` counts as TreeEnsemble does: average, sum, minimum, maximum.
Value aggregate_votes(const Call& call, const Forest& forest, int64_t aggregate) {
  static constexpr std::array kFolds = {Fn::kAdd, Fn::kAdd, Fn::kMin, Fn::kMax};
  if (aggregate < 0 || aggregate > 3) reject("attribute 'aggregate_function': expected 0 to 3, got {}", aggregate);
  const Value totals = evaluate_forest(feature_rows(call), forest, kFolds[aggregate]);
  return aggregate == 0 ? totals / static_cast<double>(forest.roots.size()) : totals;
}

Value base_values(const Call& call, Value like) {
  return float_list(call, {"base_values", "base_values_as_tensor"}, like);
}

Value ensemble(const Call& call) {
  const Value totals = aggregate_votes(call, read_numbered_nodes(call), call.integer("aggregate_function", 1));
  return cast(transform_scores(call, totals), call.input(0).dtype());
}

Value regressor(const Call& call) {
  const auto aggregate =
      call.choice<int64_t>("aggregate_function", {{"SUM", 1}, {"AVERAGE", 0}, {"MIN", 2}, {"MAX", 3}});
  const Value totals = aggregate_votes(call, read_named_nodes(call, "target", call.count("n_targets", 1)), aggregate);
  return cast(transform_scores(call, totals + base_values(call, totals)), DType::kF32);
}

bool has_negative_votes(const Forest& forest) {
  return std::ranges::any_of(forest.nodes, [](const TreeNode& node) {
    return std::ranges::any_of(node.votes, [](const TreeVote& vote) { return vote.weight < 0; });
  });
}

Values classifier(const Call& call) {
  const Forest forest = read_named_nodes(call, "class", class_labels(call).size());
  const Value totals = aggregate_votes(call, forest, 1);
  const Value base = base_values(call, totals);
  const Sizes& classes = call.integers("class_ids");
  if (forest.targets != 2 || classes.empty() || std::ranges::count(classes, classes[0]) != std::ssize(classes)) {
    return classify(call, totals + base);
  }
  // With two classes and votes under one id, those are for the second class: its chance, or else a margin.
  const Value score = slice(totals, 1, classes[0], 1) + (base.rank() == 0 ? base : slice(base, 0, base.dim(0) - 1, 1));
  const bool is_chance = !has_negative_votes(forest) && call.text("post_transform", "NONE") == "NONE";
  return classify(call, is_chance ? concat({1.0 - score, score}, 1) : score);
}

// clang-format off
const OperatorTable kOperators(kMlDomain, {
    {"TreeEnsemble",
     "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs nodes_falsenodeids "
     "nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes nodes_splits nodes_trueleafs "
     "nodes_truenodeids post_transform tree_roots",
     ensemble},
    {"TreeEnsembleClassifier",
     "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights class_weights_as_tensor "
     "classlabels_int64s classlabels_strings nodes_falsenodeids nodes_featureids nodes_hitrates "
     "nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids "
     "nodes_truenodeids nodes_values nodes_values_as_tensor post_transform",
     classifier},
    {"TreeEnsembleRegressor",
     "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids nodes_featureids "
     "nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids "
     "nodes_truenodeids nodes_values nodes_values_as_tensor post_transform target_ids target_nodeids target_treeids "
     "target_weights target_weights_as_tensor",
     regressor},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
