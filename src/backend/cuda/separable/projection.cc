#include "backend/cuda/separable/projection.h"

#include "backend/cuda/loop_function.h"
#include "backend/cuda/scalar_code.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

/// Every tile reads all of the projection's weights.
constexpr int kMaxProjected = 512;

}  // namespace

std::optional<DenseLayer> match_projection(const Compilation& compilation, const Loop& loop, const Dim& channels,
                                           std::vector<StepId> steps) {
  const std::optional<StepId> next = follower(compilation, loop);
  std::optional<DenseLayer> layer = next ? as_dense_layer(compilation, *next) : std::nullopt;
  if (!layer) return std::nullopt;
  const View& rows = layer->input;
  const int64_t filters = layer->weights.shape[0];
  steps.push_back(*next);
  if (sole_result(compilation, loop) != rows.buffer || !fills_temporary(compilation, rows, rows.shape) ||
      rows.shape[1] != channels || !is_half(compilation.buffer(rows.buffer).dtype) ||
      reads_from(layer->epilogue, rows.buffer) || filters == 0 || filters > kMaxProjected ||
      !can_run_together(compilation, steps)) {
    return std::nullopt;
  }
  return layer;
}

std::string tile_sizes(DType operands, const std::array<int64_t, 3>& image, const Tiling& tiling, int threads) {
  return format(R"(using T = {};
static constexpr int kOutputHeight = {}, kOutputWidth = {}, kChannels = {}, kThreads = {};
static constexpr int kTileHeight = {}, kTileWidth = {}, kSlice = {}, kStrip = {}, kTeams = {}, kTeamThreads = {};
)",
                storage_type(operands), image[0], image[1], image[2], threads, tiling.height, tiling.width,
                tiling.slice, tiling.strip, tiling.teams, tiling.team_threads);
}

std::string declare_projection(KernelSource& source, const std::optional<DenseLayer>& layer, const Tiling& tiling) {
  if (!layer) return "separable::NoTail tail;\n";
  const DType dtype = source.compilation().buffer(layer->input.buffer).dtype;
  const std::string epilogue = define_loop_function(source, layer->epilogue, {.width = 4});
  return format("separable::Projection<Sizes, {}, {}, {}> tail(a, tile, {});\n", layer->weights.shape[0], epilogue,
                tiling.team_bytes, source.weights(source.compilation().weights.dense(layer->weights, dtype), dtype));
}

}  // namespace camshaft::cuda
