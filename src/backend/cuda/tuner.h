#pragma once

#include "backend/cuda/compilation.h"

namespace camshaft::cuda {

/// Chooses between kernels for the same steps. Like steps are timed once.
class Tuner {
 public:
  /// Without `measures`, only choices saved in `cache` depart from the first candidate.
  Tuner(bool measures, const TargetCache& cache) : measures_(measures), cache_(cache) {}

  KernelPtr choose(Compilation& compilation, std::span<const StepId> group,
                   const std::vector<std::function<KernelPtr()>>& candidates);
  /// Cache entries for every choice that was made or reused.
  const TargetCache& choices() const { return choices_; }

 private:
  std::optional<size_t> recall(const std::string& key, size_t count) const;

  bool measures_;
  const TargetCache& cache_;
  TargetCache choices_;
};

}  // namespace camshaft::cuda
