// Grouped convolution on tensor cores. A warp computes 16 pixels of 16 filters, as a dense product over all the
// channels that any of those filters reads: each filter's weights are padded with zeros to that run of channels.
#pragma once

#include "projection.cuh"
#include "stencil.cuh"

/// One result from its filter's own channels alone.
template <class T, int kGroupChannels, class Window, class Args>
INLINE float sum_own_group(const Args& a, const Window& window, const T* filter, u32 run_start, u32 first_channel) {
  constexpr int kTaps = Window::kRows * Window::kColumns;
  float sum = 0;
  _Pragma("unroll 1") for (u32 i = 0; i < kTaps * kGroupChannels; ++i) {
    const u32 tap = i / kGroupChannels, channel = first_channel + i % kGroupChannels, place = channel - run_start;
    const auto x = stencil::load_tap<1, true>(a, window, tap / Window::kColumns, tap % Window::kColumns, channel);
    sum += to_float(x.vector[0]) * to_float(filter[(place / 32 * kTaps + tap) * 32 + place % 32]);
  }
  return sum;
}

/// The run of slice s starts at its first filter's group, rounded down to eight channels, and is kChunks * 32 long.
/// `weights` is [kFilters, kChunks, taps, 32].
template <class T, class Window, class Epilogue, int kChannels, int kFilters, int kGroups, int kChunks, int kWarps,
          class Args>
INLINE void grouped_conv(const Args& a, i64 pixels, const T* weights) {
  constexpr int kSlices = (kFilters + 15) / 16;
  constexpr int kTaps = Window::kRows * Window::kColumns;
  using Weights = separable::Panel<T, kFilters, kTaps * kChunks * 32, 16, kTaps>;
  const u32 first_filter = blockIdx.x % kSlices * 16;
  const u32 filter = first_filter + threadIdx.x % 4 * 4;
  const auto first_channel = [](u32 filter) { return filter / (kFilters / kGroups) * (kChannels / kGroups); };
  const u32 run_start = first_channel(first_filter) / 8 * 8;
  const u32 channel = run_start + threadIdx.x % 4 * 8;
  const i64 first_pixel = (i64(blockIdx.x / kSlices) * kWarps + threadIdx.x / 32) * 16 + threadIdx.x % 32 / 4;
  const auto is_inside = [&](int half) { return first_pixel + 8 * half < pixels; };

  UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) {
    Weights{shared_memory + chunk * Weights::kBytes}.template fetch<kWarps>(weights, first_filter, chunk * kTaps * 32,
                                                                            threadIdx.x / 32);
  }
  commit_copies();
  Window windows[2];
  Epilogue epilogues[2];
  UNROLL for (int half = 0; half < 2; ++half) {
    windows[half].place(a, first_pixel + 8 * half);
    if (is_inside(half) && filter < kFilters) epilogues[half].load_constants(a, first_pixel + 8 * half, filter);
  }
  take_turn();

  float sums[2][4] = {};
#pragma unroll 1
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    uint4 rows[2][kTaps] = {};
    UNROLL for (int i = 0; i < 2 * kTaps; ++i) {
      if (!is_inside(i % 2) || channel + 32 * chunk >= kChannels) continue;
      rows[i % 2][i / 2] = stencil::load_tap<8, true>(a, windows[i % 2], i / 2 / Window::kColumns,
                                                      i / 2 % Window::kColumns, channel + 32 * chunk)
                               .words[0];
    }
    await_copies<0>();
    __syncthreads();
    float part[2][4];
    Weights{shared_memory + chunk * Weights::kBytes}.multiply(rows, part);
    UNROLL for (int i = 0; i < 8; ++i) sums[i / 4][i % 4] += part[i / 4][i % 4];
  }
  UNROLL for (int half = 0; half < 2; ++half) {
    if (!is_inside(half) || filter >= kFilters) continue;
    epilogues[half].load(a, first_pixel + 8 * half, filter);
    // An infinity or NaN in another group, times zero, shows as NaN.
    if (__builtin_expect(isnan(sums[half][0] + sums[half][1] + sums[half][2] + sums[half][3]), false)) {
      _Pragma("unroll 1") for (u32 own = filter; own < min(filter + 4, kFilters); ++own) {
        const float sum = sum_own_group<T, kChannels / kGroups>(
            a, windows[half], weights + own * (kChunks * kTaps * 32), run_start, first_channel(own));
        UNROLL for (int i = 0; i < 4; ++i) sums[half][i] = own == filter + i ? sum : sums[half][i];
      }
    }
    epilogues[half].finish(a, first_pixel + 8 * half, filter, sums[half]);
  }
}
