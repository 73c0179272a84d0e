#include <algorithm>
#include <numeric>
#include <utility>

#include "backend/cpu/conv.h"
#include "backend/cpu/product.h"
#include "backend/cpu/winograd_math.h"

namespace camshaft::cpu {
namespace {

// Enough tiles to hide the fetching or transforming of filters.
constexpr int64_t kBlockTiles = 42;
// With fewer in an image, transformed filters would take longer to fetch than to make.
constexpr int64_t kLeastTilesAhead = 26;
// With fewer channels, the transforms cost what the products save.
constexpr int64_t kLeastChannels = 16;
// Larger filters would not stay in the cache once they are transformed.
constexpr int64_t kMostWeightsAhead = 9 * 256 * 256;
constexpr int64_t kTilePixels = kWinogradOutputs * kWinogradOutputs;

/// A tile's outputs lie one dilation apart, so that many tiles interleave.
int64_t tiles_along(int64_t outputs, int64_t dilation) {
  const int64_t period = kWinogradOutputs * dilation;
  return outputs / period * dilation + std::min(outputs % period, dilation);
}

/// A tile's outputs along one axis.
struct TileSide {
  int64_t first = 0;
  int64_t count = 0;
};

TileSide side_of(const ConvAxis& axis, int64_t index) {
  const int64_t first = index + index / axis.dilation * axis.dilation * (kWinogradOutputs - 1);
  return {first, std::min(kWinogradOutputs, divide_up(axis.output - first, axis.dilation))};
}

/// In one image.
int64_t typical_tiles(const Step& step) {
  const ConvAxis y = typical_axis(step, 0);
  const ConvAxis x = typical_axis(step, 1);
  return tiles_along(y.output, y.dilation) * tiles_along(x.output, x.dilation);
}

struct Tile {
  int64_t image = 0;
  TileSide y;
  TileSide x;
};

WinogradPixels pixels_of(const Images& images, const Tile& tile, int64_t channel, const float* zeros) {
  WinogradPixels pixels;
  for (int64_t i = 0; i < kWinogradInputs; ++i) {
    const int64_t y = images.y.start(tile.y.first) + i * images.y.dilation;
    const float** line = &pixels[i * kWinogradInputs];
    std::fill_n(line, kWinogradInputs, zeros);
    if (!images.y.contains(y)) continue;
    const float* first = images.at(tile.image, y, 0) + channel;
    for (int64_t j = 0, x = images.x.start(tile.x.first); j < kWinogradInputs; ++j, x += images.x.dilation) {
      if (images.x.contains(x)) line[j] = first + x * images.pixels.stride;
    }
  }
  return pixels;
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
    if (!transforms_ahead) gemm_.panel_width = kWinogradPanelVectors * gemm_.lanes;
    packed_ = &compilation.pack(filters, gemm_, transforms_ahead ? math_.transform_filters : math_.interleave_filters);
  }

  void run(const Frame& frame) const override {
    const Images images = geometry_.images(frame);
    const Destination destination = writer_.destination(frame);
    const int64_t across = tiles_along(images.x.output, images.x.dilation);
    const int64_t down = tiles_along(images.y.output, images.y.dilation);
    const int64_t tiles = images.count * down * across;
    if (tiles == 0) return;
    ThreadPool& pool = pool_of(frame);
    const int64_t blocks = count_blocks(tiles, pool.size());
    const int64_t panels = packed_->panels.count();
    const int64_t shares = std::min(pool.size() / std::gcd<int64_t>(blocks, pool.size()), panels);
    const Scratch scratch = queue_of(frame).scratch(workspace(nullptr, divide_up(tiles, blocks)).bytes);
    pool.parallel_for(blocks * shares, [&](int64_t task, int thread) {
      const int64_t first = tiles * (task / shares) / blocks;
      const int64_t count = tiles * (task / shares + 1) / blocks - first;
      const Block block{frame, images, destination, count, workspace(scratch.of(thread), count)};
      for (int64_t i = first; i < first + count; ++i) {
        block.memory.tiles[i - first] = {i / across / down, side_of(images.y, i / across % down),
                                         side_of(images.x, i % across)};
      }
      const int64_t first_panel = panels * (task % shares) / shares;
      const bool is_last = task + 1 == blocks * shares * (thread + 1) / pool.size();
      const Upcoming following = following_weights(*packed_, shares > 1 ? thread : 0, pool.size());
      run_panels(block, first_panel, panels * (task % shares + 1) / shares,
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
    Tile* tiles = nullptr;
    size_t bytes = 0;
  };

  struct Block {
    const Frame& frame;
    const Images& images;
    const Destination& destination;
    int64_t tiles;
    Workspace memory;
  };

  /// Threads that keep to their own tiles transform each only once, but all read all the filters.
  int64_t count_blocks(int64_t tiles, int64_t threads) const {
    const int64_t blocks = divide_up(tiles, kBlockTiles);
    const int64_t panels = packed_->panels.count();
    const bool has_even_shares = panels % threads == 0 || panels > 4 * threads;
    if (blocks < threads && has_even_shares && packed_->panels.total_width() >= 4 * tiles) return blocks;
    return std::min(round_up(blocks, threads), tiles);
  }

  Workspace workspace(float* start, int64_t tiles) const {
    int64_t used = 0;
    const auto take = [&](int64_t floats) {
      used += floats;
      return start == nullptr ? nullptr : start + used - floats;
    };
    const int64_t lanes = gemm_.lanes;
    const auto take_spectra = [&](int64_t width) -> Spectra {
      if (!transforms_ahead_) {
        return {take(kWinogradPoints * tiles * width), kWinogradPoints * lanes, lanes, tiles * kWinogradPoints * lanes};
      }
      // An odd number of vectors spreads a tile's points over the cache's sets.
      const int64_t point_stride = (tiles * width / lanes | 1) * lanes;
      return {take(kWinogradPoints * point_stride), width, point_stride, lanes};
    };
    const int64_t width = round_up(depth_, lanes);
    Workspace memory{take_spectra(width), take_spectra(gemm_.panel_width), take(width),
                     take(kTilePixels * gemm_.panel_width),
                     reinterpret_cast<Tile*>(take(tiles * sizeof(Tile) / sizeof(float)))};
    memory.bytes = used * sizeof(float);
    return memory;
  }

  void run_panels(const Block& block, int64_t first, int64_t end, const float* following) const {
    const Workspace& memory = block.memory;
    std::fill_n(memory.zeros, depth_, 0.0F);
    int64_t transformed_group = -1;
    for (int64_t position = first; position < end; ++position) {
      const Panel panel = packed_->panels[position];
      for (int64_t i = 0; i < block.tiles && panel.group != transformed_group; ++i) {
        math_.transform_input(pixels_of(block.images, memory.tiles[i], panel.group * depth_, memory.zeros), depth_,
                              memory.inputs.from_tile(i));
      }
      transformed_group = panel.group;
      const Spectra sums =
          multiply(block, panel, position + 1 < end ? packed_->of(packed_->panels[position + 1]) : following);
      for (int64_t i = 0; i < block.tiles; ++i) {
        if (i + 1 < block.tiles) prefetch_tile(block, memory.tiles[i + 1], panel);
        write_tile(block, memory.tiles[i], panel, sums.from_tile(i));
      }
    }
  }

  Spectra multiply(const Block& block, const Panel& panel, const float* upcoming) const {
    const Spectra& inputs = block.memory.inputs;
    const Spectra& sums = block.memory.sums;
    const float* filters = packed_->of(panel);
    if (!transforms_ahead_) {
      math_.multiply_untransformed(inputs, block.tiles, depth_, {filters, panel.width}, upcoming, sums.data);
      return {sums.data, kWinogradPoints * panel.width, panel.width, gemm_.lanes};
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
    return sums;
  }

  static void prefetch_tile(const Block& block, const Tile& tile, const Panel& panel) {
    const auto& [pixels, count, y, x] = block.images;
    for (int64_t i = 0; i < tile.y.count; ++i) {
      const int64_t pixel = (tile.image * y.output + tile.y.first + i * y.dilation) * x.output + tile.x.first;
      const Destination row = block.destination.at(pixel, panel.first_column).thinned(x.dilation);
      row.output.prefetch(tile.x.count, panel.columns);
      row.residual.prefetch(tile.x.count, panel.columns);
    }
  }

  void write_tile(const Block& block, const Tile& tile, const Panel& panel, const Spectra& sums) const {
    const auto& [pixels, count, y, x] = block.images;
    const int64_t first = (tile.image * y.output + tile.y.first) * x.output + tile.x.first;
    const Rows<float> results{block.memory.results, panel.width};
    const int64_t row_pixels = x.output * y.dilation;
    const bool is_right =
        writer_.is_direct()
            ? math_.transform_output(sums, panel.columns, tile.y.count, tile.x.count, row_pixels / x.dilation,
                                     block.destination.at(first, panel.first_column).thinned(x.dilation))
            : math_.transform_output(sums, panel.columns, tile.y.count, tile.x.count, kWinogradOutputs,
                                     {.output = results});
    if (is_right && writer_.is_direct()) return;
    if (!is_right) convolve_directly(block, tile, panel, results);
    const int64_t neighbours = x.dilation == 1 ? tile.x.count : 1;
    for (int64_t i = 0; i < tile.y.count; ++i) {
      for (int64_t j = 0; j < tile.x.count; j += neighbours) {
        writer_.store(block.frame,
                      {results.at(i * kWinogradOutputs + j, 0).data, results.stride,
                       first + i * row_pixels + j * x.dilation, neighbours, panel.first_column, panel.columns});
      }
    }
  }

  void convolve_directly(const Block& block, const Tile& tile, const Panel& panel, Rows<float> results) const {
    const WinogradPixels pixels = pixels_of(block.images, tile, panel.group * depth_, block.memory.zeros);
    for (int64_t tap = 0; tap < kWinogradTaps; ++tap) {
      std::array<const float*, kTilePixels> cells;
      for (int64_t i = 0; i < kTilePixels; ++i) {
        cells[i] = pixels[(i / kWinogradOutputs + tap / 3) * kWinogradInputs + i % kWinogradOutputs + tap % 3];
      }
      const int64_t row = transforms_ahead_ ? (kWinogradPoints + tap) * depth_ : tap;
      gemm_.multiply({.left = {.table = cells.data()},
                      .right = {packed_->of(panel) + row * panel.width,
                                transforms_ahead_ ? panel.width : kWinogradTaps * panel.width},
                      .rows = kTilePixels,
                      .columns = panel.columns,
                      .depth = depth_,
                      .is_first = tap == 0},
                     {.output = results});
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

std::unique_ptr<Kernel> make_winograd_kernel(const Step& step, const View& input, const Filters& filters,
                                             Compilation& compilation) {
  const bool transforms_ahead =
      typical_tiles(step) >= kLeastTilesAhead && element_count(filters.shape) <= kMostWeightsAhead;
  return std::make_unique<WinogradKernel>(step, input, filters, transforms_ahead, compilation);
}

bool suits_winograd(const Step& step, const Filters& filters, const Compilation& compilation) {
  const Attributes& attributes = step.node->attributes;
  const Sizes& dilations = attributes.integers("dilations");
  if (filters.shape[1] != 3 || filters.shape[2] != 3 || attributes.integers("strides") != Sizes{1, 1} ||
      dilations[0] % dilations[1] != 0 ||
      std::min(filters.depth(), filters.shape[0] / filters.packed_groups()) < kLeastChannels) {
    return false;
  }
  // Transforming the filters costs as much as two more tiles.
  const int64_t products = (typical_tiles(step) + 2) * kWinogradPoints;
  const int64_t direct = typical_axis(step, 0).output * typical_axis(step, 1).output * kWinogradTaps /
                         compilation.gemm_for(step, filters.depth()).depth_per_float();
  return products * 5 <= direct * 4;
}

}  // namespace camshaft::cpu
