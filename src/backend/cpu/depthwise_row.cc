#include "backend/cpu/depthwise_row.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/depthwise_row.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

// Their sums and a row of seven weights fit 16 registers.
constexpr int kPixels = 7;
constexpr int kAnyTaps = 0;

/// Adds one row of taps. Each input is loaded once for all the windows that cover it. Bit i of `inside` tells
/// whether cell `x` + i lies in the image.
template <int kTaps, int kStride, bool kIsInside>
HWY_INLINE void add_taps(const WindowAxis& axis, int64_t x, uint32_t inside, Rows<const float> pixels,
                         Rows<const float> weights, Floats (&sums)[kPixels]) {
  if constexpr (kTaps == kAnyTaps) {
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      const Floats weight = hn::LoadU(kFloats, weights.data + tap * weights.stride);
      CAMSHAFT_UNROLL for (int i = 0; i < kPixels; ++i) {
        const int64_t position = x + tap * axis.dilation + i * axis.stride;
        if (!kIsInside && !axis.contains(position)) continue;
        sums[i] = hn::MulAdd(hn::LoadU(kFloats, pixels.data + position * pixels.stride), weight, sums[i]);
      }
    }
  } else {
    Floats taps[kTaps];
    CAMSHAFT_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
      taps[tap] = hn::LoadU(kFloats, weights.data + tap * weights.stride);
    }
    const float* pixel = pixels.data + x * pixels.stride;
    CAMSHAFT_UNROLL for (int cell = 0; cell < (kPixels - 1) * kStride + kTaps; ++cell, advance(pixel, pixels.stride)) {
      if (!kIsInside && (inside >> cell & 1) == 0) continue;
      const Floats value = in_register(hn::LoadU(kFloats, pixel));
      CAMSHAFT_UNROLL for (int i = 0; i < kPixels; ++i) {
        const int tap = cell - i * kStride;
        if (tap >= 0 && tap < kTaps) sums[i] = hn::MulAdd(value, taps[tap], sums[i]);
      }
    }
  }
}

template <int kTaps, int kStride, bool kIsInside>
HWY_INLINE void convolve_pixels(const DepthwiseRow& row, const VectorWriter& writer, int64_t done) {
  const int64_t x = row.x.start(row.first + done);
  const auto cells_before = [&](int64_t end) { return (1U << std::clamp<int64_t>(end - x, 0, 31)) - 1; };
  const uint32_t inside = cells_before(row.x.input) & ~cells_before(0);
  for (int64_t next = 0; next < row.channels; next += kLanes) {
    // The last vector overlaps the one before it instead of being short.
    const int64_t channel = std::min(next, row.channels - kLanes);
    const Floats bias = writer.bias(channel, kLanes);
    Floats sums[kPixels];
    CAMSHAFT_UNROLL for (Floats& sum : sums) sum = bias;
    Rows<const float> pixels{row.pixels.data + channel, row.pixels.stride};
    Rows<const float> weights{row.weights.data + channel, row.weights.stride};
    for (int64_t tap_row = 0; tap_row < row.tap_rows; ++tap_row) {
      add_taps<kTaps, kStride, kIsInside>(row.x, x, inside, pixels, weights, sums);
      pixels.data += row.row_stride;
      weights.data += row.x.taps * weights.stride;
    }
    writer.write(sums, kIsInside ? kPixels : row.count - done, done, channel, kLanes);
  }
}

template <int kTaps, int kStride>
void convolve(DepthwiseRow row, const Finishing& finishing) {
  const VectorWriter writer(finishing);
  for (int64_t done = 0; done < row.count; done += kPixels) {
    const int64_t x = row.x.start(row.first + done);
    const int64_t end = x + (kPixels - 1) * row.x.stride + row.x.span();
    if (x >= 0 && end <= row.x.input && done + kPixels <= row.count) {
      convolve_pixels<kTaps, kStride, true>(row, writer, done);
    } else {
      convolve_pixels<kTaps, kStride, false>(row, writer, done);
    }
  }
  if (finishing.has_rest) finish(finishing.rest, row.count, row.channels);
}

}  // namespace

void convolve_row(const DepthwiseRow& row, const Destination& destination) {
  const Finishing finishing(destination);
  const auto is = [&](int taps, int stride) {
    return row.x.taps == taps && row.x.stride == stride && row.x.dilation == 1;
  };
  if (is(3, 1)) return convolve<3, 1>(row, finishing);
  if (is(3, 2)) return convolve<3, 2>(row, finishing);
  if (is(5, 1)) return convolve<5, 1>(row, finishing);
  if (is(5, 2)) return convolve<5, 2>(row, finishing);
  if (is(7, 1)) return convolve<7, 1>(row, finishing);
  convolve<kAnyTaps, 0>(row, finishing);
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

DepthwiseFunction choose_depthwise() { return CAMSHAFT_DISPATCH(convolve_row); }

}  // namespace camshaft::cpu
#endif
