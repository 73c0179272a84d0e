// How a product is cut into tiles, and how long each way is expected to take.
#pragma once

#include <vector>

#include "backend/cuda/target.h"

namespace camshaft::cuda {

/// How the left operand reaches shared memory. device/gemm_operands.cuh has the same values.
enum class Fetch : uint8_t { kMapped, kChunks, kElements };

struct GemmProblem {
  int64_t rows = 0;
  /// Of each product in the launch.
  std::vector<int64_t> columns;
  int64_t steps = 0;
  Fetch fetch = Fetch::kMapped;
  /// Of a column of weights in a step, if they must be decoded.
  int code_bytes = 0;
  /// Sets of sums that a thread holds.
  int sum_sets = 1;
  /// Blocks of `rows` rows, each with weights of its own.
  int64_t row_blocks = 1;
};

struct GemmPlan {
  int rows = 64;
  int columns = 64;
  /// Blocks of a cluster that share a tile's steps.
  int split = 1;
  int stages = 1;
  /// Blocks that fit on a multiprocessor.
  int resident_blocks = 1;
  /// Each block takes many tiles, and fetches the next during an epilogue.
  bool is_persistent = false;
  /// The problem's.
  int code_bytes = 0;

  int threads(Fetch fetch) const;
  int shared_bytes() const;
  int64_t column_tiles(const GemmProblem& problem) const;
  bool operator==(const GemmPlan&) const = default;
};

double expected_microseconds(const Target& target, const GemmProblem& problem, const GemmPlan& plan);

/// The plans that suit the problem, the most promising first. There is at least one.
std::vector<GemmPlan> ranked_plans(const Target& target, const GemmProblem& problem);

}  // namespace camshaft::cuda
