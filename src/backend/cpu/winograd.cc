#include <algorithm>
#include <numeric>
#include <utility>

#include "backend/cpu/conv.h"
#include "backend/cpu/product.h"
#include "backend/cpu/winograd_math.h"

namespace camshaft::cpu {
namespace {

// Enough tiles to hide the fetching of transformed filters. Images with fewer use the filters as they are.
constexpr int64_t kBlockTiles = 25;
constexpr int64_t kLeastSharedTiles = 8;
// With fewer channels, the transforms cost what the products save.
constexpr int64_t kLeastChannels = 16;

struct TilePosition {
  int64_t image;
  int64_t row;
  int64_t column;
};

int64_t tiles_along(int64_t outputs) { return divide_up(outputs, kWinogradOutputs); }

TilePosition position_of(const Images& images, int64_t tile) {
  const int64_t across = tiles_along(images.x.output);
  const int64_t down = tiles_along(images.y.output);
  return {tile / across / down, tile / across % down * kWinogradOutputs, tile % across * kWinogradOutputs};
}

class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(const Step& step, const View& input, const Filters& filters, bool transforms_ahead,
                 Compilation& compilation)
      : geometry_(step, input, compilation.context().sizes),
        writer_(step, compilation.context()),
        math_(choose_winograd()),
        gemm_(compilation.float_gemm()),
        transforms_ahead_(transforms_ahead),
        depth_(filters.depth()) {
    if (!transforms_ahead) gemm_.panel_width = gemm_.lanes;
    packed_ = &compilation.pack(filters, gemm_, transforms_ahead ? math_.transform_filters : math_.interleave_filters);
  }

  void run(const Frame& frame) const override {
    const Images images = geometry_.images(frame);
    const Destination destination = writer_.destination(frame);
    const int64_t tiles = images.count * tiles_along(images.y.output) * tiles_along(images.x.output);
    if (tiles == 0) return;
    ThreadPool& pool = pool_of(frame);
    const int64_t unit = transforms_ahead_ ? 1 : math_.tile_group;
    const int64_t units = divide_up(tiles, unit);
    int64_t blocks = divide_up(units, kBlockTiles / unit);
    // Threads that keep to their own tiles transform each only once, but all read all the filters.
    if (blocks > 1 || tiles >= kLeastSharedTiles * pool.size())
      blocks = std::min(round_up<int64_t>(blocks, pool.size()), units);
    const int64_t panels = packed_->panels.count();
    const int64_t shares = std::min(pool.size() / std::gcd<int64_t>(blocks, pool.size()), panels);
    const Scratch scratch = queue_of(frame).scratch(workspace(nullptr, divide_up(units, blocks) * unit).bytes);
    pool.parallel_for(blocks * shares, [&](int64_t task, int thread) {
      const int64_t block = task / shares;
      const int64_t first = units * block / blocks * unit;
      const int64_t padded = units * (block + 1) / blocks * unit - first;
      const Block work{images, first, std::min(padded, tiles - first), padded, workspace(scratch.of(thread), padded)};
      const int64_t first_panel = panels * (task % shares) / shares;
      const bool is_last = task + 1 == blocks * shares * (thread + 1) / pool.size();
      const Upcoming following = following_weights(*packed_, shares > 1 ? thread : 0, pool.size());
      run_panels(frame, work, destination, first_panel, panels * (task % shares + 1) / shares,
                 is_last && following.data != nullptr ? following.data : packed_->of(packed_->panels[first_panel]));
    });
  }

 private:
  struct Workspace {
    Spectra inputs;
    Spectra sums;
    float* zeros = nullptr;
    /// One tile of results for an epilogue.
    float* results = nullptr;
    size_t bytes = 0;
  };

  struct Block {
    const Images& images;
    int64_t first_tile;
    int64_t tiles;
    int64_t padded_tiles;
    Workspace memory;
  };

  Workspace workspace(float* start, int64_t tiles) const {
    int64_t used = 0;
    const auto take = [&](int64_t floats) {
      used += floats;
      return start == nullptr ? nullptr : start + used - floats;
    };
    const auto take_spectra = [&](int64_t width) -> Spectra {
      const int64_t lanes = gemm_.lanes;
      if (!transforms_ahead_) {
        return {take(kWinogradPoints * tiles * width), kWinogradPoints * lanes, lanes, tiles * kWinogradPoints * lanes};
      }
      // An odd number of vectors spreads a tile's points over the cache's sets.
      const int64_t point_stride = (tiles * width / lanes | 1) * lanes;
      return {take(kWinogradPoints * point_stride), width, point_stride, lanes};
    };
    const int64_t width = round_up(depth_, gemm_.lanes);
    Workspace memory{take_spectra(width), take_spectra(gemm_.panel_width), take(width),
                     take(kWinogradOutputs * kWinogradOutputs * gemm_.panel_width)};
    memory.bytes = used * sizeof(float);
    return memory;
  }

  void run_panels(const Frame& frame, const Block& block, const Destination& destination, int64_t first, int64_t end,
                  const float* following) const {
    std::fill_n(block.memory.zeros, depth_, 0.0F);
    int64_t transformed_group = -1;
    for (int64_t position = first; position < end; ++position) {
      const Panel panel = packed_->panels[position];
      if (std::exchange(transformed_group, panel.group) != panel.group) transform_inputs(block, panel.group);
      multiply(block, panel, position + 1 < end ? packed_->of(packed_->panels[position + 1]) : following);
      for (int64_t tile = 0; tile < block.tiles; ++tile) write_tile(frame, block, tile, panel, destination);
    }
  }

  void transform_inputs(const Block& block, int64_t group) const {
    const Images& images = block.images;
    WinogradPixels pixels;
    for (int64_t tile = 0; tile < block.padded_tiles; ++tile) {
      const auto [image, row, column] = position_of(images, block.first_tile + tile);
      const int64_t left = images.x.start(column);
      for (int64_t i = 0; i < kWinogradInputs; ++i) {
        const int64_t y = images.y.start(row) + i;
        const float** line = &pixels[i * kWinogradInputs];
        std::fill_n(line, kWinogradInputs, block.memory.zeros);
        if (tile >= block.tiles || !images.y.contains(y)) continue;
        const float* first = images.at(image, y, 0) + group * depth_;
        for (int64_t j = 0; j < kWinogradInputs; ++j) {
          if (images.x.contains(left + j)) line[j] = first + (left + j) * images.pixels.stride;
        }
      }
      math_.transform_input(pixels, depth_, block.memory.inputs.from_tile(tile));
    }
  }

  void multiply(const Block& block, const Panel& panel, const float* upcoming) const {
    const Spectra& inputs = block.memory.inputs;
    const Spectra& sums = block.memory.sums;
    const float* filters = packed_->of(panel);
    if (!transforms_ahead_) {
      return math_.multiply_untransformed(inputs, block.padded_tiles, depth_, filters, upcoming, sums.data);
    }
    const int64_t floats = depth_ * panel.width;
    for (int64_t point = 0; point < kWinogradPoints; ++point, filters += floats) {
      multiply_in_parts(gemm_,
                        {.left = {.data = inputs.data + point * inputs.point_stride, .stride = inputs.tile_stride},
                         .right = {filters, panel.width},
                         .rows = block.tiles,
                         .columns = panel.width,
                         .depth = depth_},
                        {point + 1 < kWinogradPoints ? filters + floats : upcoming, floats},
                        {.output = {sums.data + point * sums.point_stride, sums.tile_stride}});
    }
  }

  void write_tile(const Frame& frame, const Block& block, int64_t tile, const Panel& panel,
                  const Destination& destination) const {
    const Images& images = block.images;
    const auto [image, row, column] = position_of(images, block.first_tile + tile);
    const int64_t height = std::min(kWinogradOutputs, images.y.output - row);
    const int64_t width = std::min(kWinogradOutputs, images.x.output - column);
    const int64_t pixel = (image * images.y.output + row) * images.x.output + column;
    const Spectra sums = block.memory.sums.from_tile(tile);
    if (writer_.is_direct()) {
      return math_.transform_output(sums, panel.columns, height, width, images.x.output,
                                    destination.at(pixel, panel.first_column));
    }
    const Rows<float> results{block.memory.results, panel.width};
    math_.transform_output(sums, panel.columns, height, width, width, {.output = results});
    for (int64_t i = 0; i < height; ++i) {
      writer_.store(frame, {results.at(i * width, 0).data, results.stride, pixel + i * images.x.output, width,
                            panel.first_column, panel.columns});
    }
  }

  ConvGeometry geometry_;
  ResultWriter writer_;
  Winograd math_;
  Gemm gemm_;
  bool transforms_ahead_;
  int64_t depth_;
  const PackedWeights* packed_ = nullptr;
};

}  // namespace

bool try_add_winograd(const Step& step, const Filters& filters, Compilation& compilation) {
  const Attributes& attributes = step.node->attributes;
  const Sizes ones = {1, 1};
  if (filters.shape[1] != 3 || filters.shape[2] != 3 || attributes.integers("strides") != ones ||
      attributes.integers("dilations") != ones ||
      std::min(filters.depth(), filters.shape[0] / filters.packed_groups()) < kLeastChannels) {
    return false;
  }
  const auto typical = [&](int axis) {
    return std::clamp<int64_t>(attributes.dims("output")[axis].hint(), 1, 1 << 20);
  };
  const int64_t tiles = tiles_along(typical(0)) * tiles_along(typical(1));
  const bool transforms_ahead = tiles > kBlockTiles;
  // Products per tile and point, counting the transform of filters as two more tiles for each group of them.
  const int64_t group = choose_winograd().tile_group;
  const int64_t products = transforms_ahead ? tiles : divide_up(tiles, group) * (group + 2);
  const int64_t direct =
      typical(0) * typical(1) * filters.taps() / compilation.gemm_for(step, filters.depth()).depth_per_float();
  if (products * kWinogradPoints * 5 > direct * 4) return false;
  const View input = compilation.left_operand(step, step.inputs[0], compilation.float_gemm());
  compilation.add(std::make_unique<WinogradKernel>(step, input, filters, transforms_ahead, compilation), {{&step}},
                  {{input}});
  return true;
}

}  // namespace camshaft::cpu
