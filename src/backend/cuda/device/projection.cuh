// Tiles of an image's pixels and channels, and the dense layer that can end a kernel which works on them.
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

/// A tail is handed the results for a tile, and zeros for the pixels and channels outside it.
struct NoTail {
  template <class Args>
  INLINE void load(const Args&) {}
  INLINE void take(int, const float*) {}
  INLINE void take(int, int, const float*) {}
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
  static constexpr int kWarps = S::kThreads / 32;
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
      if (threadIdx.x == 0) delivered.initialize(1);
      synchronize_cluster();
      __syncthreads();
      if (threadIdx.x == 0) delivered.arrive_expecting((kUnits - tile.rank + kRanks - 1) / kRanks * kRanks * 512);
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

  /// Eight channels at once, from `column` of the block's own.
  INLINE void take(int pixel, int column, const float* values) {
    Vector<u32, 4> pairs;
    UNROLL for (int l = 0; l < 4; ++l) pairs[l] = pack_pair<T>(values[2 * l], values[2 * l + 1]);
    store_aligned<4>(reinterpret_cast<u32*>(operands + pixel * kPitch + column), pairs);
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

}  // namespace separable
