// How a depthwise block (device/depthwise_block.cuh) is cut into tiles.
#pragma once

#include <vector>

#include "backend/cuda/window_geometry.h"

namespace camshaft::cuda {

struct Tiling {
  /// Output pixels and channels of one team.
  int height = 1;
  int width = 1;
  int slice = 16;
  /// Neighbouring pixels that one thread sums at once.
  int strip = 1;
  int teams = 1;
  int team_threads = 256;

  // These follow from the above.
  /// Blocks that share a tile.
  int ranks = 1;
  int64_t blocks_per_image = 0;
  /// Shared memory of all the teams, and with that of the projection.
  int team_bytes = 0;
  int shared_bytes = 0;
};

struct TilingProblem {
  /// With constant sizes but for the batch.
  WindowGeometry geometry;
  /// The number of images to be fast for.
  int64_t batch = 1;
  /// Of the dense product in front, or 0.
  int64_t depth = 0;
  /// The width of the squeeze layer behind, or 0.
  int64_t squeezed = 0;
  /// The width of the dense layer behind, or 0.
  int64_t projected = 0;
};

/// A few that fit, the one estimated to be fastest first.
std::vector<Tiling> promising_tilings(const TilingProblem& problem, const Target& target);
double expected_microseconds(const TilingProblem& problem, const Target& target, Tiling tiling);

/// The second kernel of squeeze and excite, whose tiles are runs of pixels.
struct ExciteProblem {
  int64_t batch = 1;
  int64_t pixels = 0;
  int64_t channels = 0;
  int64_t squeezed = 0;
  int64_t projected = 0;
};

/// There is always one if nothing is projected.
std::optional<Tiling> excite_tiling(const ExciteProblem& problem, const Target& target);
double expected_microseconds(const ExciteProblem& problem, const Target& target, Tiling tiling);

}  // namespace camshaft::cuda
