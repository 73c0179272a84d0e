#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace camshaft::network {

/// What follows from the inputs' shapes and the values of shape tensors, before any run.
struct SolvedShapes {
  /// By symbol. Those that are not known are 0.
  std::vector<int64_t> symbols;
  std::vector<bool> is_known;
  /// By value id.
  std::unordered_map<int, Tensor> values;

  bool knows(const Dim& dim) const;
  /// With TensorInfo::kDynamic for what is not known.
  Sizes sizes(const Shape& shape) const;
  std::optional<int64_t> upper_bound(const Dim& dim) const;
};

class ShapeSolver {
 public:
  /// `shape_outputs` are values to compute besides the sizes.
  ShapeSolver(const Module& module, const Values& shape_outputs);

  /// Both are by input, and may have gaps.
  SolvedShapes solve(const std::vector<std::optional<Sizes>>& shapes, const std::vector<Tensor>& values) const;

 private:
  const Module& module_;
  /// Those that may lead from shapes to other shapes, in order.
  std::vector<Node*> nodes_;
};

}  // namespace camshaft::network
