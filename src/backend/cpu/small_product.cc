#include "backend/cpu/small_product.h"

#include <algorithm>
#include <array>

#include "backend/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/small_product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

/// Six rows of these take three quarters of the registers.
constexpr int kMaxVectors = HWY_ARCH_X86 && kLanes < 16 ? 2 : 4;

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const SmallProduct& product, const float* a, const float* b, float* c) {
  const int64_t a_row_stride = product.a_row_stride;
  const int64_t c_stride = product.c_stride;
  F sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(kF);
  for (int64_t left = product.depth; left > 0; --left, a += product.a_depth_stride, b += product.b_stride) {
    F factors[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) factors[v] = hn::LoadU(kF, b + v * kLanes);
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const F element = hn::Set(kF, a[row * a_row_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(element, factors[v], sums[row][v]);
    }
  }
  const bool accumulates = product.accumulates;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    float* target = c + i / kVectors * c_stride + i % kVectors * kLanes;
    const F sum = sums[i / kVectors][i % kVectors];
    hn::StoreU(accumulates ? hn::Add(sum, hn::LoadU(kF, target)) : sum, kF, target);
  }
}

template <int kVectors>
void multiply_panel(const SmallProduct& product, int64_t column) {
  const float* b = product.b + column;
  for (int64_t row = 0; row < product.rows;) {
    const float* a = product.a + row * product.a_row_stride;
    float* c = product.c + row * product.c_stride + column;
    const int64_t left = product.rows - row;
    // Tiles of one or two rows wait on their own sums, so the last rows are cut to avoid them.
    const int64_t rows = left <= 4 || left == 6 ? left : left == 5 ? 3 : left <= 8 ? 4 : 6;
    constexpr std::array kTiles = {multiply_tile<1, kVectors>, multiply_tile<2, kVectors>, multiply_tile<3, kVectors>,
                                   multiply_tile<4, kVectors>, multiply_tile<6, kVectors>};
    kTiles[std::min<int64_t>(rows, 5) - 1](product, a, b, c);
    row += rows;
  }
}

template <int kVectors = kMaxVectors>
void multiply_from(const SmallProduct& product, int64_t column) {
  for (; product.columns - column >= kVectors * kLanes; column += kVectors * kLanes) {
    multiply_panel<kVectors>(product, column);
  }
  if constexpr (kVectors > 1) multiply_from<kVectors - 1>(product, column);
}

void multiply(const SmallProduct& product) { multiply_from(product, 0); }

void multiply_transposed(const SmallProduct& product) {
  // Far enough ahead to cover the latency of memory, where a decoder's keys come from.
  constexpr int64_t kPrefetchedColumns = 16;
  const int64_t ahead = kPrefetchedColumns * product.b_stride;
  for (int64_t column = 0; column < product.columns; column += 4) {
    const float* b[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) b[i] = product.b + std::min(column + i, product.columns - 1) * product.b_stride;
    for (int64_t row = 0; row < product.rows; ++row) {
      const float* a = product.a + row * product.a_row_stride;
      F sums[4] = {hn::Zero(kF), hn::Zero(kF), hn::Zero(kF), hn::Zero(kF)};
      for (int64_t k = 0; k < product.depth; k += kLanes) {
        const F factor = hn::LoadU(kF, a + k);
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          if (row == 0) __builtin_prefetch(b[i] + k + ahead);
          sums[i] = hn::MulAdd(factor, hn::LoadU(kF, b[i] + k), sums[i]);
        }
      }
      hn::StoreU(fold_each<Sum>(kF, sums), hn::Full128<float>(), product.c + row * product.c_stride + column);
    }
  }
}

}  // namespace

SmallProductKernel small_product() { return {kLanes, kMaxVectors * kLanes, multiply, multiply_transposed}; }

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {
SmallProductKernel find_small_product() { return CAMSHAFT_DISPATCH(small_product)(); }
}  // namespace camshaft::cpu
#endif
