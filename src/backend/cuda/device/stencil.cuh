// Windows that are summed without a matrix product: pooling, and convolutions with few channels in a group.
#pragma once

#include "loop.cuh"

namespace stencil {

/// Zero where the tap misses the input. The elements stay as they are stored, so that many loads can be in flight.
template <int kWidth, bool kIsAligned, class Window, class Args>
INLINE auto load_tap(const Args& a, const Window& window, int row, int column, i64 channel) {
  VectorWords<typename Window::Element, kWidth> result = {};
  const auto* address = window.at(a, row, column) + channel;
  if (window.has(a, row, column)) {
    if constexpr (kIsAligned) fetch_aligned(result, address);
    else result.vector = load_vector<kWidth>(address);
  }
  return result;
}

template <bool kIsAligned, int kWidth, class Window, class Args, class T, class Fold>
INLINE void pool(const Args& a, const Window& window, i64 channel, T (&result)[kWidth], Fold fold) {
  constexpr int kUnrolledRows = Window::kRows * Window::kColumns <= 25 ? Window::kRows : 1;
  constexpr int kUnrolledColumns = Window::kColumns <= 8 ? Window::kColumns : 4;
#pragma unroll kUnrolledRows
  for (int row = 0; row < Window::kRows; ++row) {
#pragma unroll kUnrolledColumns
    for (int column = 0; column < Window::kColumns; ++column) {
      const bool is_inside = window.has(a, row, column);
      const auto loaded = load_tap<kWidth, kIsAligned>(a, window, row, column, channel);
      UNROLL for (int l = 0; l < kWidth; ++l) {
        const T folded = fold(result[l], loaded.vector[l]);
        result[l] = is_inside ? folded : result[l];
      }
    }
  }
}

/// One filter per channel, for kPixels outputs that lie kStride taps apart in a row. `weights` is [taps, channels].
template <int kWidth, int kPixels, int kStride, bool kIsAligned, class Window, class Args, class Weight>
INLINE void depthwise(const Args& a, const Window& window, const Weight* weights, int channels, int channel,
                      float (&sums)[kPixels][kWidth]) {
  constexpr int kSpan = (kPixels - 1) * kStride + Window::kColumns;
  constexpr int kUnrolledRows = Window::kRows * kSpan <= 50 ? Window::kRows : 1;
#pragma unroll kUnrolledRows
  for (int row = 0; row < Window::kRows; ++row) {
    VectorWords<typename Window::Element, kWidth> line[kSpan];
    UNROLL for (int x = 0; x < kSpan; ++x) line[x] = load_tap<kWidth, kIsAligned>(a, window, row, x, channel);
    UNROLL for (int column = 0; column < Window::kColumns; ++column) {
      const auto tap = load_aligned<kWidth>(weights + (row * Window::kColumns + column) * channels + channel);
      UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
        UNROLL for (int l = 0; l < kWidth; ++l) sums[pixel][l] +=
            to_float(line[pixel * kStride + column].vector[l]) * to_float(tap[l]);
      }
    }
  }
}

/// kWidth filters of one group, which reads kChannels channels, kRun at a time. `weights` is [taps, kChannels,
/// filters].
template <int kWidth, int kChannels, int kRun, bool kIsAligned, class Window, class Args, class Weight>
INLINE void grouped(const Args& a, const Window& window, const Weight* weights, int filters, int filter, int group,
                    float (&sums)[kWidth]) {
  constexpr int kTaps = Window::kRows * Window::kColumns;
  constexpr int kUnrolledTaps = kTaps * kChannels <= 80 ? kTaps : Window::kColumns <= 3 ? Window::kColumns : 1;
#pragma unroll kUnrolledTaps
  for (int tap = 0; tap < kTaps; ++tap) {
    UNROLL for (int first = 0; first < kChannels; first += kRun) {
      const auto x = load_tap<kRun, kIsAligned>(a, window, tap / Window::kColumns, tap % Window::kColumns,
                                                group * kChannels + first);
      UNROLL for (int c = 0; c < kRun; ++c) {
        const auto w = load_aligned<kWidth>(weights + i64(tap * kChannels + first + c) * filters + filter);
        UNROLL for (int l = 0; l < kWidth; ++l) sums[l] += to_float(x.vector[c]) * to_float(w[l]);
      }
    }
  }
}

}  // namespace stencil
