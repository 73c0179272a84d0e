#include "backend/cpu/block_weights.h"

#include <array>

#include "backend/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/block_weights.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

constexpr int kVectors = 4;
constexpr int64_t kWidth = kVectors * kLanes;
/// In words. Hardware prefetching alone leaves a core well short of the memory's bandwidth.
constexpr int64_t kPrefetchDistance = 1024;

HWY_INLINE I load_words(const uint32_t* row, int vector) {
  if (vector * kLanes % 16 == 0) __builtin_prefetch(row + vector * kLanes + kPrefetchDistance);
  return hn::LoadU(kI, reinterpret_cast<const int32_t*>(row) + vector * kLanes);
}

template <int kBits>
struct Codes {
  static constexpr int kPerWord = 32 / kBits;
  static constexpr int kPerHalf = 16 / kBits;
  static constexpr int kMask = (1 << kBits) - 1;

  static HWY_INLINE F scales(const uint32_t* row, int vector) { return hn::BitCast(kF, load_words(row, vector)); }
  static HWY_INLINE F zero_points(const BlockPanel& panel, const uint32_t* scale_row, int vector) {
    return panel.has_zero_points ? scales(scale_row + kWidth, vector) : hn::Set(kF, 1 << (kBits - 1));
  }

  /// A code is masked out of its half word where it lies, which saves a shift. x is divided to make up for that.
  static void prepare_row(float* x, int64_t blocks, int64_t block_size, float* block_sums) {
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
      block_sums[block] = hn::GetLane(hn::SumOfLanes(kF, sum));
    }
  }

  static HWY_INLINE void add_word(const float* x, const uint32_t* row, F (&sums)[kVectors]) {
    I words[kVectors];
#pragma GCC unroll 16
    for (int code = 0; code < kPerWord; ++code) {
      const F factor = hn::Set(kF, x[code]);
      const I mask = hn::Set(kI, kMask << (code % kPerHalf * kBits));
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        if (code == 0) words[v] = load_words(row, v);
        if (code == kPerHalf) words[v] = hn::ShiftRight<16>(words[v]);
        sums[v] = hn::MulAdd(hn::ConvertTo(kF, hn::And(words[v], mask)), factor, sums[v]);
      }
    }
  }

  static void multiply_row(const float* x, const float* block_sums, const BlockPanel& panel, float* result) {
    F totals[kVectors] = {hn::Zero(kF), hn::Zero(kF), hn::Zero(kF), hn::Zero(kF)};
    const uint32_t* row = panel.data;
    for (int64_t block = 0; block < panel.blocks; ++block) {
      F sums[kVectors] = {hn::Zero(kF), hn::Zero(kF), hn::Zero(kF), hn::Zero(kF)};
      for (int64_t word = 0; word < panel.words; ++word, row += kWidth, x += kPerWord) add_word(x, row, sums);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const F centered = hn::NegMulAdd(zero_points(panel, row, v), hn::Set(kF, block_sums[block]), sums[v]);
        totals[v] = hn::MulAdd(centered, scales(row, v), totals[v]);
      }
      row += (panel.rows_per_block() - panel.words) * kWidth;
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) hn::StoreU(totals[v], kF, result + v * kLanes);
  }

  static void decode(const BlockPanel& panel, float* weights) {
    for (int64_t block = 0; block < panel.blocks; ++block, weights += panel.words * kPerWord * kWidth) {
      const uint32_t* codes = panel.data + block * panel.rows_per_block() * kWidth;
      for (int v = 0; v < kVectors; ++v) {
        const F scale = scales(codes + panel.words * kWidth, v);
        const F zero = zero_points(panel, codes + panel.words * kWidth, v);
        float* target = weights + v * kLanes;
        for (int64_t word = 0; word < panel.words; ++word) {
          I bits = load_words(codes + word * kWidth, v);
#pragma GCC unroll 4
          for (int code = 0; code < kPerWord; ++code, target += kWidth, bits = hn::ShiftRight<kBits>(bits)) {
            hn::StoreU(hn::Mul(hn::Sub(hn::ConvertTo(kF, hn::And(bits, hn::Set(kI, kMask))), zero), scale), kF, target);
          }
        }
      }
    }
  }

  static BlockRoutines routines() { return {kWidth, prepare_row, multiply_row, decode}; }
};

}  // namespace

BlockRoutines block_routines(int64_t bits) {
  return bits == 2 ? Codes<2>::routines() : bits == 4 ? Codes<4>::routines() : Codes<8>::routines();
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {
BlockRoutines find_block_routines(int64_t bits) { return CAMSHAFT_DISPATCH(block_routines)(bits); }
}  // namespace camshaft::cpu
#endif
