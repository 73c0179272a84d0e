// A depthwise convolution together with the dense one that feeds it, and what follows it. A team of warps takes a tile
// of output pixels and a slice of channels. It computes the tile's input, halo and all, into shared memory, so that
// tensor never reaches memory. A block is one or more teams with the same tile.
#pragma once

#include "projection.cuh"

namespace separable {

/// A team's part of the depthwise convolution's input. `Input::fetch(chunk, a, image, y, x, k)` loads eight operands
/// for one of its pixels: part of that pixel's row of the dense product or, if there is none, its own channels.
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
    typename Input::Chunk chunks[kRounds] = {};
    commit_copies();
    take_turn();
    UNROLL for (int i = 0; i < kRounds; ++i) {
      if (has(cell(i)) && tile.first_channel + column < S::kChannels) {
        Input::fetch(chunks[i], a, tile.image, y(cell(i)), x(cell(i)), tile.first_channel + column);
      }
    }
    tail.load(a);
    UNROLL for (int i = 0; i < kRounds; ++i) {
      if (cell(i) < kCount)
        *reinterpret_cast<uint4*>(values + cell(i) * kPitch + column) = narrow_chunk<T>(chunks[i].vector);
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

    typename Input::Chunk chunks[kRounds][2][kSteps] = {};
    UNROLL for (int i = 0; i < 2 * kRounds; ++i) {
      const int at = cell(i / 2, i % 2);
      UNROLL for (int step = 0; step < kSteps; ++step) {
        const int k = step * 32 + quarter * 8;
        if (has(at) && k < S::kDepth) Input::fetch(chunks[i / 2][i % 2][step], a, tile.image, y(at), x(at), k);
      }
    }
    tail.load(a);
    await_copies<0>();
    __syncthreads();
    UNROLL for (int round = 0; round < kRounds; ++round) {
      if ((round * kWarps + warp) * 16 >= kCount) break;
      float results[2][kRun];
      uint4 operands[2][kSteps];
      UNROLL for (int i = 0; i < 2 * kSteps; ++i) operands[i % 2][i / 2] =
          narrow_chunk<T>(chunks[round][i % 2][i / 2].vector);
      panel.multiply(operands, results);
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
