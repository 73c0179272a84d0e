#include "backend/cuda/separable/tiling.h"

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "base/memory.h"

namespace camshaft::cuda {
namespace {

constexpr int kMaxThreads = 384;
constexpr int kExciteThreads = 256;
constexpr double kLaunchMicroseconds = 0.5;
constexpr double kCyclesPerMicrosecond = 1080;
constexpr int kMaxTeams = 8;
constexpr int kMaxClusterBlocks = 8;
constexpr int kBarrierBytes = 16;
constexpr int kStaticSharedBytes = 16 * 1024;
/// From the second-level cache to one multiprocessor.
constexpr int kBytesPerCycle = 48;
constexpr int kMaxGatesPerThread = 12;
constexpr int kMaxTileSide = 32;
constexpr size_t kCandidates = 8;
/// These bound the registers and the length of the unrolled code.
constexpr int kMaxOperandLoads = 16;
constexpr int kMaxRounds = 5;
constexpr int kMaxPixelsPerThread = 8;

/// Sides that cut `size` into nearly equal parts.
std::vector<int> even_sides(int64_t size, int multiple) {
  std::vector<int> sides;
  for (int side = multiple; side <= kMaxTileSide; side += multiple) {
    if (round_up<int64_t>(divide_up(size, divide_up<int64_t>(size, side)), multiple) == side) sides.push_back(side);
  }
  return sides;
}

/// How often a thread goes through each phase.
struct Work {
  int64_t cells = 0;
  int64_t steps = 0;
  int64_t rounds = 0;
  int64_t passes = 0;
  int64_t products = 0;
  int64_t sums = 0;
};

/// As `Projection` in device/projection.cuh lays out its work and memory.
void add_projection(int64_t filters, int64_t warps, Tiling& tiling, Work& work) {
  if (filters == 0) return;
  const int64_t pixels = tiling.height * tiling.width;
  const int64_t panels = divide_up<int64_t>(filters, 16);
  const int64_t owned = divide_up<int64_t>(divide_up<int64_t>(pixels, 8) * panels, tiling.ranks);
  work.products = divide_up(divide_up<int64_t>(pixels, 16) * panels, warps);
  work.sums = divide_up(owned, warps);
  tiling.shared_bytes +=
      static_cast<int>(panels * tiling.teams * 1024 + round_up<int64_t>(pixels, 16) * (tiling.teams | 1) * 64 +
                       tiling.ranks * owned * 512 + kBarrierBytes);
}

/// Also completes the tiling.
Work work_of(const TilingProblem& problem, Tiling& tiling) {
  const WindowGeometry& geometry = problem.geometry;
  const int64_t stride = geometry.strides[0];
  const int64_t pixels = tiling.height * tiling.width;
  Work work = {
      .cells = ((tiling.height - 1) * stride + geometry.kernel[0]) * ((tiling.width - 1) * stride + geometry.kernel[1]),
      .steps = divide_up<int64_t>(problem.depth, 32)};
  work.rounds = divide_up<int64_t>(
      work.cells, problem.depth > 0 ? tiling.team_threads / 2 : tiling.team_threads * 8 / tiling.slice);
  work.passes = divide_up<int64_t>(pixels / tiling.strip * tiling.slice / 2, tiling.team_threads);
  tiling.ranks = static_cast<int>(divide_up<int64_t>(geometry.groups, tiling.slice * tiling.teams));
  tiling.blocks_per_image = divide_up<int64_t>(geometry.output[0].value(), tiling.height) *
                            divide_up<int64_t>(geometry.output[1].value(), tiling.width) * tiling.ranks;
  tiling.team_bytes =
      static_cast<int>(2 * tiling.teams * (work.cells * (tiling.slice + 8) + work.steps * 32 * tiling.slice));
  tiling.shared_bytes = tiling.team_bytes;
  add_projection(problem.projected, tiling.teams * tiling.team_threads / 32, tiling, work);
  return work;
}

bool projection_fits(int64_t filters, const Target& target, const Tiling& tiling, const Work& work) {
  const int most_ranks = target.has_clusters() ? kMaxClusterBlocks : 1;
  return filters == 0 || (work.products <= kMaxRounds && work.sums <= kMaxRounds && tiling.ranks <= most_ranks &&
                          tiling.shared_bytes + kStaticSharedBytes <= target.shared_bytes);
}

/// The cycles of a whole kernel, from what each block does.
struct BlockCost {
  int64_t warps = 8;
  /// Of one thread, without the projection's.
  int64_t instructions = 0;
  int64_t input_bytes = 0;
  int64_t weight_bytes = 0;

  int64_t cycles(int64_t batch, const Target& target, const Tiling& tiling, const Work& work) const {
    const int64_t projecting = work.products * (40 + 16 * tiling.teams) + work.sums * (30 + 5 * tiling.ranks);
    // Four schedulers issue an instruction per cycle, and one warp can use only about every third cycle.
    const int64_t issuing = (instructions + projecting) * std::max<int64_t>(warps, 10) / 4;
    const int64_t blocks = batch * tiling.blocks_per_image;
    // Much of the weights' transfer hides behind the kernel before, if there is room beside that one.
    const bool has_room = weight_bytes <= 64 * 1024 || 2 * blocks <= target.multiprocessors;
    const int64_t loading = (input_bytes + (has_room ? weight_bytes / 2 : weight_bytes * 5 / 4)) / kBytesPerCycle;
    // Clusters leave some multiprocessors unused.
    const int usable = target.multiprocessors * (work.products > 0 && tiling.ranks > 2 ? 27 : 32) / 32;
    const int64_t waves = std::max<int64_t>(1, divide_up<int64_t>(blocks, usable));
    // A block that is alone on its multiprocessor leaves it idle while it waits for memory.
    const int64_t waiting = waves > 2 && (warps > 8 || 2 * tiling.shared_bytes > target.shared_bytes) ? 1500 : 500;
    return waves * (issuing + loading + waiting);
  }
};

bool fits(const TilingProblem& problem, const Target& target, const Tiling& tiling, const Work& work) {
  return work.rounds <= kMaxRounds && 2 * work.rounds * work.steps <= kMaxOperandLoads &&
         work.passes * tiling.strip <= kMaxPixelsPerThread && projection_fits(problem.projected, target, tiling, work);
}

/// Roughly.
int64_t cycles_of(const TilingProblem& problem, const Target& target, const Tiling& tiling, const Work& work) {
  const WindowGeometry& geometry = problem.geometry;
  const int64_t span = (tiling.strip - 1) * geometry.strides[0] + geometry.kernel[1];
  const int64_t fill = work.rounds * (problem.depth > 0 ? 40 + work.steps * (4 + tiling.slice) + 4 * tiling.slice : 20);
  const int64_t sum = work.passes * (20 + 3 * geometry.kernel[0] * span + tiling.strip * (2 * geometry.taps() + 25));
  const int64_t channels = tiling.slice * tiling.teams;
  const BlockCost cost = {.warps = tiling.teams * tiling.team_threads / 32,
                          .instructions = 100 + fill + sum,
                          .input_bytes = 2 * work.cells * (problem.depth > 0 ? problem.depth : channels),
                          .weight_bytes = 2 * channels * (problem.depth + problem.projected)};
  const int64_t share_bytes = 4 * tiling.blocks_per_image * problem.squeezed;
  return cost.cycles(problem.batch, target, tiling, work) + share_bytes / kBytesPerCycle;
}

int64_t gates_per_thread(const ExciteProblem& problem, int teams) {
  const auto quad_lanes = static_cast<int64_t>(std::bit_ceil<uint64_t>(divide_up<int64_t>(problem.squeezed, 4)));
  return divide_up<int64_t>(32 * teams * quad_lanes, kExciteThreads);
}

Work work_of(const ExciteProblem& problem, Tiling& tiling) {
  const int64_t channels = 32 * tiling.teams;
  tiling.ranks = static_cast<int>(divide_up(problem.channels, channels));
  tiling.blocks_per_image = divide_up<int64_t>(problem.pixels, tiling.width) * tiling.ranks;
  tiling.shared_bytes = 0;
  Work work = {.passes = divide_up<int64_t>(tiling.width * channels, 8 * kExciteThreads)};
  add_projection(problem.projected, kExciteThreads / 32, tiling, work);
  return work;
}

int64_t cycles_of(const ExciteProblem& problem, const Target& target, const Tiling& tiling, const Work& work) {
  const int64_t channels = 32 * tiling.teams;
  const BlockCost cost = {.instructions = 250 + 25 * gates_per_thread(problem, tiling.teams) + 60 * work.passes,
                          .input_bytes = 2 * channels * tiling.width,
                          .weight_bytes = channels * (4 * problem.squeezed + 2 * problem.projected)};
  return cost.cycles(problem.batch, target, tiling, work);
}

template <class Problem>
double microseconds_of(const Problem& problem, const Target& target, Tiling& tiling) {
  const Work work = work_of(problem, tiling);
  return kLaunchMicroseconds + static_cast<double>(cycles_of(problem, target, tiling, work)) / kCyclesPerMicrosecond;
}

/// The ways of forming a block, with the tile left open.
std::vector<Tiling> block_shapes(const TilingProblem& problem) {
  if (problem.projected == 0) return {{.slice = 16}, {.slice = 32}};
  std::vector<Tiling> shapes;
  for (int teams = 1; teams <= std::min<int64_t>(kMaxTeams, divide_up<int64_t>(problem.geometry.groups, 32)); ++teams) {
    for (const int threads : {32, 64, 96, 128, 256}) {
      if (teams * threads <= kMaxThreads) shapes.push_back({.slice = 32, .teams = teams, .team_threads = threads});
    }
  }
  return shapes;
}

}  // namespace

std::vector<Tiling> promising_tilings(const TilingProblem& problem, const Target& target) {
  std::multimap<int64_t, Tiling> by_cost;
  for (Tiling tiling : block_shapes(problem)) {
    for (const int strip : {1, 2, 4, 7}) {
      for (const int height : even_sides(problem.geometry.output[0].value(), 1)) {
        for (const int width : even_sides(problem.geometry.output[1].value(), strip)) {
          std::tie(tiling.strip, tiling.height, tiling.width) = std::tuple(strip, height, width);
          const Work work = work_of(problem, tiling);
          if (fits(problem, target, tiling, work)) by_cost.emplace(cycles_of(problem, target, tiling, work), tiling);
        }
      }
    }
  }
  std::vector<Tiling> chosen;
  for (const auto& [cost, tiling] : by_cost) {
    const bool is_new = std::ranges::none_of(chosen, [&, &tiling = tiling](const Tiling& other) {
      return other.blocks_per_image == tiling.blocks_per_image && other.slice == tiling.slice &&
             other.teams == tiling.teams;
    });
    if (is_new && chosen.size() < kCandidates) chosen.push_back(tiling);
  }
  return chosen;
}

double expected_microseconds(const TilingProblem& problem, const Target& target, Tiling tiling) {
  return microseconds_of(problem, target, tiling);
}

double expected_microseconds(const ExciteProblem& problem, const Target& target, Tiling tiling) {
  return microseconds_of(problem, target, tiling);
}

std::optional<Tiling> excite_tiling(const ExciteProblem& problem, const Target& target) {
  std::multimap<int64_t, Tiling> by_cost;
  for (int teams = 1; teams <= std::min<int64_t>(kMaxTeams, divide_up<int64_t>(problem.channels, 32)); ++teams) {
    if (gates_per_thread(problem, teams) > kMaxGatesPerThread && teams > 1) break;
    for (int width = 8; width * 32 * teams <= 8 * kExciteThreads * kMaxRounds; width += 8) {
      Tiling tiling = {.width = width, .slice = 32, .teams = teams};
      const Work work = work_of(problem, tiling);
      if (projection_fits(problem.projected, target, tiling, work))
        by_cost.emplace(cycles_of(problem, target, tiling, work), tiling);
    }
  }
  return by_cost.empty() ? std::nullopt : std::optional(by_cost.begin()->second);
}

}  // namespace camshaft::cuda
