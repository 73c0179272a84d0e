#pragma once

#include "backend/cuda/kernel_source.h"

namespace camshaft::cuda {

struct SortProblem {
  Dim rows;
  Dim length;
  Dim kept;
  /// Gets the dense int64 positions [rows, kept] of each row's smallest keys.
  Access result;
  /// Prints a lambda from (i64 row, i64 column) to a u64 key.
  std::function<std::string(KernelSource&)> key;
};

/// A stable sort.
std::vector<Call> sort_by_key(Compilation& compilation, const SortProblem& problem);

}  // namespace camshaft::cuda
