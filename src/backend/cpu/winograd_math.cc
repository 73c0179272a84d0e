#include "backend/cpu/winograd_math.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "backend/cpu/dispatch.h"
#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/winograd_math.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

// The points are, in order, 0, ±kNear, infinity and ±kFar. The second three mirror the first.
constexpr float kFar = std::numbers::sqrt2_v<float>;
constexpr float kNear = kFar / 2;
constexpr int kSide = kWinogradInputs;
constexpr int kHalfSide = kSide / 2;
constexpr int kTileGroup = kVectorRegisters / 8;
// So much of the depth of half-transformed filters stays in the nearest cache.
constexpr int64_t kChunkDepth = 32;
constexpr int64_t kFetchedDepth = 2 * kChunkDepth;
constexpr int64_t kHalfRowFloats = kChunkDepth * 3 * kWinogradPanelVectors * kLanes;

/// x + factor * y.
HWY_INLINE F plus(F x, float factor, F y) { return hn::MulAdd(hn::Set(kF, factor), y, x); }
HWY_INLINE F minus(F x, float factor, F y) { return hn::NegMulAdd(hn::Set(kF, factor), y, x); }

HWY_INLINE void transform_input_line(F (&d)[kSide]) {
  const F near_even = minus(d[4], 2, d[2]);
  const F near_odd = minus(d[3], 2, d[1]);
  const F far_even = minus(d[4], 0.5F, d[2]);
  const F far_odd = minus(d[3], 0.5F, d[1]);
  d[0] = minus(hn::Add(d[0], d[4]), 2.5F, d[2]);
  d[3] = minus(hn::Add(d[1], d[5]), 2.5F, d[3]);
  d[1] = plus(near_even, kNear, near_odd);
  d[2] = minus(near_even, kNear, near_odd);
  d[4] = plus(far_even, kFar, far_odd);
  d[5] = minus(far_even, kFar, far_odd);
}

/// The polynomial with coefficients g0, g1, g2 at one point. At the far points it is halved, which is the same as
/// reversing it at the near ones.
template <int kPoint>
HWY_INLINE F evaluate(F g0, F g1, F g2) {
  if constexpr (kPoint >= kHalfSide) return evaluate<kPoint - kHalfSide>(g2, g1, g0);
  if constexpr (kPoint == 0) return g0;
  return plus(plus(g0, 0.5F, g2), kPoint == 1 ? kNear : -kNear, g1);
}

/// This also divides by Lagrange's denominators: -3/2 at the near points and, after the halving, 3 at the far ones.
HWY_INLINE void transform_output_line(const F (&m)[kSide], F (&y)[kWinogradOutputs]) {
  constexpr float kNearScale = -2.0F / 3;
  constexpr float kFarScale = 1.0F / 3;
  const F near_even = hn::Add(m[1], m[2]);
  const F near_odd = hn::Sub(m[1], m[2]);
  const F far_even = hn::Add(m[4], m[5]);
  const F far_odd = hn::Sub(m[4], m[5]);
  y[0] = plus(plus(m[0], kNearScale, near_even), kFarScale, far_even);
  y[1] = plus(hn::Mul(near_odd, hn::Set(kF, kNearScale * kNear)), kFarScale * kFar, far_odd);
  y[2] = plus(hn::Mul(near_even, hn::Set(kF, kNearScale / 2)), kFarScale * 2, far_even);
  y[3] = plus(plus(m[3], kNearScale * kNear / 2, near_odd), kFarScale * kFar * 2, far_odd);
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

bool transform_output(const Spectra& tile, int64_t channels, int64_t height, int64_t width, int64_t image_width,
                      const Destination& destination) {
  const Finishing finishing(destination);
  const VectorWriter writer(finishing);
  const int64_t point_stride = tile.point_stride;
  const float* source = tile.data;
  Extremes extremes;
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
      CAMSHAFT_UNROLL for (F& output : outputs) {
        extremes.note(output);
        output = hn::Add(output, bias);
      }
      writer.write(outputs, width, row * image_width, channel, channels - channel);
    }
  }
  for (int64_t row = 0; row < height && finishing.has_rest; ++row) {
    finish(finishing.rest, row * image_width, width, channels);
  }
  return !extremes.found();
}

template <int kRow = 0>
void transform_filters(const float* source, int64_t depth, int64_t width, float* target) {
  const int64_t tap_size = depth * width;
  for (int64_t i = 0; i < tap_size; i += kLanes) {
    F g[3];
    CAMSHAFT_UNROLL for (int j = 0; j < 3; ++j) {
      const float* tap = source + j * tap_size + i;
      g[j] = evaluate<kRow>(hn::LoadU(kF, tap), hn::LoadU(kF, tap + 3 * tap_size), hn::LoadU(kF, tap + 6 * tap_size));
    }
    const F row[kSide] = {evaluate<0>(g[0], g[1], g[2]), evaluate<1>(g[0], g[1], g[2]), evaluate<2>(g[0], g[1], g[2]),
                          evaluate<3>(g[0], g[1], g[2]), evaluate<4>(g[0], g[1], g[2]), evaluate<5>(g[0], g[1], g[2])};
    CAMSHAFT_UNROLL for (int j = 0; j < kSide; ++j) hn::StoreU(row[j], kF, target + (kRow * kSide + j) * tap_size + i);
  }
  if constexpr (kRow + 1 < kSide) return transform_filters<kRow + 1>(source, depth, width, target);
  std::copy_n(source, kWinogradTaps * tap_size, target + kWinogradPoints * tap_size);
}

void interleave_filters(const float* source, int64_t depth, int64_t width, float* target) {
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t tap = 0; tap < kWinogradTaps; ++tap) {
      const float* row = source + (tap * depth + k) * width;
      for (int64_t n = 0; n < width; n += kLanes, target += kLanes) hn::StoreU(hn::LoadU(kF, row + n), kF, target);
    }
  }
}

/// Transforms the columns of interleaved filters at the first or the second three points. Each point gets
/// [`depth`, 3, width], with the middle of the three times kNear.
template <int kVectors>
void half_transform(const float* taps, int64_t depth, int64_t half, float* target) {
  constexpr int64_t kRow = 3 * kVectors * kLanes;
  const int64_t first = 2 * half * kRow;
  for (int64_t k = 0; k < depth; ++k, taps += 3 * kRow, target += kRow) {
    CAMSHAFT_UNROLL for (int i = 0; i < 3 * kVectors; ++i) {
      const auto load = [&](int64_t row) HWY_ATTR {
        const F weights = hn::Load(kF, taps + row + i * kLanes);
        return in_register(i / kVectors == 1 ? hn::Mul(weights, hn::Set(kF, kNear)) : weights);
      };
      const F g[3] = {load(first), load(kRow), load(2 * kRow - first)};
      hn::Store(evaluate<0>(g[0], g[1], g[2]), kF, target + i * kLanes);
      hn::Store(evaluate<1>(g[0], g[1], g[2]), kF, target + kHalfRowFloats + i * kLanes);
      hn::Store(evaluate<2>(g[0], g[1], g[2]), kF, target + 2 * kHalfRowFloats + i * kLanes);
    }
  }
}

/// Three neighbouring points of a group of tiles, over one chunk of the depth.
struct PointProducts {
  Spectra input;
  int64_t depth = 0;
  /// Half-transformed filters: the outer tap that is the first point, the middle one, and the other outer one.
  std::array<const float*, 3> taps = {};
  float* sums = nullptr;
  bool is_first = true;
  const char* upcoming = nullptr;
  int64_t upcoming_step = 0;
};

template <int kTiles, int kVectors>
void multiply_points(PointProducts& products) {
  constexpr int64_t kWidth = kVectors * kLanes;
  const Rows<float> sums{products.sums, kWinogradPoints * kWidth};
  RegisterTile<kTiles, kHalfSide * kVectors> tile;
  tile.start({products.is_first ? nullptr : sums.data, sums.stride}, kLanes);
  auto [first, middle, last] = products.taps;
  const char* upcoming = products.upcoming;
  const int64_t step = products.upcoming_step;
  const float* vector = products.input.data;
  for (int64_t left = products.depth; left > 0; left -= kLanes, vector += products.input.vector_stride) {
    for (const float *factors = vector, *end = vector + std::min(kLanes, left); factors < end; ++factors) {
      const auto add = [&](int point, const F(&weights)[kVectors]) HWY_ATTR {
        CAMSHAFT_UNROLL for (int t = 0; t < kTiles; ++t) {
          const F factor = hn::Set(kF, factors[(t * kWinogradPoints + point) * kLanes]);
          CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) {
            F& sum = tile.sums[t][point * kVectors + j];
            sum = in_order(hn::MulAdd(factor, weights[j], sum));
          }
        }
      };
      F even[kVectors];
      F weights[kVectors];
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) weights[j] = in_order(hn::Load(kF, first + j * kLanes));
      add(0, weights);
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) {
        even[j] = plus(weights[j], 0.5F, hn::Load(kF, last + j * kLanes));
        weights[j] = hn::Add(even[j], hn::Load(kF, middle + j * kLanes));
      }
      add(1, weights);
      // A second load spares a register.
      advance(middle, 3 * kWidth);
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) {
        weights[j] = hn::Sub(even[j], hn::Load(kF, middle - 3 * kWidth + j * kLanes));
      }
      add(2, weights);
      first += 3 * kWidth;
      last += 3 * kWidth;
      prefetch_to_l2(upcoming);
      prefetch_to_l2(upcoming + step);
      upcoming += 2 * step;
    }
  }
  products.upcoming = upcoming;
  tile.write(sums, kLanes);
}

template <int kVectors, int... kTiles>
constexpr auto by_tiles(std::integer_sequence<int, kTiles...>) {
  return std::array{&multiply_points<kTiles + 1, kVectors>...};
}

void multiply_untransformed(const Spectra& input, int64_t tiles, int64_t depth, Rows<const float> panel,
                            const float* upcoming, float* sums) {
  constexpr auto kGroupSizes = std::make_integer_sequence<int, kTileGroup>();
  static constexpr std::array kProducts = {by_tiles<1>(kGroupSizes), by_tiles<2>(kGroupSizes)};
  const int64_t width = panel.stride;
  const int64_t groups = divide_up<int64_t>(tiles, kTileGroup);
  // A single group spends so long on the filters that they too should stay in the nearest cache.
  const int64_t chunk_depth = groups == 1 ? kChunkDepth / 2 : kChunkDepth;
  const int64_t chunk_floats = chunk_depth * kWinogradTaps * width;
  HWY_ALIGN float half_transformed[kHalfSide * kHalfRowFloats];
  PointProducts products{
      .input = input, .upcoming_step = divide_up<int64_t>(kWinogradTaps * width * sizeof(float), 4 * kSide * groups)};
  for (int64_t k = 0; k < depth; k += chunk_depth, panel.data += chunk_floats) {
    products.depth = std::min(chunk_depth, depth - k);
    products.is_first = k == 0;
    const int64_t ahead = std::min(kFetchedDepth, depth);
    products.upcoming =
        reinterpret_cast<const char*>(k + ahead < depth ? panel.data + ahead * kWinogradTaps * width
                                                        : upcoming + (k + ahead - depth) * kWinogradTaps * width);
    for (int64_t row = 0; row < kSide; ++row) {
      if (row % kHalfSide == 0) {
        (width == kLanes ? half_transform<1> : half_transform<2>)(panel.data, products.depth, row / kHalfSide,
                                                                  half_transformed);
      }
      const float* taps = half_transformed + row % kHalfSide * kHalfRowFloats;
      for (int64_t group = 0, tile = 0; group < groups; ++group) {
        const int64_t count = (tiles - tile) / (groups - group);
        for (const int64_t half : {0, 1}) {
          const int64_t point = row * kSide + half * kHalfSide;
          products.input.data = input.from_tile(tile).data + k / kLanes * input.vector_stride + point * kLanes;
          products.taps = {taps + 2 * half * width, taps + width, taps + 2 * (1 - half) * width};
          products.sums = sums + (tile * kWinogradPoints + point) * width;
          kProducts[width / kLanes - 1][count - 1](products);
        }
        tile += count;
      }
    }
  }
}

}  // namespace

Winograd make_winograd() {
  return {.transform_input = &transform_input,
          .transform_output = &transform_output,
          .transform_filters = {&transform_filters<0>, kWinogradPoints + kWinogradTaps},
          .interleave_filters = {&interleave_filters, kWinogradTaps},
          .multiply_untransformed = &multiply_untransformed};
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

Winograd choose_winograd() { return CAMSHAFT_DISPATCH(make_winograd)(); }

}  // namespace camshaft::cpu
#endif
