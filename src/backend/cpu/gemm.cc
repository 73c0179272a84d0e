#include "backend/cpu/gemm.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "backend/cpu/dispatch.h"
#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/finish-inl.h"
#include "backend/cpu/integer_dot-inl.h"
#include "backend/cpu/packing-inl.h"
#include "backend/cpu/pass-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

using enum GemmFormat;

// A tile of sums takes three quarters of the vector registers.
constexpr int kPanelVectors = kVectorRegisters / 8;
// With one vector per row, it takes eight rows to hide the latency of two multiply-add units.
constexpr int kNarrowTileRows = 8;
constexpr int64_t kCacheLine = 64;

template <GemmFormat kFormat>
HWY_INLINE F load_right(const float* row, int vector) {
  if constexpr (kFormat == kHalfWeights) {
    return hn::PromoteTo(kF, hn::LoadU(kHalves, reinterpret_cast<const hwy::float16_t*>(row) + vector * kLanes));
  }
  if constexpr (kFormat == kWidenedBytes) {
    const auto* pairs = reinterpret_cast<const int8_t*>(row) + 2 * vector * kLanes;
    return hn::BitCast(kF, hn::PromoteTo(kI16, hn::LoadU(hn::Rebind<int8_t, decltype(kI16)>(), pairs)));
  }
  return hn::LoadU(kF, row + vector * kLanes);
}

template <GemmFormat kFormat>
HWY_INLINE F multiply_add(F a, F b, F sum) {
  if constexpr (is_integer(kFormat)) return add_dot_products<depth_per_float(kFormat)>(a, b, sum);
#if HWY_TARGET == HWY_AVX3
  if constexpr (kFormat == kBf16) {
    // The intrinsic would need a target of its own for all the code around it.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  return hn::MulAdd(a, b, sum);
}

template <GemmFormat kFormat, int kRows, int kVectors>
HWY_INLINE void accumulate(Pass& pass, int64_t first_row, F (&sums)[kRows][kVectors]) {
  const PanelProduct& product = pass.product;
  const LeftRows& left = product.left;
  const float* right = product.right.data;
  const char* upcoming = pass.upcoming;
  for (int64_t run = 0; run < left.runs; ++run) {
    const float* rows[kRows];
    if (left.table != nullptr) {
      const float* const* starts = left.table + run * left.stride + first_row;
      CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) rows[i] = starts[i] + left.offset;
    } else {
      const float* start = left.data + first_row * left.stride + left.offset;
      CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i, advance(start, left.stride)) rows[i] = start;
    }
    for (int64_t k = 0; k < product.depth; ++k) {
      F columns[kVectors];
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) columns[j] = load_right<kFormat>(right, j);
      right += product.right.stride;
      if constexpr (kVectors > 1) {
        prefetch_to_l2(upcoming);
        upcoming += pass.upcoming_step;
      }
      CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) {
        const F factor = hn::Set(kF, rows[i][k]);
        CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) {
          sums[i][j] = multiply_add<kFormat>(factor, columns[j], sums[i][j]);
        }
      }
    }
  }
  pass.upcoming = upcoming;
}

template <GemmFormat kFormat, int kRows, int kVectors>
void multiply_tiles(Pass& pass, int64_t first_row, int64_t end_row) {
  const Finishing& finishing = pass.finishing;
  const Rows<float>& output = finishing.rest.output;
  const Rows<const float>& residual = finishing.residual;
  const int64_t tail = pass.product.columns - (kVectors - 1) * kLanes;
  // Only what may be paired is scaled.
  constexpr bool kMayPair = HWY_TARGET == HWY_AVX3 && kFormat == kFloat;
  const float* scales = kMayPair ? pass.product.column_scales : nullptr;
  for (int64_t row = first_row; row < end_row; row += kRows) {
    if (!is_integer(kFormat) && residual) prefetch_tile<kRows, kVectors>(residual.at(row, 0).data, residual.stride);
    RegisterTile<kRows, kVectors> tile;
    tile.start(scales != nullptr ? Rows<const float>() : pass.start.at(row, 0), tail);
    accumulate<kFormat>(pass, row, tile.sums);
    if constexpr (is_integer(kFormat)) {
      tile.write(output.at(row, 0), tail);
      continue;
    }
    if (scales != nullptr) {
      tile.scale_columns(scales);
      if (pass.start) tile.template read<true>(pass.start.at(row, 0), tail);
    }
    if (residual) tile.template read<true>(residual.at(row, 0), tail);
    if (finishing.clamps) tile.clamp(finishing.rest.activation);
    tile.write(output.at(row, 0), tail);
    pass.finish_up_to(row + kRows);
  }
}

using TileFunction = void (*)(Pass& pass, int64_t first_row, int64_t end_row);
using TileFunctions = std::array<TileFunction, kNarrowTileRows>;

template <GemmFormat kFormat, int kVectors, int... kRows>
constexpr TileFunctions by_rows(std::integer_sequence<int, kRows...>) {
  return {&multiply_tiles<kFormat, kRows + 1, kVectors>...};
}

template <GemmFormat kFormat, int... kVectors>
constexpr std::array<TileFunctions, kPanelVectors> by_vectors(std::integer_sequence<int, kVectors...>) {
  return {by_rows<kFormat, kVectors + 1>(
      std::make_integer_sequence<int, kVectors == 0 ? kNarrowTileRows : kTileRows>())...};
}

template <GemmFormat kFormat>
void multiply(const PanelProduct& product, const Destination& destination) {
  static constexpr auto kFunctions = by_vectors<kFormat>(std::make_integer_sequence<int, kPanelVectors>());
  // The next panel's.
  destination.bias.at(0, product.columns).prefetch(1, product.columns);
  Pass pass(product, destination);

  const int64_t vectors = divide_up(product.columns, kLanes);
  const int64_t tiles =
      vectors == 1 ? divide_up<int64_t>(product.rows, kNarrowTileRows) : divide_up(product.rows, kTileRows);
  const TileFunctions& functions = kFunctions[vectors - 1];
  pass.upcoming = static_cast<const char*>(product.upcoming);
  if (product.upcoming_bytes > 0) {
    const int64_t steps = std::max<int64_t>(tiles * product.left.runs * product.depth, 1);
    pass.upcoming_step = std::min(divide_up(product.upcoming_bytes, steps), kCacheLine);
  } else {
    pass.upcoming = reinterpret_cast<const char*>(&pass);
  }
  if (tiles == 1) return functions[product.rows - 1](pass, 0, product.rows);
  // Tiles of nearly equal height, since a short one would wait on its few chains of sums.
  const int64_t height = product.rows / tiles;
  const int64_t taller_rows = product.rows % tiles * (height + 1);
  if (taller_rows > 0) functions[height](pass, 0, taller_rows);
  functions[height - 1](pass, taller_rows, product.rows);
}

}  // namespace

Gemm make_gemm([[maybe_unused]] GemmFormat format) {
  constexpr int64_t kWidth = kPanelVectors * kLanes;
#if HWY_TARGET == HWY_AVX3
  if (format == kBf16 && has_bf16_dot_product())
    return {format, kLanes, kWidth, &multiply<kBf16>, &pack_narrow_panel<kBf16>, &prepare_rows<kBf16>};
  if (format == kBytes && has_byte_dot_product())
    return {format, kLanes, kWidth, &multiply<kBytes>, &pack_narrow_panel<kBytes>};
#endif
  if (is_integer(format))
    return {kWidenedBytes, kLanes, kWidth, &multiply<kWidenedBytes>, &pack_narrow_panel<kWidenedBytes>};
#if HWY_TARGET != HWY_SSE4
  if (format == kHalfWeights)
    return {format, kLanes, kWidth, &multiply<kHalfWeights>, &pack_narrow_panel<kHalfWeights>, &prepare_rows<kFloat>};
#endif
  return {kFloat, kLanes, kWidth, &multiply<kFloat>, &pack_panel, &prepare_rows<kFloat>};
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

Gemm choose_gemm(GemmFormat format) { return CAMSHAFT_DISPATCH(make_gemm)(format); }

}  // namespace camshaft::cpu
#endif
