// Squeeze and excite: channel means, two small dense layers, then a gate on each channel.
//
// The first layer is linear, so each block that sums some pixels of some channels applies it to its own sums. What is
// left is to add up those shares, which every block of the second kernel does for itself.
#pragma once

#include "loop.cuh"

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

/// Which image, tile of pixels and slice of channels a block has.
template <int kTiles, int kChannels, int kSlice>
struct Place {
  static constexpr int kSlices = (kChannels + kSlice - 1) / kSlice;
  const u32 image = blockIdx.x / (kSlices * kTiles);
  const int tile = blockIdx.x / kSlices % kTiles;
  const int first_channel = blockIdx.x % kSlices * kSlice;
};

/// The first kernel, where no convolution does its work along the way.
template <int kPixels, int kTile, int kChannels, int kSlice, int kSqueezed, class T>
INLINE void squeeze(const T* input, const float* weights, float scale, float* shares) {
  using Tail = Squeeze<kChannels, kSlice, kSqueezed>;
  const Place<(kPixels + kTile - 1) / kTile, kChannels, kSlice> place;
  const int channel = place.first_channel + threadIdx.x % Tail::kPairs * 2;
  Tail tail(place.first_channel, weights, scale, shares);
  take_turn();
#pragma unroll 16
  for (int i = 0; i < kTile; i += Tail::kGroups) {
    const int pixel = place.tile * kTile + i + threadIdx.x / Tail::kPairs;
    Vector<T, 2> pair = {};
    if (pixel < kPixels && channel < kChannels)
      pair = load_aligned<2>(input + (i64(place.image) * kPixels + pixel) * kChannels + channel);
    const float values[2] = {to_float(pair[0]), to_float(pair[1])};
    tail.take(pixel, values);
  }
  tail.finish(nullptr);
}

/// The second kernel. Each image has kShares rows of `shares`, and `weights` is [kChannels, kSqueezed] in rows of whole
/// quads. `Hidden` and `Gate` are the layers' epilogues, and `Apply` is the loop that is given the gates.
template <int kPixels, int kPasses, int kChannels, int kSlice, int kSqueezed, int kShares, int kQuadLanes, class Hidden,
          class Gate, class Apply, class Args>
INLINE void excite(const Args& a, const float* shares, const float* weights) {
  constexpr int kPitch = (kSqueezed + 3) / 4 * 4;
  constexpr int kGroups = kThreads / kQuadLanes;
  constexpr int kGates = (kSlice + kGroups - 1) / kGroups;
  constexpr int kVectors = kSlice / Apply::kWidth;
  constexpr int kTile = kThreads / kVectors * kPasses;
  __shared__ float gates[kSlice];
  const Place<(kPixels + kTile - 1) / kTile, kChannels, kSlice> place;
  const int quad = threadIdx.x % kQuadLanes * 4;
  const int group = threadIdx.x / kQuadLanes;
  const int column = threadIdx.x % kVectors * Apply::kWidth;
  const auto has_gate = [&](int i) {
    return group + i * kGroups < kSlice && place.first_channel + group + i * kGroups < kChannels;
  };
  const auto for_pixels = [&](auto visit) {
    UNROLL for (int i = 0; i < kPasses; ++i) {
      const int pixel = place.tile * kTile + (i * kThreads + threadIdx.x) / kVectors;
      if (pixel < kPixels && place.first_channel + column < kChannels)
        visit(i, u64(place.image) * kPixels + pixel, u32(place.first_channel + column));
    }
  };

  Hidden hidden;
  Gate gate[kGates];
  Apply apply[kPasses];
  Vector<float, 4> rows[kGates] = {};
  if (quad < kSqueezed) hidden.load_constants(a, place.image, quad);
  UNROLL for (int i = 0; i < kGates; ++i) {
    const int channel = place.first_channel + group + i * kGroups;
    if (has_gate(i) && quad == 0) gate[i].load_constants(a, place.image, channel);
    if (has_gate(i) && quad < kSqueezed) rows[i] = load_aligned<4>(weights + channel * kPitch + quad);
  }
  for_pixels([&](int i, u64 row, u32 channel) { apply[i].load_constants(a, row, channel); });
  take_turn();

  constexpr int kLoads = (kShares + kGroups - 1) / kGroups;
  float sums[4] = {};
#pragma unroll 16
  for (int i = 0; i < kLoads; ++i) {
    const int share = group + i * kGroups;
    Vector<float, 4> part = {};
    if (share < kShares && quad < kSqueezed)
      part = load_aligned<4>(shares + (i64(place.image) * kShares + share) * kPitch + quad);
    UNROLL for (int l = 0; l < 4; ++l) sums[l] += part[l];
  }
  for_pixels([&](int i, u64 row, u32 channel) { apply[i].load(a, row, channel); });
  const auto plus = [](float x, float y) { return x + y; };
  all_reduce<kGroups, kQuadLanes, kThreads, 4>(sums, plus);

  float products[kGates] = {};
  if (quad < kSqueezed) {
    hidden.load(a, place.image, quad);
    hidden.finish(a, place.image, quad, sums);
    UNROLL for (int i = 0; i < kGates; ++i) {
      UNROLL for (int l = 0; l < 4; ++l) products[i] += quad + l < kSqueezed ? hidden.out[l] * rows[i][l] : 0.0f;
    }
  }
  all_reduce<kQuadLanes, 1, kThreads, kGates>(products, plus);
  UNROLL for (int i = 0; i < kGates; ++i) {
    if (!has_gate(i) || quad != 0) continue;
    const int channel = place.first_channel + group + i * kGroups;
    gate[i].load(a, place.image, channel);
    gate[i].finish(a, place.image, channel, &products[i]);
    gates[group + i * kGroups] = gate[i].out[0];
  }
  __syncthreads();
  for_pixels([&](int i, u64 row, u32 channel) {
    UNROLL for (int l = 0; l < Apply::kWidth; ++l) apply[i].given[0][l] = gates[column + l];
    apply[i].finish(a, row, channel);
  });
}

}  // namespace gating
