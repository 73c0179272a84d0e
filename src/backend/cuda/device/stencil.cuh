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

/// A thread's output pixels, numbered row by row.
template <class Index, int kDown, int kAcross, int kRowSpacing, int kColumnSpacing>
struct Tile {
  static constexpr int kCount = kDown * kAcross;
  Index image, y, x, height, width;

  INLINE bool has(int i) const {
    return y + i / kAcross * kRowSpacing < height && x + i % kAcross * kColumnSpacing < width;
  }
  /// A valid one even for a pixel outside the image.
  INLINE Index pixel(int i) const {
    const Index further = Index(i / kAcross * kRowSpacing) * width + i % kAcross * kColumnSpacing;
    return (image * height + y) * width + x + (has(i) ? further : 0);
  }
};

/// kWidth channels of weights [taps, channels].
template <int kTaps, int kWidth>
struct Filter {
  Vector<float, kWidth> taps[kTaps];

  INLINE Filter(const float* weights, i64 channels) {
    UNROLL for (int tap = 0; tap < kTaps; ++tap) taps[tap] = load_aligned<kWidth>(weights + tap * channels);
  }
};

/// One filter per channel, for a tile whose windows start kRowStep and kColumnStep taps apart.
template <int kAcross, int kRowStep, int kColumnStep, bool kIsAligned, class Window, class Args, int kTaps, int kCount,
          int kWidth>
INLINE void depthwise(const Args& a, const Window& window, const Filter<kTaps, kWidth>& filter, int channel,
                      float (&sums)[kCount][kWidth]) {
  constexpr int kHeight = (kCount / kAcross - 1) * kRowStep + Window::kRows;
  constexpr int kSpan = (kAcross - 1) * kColumnStep + Window::kColumns;
  UNROLL for (int y = 0; y < kHeight; ++y) {
    VectorWords<typename Window::Element, kWidth> line[kSpan];
    UNROLL for (int x = 0; x < kSpan; ++x) line[x] = load_tap<kWidth, kIsAligned>(a, window, y, x, channel);
    UNROLL for (int i = 0; i < kCount; ++i) {
      const int row = y - i / kAcross * kRowStep;
      if (row < 0 || row >= Window::kRows) continue;
      UNROLL for (int column = 0; column < Window::kColumns; ++column) {
        const auto& cell = line[i % kAcross * kColumnStep + column].vector;
        UNROLL for (int l = 0; l < kWidth; ++l) sums[i][l] +=
            to_float(cell[l]) * filter.taps[row * Window::kColumns + column][l];
      }
    }
  }
}

/// The same for one pixel and a filter of any size.
template <bool kIsAligned, class Window, class Args, class Weight, int kWidth>
INLINE void long_depthwise(const Args& a, const Window& window, const Weight* weights, i64 channels, int channel,
                           float (&sums)[kWidth]) {
  _Pragma("unroll 1") for (int row = 0; row < Window::kRows; ++row) {
    _Pragma("unroll 16") for (int column = 0; column < Window::kColumns; ++column) {
      const auto cell = load_tap<kWidth, kIsAligned>(a, window, row, column, channel);
      const auto tap = load_aligned<kWidth>(weights + (row * Window::kColumns + column) * channels + channel);
      UNROLL for (int l = 0; l < kWidth; ++l) sums[l] += to_float(cell.vector[l]) * to_float(tap[l]);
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
