// A depthwise convolution together with the dense one that feeds it, and what follows it. A team of warps takes a tile
// of output pixels and a slice of channels. It computes the tile's input, halo and all, into shared memory, so that
// tensor never reaches memory. A block is one or more teams with the same tile.
#pragma once

#include "loop.cuh"
#include "tensor_core.cuh"

namespace separable {

/// Weights [kFilters, kDepth] for products with 16 rows, kColumns filters at a time.
///
/// A sum does not mind the order of its terms, nor a product that of its columns. Both are permuted here, so that a
/// lane's operands are 16 consecutive bytes and its results are consecutive columns.
template <class T, int kFilters, int kDepth, int kColumns, int kSteps>
struct Panel {
  static constexpr int kFragments = kColumns / 8;
  static constexpr int kRun = kColumns / 4;
  static constexpr int kBytes = kSteps * kFragments * 512;
  u8* memory;

  /// Warp `warp` of kWarps starts copying its part. Rows of `weights` are whole chunks of eight.
  template <int kWarps>
  INLINE void fetch(const T* weights, int first_filter, int first_depth, int warp) const {
    constexpr int kPitch = (kDepth + 7) / 8 * 8;
    const int lane = threadIdx.x % 32;
    UNROLL for (int start = 0; start < kSteps * kFragments; start += kWarps) {
      const int i = start + warp;
      const int filter = first_filter + lane / 8 * kRun + i % kFragments * 2 + lane / 4 % 2;
      const int depth = first_depth + i / kFragments * 32 + lane % 4 * 8;
      const bool is_inside = filter < kFilters && depth < kPitch;
      if (i >= kSteps * kFragments) break;
      copy_async(shared_address(memory) + (i * 32 + lane) * 16, weights + (is_inside ? filter * kPitch + depth : 0),
                 is_inside ? 16 : 0);
    }
  }

  /// Lane 4g + t gives elements 8t to 8t + 7 of each step of 32, for rows g and g + 8. It gets columns kRun * t on of
  /// both.
  INLINE void multiply(const uint4 (&rows)[2][kSteps], float (&results)[2][kRun]) const {
    float sums[2][kFragments][4] = {};
    UNROLL for (int step = 0; step < kSteps; ++step) {
      const uint4 upper = rows[0][step], lower = rows[1][step];
      UNROLL for (int j = 0; j < kFragments; ++j) {
        const uint4 b = reinterpret_cast<const uint4*>(memory)[(step * kFragments + j) * 32 + threadIdx.x % 32];
        warp_multiply<T>(sums[0][j], {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
        warp_multiply<T>(sums[kFragments > 2 ? 0 : 1][j], {upper.z, lower.z, upper.w, lower.w}, b.z, b.w);
      }
    }
    UNROLL for (int i = 0; i < 2 * kRun; ++i) {
      const int half = i / kRun, l = i % kRun;
      results[half][l] = sums[0][l / 2][half * 2 + l % 2];
      if (kFragments <= 2) results[half][l] += sums[1][l / 2][half * 2 + l % 2];
    }
  }
};

/// Where a thread works. `S` holds the sizes.
template <class S>
struct Tile {
  static constexpr int kAcross = (S::kOutputWidth + S::kTileWidth - 1) / S::kTileWidth;
  static constexpr int kDown = (S::kOutputHeight + S::kTileHeight - 1) / S::kTileHeight;
  /// Blocks that share a tile.
  static constexpr int kRanks = (S::kChannels + S::kTeams * S::kSlice - 1) / (S::kTeams * S::kSlice);

  const u32 image = blockIdx.x / (kRanks * kAcross * kDown);
  const int top = blockIdx.x / (kRanks * kAcross) % kDown * S::kTileHeight;
  const int left = blockIdx.x / kRanks % kAcross * S::kTileWidth;
  const int rank = blockIdx.x % kRanks;
  const int team = S::kTeams == 1 ? 0 : threadIdx.x / S::kTeamThreads;
  const int member = S::kTeams == 1 ? threadIdx.x : threadIdx.x % S::kTeamThreads;
  const int first_channel = (rank * S::kTeams + team) * S::kSlice;

  /// Pixels are numbered row by row within the tile.
  INLINE bool has(u32 pixel) const {
    return pixel < S::kTileHeight * S::kTileWidth && top + pixel / S::kTileWidth < S::kOutputHeight &&
           left + pixel % S::kTileWidth < S::kOutputWidth;
  }
  /// A valid row of the result even for a pixel outside it.
  INLINE u64 row(u32 pixel) const {
    const u32 within = has(pixel) ? (top + pixel / S::kTileWidth) * S::kOutputWidth + left + pixel % S::kTileWidth : 0;
    return u64(image) * (S::kOutputHeight * S::kOutputWidth) + within;
  }
};

/// A team's part of the depthwise convolution's input. `Input::load(a, image, y, x, k)` gives eight operands for one of
/// its pixels: part of that pixel's row of the dense product or, if there is none, its own channels.
template <class S, class Input>
struct Cells {
  using T = typename S::T;
  static constexpr int kHeight = (S::kTileHeight - 1) * S::kStride + S::kRows;
  static constexpr int kWidth = (S::kTileWidth - 1) * S::kStride + S::kColumns;
  static constexpr int kCount = kHeight * kWidth;
  static constexpr int kPitch = S::kSlice + 8;
  static constexpr int kSteps = (S::kDepth + 31) / 32;
  static constexpr int kTeamBytes = 2 * (kCount * kPitch + kSteps * 32 * S::kSlice);

  const Tile<S>& tile;
  T* const values = reinterpret_cast<T*>(shared_memory + tile.team * kTeamBytes);

  INLINE int y(u32 cell) const { return tile.top * S::kStride - S::kTopPadding + int(cell / kWidth); }
  INLINE int x(u32 cell) const { return tile.left * S::kStride - S::kLeftPadding + int(cell % kWidth); }
  INLINE bool has(int cell) const {
    return cell < kCount && u32(y(cell)) < S::kInputHeight && u32(x(cell)) < S::kInputWidth;
  }
  INLINE u64 row(int cell) const {
    return u64(tile.image) * (S::kInputHeight * S::kInputWidth) +
           u32(has(cell) ? y(cell) * S::kInputWidth + x(cell) : 0);
  }

  template <class Args, class Tail>
  INLINE void copy(const Args& a, Tail& tail) {
    constexpr int kChunks = S::kSlice / 8;
    constexpr int kRounds = (kCount * kChunks + S::kTeamThreads - 1) / S::kTeamThreads;
    const int column = threadIdx.x % kChunks * 8;
    const auto cell = [&](int round) { return int(u32(round * S::kTeamThreads + tile.member) / kChunks); };
    uint4 chunks[kRounds] = {};
    commit_copies();
    take_turn();
    UNROLL for (int i = 0; i < kRounds; ++i) {
      if (has(cell(i)) && tile.first_channel + column < S::kChannels) {
        chunks[i] = Input::load(a, tile.image, y(cell(i)), x(cell(i)), tile.first_channel + column);
      }
    }
    tail.load(a);
    UNROLL for (int i = 0; i < kRounds; ++i) {
      if (cell(i) < kCount) *reinterpret_cast<uint4*>(values + cell(i) * kPitch + column) = chunks[i];
    }
    await_copies<0>();
  }

  template <class Epilogue, class Args, class Tail>
  INLINE void expand(const Args& a, const T* weights, Tail& tail) {
    constexpr int kWarps = S::kTeamThreads / 32;
    constexpr int kRun = S::kSlice / 4;
    constexpr int kRounds = (kCount + 16 * kWarps - 1) / (16 * kWarps);
    const int warp = u32(tile.member) / 32;
    const int quarter = threadIdx.x % 4;
    const auto cell = [&](int round, int half) {
      return (round * kWarps + warp) * 16 + half * 8 + int(threadIdx.x % 32 / 4);
    };

    const Panel<T, S::kChannels, S::kDepth, S::kSlice, kSteps> panel = {
        reinterpret_cast<u8*>(values + kCount * kPitch)};
    panel.template fetch<kWarps>(weights, tile.first_channel, 0, warp);
    commit_copies();
    const u32 channel = scalar::min(tile.first_channel + quarter * kRun, S::kChannels - kRun);
    Epilogue epilogues[kRounds][2];
    UNROLL for (int i = 0; i < 2 * kRounds; ++i) epilogues[i / 2][i % 2].load_constants(a, row(cell(i / 2, i % 2)),
                                                                                        channel);
    take_turn();

    uint4 operands[kRounds][2][kSteps] = {};
    UNROLL for (int i = 0; i < 2 * kRounds; ++i) {
      const int at = cell(i / 2, i % 2);
      UNROLL for (int step = 0; step < kSteps; ++step) {
        const int k = step * 32 + quarter * 8;
        if (has(at) && k < S::kDepth) operands[i / 2][i % 2][step] = Input::load(a, tile.image, y(at), x(at), k);
      }
    }
    tail.load(a);
    await_copies<0>();
    __syncthreads();
    UNROLL for (int round = 0; round < kRounds; ++round) {
      if ((round * kWarps + warp) * 16 >= kCount) break;
      float results[2][kRun];
      panel.multiply(operands[round], results);
      UNROLL for (int half = 0; half < 2; ++half) {
        const int at = cell(round, half);
        Epilogue& epilogue = epilogues[round][half];
        epilogue.load(a, row(at), channel);
        epilogue.finish(a, row(at), channel, results[half]);
        Vector<u32, kRun / 2> pairs;
        UNROLL for (int l = 0; l < kRun / 2; ++l) pairs[l] =
            has(at) ? pack_pair<T>(epilogue.out[2 * l], epilogue.out[2 * l + 1]) : 0;
        if (at < kCount) store_aligned<kRun / 2>(reinterpret_cast<u32*>(values + at * kPitch + quarter * kRun), pairs);
      }
    }
  }
};

/// A tail is handed each pair of the depthwise convolution's results.
struct NoTail {
  template <class Args>
  INLINE void load(const Args&) {}
  INLINE void take(int, const float*) {}
  template <class Args>
  INLINE void finish(const Args&) {}
};

/// A tail that applies a dense layer of kFilters. Each block multiplies its own channels, and sends each unit of 8
/// pixels and 16 filters to the block of its cluster that adds that unit up.
template <class S, int kFilters, class Epilogue, int kStart>
struct Projection {
  using T = typename S::T;
  using Weights = Panel<T, kFilters, S::kChannels, 16, S::kTeams>;
  static constexpr int kRanks = Tile<S>::kRanks;
  static constexpr int kWarps = S::kTeams * S::kTeamThreads / 32;
  static constexpr int kPanels = (kFilters + 15) / 16;
  static constexpr int kBands = (S::kTileHeight * S::kTileWidth + 7) / 8;
  static constexpr int kUnits = kBands * kPanels;
  static constexpr int kOwned = (kUnits + kRanks - 1) / kRanks;
  static constexpr int kRounds = (kOwned + kWarps - 1) / kWarps;
  /// An odd number of 64 bytes, so that two rows cover all banks.
  static constexpr int kPitch = (S::kTeams | 1) * 32;
  static_assert(S::kSlice == 32);

  const Tile<S>& tile;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  u8* const panels = shared_memory + kStart;
  T* const operands = reinterpret_cast<T*>(panels + kPanels * Weights::kBytes);
  float* const inbox = reinterpret_cast<float*>(operands + (kBands + 1) / 2 * 16 * kPitch);
  const Barrier delivered = {shared_address(inbox + kRanks * kOwned * 128)};
  Epilogue epilogues[kRounds];

  template <class Visit>
  INLINE void for_owned(Visit visit) {
    UNROLL for (int round = 0; round < kRounds; ++round) {
      const u32 slot = round * kWarps + warp;
      const u32 unit = slot * kRanks + tile.rank;
      const u32 pixel = unit / kPanels * 8 + lane / 4;
      const u32 filter = unit % kPanels * 16 + lane % 4 * 4;
      if (tile.has(pixel) && filter < kFilters) visit(epilogues[round], slot, tile.row(pixel), filter);
    }
  }

  template <class Args>
  INLINE Projection(const Args& a, const Tile<S>& tile, const T* weights) : tile(tile) {
    for (int panel = warp; panel < kPanels; panel += kWarps) {
      Weights{panels + panel * Weights::kBytes}.template fetch<1>(weights, panel * 16, tile.rank * S::kTeams * 32, 0);
    }
    for_owned([&](Epilogue& epilogue, int, u64 row, u32 filter) { epilogue.load_constants(a, row, filter); });
    if constexpr (kRanks > 1) {
      if (threadIdx.x == 0) {
        delivered.initialize(1);
        delivered.arrive_expecting((kUnits - tile.rank + kRanks - 1) / kRanks * kRanks * 512);
      }
      synchronize_cluster();
    }
  }

  template <class Args>
  INLINE void load(const Args& a) {
    for_owned([&](Epilogue& epilogue, int, u64 row, u32 filter) { epilogue.load(a, row, filter); });
  }

  INLINE void take(int pixel, const float* pair) {
    *reinterpret_cast<u32*>(operands + pixel * kPitch + tile.team * 32 + lane % 16 * 2) =
        pack_pair<T>(pair[0], pair[1]);
  }

  INLINE void send(u32 unit, const float* sums) const {
    float* const target = inbox + (unit / kRanks * kRanks + tile.rank) * 128 + lane * 4;
    if constexpr (kRanks > 1) send_to_block(unit % kRanks, shared_address(target), sums, delivered);
    else store_aligned<4>(target, {sums[0], sums[1], sums[2], sums[3]});
  }

  template <class Args>
  INLINE void finish(const Args& a) {
    constexpr int kItems = (kBands + 1) / 2 * kPanels;
    __syncthreads();
    UNROLL for (int start = 0; start < kItems; start += kWarps) {
      const u32 item = start + warp;
      if (item >= kItems) break;
      const u32 band = item / kPanels * 2, panel = item % kPanels;
      uint4 rows[2][S::kTeams];
      UNROLL for (int i = 0; i < 2 * S::kTeams; ++i) {
        rows[i % 2][i / 2] = *reinterpret_cast<const uint4*>(operands + ((band + i % 2) * 8 + lane / 4) * kPitch +
                                                             i / 2 * 32 + lane % 4 * 8);
      }
      float sums[2][4];
      Weights{panels + panel * Weights::kBytes}.multiply(rows, sums);
      send(band * kPanels + panel, sums[0]);
      if (band + 1 < kBands) send((band + 1) * kPanels + panel, sums[1]);
    }
    if constexpr (kRanks > 1) delivered.wait(0);
    else __syncthreads();
    for_owned([&](Epilogue& epilogue, int slot, u64 row, u32 filter) {
      float sums[4] = {};
      UNROLL for (int rank = 0; rank < kRanks; ++rank) {
        const auto part = load_aligned<4>(inbox + (slot * kRanks + rank) * 128 + lane * 4);
        UNROLL for (int l = 0; l < 4; ++l) sums[l] += part[l];
      }
      epilogue.finish(a, row, filter, sums);
    });
  }
};

/// `taps` is [kRows, kColumns, kChannels]. A thread sums two channels of S::kStrip neighbouring pixels at a time.
template <class S, class Input, class Expansion, class Epilogue, class Args, class Tail>
INLINE void run(const Args& a, const Tile<S>& tile, const typename S::T* dense_weights, const float* taps, Tail& tail) {
  constexpr int kPairs = S::kSlice / 2;
  constexpr int kPixels = S::kTileHeight * S::kTileWidth;
  constexpr int kPasses = (kPixels / S::kStrip * kPairs + S::kTeamThreads - 1) / S::kTeamThreads;
  constexpr int kSpan = (S::kStrip - 1) * S::kStride + S::kColumns;
  Cells<S, Input> cells = {tile};
  const int pair = threadIdx.x % kPairs * 2;
  const bool has_channel = tile.first_channel + pair < S::kChannels;
  const u32 channel = has_channel ? tile.first_channel + pair : 0;
  const auto first_pixel = [&](int pass) { return u32(pass * S::kTeamThreads + tile.member) / kPairs * S::kStrip; };

  Vector<float, 2> filter[S::kRows * S::kColumns];
  UNROLL for (int tap = 0; tap < S::kRows * S::kColumns; ++tap) filter[tap] =
      load_aligned<2>(taps + tap * S::kChannels + channel);
  Epilogue epilogues[kPasses][S::kStrip];
  UNROLL for (int pass = 0; pass < kPasses; ++pass) {
    UNROLL for (int i = 0; i < S::kStrip; ++i) epilogues[pass][i].load_constants(a, tile.row(first_pixel(pass) + i),
                                                                                 channel);
  }
  if constexpr (S::kDepth > 0) cells.template expand<Expansion>(a, dense_weights, tail);
  else cells.copy(a, tail);
  __syncthreads();

  UNROLL for (int pass = 0; pass < kPasses; ++pass) {
    const u32 first = first_pixel(pass);
    if (first >= kPixels) break;
    const u32 corner = (first / S::kTileWidth * cells.kWidth + first % S::kTileWidth) * S::kStride;
    float sums[S::kStrip][2] = {};
    UNROLL for (int row = 0; row < S::kRows; ++row) {
      UNROLL for (int at = 0; at < kSpan; ++at) {
        const auto cell = load_aligned<2>(cells.values + (corner + row * cells.kWidth + at) * cells.kPitch + pair);
        UNROLL for (int i = 0; i < S::kStrip; ++i) {
          const int column = at - i * S::kStride;
          if (column < 0 || column >= S::kColumns) continue;
          UNROLL for (int l = 0; l < 2; ++l) sums[i][l] += to_float(cell[l]) * filter[row * S::kColumns + column][l];
        }
      }
    }
    UNROLL for (int i = 0; i < S::kStrip; ++i) {
      float results[2] = {};
      if (has_channel && tile.has(first + i)) {
        Epilogue& epilogue = epilogues[pass][i];
        epilogue.load(a, tile.row(first + i), channel);
        epilogue.finish(a, tile.row(first + i), channel, sums[i]);
        results[0] = epilogue.out[0], results[1] = epilogue.out[1];
      }
      tail.take(first + i, results);
    }
  }
  tail.finish(a);
}

}  // namespace separable
