#include "backend/cuda/tensor_core/gemm_plan.h"

#include <algorithm>

#include "base/memory.h"

namespace camshaft::cuda {
namespace {

struct Tile {
  int rows;
  int columns;
  /// The most blocks per multiprocessor that leave registers for the epilogue.
  int resident_blocks;
};

constexpr Tile kMappedTiles[] = {{64, 32, 2},  {64, 64, 2},   {64, 96, 2},   {128, 32, 2}, {128, 64, 2},
                                 {128, 96, 2}, {128, 128, 1}, {192, 128, 1}, {128, 192, 1}};
constexpr Tile kChunkTiles[] = {{64, 32, 2}, {64, 64, 2}, {128, 32, 2}, {128, 64, 2}, {128, 128, 1}};
constexpr Tile kElementTiles[] = {{64, 32, 3}, {64, 64, 3}};
constexpr int kSplits[] = {1, 2, 3, 4, 6, 8};
constexpr int kMostStages = 24;
constexpr int kPersistentStages = 8;
/// Of each block's shared memory, for the driver.
constexpr int kReservedBytes = 1024;

// Microseconds, fitted to chains of 35 products of 49 to 200,000 rows on an H100. An area of 1 is 64 x 64 results, and
// an edge of 1 is 64 rows or columns.
constexpr double kLaunch = 1.12;
constexpr double kColdStart = 0.34;
constexpr double kShortestStep = 0.071;
constexpr double kStepPerArea = 0.045;
constexpr double kStepPerEdge = 0.042;
constexpr double kCongestionPerEdge = 0.04;
constexpr double kEpiloguePerArea = 0.535;
constexpr double kExchangePerArea = 0.573;
constexpr double kSavingPerEarlyEdge = 0.012;
constexpr double kRefill = 0.294;
constexpr double kPairing = 0.8;
constexpr double kLongestUnpaired = 3.2;
/// For as many columns as rows.
constexpr double kDecoding = 0.05;
/// Clusters of more than two blocks leave some multiprocessors unused.
constexpr double kClusteredShare = 0.85;

std::span<const Tile> tiles_for(Fetch fetch) {
  if (fetch == Fetch::kMapped) return kMappedTiles;
  return fetch == Fetch::kChunks ? std::span<const Tile>(kChunkTiles) : kElementTiles;
}

int64_t block_count(const GemmProblem& problem, const GemmPlan& plan) {
  return divide_up<int64_t>(problem.rows, plan.rows) * plan.column_tiles(problem) * plan.split * problem.row_blocks;
}

/// With as many stages as are useful and fit. Absent if those are too few to hide the latency of a load.
std::optional<GemmPlan> with_stages(const Target& target, const GemmProblem& problem, GemmPlan plan) {
  const int64_t steps = divide_up<int64_t>(problem.steps, plan.split);
  const int64_t blocks = block_count(problem, plan);
  if (plan.split > 1 && (blocks > 2 * target.multiprocessors || problem.steps < 2 * plan.split)) return std::nullopt;
  plan.code_bytes = problem.code_bytes;
  plan.is_persistent =
      plan.split == 1 && problem.row_blocks == 1 && blocks > target.multiprocessors * plan.resident_blocks;
  plan.stages = plan.is_persistent ? kPersistentStages : static_cast<int>(std::min<int64_t>(steps, kMostStages));
  const int room = (target.shared_bytes + kReservedBytes) / plan.resident_blocks - kReservedBytes;
  while (plan.stages > 0 && plan.shared_bytes() > room) --plan.stages;
  if (plan.stages < std::min<int64_t>(steps, problem.fetch == Fetch::kElements ? 2 : 3)) return std::nullopt;
  return plan;
}

}  // namespace

int GemmPlan::threads(Fetch fetch) const { return rows * 2 + (fetch == Fetch::kMapped ? 32 : 128); }

int GemmPlan::shared_bytes() const {
  const int inbox = split > 1 ? round_up(rows / 16 * columns / 16, split) * 1024 : 0;
  return stages * ((rows + columns) * 128 + columns * code_bytes) + inbox + (stages + 1) * 16;
}

int64_t GemmPlan::column_tiles(const GemmProblem& problem) const {
  int64_t count = 0;
  for (const int64_t width : problem.columns) count += divide_up<int64_t>(width, columns);
  return count;
}

double expected_microseconds(const Target& target, const GemmProblem& problem, const GemmPlan& plan) {
  const int64_t blocks = block_count(problem, plan);
  const int64_t steps = divide_up<int64_t>(problem.steps, plan.split);
  const auto places = static_cast<int64_t>(target.multiprocessors * (plan.split > 2 ? kClusteredShare : 1));
  const int64_t waves = divide_up(blocks, places);
  const double area = plan.rows * plan.columns / 4096.0;
  const double edge = (plan.rows + plan.columns) / 64.0;
  const double occupied = std::min(1.0, static_cast<double>(blocks) / target.multiprocessors);

  const double step =
      std::max({kShortestStep, area * kStepPerArea, edge * kStepPerEdge}) + kCongestionPerEdge * occupied * edge;
  const double decoding = problem.code_bytes > 0 ? kDecoding * (1 + 1.0 * plan.columns / plan.rows) : 0;
  const double tile =
      steps * (step + decoding) + area * (kEpiloguePerArea / plan.split + (plan.split > 1 ? kExchangePerArea : 0));
  // Blocks that find room beside the previous kernel's have their first weights when their inputs arrive.
  const bool starts_early = waves == 1 && (plan.resident_blocks > 1 || 2 * blocks <= target.multiprocessors);
  const double start =
      starts_early ? -kSavingPerEarlyEdge * std::min<int64_t>(plan.stages, steps) * plan.columns / 64 : kColdStart;
  const double refills = waves == 1 ? kRefill * std::max<int64_t>(0, steps - plan.stages) / plan.stages : 0;
  const int64_t restarts = plan.is_persistent ? 0 : (waves - 1) / plan.resident_blocks;
  // Blocks that find room while the previous kernel ends pair up, though other multiprocessors will stay idle.
  const double pairing = waves == 1 && plan.resident_blocks > 1 ? kPairing * std::max(0.0, tile - kLongestUnpaired) : 0;
  return kLaunch + start + pairing + waves * tile + refills + restarts * kColdStart;
}

std::vector<GemmPlan> ranked_plans(const Target& target, const GemmProblem& problem) {
  std::vector<std::pair<double, GemmPlan>> timed;
  for (const Tile& tile : tiles_for(problem.fetch)) {
    if (problem.sum_sets > 1 && (tile.rows > 128 || tile.columns * tile.resident_blocks > 128)) continue;
    for (const int split : kSplits) {
      const bool can_split = target.has_clusters() && problem.fetch != Fetch::kElements && tile.resident_blocks > 1;
      if (split > 1 && !can_split) break;
      for (const int resident_blocks : {tile.resident_blocks, 1}) {
        const auto plan = with_stages(target, problem, {tile.rows, tile.columns, split, 0, resident_blocks});
        if (!plan) continue;
        timed.emplace_back(expected_microseconds(target, problem, *plan), *plan);
        if (plan->is_persistent || resident_blocks == 1) break;
      }
    }
  }
  std::ranges::stable_sort(timed, {}, &std::pair<double, GemmPlan>::first);
  std::vector<GemmPlan> plans;
  for (const auto& entry : timed) plans.push_back(entry.second);
  return plans;
}

}  // namespace camshaft::cuda
