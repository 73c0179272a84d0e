#include "backend/cpu/block_weights.h"

#include <array>
#include <bit>

#include "backend/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/block_weights.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/finish-inl.h"
#include "backend/cpu/integer_dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

/// Narrow panels share out evenly between threads.
constexpr int kVectors = kLanes == 16 ? 2 : 4;
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int64_t kSummary = BlockRoutines::kSummary;

/// Reads one vector of a panel, and sends for what lies `ahead` bytes further on. Hardware prefetching alone leaves a
/// core well short of the memory's bandwidth.
HWY_INLINE I load_words(const uint32_t* row, int vector, intptr_t ahead) {
  const auto* words = reinterpret_cast<const int32_t*>(row) + vector * kLanes;
  if (vector * kLanes % 16 == 0) prefetch_to_l2(reinterpret_cast<const char*>(words) + ahead);
  return hn::LoadU(kI, words);
}

/// The code that stands for zero if a panel names none.
template <int kBits>
HWY_INLINE F zero_points(const BlockPanel& panel, const uint32_t* scale_row, int vector, intptr_t ahead) {
  return panel.has_zero_points ? hn::BitCast(kF, load_words(scale_row + kWidth, vector, ahead))
                               : hn::Set(kF, 1 << (kBits - 1));
}

/// `Sums` multiplies a block of x by the codes as they are. The first number of its summary is its sum.
template <int kBits, class Sums>
void multiply_row(const float* x, const float* summaries, const BlockPanel& panel, const void* upcoming,
                  float* result) {
  const intptr_t ahead = reinterpret_cast<intptr_t>(upcoming) - reinterpret_cast<intptr_t>(panel.data);
  F totals[kVectors];
  CAMSHAFT_UNROLL for (F& total : totals) total = hn::Zero(kF);
  const uint32_t* row = panel.data;
  for (int64_t block = 0; block < panel.blocks; ++block, summaries += kSummary) {
    Sums sums;
    for (int64_t word = 0; word < panel.words; ++word, row += kWidth, x += 32 / kBits) sums.add_word(x, row, ahead);
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const F centered =
          hn::NegMulAdd(zero_points<kBits>(panel, row, v, ahead), hn::Set(kF, summaries[0]), sums.value(v, summaries));
      totals[v] = hn::MulAdd(centered, hn::BitCast(kF, load_words(row, v, ahead)), totals[v]);
    }
    row += (panel.rows_per_block() - panel.words) * kWidth;
  }
  CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) hn::StoreU(totals[v], kF, result + v * kLanes);
}

/// Each code is made a float.
template <int kBits>
class FloatSums {
 public:
  static constexpr int64_t kMostRows = 3;

  /// A code is masked out of its half word where it lies, which saves a shift. x is divided to make up for that.
  static void prepare_row(float* x, int64_t blocks, int64_t block_size, float* summaries) {
    static constexpr auto kFactors = [] {
      std::array<float, 16> factors;
      for (int i = 0; i < 16; ++i) factors[i] = 1.0F / static_cast<float>(1 << (i % kPerHalf * kBits));
      return factors;
    }();
    for (int64_t block = 0; block < blocks; ++block, x += block_size) {
      F sum = hn::Zero(kF);
      for (int64_t i = 0; i < block_size; i += kLanes) {
        const F values = hn::LoadU(kF, x + i);
        sum = hn::Add(sum, values);
        hn::StoreU(hn::Mul(values, hn::LoadU(kF, kFactors.data() + i % 16)), kF, x + i);
      }
      summaries[block * kSummary] = hn::GetLane(hn::SumOfLanes(kF, sum));
    }
  }

  HWY_INLINE FloatSums() { CAMSHAFT_UNROLL for (F& sum : sums_) sum = hn::Zero(kF); }

  HWY_INLINE void add_word(const float* x, const uint32_t* row, intptr_t ahead) {
    I words[kVectors];
    CAMSHAFT_UNROLL for (int code = 0; code < 2 * kPerHalf; ++code) {
      const F factor = hn::Set(kF, x[code]);
      const I mask = hn::Set(kI, ((1 << kBits) - 1) << (code % kPerHalf * kBits));
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
        if (code == 0) words[v] = load_words(row, v, ahead);
        if (code == kPerHalf) words[v] = hn::ShiftRight<16>(words[v]);
        sums_[v] = hn::MulAdd(hn::ConvertTo(kF, hn::And(words[v], mask)), factor, sums_[v]);
      }
    }
  }

  HWY_INLINE F value(int vector, const float* /*summary*/) const { return sums_[vector]; }

 private:
  static constexpr int kPerHalf = 16 / kBits;

  F sums_[kVectors];
};

#if HWY_TARGET == HWY_AVX3
/// Each x is written with three signed bytes as digits, to 2^-22 of its block's largest, for dot products of bytes.
template <int kBits>
class DigitSums {
 public:
  static constexpr int64_t kMostRows = 16;

  /// Four floats make way for a word of each of their digits, and a summary gives the digits' values after the sum.
  static void prepare_row(float* x, int64_t blocks, int64_t block_size, float* summaries) {
    // The codes that one mask picks from a word lie `kFields` apart.
    static constexpr auto kLaneOrder = [] {
      std::array<int32_t, 16> order;
      for (int i = 0; i < 16; ++i) order[i] = i / (4 * kFields) * 4 * kFields + i / 4 % kFields + i % 4 * kFields;
      return order;
    }();
    alignas(16) static constexpr uint8_t kByteOrder[] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const auto lane_order = hn::SetTableIndices(kI, kLaneOrder.data());
    const I byte_order = hn::BitCast(kI, hn::LoadDup128(hn::ScalableTag<uint8_t>(), kByteOrder));
    const I carries = hn::Set(kI, 0x8080);
    for (int64_t block = 0; block < blocks; ++block, x += block_size, summaries += kSummary) {
      const float unit = leading_power_of_two(x, block_size) * 0x1p-21F;
      F sum = hn::Zero(kF);
      for (int64_t i = 0; i < block_size; i += kLanes) {
        const I whole = hn::NearestInt(hn::Mul(hn::LoadU(kF, x + i), hn::Set(kF, 1 / unit)));
        sum = hn::Add(sum, hn::ConvertTo(kF, whole));
        const I digits = hn::TableLookupLanes(hn::Xor(hn::Add(whole, carries), carries), lane_order);
        hn::StoreU(hn::BitCast(kF, hn::TableLookupBytes(digits, byte_order)), kF, x + i);
      }
      summaries[0] = hn::GetLane(hn::SumOfLanes(kF, sum)) * unit;
      for (int digit = 0; digit < kDigits; ++digit) summaries[1 + digit] = unit * static_cast<float>(1 << (8 * digit));
    }
  }

  HWY_INLINE DigitSums() {
    CAMSHAFT_UNROLL for (int i = 0; i < kVectors * kDigits; ++i) sums_[i / kDigits][i % kDigits] = hn::Zero(kI);
  }

  HWY_INLINE void add_word(const float* x, const uint32_t* row, intptr_t ahead) {
    const I mask = hn::Set(kI, static_cast<int32_t>(0x01010101U * ((1U << kBits) - 1)));
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
      I word = load_words(row, v, ahead);
      CAMSHAFT_UNROLL for (int field = 0; field < kFields; ++field, word = hn::ShiftRight<kBits>(word)) {
        CAMSHAFT_UNROLL for (int digit = 0; digit < kDigits; ++digit) {
          const I digits = hn::BitCast(kI, hn::Set(kF, x[4 * field + digit]));
          sums_[v][digit] = add_dot_products<4>(hn::And(word, mask), digits, sums_[v][digit]);
        }
      }
    }
  }

  HWY_INLINE F value(int vector, const float* summary) const {
    F total = hn::Zero(kF);
    CAMSHAFT_UNROLL for (int digit = 0; digit < kDigits; ++digit) {
      total = hn::MulAdd(hn::ConvertTo(kF, sums_[vector][digit]), hn::Set(kF, summary[1 + digit]), total);
    }
    return total;
  }

 private:
  static constexpr int kFields = 8 / kBits;
  static constexpr int kDigits = 3;

  /// Of the largest number, but at least 2^-105. It is infinite if one is not finite, which makes each result NaN.
  static HWY_INLINE float leading_power_of_two(const float* x, int64_t count) {
    I exponents = hn::Set(kI, std::bit_cast<int32_t>(0x1p-105F));
    for (int64_t i = 0; i < count; i += kLanes)
      exponents = hn::Max(exponents, hn::And(hn::BitCast(kI, hn::LoadU(kF, x + i)), hn::Set(kI, 0x7f800000)));
    return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kI, exponents)));
  }

  I sums_[kVectors][kDigits];
};
#endif

template <int kBits>
void decode(const BlockPanel& panel, float* weights, int64_t stride) {
  constexpr int kPerWord = 32 / kBits;
  constexpr intptr_t kAhead = 4096;
  for (int64_t block = 0; block < panel.blocks; ++block, weights += panel.words * kPerWord * stride) {
    const uint32_t* codes = panel.data + block * panel.rows_per_block() * kWidth;
    for (int v = 0; v < kVectors; ++v) {
      const F scale = hn::BitCast(kF, load_words(codes + panel.words * kWidth, v, kAhead));
      const F zero = zero_points<kBits>(panel, codes + panel.words * kWidth, v, kAhead);
      float* target = weights + v * kLanes;
      for (int64_t word = 0; word < panel.words; ++word) {
        I bits = load_words(codes + word * kWidth, v, kAhead);
#pragma GCC unroll 4
        for (int i = 0; i < kPerWord; ++i, target += stride, bits = hn::ShiftRight<kBits>(bits)) {
          const F code = hn::ConvertTo(kF, hn::And(bits, hn::Set(kI, (1 << kBits) - 1)));
          hn::StoreU(hn::Mul(hn::Sub(code, zero), scale), kF, target);
        }
      }
    }
  }
}

template <int kBits, class Sums>
BlockRoutines routines_with() {
  return {kWidth, Sums::kMostRows, Sums::prepare_row, multiply_row<kBits, Sums>, decode<kBits>};
}

template <int kBits>
BlockRoutines routines() {
#if HWY_TARGET == HWY_AVX3
  if (has_byte_dot_product()) return routines_with<kBits, DigitSums<kBits>>();
#endif
  return routines_with<kBits, FloatSums<kBits>>();
}

}  // namespace

BlockRoutines block_routines(int64_t bits) {
  return bits == 2 ? routines<2>() : bits == 4 ? routines<4>() : routines<8>();
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {
BlockRoutines find_block_routines(int64_t bits) { return CAMSHAFT_DISPATCH(block_routines)(bits); }
}  // namespace camshaft::cpu
#endif
