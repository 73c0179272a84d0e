#include "backend/cpu/integer_product.h"

#include <algorithm>
#include <array>

#include "backend/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/integer_product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

using Shorts = hn::ScalableTag<int16_t>;
constexpr int64_t kCacheLine = 64;

/// Two products of 16-bit numbers to a lane. The byte instruction of processors before VNNI would saturate.
struct Pairs {
  using Element = int16_t;
  static constexpr int kVectors = kLanes == 16 ? 4 : 2;

  static HWY_INLINE I load(const int8_t* right) {
    return hn::BitCast(kI, hn::PromoteTo(Shorts(), hn::LoadU(hn::Rebind<int8_t, Shorts>(), right)));
  }
  static HWY_INLINE I multiply_add(I left, I right, I sum) {
    I other = hn::Zero(kI);
    const I first = hn::ReorderWidenMulAccumulate(kI, hn::BitCast(Shorts(), left), hn::BitCast(Shorts(), right),
                                                  hn::Zero(kI), other);
    return hn::Add(sum, hn::RearrangeToOddPlusEven(first, other));
  }
};

#if HWY_TARGET == HWY_AVX3
struct Quads {
  using Element = uint8_t;
  static constexpr int kVectors = 4;

  static HWY_INLINE I load(const int8_t* right) { return hn::LoadU(kI, reinterpret_cast<const int32_t*>(right)); }
  // Highway has no such operation, and the intrinsic would need a target of its own.
  static HWY_INLINE I multiply_add(I left, I right, I sum) {
    __m512i raw = sum.raw;
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(left.raw), "v"(right.raw));
    return I{raw};
  }
};
#endif

template <class Step>
struct Routines {
  using Element = typename Step::Element;
  static constexpr int kVectors = Step::kVectors;
  static constexpr int64_t kWidth = kVectors * kLanes;
  static constexpr int64_t kGroup = sizeof(int32_t) / sizeof(Element);

  static int32_t prepare_row(const uint8_t* source, int64_t depth, bool is_signed, int32_t* steps) {
    const hn::ScalableTag<Element> elements;
    const hn::Rebind<uint8_t, decltype(elements)> bytes;
    const hn::Repartition<uint64_t, decltype(bytes)> wide;
    const int64_t lanes = hn::Lanes(bytes);
    const int64_t padded = (depth + kGroup - 1) / kGroup * kGroup;
    auto* target = reinterpret_cast<Element*>(steps);
    auto sums = hn::Zero(wide);
    for (int64_t k = 0; k < depth; k += lanes) {
      auto values = hn::Xor(load_first(bytes, source + k, depth - k), hn::Set(bytes, is_signed ? 0x80 : 0));
      if (depth - k < lanes) values = hn::IfThenElseZero(hn::FirstN(bytes, depth - k), values);
      sums = hn::Add(sums, hn::SumsOf8(values));
      if constexpr (kGroup == 4) store_first(values, elements, target + k, padded - k);
      else store_first(hn::PromoteTo(elements, values), elements, target + k, padded - k);
    }
    return static_cast<int32_t>(hn::GetLane(hn::SumOfLanes(wide, sums)));
  }

  template <int kRows>
  static HWY_NOINLINE void multiply_tile(const IntegerProduct& product, int64_t first_row, int64_t prefetch_distance) {
    const int64_t steps = product.steps;
    const int32_t* left = product.left + first_row * steps;
    const int8_t* right = product.right;
    I sums[kRows][kVectors];
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i / kVectors][i % kVectors] = hn::Add(hn::Set(kI, product.row_starts[first_row + i / kVectors]),
                                                 hn::LoadU(kI, product.column_starts + i % kVectors * kLanes));
    }
    for (const int32_t* end = left + steps; left < end; ++left, right += kWidth * kGroup) {
      __builtin_prefetch(right + prefetch_distance, 0, 2);
      I factors[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) factors[v] = Step::load(right + v * kLanes * kGroup);
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) {
        const I elements = hn::Set(kI, left[row * steps]);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[row][v] = Step::multiply_add(elements, factors[v], sums[row][v]);
      }
    }
    int32_t* result = product.result + first_row * kWidth;
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) hn::StoreU(sums[i / kVectors][i % kVectors], kI, result + i * kLanes);
  }

  static void multiply(const IntegerProduct& product) {
    // Each tile fetches one cache line of every step of the next panel, until all are on their way.
    const int64_t panel_bytes = product.steps * kWidth * kGroup;
    for (int64_t row = 0, line = 0; row < product.rows; line += kCacheLine) {
      const int64_t distance = line < kWidth * kGroup ? panel_bytes + line : 0;
      const int64_t left = product.rows - row;
      const int64_t rows = left >= 6 && left != 8 ? 6 : left >= 4 ? 4 : std::min<int64_t>(left, 2);
      constexpr std::array kTiles = {multiply_tile<1>, multiply_tile<2>, multiply_tile<4>, multiply_tile<6>};
      kTiles[rows / 2](product, row, distance);
      row += rows;
    }
  }

  static IntegerRoutines all() { return {kWidth, kGroup, prepare_row, multiply}; }
};

}  // namespace

IntegerRoutines integer_routines() {
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni")) return Routines<Quads>::all();
#endif
  return Routines<Pairs>::all();
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {
IntegerRoutines find_integer_routines() { return CAMSHAFT_DISPATCH(integer_routines)(); }
}  // namespace camshaft::cpu
#endif
