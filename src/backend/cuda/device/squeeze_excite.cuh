// Squeeze and excite: channel means, two small dense layers, then a gate on each channel.
//
// The first layer is linear, so each block that sums some pixels of some channels applies it to its own sums. What is
// left is to add up those shares, which every block of the second kernel does for itself.
#pragma once

#include "projection.cuh"

namespace gating {

constexpr int kThreads = 256;

/// The end of the first kernel, and a tail for depthwise_block.cuh.
/// Thread i holds sums for channel pair i % (kSlice / 2) of the block's slice. `weights` is [kSqueezed, kChannels].
template <int kChannels, int kSlice, int kSqueezed>
struct Squeeze {
  static constexpr int kPairs = kSlice / 2;
  static constexpr int kGroups = kThreads / kPairs;
  static constexpr int kPitch = (kSqueezed + 3) / 4 * 4;
  static constexpr int kCount = (kPitch + kGroups - 1) / kGroups;
  Vector<float, 2> weights[kCount];
  float sums[2] = {};
  float scale;
  float* shares;

  INLINE static int output(int i) { return threadIdx.x / kPairs + i * kGroups; }
  INLINE Squeeze(int first_channel, const float* all_weights, float scale, float* shares)
      : scale(scale), shares(shares) {
    const int channel = first_channel + threadIdx.x % kPairs * 2;
    UNROLL for (int i = 0; i < kCount; ++i) {
      weights[i] = {};
      if (output(i) < kSqueezed && channel < kChannels)
        weights[i] = load_aligned<2>(all_weights + output(i) * kChannels + channel);
    }
  }
  template <class Args>
  INLINE void load(const Args&) {}
  INLINE void take(int, const float* values) { sums[0] += values[0], sums[1] += values[1]; }
  /// Writes row `blockIdx.x` of `shares`.
  template <class Args>
  INLINE void finish(const Args&) {
    const auto plus = [](float x, float y) { return x + y; };
    all_reduce<kGroups, kPairs, kThreads, 2>(sums, plus);
    float products[kCount];
    UNROLL for (int i = 0; i < kCount; ++i) products[i] = (sums[0] * weights[i][0] + sums[1] * weights[i][1]) * scale;
    all_reduce<kPairs, 1, kThreads, kCount>(products, plus);
    UNROLL for (int i = 0; i < kCount; ++i) {
      if (threadIdx.x % kPairs == 0 && output(i) < kPitch) shares[i64(blockIdx.x) * kPitch + output(i)] = products[i];
    }
  }
};

/// The first kernel, where no convolution does its work along the way.
template <int kPixels, int kTile, int kChannels, int kSlice, int kSqueezed, class T>
INLINE void squeeze(const T* input, const float* weights, float scale, float* shares) {
  using Tail = Squeeze<kChannels, kSlice, kSqueezed>;
  constexpr int kSlices = (kChannels + kSlice - 1) / kSlice;
  constexpr int kTiles = (kPixels + kTile - 1) / kTile;
  const u32 first_channel = blockIdx.x % kSlices * kSlice;
  const u32 channel = first_channel + threadIdx.x % Tail::kPairs * 2;
  const T* const image = input + i64(blockIdx.x / (kSlices * kTiles)) * kPixels * kChannels + channel;
  Tail tail(first_channel, weights, scale, shares);
  take_turn();
#pragma unroll 16
  for (int i = 0; i < kTile; i += Tail::kGroups) {
    const int pixel = blockIdx.x / kSlices % kTiles * kTile + i + threadIdx.x / Tail::kPairs;
    VectorWords<T, 2> pair = {};
    if (pixel < kPixels && channel < kChannels) fetch_aligned(pair, image + pixel * kChannels);
    const float values[2] = {to_float(pair.vector[0]), to_float(pair.vector[1])};
    tail.take(pixel, values);
  }
  tail.finish(nullptr);
}

/// The second kernel. Each image has kShares rows of `shares`, and `weights` is [kChannels, kSqueezed] in rows of whole
/// quads. `Hidden` and `Gate` are the layers' epilogues, and `Apply` is the loop that is given the gates.
template <class S, int kSqueezed, int kShares, int kQuadLanes, class Hidden, class Gate, class Apply, class Args,
          class Tail>
INLINE void excite(const Args& a, const separable::Tile<S>& tile, const float* shares, const float* weights,
                   Tail& tail) {
  constexpr int kSlice = S::kTeams * S::kSlice;
  constexpr int kPitch = (kSqueezed + 3) / 4 * 4;
  constexpr int kGroups = kThreads / kQuadLanes;
  constexpr int kGates = (kSlice + kGroups - 1) / kGroups;
  constexpr int kVectors = kSlice / Apply::kWidth;
  constexpr int kPasses = (S::kTileWidth * kVectors + kThreads - 1) / kThreads;
  __shared__ float sums_before_gates[kSlice];
  __shared__ __align__(16) float gates[kSlice];
  const u32 first_channel = tile.rank * kSlice;
  const u32 quad = threadIdx.x % kQuadLanes * 4;
  const u32 group = threadIdx.x / kQuadLanes;
  const auto has_channel = [&](u32 column) { return column < kSlice && first_channel + column < S::kChannels; };
  const auto pixel = [](int pass) { return (pass * kThreads + threadIdx.x) / kVectors; };
  const auto column = [](int pass) { return (pass * kThreads + threadIdx.x) % kVectors * Apply::kWidth; };
  const auto is_inside = [&](int pass) { return tile.has(pixel(pass)) && has_channel(column(pass)); };

  Hidden hidden;
  Gate gate;
  Apply apply[kPasses];
  Vector<float, 4> rows[kGates] = {};
  if (quad < kSqueezed) hidden.load_constants(a, tile.image, quad);
  if (has_channel(threadIdx.x)) gate.load_constants(a, tile.image, first_channel + threadIdx.x);
  UNROLL for (int i = 0; i < kGates; ++i) {
    const u32 own = group + i * kGroups;
    if (has_channel(own) && quad < kSqueezed)
      rows[i] = load_aligned<4>(weights + (first_channel + own) * kPitch + quad);
  }
  UNROLL for (int i = 0; i < kPasses; ++i) {
    if (is_inside(i)) apply[i].load_constants(a, tile.row(pixel(i)), first_channel + column(i));
  }
  commit_copies();
  take_turn();

  UNROLL for (int i = 0; i < kPasses; ++i) {
    if (is_inside(i)) apply[i].load(a, tile.row(pixel(i)), first_channel + column(i));
  }
  tail.load(a);
  float sums[4] = {};
#pragma unroll 16
  for (int first = 0; first < kShares; first += kGroups) {
    Vector<float, 4> part = {};
    if (first + group < kShares && quad < kSqueezed)
      part = load_aligned<4>(shares + (i64(tile.image) * kShares + first + group) * kPitch + quad);
    UNROLL for (int l = 0; l < 4; ++l) sums[l] += part[l];
  }
  const auto plus = [](float x, float y) { return x + y; };
  all_reduce<kGroups, kQuadLanes, kThreads, 4>(sums, plus);

  float products[kGates] = {};
  if (quad < kSqueezed) {
    hidden.load(a, tile.image, quad);
    hidden.finish(a, tile.image, quad, sums);
    UNROLL for (int i = 0; i < kGates; ++i) {
      UNROLL for (int l = 0; l < 4; ++l) products[i] += quad + l < kSqueezed ? hidden.out[l] * rows[i][l] : 0.0f;
    }
  }
  all_reduce<kQuadLanes, 1, kThreads, kGates>(products, plus);
  UNROLL for (int i = 0; i < kGates; ++i) {
    if (quad == 0 && group + i * kGroups < kSlice) sums_before_gates[group + i * kGroups] = products[i];
  }
  __syncthreads();
  if (has_channel(threadIdx.x)) {
    gate.load(a, tile.image, first_channel + threadIdx.x);
    gate.finish(a, tile.image, first_channel + threadIdx.x, sums_before_gates + threadIdx.x);
    gates[threadIdx.x] = gate.out[0];
  }
  __syncthreads();

  UNROLL for (int i = 0; i < kPasses; ++i) {
    float results[Apply::kWidth] = {};
    if (is_inside(i)) {
      const auto own = load_aligned<Apply::kWidth>(gates + column(i));
      UNROLL for (int l = 0; l < Apply::kWidth; ++l) apply[i].given[0][l] = own[l];
      apply[i].finish(a, tile.row(pixel(i)), first_channel + column(i));
      UNROLL for (int l = 0; l < Apply::kWidth; ++l) results[l] = apply[i].out[l];
    }
    if (pixel(i) < S::kTileWidth) tail.take(pixel(i), column(i), results);
  }
  await_copies<0>();
  tail.finish(a);
}

}  // namespace gating
