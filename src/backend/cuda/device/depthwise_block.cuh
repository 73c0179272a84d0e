// A depthwise convolution together with the dense one that feeds it. A block takes a tile of output pixels and a slice
// of channels. It computes the tile's input, halo and all, into shared memory, so that tensor never reaches memory.
#pragma once

#include "squeeze_excite.cuh"
#include "tensor_core.cuh"

namespace separable {

constexpr int kThreads = gating::kThreads;
constexpr int kWarps = kThreads / 32;

/// `S` holds the sizes. `Input::load(a, image, y, x, k)` gives eight operands of type S::T for a pixel of the depthwise
/// convolution's input: part of its row of the dense product or, if there is none, its own channels.
template <class S, class Input>
struct Tile {
  using T = typename S::T;
  static constexpr int kHeight = (S::kTileHeight - 1) * S::kStride + S::kRows;
  static constexpr int kWidth = (S::kTileWidth - 1) * S::kStride + S::kColumns;
  static constexpr int kPixels = kHeight * kWidth;
  static constexpr int kPitch = S::kSlice + 8;
  static constexpr int kAcross = (S::kOutputWidth + S::kTileWidth - 1) / S::kTileWidth;
  static constexpr int kDown = (S::kOutputHeight + S::kTileHeight - 1) / S::kTileHeight;

  const gating::Place<kAcross * kDown, S::kChannels, S::kSlice> place;
  const int top = place.tile / kAcross * S::kTileHeight;
  const int left = place.tile % kAcross * S::kTileWidth;
  T* const cells = reinterpret_cast<T*>(shared_memory);

  INLINE int y(int cell) const { return top * S::kStride - S::kTopPadding + cell / kWidth; }
  INLINE int x(int cell) const { return left * S::kStride - S::kLeftPadding + cell % kWidth; }
  INLINE bool has(int cell) const {
    return cell < kPixels && u32(y(cell)) < S::kInputHeight && u32(x(cell)) < S::kInputWidth;
  }
  INLINE u64 input_row(int cell) const {
    return u64(place.image) * (S::kInputHeight * S::kInputWidth) +
           u32(has(cell) ? y(cell) * S::kInputWidth + x(cell) : 0);
  }

  template <class Args>
  INLINE void copy(const Args& a) {
    constexpr int kChunks = S::kSlice / 8;
    constexpr int kRounds = (kPixels * kChunks + kThreads - 1) / kThreads;
    const int column = threadIdx.x % kChunks * 8;
    const auto cell = [](int round) { return int(round * kThreads + threadIdx.x) / kChunks; };
    uint4 chunks[kRounds] = {};
    take_turn();
    UNROLL for (int i = 0; i < kRounds; ++i) {
      if (has(cell(i)) && place.first_channel + column < S::kChannels) {
        chunks[i] = Input::load(a, place.image, y(cell(i)), x(cell(i)), place.first_channel + column);
      }
    }
    UNROLL for (int i = 0; i < kRounds; ++i) {
      if (cell(i) < kPixels) *reinterpret_cast<uint4*>(cells + cell(i) * kPitch + column) = chunks[i];
    }
  }

  /// A sum does not mind the order of its terms, nor a product that of its columns. Both are permuted here, so that a
  /// lane's operands are 16 consecutive bytes and its results consecutive channels. `weights` is [kChannels, kDepth],
  /// in rows of whole chunks.
  template <class Epilogue, class Args>
  INLINE void expand(const Args& a, const T* weights) {
    constexpr int kSteps = (S::kDepth + 31) / 32;
    constexpr int kPaddedDepth = (S::kDepth + 7) / 8 * 8;
    constexpr int kFragments = S::kSlice / 8;
    constexpr int kRun = S::kSlice / 4;
    constexpr int kRounds = (kPixels + 16 * kWarps - 1) / (16 * kWarps);
    const int lane = threadIdx.x % 32;
    const int k = lane % 4 * 8;
    const auto cell = [&](int round, int half) {
      return (round * kWarps + int(threadIdx.x) / 32) * 16 + half * 8 + lane / 4;
    };

    uint4* const fragments = reinterpret_cast<uint4*>(cells + kPixels * kPitch);
    UNROLL for (int round = 0; round < (kSteps * kFragments + kWarps - 1) / kWarps; ++round) {
      const int i = round * kWarps + threadIdx.x / 32;
      const int filter = place.first_channel + lane / 8 * kRun + i % kFragments * 2 + lane / 4 % 2;
      const int depth = i / kFragments * 32 + k;
      uint4 chunk = {};
      if (filter < S::kChannels && depth < kPaddedDepth)
        chunk = *reinterpret_cast<const uint4*>(weights + filter * kPaddedDepth + depth);
      if (i < kSteps * kFragments) fragments[i * 32 + lane] = chunk;
    }
    const u32 channel = scalar::min(place.first_channel + lane % 4 * kRun, S::kChannels - kRun);
    Epilogue epilogues[kRounds][2];
    UNROLL for (int i = 0; i < 2 * kRounds; ++i) epilogues[i / 2][i % 2].load_constants(
        a, input_row(cell(i / 2, i % 2)), channel);
    __syncthreads();
    take_turn();

    uint4 operands[kRounds][2][kSteps] = {};
    UNROLL for (int i = 0; i < 2 * kRounds; ++i) {
      const int at = cell(i / 2, i % 2);
      UNROLL for (int step = 0; step < kSteps; ++step) {
        if (has(at) && step * 32 + k < S::kDepth)
          operands[i / 2][i % 2][step] = Input::load(a, place.image, y(at), x(at), step * 32 + k);
      }
    }
    UNROLL for (int round = 0; round < kRounds; ++round) {
      if ((round * kWarps + threadIdx.x / 32) * 16 >= kPixels) break;
      float sums[kFragments][4] = {};
      UNROLL for (int step = 0; step < kSteps; ++step) {
        const uint4 upper = operands[round][0][step], lower = operands[round][1][step];
        UNROLL for (int j = 0; j < kFragments; ++j) {
          const uint4 b = fragments[(step * kFragments + j) * 32 + lane];
          warp_multiply<T>(sums[j], {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
          warp_multiply<T>(sums[j], {upper.z, lower.z, upper.w, lower.w}, b.z, b.w);
        }
      }
      UNROLL for (int half = 0; half < 2; ++half) {
        const int at = cell(round, half);
        float results[kRun];
        UNROLL for (int l = 0; l < kRun; ++l) results[l] = sums[l / 2][half * 2 + l % 2];
        Epilogue& epilogue = epilogues[round][half];
        epilogue.load(a, input_row(at), channel);
        epilogue.finish(a, input_row(at), channel, results);
        Vector<u32, kRun / 2> pairs;
        UNROLL for (int l = 0; l < kRun / 2; ++l) pairs[l] =
            has(at) ? pack_pair<T>(epilogue.out[2 * l], epilogue.out[2 * l + 1]) : 0;
        if (at < kPixels) store_aligned<kRun / 2>(reinterpret_cast<u32*>(cells + at * kPitch + lane % 4 * kRun), pairs);
      }
    }
  }
};

/// `taps` is [kRows, kColumns, kChannels]. A thread sums two channels of S::kStrip neighbouring pixels at a time.
template <class S, class Input, class Expansion, class Epilogue, class Squeeze, class Args>
INLINE void run(const Args& a, const typename S::T* dense_weights, const float* taps, const float* squeeze_weights,
                float squeeze_scale, float* shares) {
  using Cells = Tile<S, Input>;
  constexpr int kPairs = S::kSlice / 2;
  constexpr int kStripsAcross = S::kTileWidth / S::kStrip;
  constexpr int kStrips = S::kTileHeight * kStripsAcross;
  constexpr int kPasses = (kStrips * kPairs + kThreads - 1) / kThreads;
  constexpr int kSpan = (S::kStrip - 1) * S::kStride + S::kColumns;
  Cells tile;
  const int pair = threadIdx.x % kPairs * 2;
  const bool has_channel = tile.place.first_channel + pair < S::kChannels;
  const u32 channel = has_channel ? tile.place.first_channel + pair : 0;
  const auto strip = [](int pass) { return int(pass * kThreads + threadIdx.x) / kPairs; };
  const auto y = [&](int pass) { return strip(pass) / kStripsAcross; };
  const auto x = [&](int pass) { return strip(pass) % kStripsAcross * S::kStrip; };
  const auto has = [&](int pass, int i) {
    return has_channel && strip(pass) < kStrips && tile.top + y(pass) < S::kOutputHeight &&
           tile.left + x(pass) + i < S::kOutputWidth;
  };
  const auto output_row = [&](int pass, int i) {
    const u32 pixel = has(pass, i) ? (tile.top + y(pass)) * S::kOutputWidth + tile.left + x(pass) + i : 0;
    return u64(tile.place.image) * (S::kOutputHeight * S::kOutputWidth) + pixel;
  };

  Vector<float, 2> filter[S::kRows * S::kColumns];
  UNROLL for (int tap = 0; tap < S::kRows * S::kColumns; ++tap) filter[tap] =
      load_aligned<2>(taps + tap * S::kChannels + channel);
  Epilogue epilogues[kPasses][S::kStrip];
  UNROLL for (int pass = 0; pass < kPasses; ++pass) {
    UNROLL for (int i = 0; i < S::kStrip; ++i) epilogues[pass][i].load_constants(a, output_row(pass, i), channel);
  }
  Squeeze squeeze(squeeze_weights, tile.place.first_channel + pair);
  if constexpr (S::kDepth > 0) tile.template expand<Expansion>(a, dense_weights);
  else tile.copy(a);
  __syncthreads();

  UNROLL for (int pass = 0; pass < kPasses; ++pass) {
    if (!has(pass, 0)) continue;
    const auto* corner = tile.cells + (y(pass) * Cells::kWidth + x(pass)) * S::kStride * Cells::kPitch + pair;
    float sums[S::kStrip][2] = {};
    UNROLL for (int row = 0; row < S::kRows; ++row) {
      UNROLL for (int at = 0; at < kSpan; ++at) {
        const auto cell = load_aligned<2>(corner + (row * Cells::kWidth + at) * Cells::kPitch);
        UNROLL for (int i = 0; i < S::kStrip; ++i) {
          const int column = at - i * S::kStride;
          if (column < 0 || column >= S::kColumns) continue;
          UNROLL for (int l = 0; l < 2; ++l) sums[i][l] += to_float(cell[l]) * filter[row * S::kColumns + column][l];
        }
      }
    }
    UNROLL for (int i = 0; i < S::kStrip; ++i) {
      if (!has(pass, i)) continue;
      epilogues[pass][i].load(a, output_row(pass, i), channel);
      epilogues[pass][i].finish(a, output_row(pass, i), channel, sums[i]);
      squeeze.add(epilogues[pass][i].out);
    }
  }
  squeeze.finish(squeeze_scale, shares);
}

}  // namespace separable
