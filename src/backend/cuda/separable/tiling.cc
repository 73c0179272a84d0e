#include "backend/cuda/separable/tiling.h"

#include <algorithm>
#include <map>

#include "base/memory.h"

namespace camshaft::cuda {
namespace {

constexpr int kThreads = 256;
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

/// Completes the tiling and gives its rough cost in cycles, unless it does not fit.
std::optional<int64_t> estimate(const TilingProblem& problem, const Target& target, Tiling& tiling) {
  const WindowGeometry& geometry = problem.geometry;
  const int64_t stride = geometry.strides[0];
  const int64_t cells =
      ((tiling.height - 1) * stride + geometry.kernel[0]) * ((tiling.width - 1) * stride + geometry.kernel[1]);
  const int64_t steps = divide_up<int64_t>(problem.depth, 32);
  const int64_t rounds = divide_up<int64_t>(cells, problem.depth > 0 ? kThreads / 2 : kThreads * 8 / tiling.slice);
  const int64_t passes = divide_up(tiling.height * tiling.width / tiling.strip * tiling.slice / 2, kThreads);
  if (rounds > kMaxRounds || 2 * rounds * steps > kMaxOperandLoads || passes * tiling.strip > kMaxPixelsPerThread)
    return std::nullopt;
  tiling.blocks_per_image = divide_up<int64_t>(geometry.output[0].value(), tiling.height) *
                            divide_up<int64_t>(geometry.output[1].value(), tiling.width) *
                            divide_up<int64_t>(geometry.filters.value(), tiling.slice);
  tiling.shared_bytes = static_cast<int>(2 * (cells * (tiling.slice + 8) + steps * 32 * tiling.slice));

  // Instructions of one thread. Two warps take turns on each scheduler.
  const int64_t fill = problem.depth > 0 ? rounds * (40 + steps * (4 + tiling.slice) + 4 * tiling.slice) : rounds * 20;
  const int64_t span = (tiling.strip - 1) * stride + geometry.kernel[1];
  const int64_t sum = passes * (20 + 3 * geometry.kernel[0] * span + tiling.strip * (2 * geometry.taps() + 25));
  constexpr int kSetup = 100;
  constexpr int kBytesPerCycle = 48;
  const int64_t loading = 2 * cells * std::max<int64_t>(problem.depth, tiling.slice) / kBytesPerCycle;
  const int64_t waves = divide_up<int64_t>(geometry.batch().hint() * tiling.blocks_per_image, target.multiprocessors);
  const int64_t adding_shares = 4 * tiling.blocks_per_image * problem.squeezed / kBytesPerCycle;
  return std::max<int64_t>(waves, 1) * (2 * (kSetup + fill + sum) + loading) + adding_shares;
}

}  // namespace

std::vector<Tiling> promising_tilings(const TilingProblem& problem, const Target& target) {
  std::multimap<int64_t, Tiling> by_cost;
  for (const int slice : {16, 32}) {
    for (const int strip : {1, 2, 4, 7}) {
      for (const int height : even_sides(problem.geometry.output[0].value(), 1)) {
        for (const int width : even_sides(problem.geometry.output[1].value(), strip)) {
          Tiling tiling = {.height = height, .width = width, .slice = slice, .strip = strip};
          if (const std::optional<int64_t> cost = estimate(problem, target, tiling)) by_cost.emplace(*cost, tiling);
        }
      }
    }
  }
  std::vector<Tiling> chosen;
  for (const auto& [cost, tiling] : by_cost) {
    const bool is_new = std::ranges::none_of(chosen, [&, &tiling = tiling](const Tiling& other) {
      return other.blocks_per_image == tiling.blocks_per_image && other.slice == tiling.slice;
    });
    if (is_new && chosen.size() < kCandidates) chosen.push_back(tiling);
  }
  return chosen;
}

}  // namespace camshaft::cuda
