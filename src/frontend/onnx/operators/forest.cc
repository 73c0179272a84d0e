#include "frontend/onnx/operators/forest.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/convert.h"
#include "base/thread_pool.h"
#include "ir/host_operation.h"
#include "ops/emit.h"

namespace camshaft::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

void require_index(std::string_view subject, int64_t index, int64_t count) {
  if (index < 0 || index >= count) reject("{}: expected 0 to {}, got {}", subject, count - 1, index);
}

/// Peels off nodes that nothing points to. Any that remain lie on a cycle.
void require_acyclic(const Forest& forest) {
  std::vector<int> parents(forest.nodes.size());
  for (const TreeNode& node : forest.nodes) {
    if (node.is_leaf) continue;
    for (const int64_t child : {node.if_true, node.if_false}) {
      require_index("child of a tree node", child, std::ssize(parents));
      ++parents[child];
    }
  }
  Sizes peeled;
  for (int64_t i = 0; i < std::ssize(parents); ++i) {
    if (parents[i] == 0) peeled.push_back(i);
  }
  for (size_t i = 0; i < peeled.size(); ++i) {
    const TreeNode& node = forest.nodes[peeled[i]];
    for (const int64_t child : {node.if_true, node.if_false}) {
      if (!node.is_leaf && --parents[child] == 0) peeled.push_back(child);
    }
  }
  if (peeled.size() != parents.size()) reject("the nodes of a tree form a cycle");
}

/// The form that is stored and walked. Node i tests feature links[4i] against thresholds[i] and goes on to the next
/// link if it is at most that, the one after if it is more, and the last if it is NaN. A leaf links to itself.
class FlatForest {
 public:
  FlatForest(const Forest& forest, Fn fn) : thresholds_(forest.nodes.size()), links_(4 * forest.nodes.size()) {
    for (int32_t i = 0; i < std::ssize(forest.nodes); ++i) {
      const TreeNode& node = forest.nodes[i];
      node.is_leaf ? write(i, 0, 0, {i, i, i}) : add_test(i, node);
      for (const auto [target, weight] : node.votes) {
        require_index("target of a leaf", target, forest.targets);
        if (fn == Fn::kAdd && weight == 0) continue;
        targets_.push_back(static_cast<int32_t>(target));
        weights_.push_back(weight);
      }
      vote_starts_.push_back(static_cast<int32_t>(weights_.size()));
    }
  }

  int64_t feature_count() const { return feature_count_; }

  Attributes attributes() const {
    return {{"thresholds", Tensor::of(thresholds_)},
            {"links", Tensor::of(links_)},
            {"vote_starts", Tensor::of(vote_starts_)},
            {"targets", Tensor::of(targets_)},
            {"weights", Tensor::of(weights_)}};
  }

 private:
  void write(int32_t node, int64_t feature, double threshold, std::array<int32_t, 3> next) {
    thresholds_[node] = threshold;
    links_[4 * node] = static_cast<int32_t>(feature);
    std::ranges::copy(next, &links_[4 * node + 1]);
  }

  int32_t new_node() {
    thresholds_.emplace_back();
    links_.resize(links_.size() + 4);
    return static_cast<int32_t>(thresholds_.size()) - 1;
  }

  void add_test(int32_t at, const TreeNode& node) {
    using enum Comparison;
    require_index("feature of a tree node", node.feature, std::numeric_limits<int32_t>::max());
    feature_count_ = std::max(feature_count_, node.feature + 1);
    const Comparison comparison = node.comparison;
    auto yes = static_cast<int32_t>(node.if_true);
    auto no = static_cast<int32_t>(node.if_false);
    const int32_t if_nan = node.nan_is_true || comparison == kUnequal ? yes : no;
    if (comparison == kAtLeast || comparison == kGreater || comparison == kUnequal) std::swap(yes, no);
    const auto just_below = [](double operand) { return std::nextafter(operand, -kInfinity); };
    if (comparison < kEqual) {
      const bool is_strict = comparison == kLess || comparison == kAtLeast;
      return write(at, node.feature, is_strict ? just_below(node.operands.at(0)) : node.operands.at(0),
                   {yes, no, if_nan});
    }
    // Each member takes two tests: not below it, and not above it.
    std::vector<double> members = node.operands;
    std::erase_if(members, [](double member) { return std::isnan(member); });
    std::sort(members.begin(), members.end());
    for (const double member : members) {
      const int32_t not_below = new_node();
      const int32_t above = new_node();
      write(at, node.feature, just_below(member), {no, not_below, if_nan});
      write(not_below, node.feature, member, {yes, above, if_nan});
      at = above;
    }
    write(at, node.feature, 0, {no, no, if_nan});
  }

  std::vector<double> thresholds_;
  std::vector<int32_t> links_;
  std::vector<int32_t> vote_starts_ = {0};
  std::vector<int32_t> targets_;
  std::vector<double> weights_;
  int64_t feature_count_ = 1;
};

class Walker {
 public:
  /// Walks that run side by side, to hide the wait for each one's next node.
  static constexpr int kLanes = 8;
  using Lanes = std::array<uint32_t, kLanes>;

  explicit Walker(const Attributes& attributes)
      : thresholds_(attributes.tensor("thresholds").values<const double>().data()),
        links_(attributes.tensor("links").values<const int32_t>().data()),
        vote_starts_(attributes.tensor("vote_starts").values<const int32_t>().data()),
        targets_(attributes.tensor("targets").values<const int32_t>().data()),
        weights_(attributes.tensor("weights").values<const double>().data()),
        fn_(fn_from_name(attributes.text("fold")).value_or(Fn::kAdd)) {}

  /// What a target holds before any vote.
  double blank() const { return fn_ == Fn::kAdd ? 0 : std::nan(""); }

  /// The leaves that one row reaches from these nodes.
  template <bool kMayBeNan>
  Lanes walk(const double* row, Lanes nodes) const {
    for (uint32_t moved = 1; moved != 0;) {
      moved = 0;
#pragma GCC unroll 8
      for (uint32_t& node : nodes) {
        const int32_t* link = links_ + size_t{4} * node;
        const double value = row[link[0]];
        const uint32_t next = link[1 + size_t{value > thresholds_[node]} + 2 * size_t{kMayBeNan && std::isnan(value)}];
        moved |= next ^ node;
        node = next;
      }
    }
    return nodes;
  }

  void vote(uint32_t leaf, double* totals) const {
    for (int32_t i = vote_starts_[leaf]; i < vote_starts_[leaf + 1]; ++i) {
      double& total = totals[targets_[i]];
      total = fn_ == Fn::kAdd ? total + weights_[i]
                              : (fn_ == Fn::kMin ? std::fmin(total, weights_[i]) : std::fmax(total, weights_[i]));
    }
  }

 private:
  const double* thresholds_;
  const int32_t* links_;
  const int32_t* vote_starts_;
  const int32_t* targets_;
  const double* weights_;
  Fn fn_;
};

/// Sends a block of rows through each group of trees in turn, while that group is in the cache.
void vote_block(const Walker& walker, const Sizes& roots, const Tensor& rows, std::span<double> totals) {
  const std::vector<double> values = to_doubles(rows);
  const bool has_nan = std::ranges::any_of(values, [](double value) { return std::isnan(value); });
  const int64_t count = rows.shape()[0];
  for (size_t tree = 0; tree < roots.size(); tree += Walker::kLanes) {
    const size_t lanes = std::min<size_t>(Walker::kLanes, roots.size() - tree);
    Walker::Lanes starts;
    for (size_t lane = 0; lane < starts.size(); ++lane)
      starts[lane] = static_cast<uint32_t>(roots[tree + lane % lanes]);
    for (int64_t row = 0; row < count; ++row) {
      const double* features = &values[row * rows.shape()[1]];
      const Walker::Lanes leaves = has_nan ? walker.walk<true>(features, starts) : walker.walk<false>(features, starts);
      for (size_t lane = 0; lane < lanes; ++lane) walker.vote(leaves[lane], &totals[row * (totals.size() / count)]);
    }
  }
}

std::vector<Datum> run_forest(const HostCall& call) {
  constexpr int64_t kRowBlock = 64;
  const Tensor& x = call.tensor(0);
  const int64_t rows = x.shape()[0];
  const int64_t features = x.shape()[1];
  const int64_t targets = call.node.types[0].shape[1].value();
  const Sizes& roots = call.attributes().integers("roots");
  const Walker walker(call.attributes());
  std::vector<double> totals(element_count(Sizes{rows, targets}), walker.blank());
  const auto run_block = [&](int64_t block, int /*thread*/) {
    const int64_t first = block * kRowBlock;
    const int64_t count = std::min(kRowBlock, rows - first);
    const std::byte* source = static_cast<const std::byte*>(x.data()) + first * features * element_size(x.dtype());
    vote_block(walker, roots, Tensor::borrow(x.dtype(), {count, features}, source),
               std::span(totals).subspan(first * targets, count * targets));
  };
  if (rows > kRowBlock) {
    ThreadPool::shared(call.environment.threads())->parallel_for((rows + kRowBlock - 1) / kRowBlock, run_block);
  } else {
    run_block(0, 0);
  }
  if (walker.blank() != 0) {
    std::replace_if(totals.begin(), totals.end(), [](double total) { return std::isnan(total); }, 0.0);
  }
  return {from_doubles(x.dtype(), {rows, targets}, totals)};
}

const HostOperationRegistration kForest("forest", {.run = run_forest});

}  // namespace

Value evaluate_forest(Value x, const Forest& forest, Fn fn) {
  require_acyclic(forest);
  for (const int64_t root : forest.roots) require_index("root of a tree", root, std::ssize(forest.nodes));
  const FlatForest flat(forest, fn);
  ops::require(x.module(), x.dim(1), Relation::kAtLeast, flat.feature_count(), "features to a row");
  Attributes attributes = flat.attributes();
  attributes.set("roots", forest.roots);
  attributes.set("fold", std::string(to_string(fn)));
  return ops::host_call(x.module(), "forest", {x}, {{.dtype = x.dtype(), .shape = {x.dim(0), forest.targets}}},
                        attributes)[0];
}

}  // namespace camshaft::onnx
