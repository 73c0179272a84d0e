#include "backend/cpu/depthwise_math.h"

#include <algorithm>
#include <array>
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
// The sums of one strip of pixels are too few to hide the latency of two multiply-add units.
constexpr int kStrips = kVectorRegisters / 16;
constexpr int kAnyTaps = 0;

enum class Groups : uint8_t { kNone, kShareVector, kFillVector };

/// Up to kPixels neighbouring outputs of one row.
struct Strip {
  /// Where its first window starts in the input.
  int64_t y = 0;
  int64_t x = 0;
  /// Its first row in the destination.
  int64_t pixel = 0;
  int64_t count = 0;
  /// Bit i tells whether cell `x` + i lies in the image.
  uint32_t inside = 0;
};

/// Adds one row of taps. Each input is loaded once for all the windows that cover it.
template <int kTaps, int kStride, bool kIsInside, class Load>
HWY_INLINE void add_taps(const ConvAxis& axis, const Strip& strip, Rows<const float> pixels, Rows<const float> weights,
                         Load load, F (&sums)[kPixels]) {
  if constexpr (kTaps == kAnyTaps) {
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      const F weight = hn::LoadU(kF, weights.data + tap * weights.stride);
      CAMSHAFT_UNROLL for (int i = 0; i < kPixels; ++i) {
        const int64_t position = strip.x + tap * axis.dilation + i * axis.stride;
        if (!kIsInside && !axis.contains(position)) continue;
        sums[i] = hn::MulAdd(load(pixels.data + position * pixels.stride), weight, sums[i]);
      }
    }
  } else {
    F taps[kTaps];
    CAMSHAFT_UNROLL for (int tap = 0; tap < kTaps; ++tap, advance(weights.data, weights.stride)) {
      taps[tap] = hn::LoadU(kF, weights.data);
    }
    uint32_t inside = strip.inside;
    // Or the compiler would test each bit ahead of the loops, and keep the answers in memory.
    asm volatile("" : "+r"(inside));
    const float* pixel = pixels.data + strip.x * pixels.stride;
    CAMSHAFT_UNROLL for (int cell = 0; cell < (kPixels - 1) * kStride + kTaps; ++cell, advance(pixel, pixels.stride)) {
      if (!kIsInside && (inside >> cell & 1) == 0) [[unlikely]]
        continue;
      const F value = in_register(load(pixel));
      CAMSHAFT_UNROLL for (int i = 0; i < kPixels; ++i) {
        const int tap = cell - i * kStride;
        if (tap >= 0 && tap < kTaps) sums[i] = hn::MulAdd(value, taps[tap], sums[i]);
      }
    }
  }
}

/// What the strips of a patch share.
struct Job {
  ConvAxis y;
  ConvAxis x;
  DepthwiseInput input;
  DepthwiseFilters filters;
  int64_t channels = 0;
  Finishing finishing;
};

using Strips = std::array<Strip, kStrips>;

template <int kTaps, int kStride, Groups kGroups, bool kIsInside>
void convolve_strips(const Job& job, const Strips& strips) {
  const VectorWriter writer(job.finishing);
  const int32_t group_size = kGroups == Groups::kNone ? 1 : job.filters.group_size;
  const auto group_starts = hn::And(hn::Iota(kI, 0), hn::Set(kI, -group_size));
  const int64_t pixel_stride = job.input.pixels.stride;
  const int64_t row_stride = job.x.input * pixel_stride;
  const int64_t weights_step = job.x.taps * job.filters.weights.stride;
  for (int64_t next = 0; next < job.channels; next += kLanes) {
    // The last vector overlaps the one before it instead of being short.
    const int64_t channel = std::min(next, job.channels - kLanes);
    const F bias = writer.bias(channel, kLanes);
    F sums[kStrips][kPixels];
    CAMSHAFT_UNROLL for (int i = 0; i < kStrips * kPixels; ++i) sums[i / kPixels][i % kPixels] = bias;
    Rows<const float> weights{job.filters.weights.data + channel, job.filters.weights.stride};
    for (int64_t below = 0, end = job.y.span(); below < end; below += job.y.dilation) {
      for (int32_t member = 0; member < group_size; ++member, weights.data += weights_step) {
        // Each lane gets this member of its own group.
        const auto members = hn::IndicesFromVec(kF, hn::Add(group_starts, hn::Set(kI, member)));
        const auto load = [&](const float* pixel) HWY_ATTR {
          if constexpr (kGroups == Groups::kFillVector) return hn::Set(kF, pixel[member]);
          const F values = hn::LoadU(kF, pixel);
          return kGroups == Groups::kNone ? values : hn::TableLookupLanes(values, members);
        };
        CAMSHAFT_UNROLL for (int s = 0; s < kStrips; ++s) {
          const int64_t y = strips[s].y + below;
          if (!job.y.contains(y)) continue;
          const float* row = job.input.pixels.data + (y & job.input.row_mask) * row_stride + channel;
          add_taps<kTaps, kStride, kIsInside>(job.x, strips[s], {row, pixel_stride}, weights, load, sums[s]);
        }
      }
    }
    CAMSHAFT_UNROLL for (int s = 0; s < kStrips; ++s) {
      if (kIsInside || strips[s].count == kPixels) writer.write(sums[s], kPixels, strips[s].pixel, channel, kLanes);
      else writer.write(sums[s], strips[s].count, strips[s].pixel, channel, kLanes);
    }
  }
}

/// For strips that need checks at their ends, and for those that do not.
using StripFunctions = std::array<void (*)(const Job&, const Strips&), 2>;

template <int kTaps, int kStride, Groups kGroups>
constexpr StripFunctions kStripFunctions = {convolve_strips<kTaps, kStride, kGroups, false>,
                                            convolve_strips<kTaps, kStride, kGroups, true>};

Strip strip_at(const Job& job, const Patch& patch, int64_t row, int64_t column) {
  if (column >= patch.end_column) return {.y = job.y.input};
  const int64_t x = job.x.start(column);
  const auto cells_before = [&](int64_t end) { return (1U << std::clamp<int64_t>(end - x, 0, 31)) - 1; };
  return {.y = job.y.start(row),
          .x = x,
          .pixel = (row - patch.first_row) * job.x.output + column - patch.first_column,
          .count = std::min<int64_t>(kPixels, patch.end_column - column),
          .inside = cells_before(job.x.input) & ~cells_before(0)};
}

void convolve_patch(const Job& job, const Patch& patch, const StripFunctions& functions) {
  const int64_t last_inside = job.x.input - (kPixels - 1) * job.x.stride - job.x.span();
  for (int64_t row = patch.first_row, rows = 0; row < patch.end_row; row += rows) {
    // Strips that lie one below the other share most of their input. Those of a last row lie side by side.
    rows = std::min<int64_t>(kStrips, patch.end_row - row);
    const int64_t across = rows == 1 ? kPixels : 0;
    for (int64_t column = patch.first_column; column < patch.end_column; column += kPixels + (kStrips - 1) * across) {
      Strips strips;
      bool are_inside = true;
      CAMSHAFT_UNROLL for (int s = 0; s < kStrips; ++s) {
        strips[s] = strip_at(job, patch, row + s * (rows - 1), column + s * across);
        are_inside &= strips[s].count == kPixels && strips[s].x >= 0 && strips[s].x <= last_inside;
      }
      functions[are_inside](job, strips);
    }
    for (int64_t i = row; i < row + rows && job.finishing.has_rest; ++i) {
      finish(job.finishing.rest, (i - patch.first_row) * job.x.output, patch.end_column - patch.first_column,
             job.channels);
    }
  }
}

template <Groups kGroups>
const StripFunctions& choose_for_taps(const ConvAxis& x) {
  const auto is = [&](int taps, int stride) { return x.taps == taps && x.stride == stride && x.dilation == 1; };
  if (is(3, 1)) return kStripFunctions<3, 1, kGroups>;
  if (is(3, 2)) return kStripFunctions<3, 2, kGroups>;
  if constexpr (kGroups == Groups::kNone) {
    if (is(5, 1)) return kStripFunctions<5, 1, kGroups>;
    if (is(5, 2)) return kStripFunctions<5, 2, kGroups>;
    if (is(7, 1)) return kStripFunctions<7, 1, kGroups>;
  }
  return kStripFunctions<kAnyTaps, 0, kGroups>;
}

void convolve(const Images& images, const DepthwiseInput& input, const Patch& patch, const DepthwiseFilters& filters,
              const Destination& destination) {
  const auto& functions = filters.group_size == 1        ? choose_for_taps<Groups::kNone>(images.x)
                          : filters.group_size == kLanes ? choose_for_taps<Groups::kFillVector>(images.x)
                                                         : choose_for_taps<Groups::kShareVector>(images.x);
  convolve_patch({images.y, images.x, input, filters, patch.channels, Finishing(destination)}, patch, functions);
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
