// Decision trees in one form: every test is "is the feature at most this number?", so a walk has no branches to guess.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace camshaft::onnx {

/// In the order of TreeEnsemble's `nodes_modes`.
enum class Comparison : uint8_t { kAtMost, kLess, kAtLeast, kGreater, kEqual, kUnequal, kMember };

struct TreeVote {
  int64_t target = 0;
  double weight = 0;
};

struct TreeNode {
  bool is_leaf = false;
  std::vector<TreeVote> votes;

  Comparison comparison = Comparison::kAtMost;
  int64_t feature = 0;
  /// What the feature is compared with: one number, or the members of a set.
  std::vector<double> operands;
  /// Positions in Forest::nodes.
  int64_t if_true = 0;
  int64_t if_false = 0;
  bool nan_is_true = false;
};

struct Forest {
  std::vector<TreeNode> nodes;
  Sizes roots;
  int64_t targets = 0;
};

/// [rows, targets] of x's type: the votes of the leaves that each row of x reaches, folded by `fn` (add, min or max).
/// A target with no vote gets 0. x is float32 or float64. Throws if the forest has a cycle or points outside itself.
Value evaluate_forest(Value x, const Forest& forest, Fn fn);

}  // namespace camshaft::onnx
