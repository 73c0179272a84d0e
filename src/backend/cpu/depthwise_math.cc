#include "backend/cpu/depthwise_math.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/depthwise_math.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

// Their sums and a row of seven weights fit 16 registers.
constexpr int kPixels = 7;
constexpr int kAnyTaps = 0;

enum class Groups : uint8_t { kNone, kShareVector, kFillVector };

/// Adds one row of taps. Each input is loaded once for all the windows that cover it. Bit i of `inside` tells
/// whether cell `x` + i lies in the image.
template <int kTaps, int kStride, bool kIsInside, class Load>
HWY_INLINE void add_taps(const ConvAxis& axis, int64_t x, uint32_t inside, Rows<const float> pixels,
                         Rows<const float> weights, Load load, F (&sums)[kPixels]) {
  if constexpr (kTaps == kAnyTaps) {
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      const F weight = hn::LoadU(kF, weights.data + tap * weights.stride);
      CAMSHAFT_UNROLL for (int i = 0; i < kPixels; ++i) {
        const int64_t position = x + tap * axis.dilation + i * axis.stride;
        if (!kIsInside && !axis.contains(position)) continue;
        sums[i] = hn::MulAdd(load(pixels.data + position * pixels.stride), weight, sums[i]);
      }
    }
  } else {
    F taps[kTaps];
    CAMSHAFT_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
      taps[tap] = hn::LoadU(kF, weights.data + tap * weights.stride);
    }
    const float* pixel = pixels.data + x * pixels.stride;
    CAMSHAFT_UNROLL for (int cell = 0; cell < (kPixels - 1) * kStride + kTaps; ++cell, advance(pixel, pixels.stride)) {
      if (!kIsInside && (inside >> cell & 1) == 0) continue;
      const F value = in_register(load(pixel));
      CAMSHAFT_UNROLL for (int i = 0; i < kPixels; ++i) {
        const int tap = cell - i * kStride;
        if (tap >= 0 && tap < kTaps) sums[i] = hn::MulAdd(value, taps[tap], sums[i]);
      }
    }
  }
}

/// What the pixels of one output row share.
struct Line {
  ConvAxis x;
  DepthwiseInput input;
  int64_t dilation = 0;
  int64_t channels = 0;
  int32_t group_size = 1;
  /// The input rows under the windows that lie in the image, and the weights from their first tap on.
  int64_t first_y = 0;
  int64_t end_y = 0;
  Rows<const float> weights;
};

template <int kTaps, int kStride, Groups kGroups, bool kIsInside>
HWY_INLINE void convolve_pixels(const Line& line, int64_t x, const VectorWriter& writer, int64_t pixel, int64_t count) {
  const auto cells_before = [&](int64_t end) { return (1U << std::clamp<int64_t>(end - x, 0, 31)) - 1; };
  const uint32_t inside = cells_before(line.x.input) & ~cells_before(0);
  const auto group_starts = hn::And(hn::Iota(kI, 0), hn::Set(kI, -line.group_size));
  const int64_t pixel_stride = line.input.pixels.stride;
  const int64_t row_stride = line.x.input * pixel_stride;
  for (int64_t next = 0; next < line.channels; next += kLanes) {
    // The last vector overlaps the one before it instead of being short.
    const int64_t channel = std::min(next, line.channels - kLanes);
    const F bias = writer.bias(channel, kLanes);
    F sums[kPixels];
    CAMSHAFT_UNROLL for (F& sum : sums) sum = bias;
    Rows<const float> weights{line.weights.data + channel, line.weights.stride};
    for (int64_t y = line.first_y; y < line.end_y; y += line.dilation) {
      const float* row = line.input.pixels.data + (y & line.input.row_mask) * row_stride + channel;
      for (int32_t member = 0; member < (kGroups == Groups::kNone ? 1 : line.group_size); ++member) {
        // Each lane gets this member of its own group.
        const auto members = hn::IndicesFromVec(kF, hn::Add(group_starts, hn::Set(kI, member)));
        const auto load = [&](const float* pixel) HWY_ATTR {
          if constexpr (kGroups == Groups::kFillVector) return hn::Set(kF, pixel[member]);
          const F values = hn::LoadU(kF, pixel);
          return kGroups == Groups::kNone ? values : hn::TableLookupLanes(values, members);
        };
        add_taps<kTaps, kStride, kIsInside>(line.x, x, inside, {row, pixel_stride}, weights, load, sums);
        weights.data += line.x.taps * weights.stride;
      }
    }
    writer.write(sums, kIsInside ? kPixels : count, pixel, channel, kLanes);
  }
}

template <int kTaps, int kStride, Groups kGroups>
void convolve_patch(const Images& images, const DepthwiseInput& input, const Patch& patch,
                    const DepthwiseFilters& filters, const Finishing& finishing) {
  const VectorWriter writer(finishing);
  const ConvAxis y = images.y;
  const int64_t width = patch.end_column - patch.first_column;
  Line line{.x = images.x,
            .input = input,
            .dilation = y.dilation,
            .channels = patch.channels,
            .group_size = filters.group_size};
  for (int64_t row = patch.first_row; row < patch.end_row; ++row) {
    line.end_y = std::min(y.start(row) + y.span(), y.input);
    line.weights = filters.weights;
    for (line.first_y = y.start(row); line.first_y < std::min<int64_t>(line.end_y, 0); line.first_y += y.dilation) {
      line.weights.data += line.group_size * line.x.taps * line.weights.stride;
    }
    const int64_t pixel = (row - patch.first_row) * line.x.output;
    for (int64_t done = 0; done < width; done += kPixels) {
      const int64_t x = line.x.start(patch.first_column + done);
      const int64_t end = x + (kPixels - 1) * line.x.stride + line.x.span();
      if (x >= 0 && end <= line.x.input && done + kPixels <= width) {
        convolve_pixels<kTaps, kStride, kGroups, true>(line, x, writer, pixel + done, kPixels);
      } else {
        convolve_pixels<kTaps, kStride, kGroups, false>(line, x, writer, pixel + done, width - done);
      }
    }
    if (finishing.has_rest) finish(finishing.rest, pixel, width, patch.channels);
  }
}

template <Groups kGroups>
auto choose_for_taps(const ConvAxis& x) {
  const auto is = [&](int taps, int stride) { return x.taps == taps && x.stride == stride && x.dilation == 1; };
  if (is(3, 1)) return convolve_patch<3, 1, kGroups>;
  if (is(3, 2)) return convolve_patch<3, 2, kGroups>;
  if constexpr (kGroups == Groups::kNone) {
    if (is(5, 1)) return convolve_patch<5, 1, kGroups>;
    if (is(5, 2)) return convolve_patch<5, 2, kGroups>;
    if (is(7, 1)) return convolve_patch<7, 1, kGroups>;
  }
  return convolve_patch<kAnyTaps, 0, kGroups>;
}

void convolve(const Images& images, const DepthwiseInput& input, const Patch& patch, const DepthwiseFilters& filters,
              const Destination& destination) {
  const auto function = filters.group_size == 1        ? choose_for_taps<Groups::kNone>(images.x)
                        : filters.group_size == kLanes ? choose_for_taps<Groups::kFillVector>(images.x)
                                                       : choose_for_taps<Groups::kShareVector>(images.x);
  function(images, input, patch, filters, Finishing(destination));
}

HWY_FLATTEN void add_rows(Rows<float> matrix, int64_t rows, int64_t columns, float* totals) {
  for_each_vector(columns, [&](int64_t column, int64_t count) HWY_ATTR {
    F even = load_first(kF, totals + column, count);
    F odd = rows % 2 == 1 ? load_first(kF, matrix.data + column, count) : hn::Zero(kF);
    for (int64_t row = rows % 2; row < rows; row += 2) {
      even = hn::Add(even, load_first(kF, matrix.data + row * matrix.stride + column, count));
      odd = hn::Add(odd, load_first(kF, matrix.data + (row + 1) * matrix.stride + column, count));
    }
    store_first(hn::Add(even, odd), kF, totals + column, count);
  });
}

HWY_FLATTEN bool has_extremes(Rows<const float> matrix, int64_t rows, int64_t columns) {
  if (matrix.stride == columns) columns *= std::exchange(rows, 1);
  Extremes extremes;
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector(columns, [&](int64_t column, int64_t count) HWY_ATTR {
      extremes.note(load_first(kF, matrix.data + row * matrix.stride + column, count));
    });
  }
  return extremes.found();
}

}  // namespace

DepthwiseMath make_depthwise() { return {&convolve, &add_rows, &has_extremes}; }

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

DepthwiseMath choose_depthwise() { return CAMSHAFT_DISPATCH(make_depthwise)(); }

}  // namespace camshaft::cpu
#endif
