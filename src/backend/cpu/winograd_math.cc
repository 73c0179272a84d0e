#include "backend/cpu/winograd_math.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "backend/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/winograd_math.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

// The points are, in order, 0, ±kNear, ±kFar and infinity.
constexpr float kFar = std::numbers::sqrt2_v<float>;
constexpr float kNear = kFar / 2;
constexpr int kSide = kWinogradInputs;
constexpr int kTileGroup = kVectorRegisters / 8;

/// x + factor * y.
HWY_INLINE F plus(F x, float factor, F y) { return hn::MulAdd(hn::Set(kF, factor), y, x); }
HWY_INLINE F minus(F x, float factor, F y) { return hn::NegMulAdd(hn::Set(kF, factor), y, x); }

HWY_INLINE void transform_input_line(F (&d)[kSide]) {
  const F near_even = minus(d[4], 2, d[2]);
  const F near_odd = minus(d[3], 2, d[1]);
  const F far_even = minus(d[4], 0.5F, d[2]);
  const F far_odd = minus(d[3], 0.5F, d[1]);
  d[0] = minus(hn::Add(d[0], d[4]), 2.5F, d[2]);
  d[5] = minus(hn::Add(d[1], d[5]), 2.5F, d[3]);
  d[1] = plus(near_even, kNear, near_odd);
  d[2] = minus(near_even, kNear, near_odd);
  d[3] = plus(far_even, kFar, far_odd);
  d[4] = minus(far_even, kFar, far_odd);
}

/// The polynomial with coefficients g0, g1, g2 at one point.
template <int kPoint>
HWY_INLINE F evaluate(F g0, F g1, F g2) {
  if constexpr (kPoint == 0) return g0;
  if constexpr (kPoint == kSide - 1) return g2;
  // At the far points it is halved, so that the same two constants serve.
  const F even = kPoint <= 2 ? plus(g0, 0.5F, g2) : plus(g2, 0.5F, g0);
  return kPoint % 2 == 1 ? plus(even, kNear, g1) : minus(even, kNear, g1);
}

/// This also divides by Lagrange's denominators: -3/2 at the near points and, after the halving, 3 at the far ones.
HWY_INLINE void transform_output_line(const F (&m)[kSide], F (&y)[kWinogradOutputs]) {
  constexpr float kNearScale = -2.0F / 3;
  constexpr float kFarScale = 1.0F / 3;
  const F near_even = hn::Add(m[1], m[2]);
  const F near_odd = hn::Sub(m[1], m[2]);
  const F far_even = hn::Add(m[3], m[4]);
  const F far_odd = hn::Sub(m[3], m[4]);
  y[0] = plus(plus(m[0], kNearScale, near_even), kFarScale, far_even);
  y[1] = plus(hn::Mul(near_odd, hn::Set(kF, kNearScale * kNear)), kFarScale * kFar, far_odd);
  y[2] = plus(hn::Mul(near_even, hn::Set(kF, kNearScale / 2)), kFarScale * 2, far_even);
  y[3] = plus(plus(m[5], kNearScale * kNear / 2, near_odd), kFarScale * kFar * 2, far_odd);
}

HWY_INLINE void transform_input_vector(const WinogradPixels& pixels, int64_t channel, int64_t count, float* target,
                                       int64_t point_stride) {
  F half[kSide][kSide];
  for (int row = 0; row < kSide; ++row) {
    F line[kSide];
    CAMSHAFT_UNROLL for (int j = 0; j < kSide; ++j) line[j] =
        in_register(load_first(kF, pixels[row * kSide + j] + channel, count));
    transform_input_line(line);
    CAMSHAFT_UNROLL for (int j = 0; j < kSide; ++j) half[j][row] = line[j];
  }
  for (int j = 0; j < kSide; ++j) {
    F line[kSide];
    CAMSHAFT_UNROLL for (int i = 0; i < kSide; ++i) line[i] = in_register(half[j][i]);
    transform_input_line(line);
    CAMSHAFT_UNROLL for (int i = 0; i < kSide; ++i) hn::StoreU(line[i], kF, target + (i * kSide + j) * point_stride);
  }
}

void transform_input(const WinogradPixels& pixels, int64_t channels, const Spectra& tile) {
  float* target = tile.data;
  int64_t channel = 0;
  for (; channel + kLanes <= channels; channel += kLanes, target += tile.vector_stride) {
    transform_input_vector(pixels, channel, kLanes, target, tile.point_stride);
  }
  if (channel < channels) transform_input_vector(pixels, channel, channels - channel, target, tile.point_stride);
}

void transform_output(const Spectra& tile, int64_t channels, int64_t height, int64_t width, int64_t image_width,
                      const Destination& destination) {
  const Finishing finishing(destination);
  const VectorWriter writer(finishing);
  const int64_t point_stride = tile.point_stride;
  const float* source = tile.data;
  for (int64_t channel = 0; channel < channels; channel += kLanes, source += tile.vector_stride) {
    F half[kWinogradOutputs][kSide];
    F outputs[kWinogradOutputs];
    for (int j = 0; j < kSide; ++j) {
      F line[kSide];
      CAMSHAFT_UNROLL for (int i = 0; i < kSide; ++i) line[i] = hn::LoadU(kF, source + (i * kSide + j) * point_stride);
      transform_output_line(line, outputs);
      CAMSHAFT_UNROLL for (int row = 0; row < kWinogradOutputs; ++row) half[row][j] = outputs[row];
    }
    const F bias = writer.bias(channel, channels - channel);
    for (int64_t row = 0; row < height; ++row) {
      transform_output_line(half[row], outputs);
      CAMSHAFT_UNROLL for (F& output : outputs) output = hn::Add(output, bias);
      writer.write(outputs, width, row * image_width, channel, channels - channel);
    }
  }
  if (!finishing.has_rest) return;
  for (int64_t row = 0; row < height; ++row) finish(finishing.rest, row * image_width, width, channels);
}

/// Calls `use(j, values)` on row `kRow` of the spectrum of the nine vectors that lie `stride` apart.
template <int kRow, class Use>
HWY_INLINE void transform_filter_row(const float* taps, int64_t stride, Use use) {
  F g[3];
  CAMSHAFT_UNROLL for (int j = 0; j < 3; ++j) {
    g[j] = evaluate<kRow>(hn::LoadU(kF, taps + j * stride), hn::LoadU(kF, taps + (3 + j) * stride),
                          hn::LoadU(kF, taps + (6 + j) * stride));
  }
  use(0, evaluate<0>(g[0], g[1], g[2]));
  use(5, evaluate<5>(g[0], g[1], g[2]));
  use(1, evaluate<1>(g[0], g[1], g[2]));
  use(2, evaluate<2>(g[0], g[1], g[2]));
  use(3, evaluate<3>(g[0], g[1], g[2]));
  use(4, evaluate<4>(g[0], g[1], g[2]));
}

template <int kRow = 0>
void transform_filters(const float* source, int64_t tap_size, float* target) {
  for (int64_t i = 0; i < tap_size; i += kLanes) {
    transform_filter_row<kRow>(source + i, tap_size, [&](int j, F values) HWY_ATTR {
      hn::StoreU(values, kF, target + (kRow * kSide + j) * tap_size + i);
    });
  }
  if constexpr (kRow + 1 < kSide) transform_filters<kRow + 1>(source, tap_size, target);
}

void interleave_filters(const float* source, int64_t tap_size, float* target) {
  for (int64_t i = 0; i < tap_size; i += kLanes) {
    for (int64_t tap = 0; tap < 9; ++tap, target += kLanes) {
      hn::StoreU(hn::LoadU(kF, source + tap * tap_size + i), kF, target);
    }
  }
}

struct Prefetcher {
  const char* address;
  int64_t step;
};

/// The points from row `kRow` on, for one group of tiles.
template <int kRow = 0>
void multiply_tile_group(const Spectra& input, int64_t depth, const float* panel, Prefetcher& upcoming, float* sums) {
  constexpr int64_t kTileStride = kWinogradPoints * kLanes;
  RegisterTile<kTileGroup, kSide> tile;
  tile.start({}, kLanes);
  Prefetcher next = upcoming;
  const float* taps = panel;
  const float* vector = input.data + kRow * kSide * kLanes;
  for (int64_t first = 0; first < depth; first += kLanes, vector += input.vector_stride) {
    const float* end = vector + std::min(kLanes, depth - first);
    for (const float* factors = vector; factors < end; ++factors, taps += 9 * kLanes) {
      prefetch_to_l2(next.address);
      prefetch_to_l2(next.address + next.step / 2);
      next.address += next.step;
      transform_filter_row<kRow>(taps, kLanes, [&](int j, F values) HWY_ATTR {
        CAMSHAFT_UNROLL for (int t = 0; t < kTileGroup; ++t) {
          const F factor = hn::Set(kF, factors[t * kTileStride + j * kLanes]);
          tile.sums[t][j] = hn::MulAdd(factor, values, tile.sums[t][j]);
        }
      });
    }
  }
  upcoming = next;
  tile.write({sums + kRow * kSide * kLanes, kTileStride}, kLanes);
  if constexpr (kRow + 1 < kSide) multiply_tile_group<kRow + 1>(input, depth, panel, upcoming, sums);
}

void multiply_untransformed(const Spectra& input, int64_t tiles, int64_t depth, const float* panel,
                            const float* upcoming, float* sums) {
  Prefetcher next{reinterpret_cast<const char*>(upcoming), 9 * int64_t{sizeof(F)} * kTileGroup / (kSide * tiles)};
  for (int64_t tile = 0; tile < tiles; tile += kTileGroup) {
    multiply_tile_group(input.from_tile(tile), depth, panel, next, sums + tile * kWinogradPoints * kLanes);
  }
}

}  // namespace

Winograd make_winograd() {
  return {.transform_input = &transform_input,
          .transform_output = &transform_output,
          .transform_filters = {&transform_filters<0>, kWinogradPoints},
          .interleave_filters = {&interleave_filters, 9},
          .tile_group = kTileGroup,
          .multiply_untransformed = &multiply_untransformed};
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

Winograd choose_winograd() { return CAMSHAFT_DISPATCH(make_winograd)(); }

}  // namespace camshaft::cpu
#endif
