// How the product kernels get operands from packed weights: as they are (tensor_core/packed_weights.h), or by decoding
// blocks (quantized/block_weights.h). A fragment is one thread's quarter of a column's step.
#pragma once

#include "tensor_core.cuh"

/// Where a column lies among the packed ones, and also which column lies at a position.
INLINE u32 packed_position(u32 column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
}

/// Each weight is read once per run, and should not push what is read again out of the cache.
INLINE u64 streaming_policy() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

template <int kBytes>
INLINE void load_streaming(u32* words, const u8* source) {
#define LOAD_STREAMING "ld.global.nc.L1::no_allocate.L2::cache_hint.L2::128B"
  const u64 policy = streaming_policy();
  if constexpr (kBytes == 16) {
    asm volatile(LOAD_STREAMING ".v4.b32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(source), "l"(policy));
  } else if constexpr (kBytes == 8) {
    asm volatile(LOAD_STREAMING ".v2.b32 {%0, %1}, [%2], %3;"
                 : "=r"(words[0]), "=r"(words[1])
                 : "l"(source), "l"(policy));
  } else {
    asm volatile(LOAD_STREAMING ".u%3 %0, [%1], %2;" : "=r"(words[0]) : "l"(source), "l"(policy), "n"(kBytes * 8));
  }
}

template <class T>
struct PlainWeights {
  static constexpr bool kIsCoded = false;
  static constexpr int kTerms = kStepDepth<T>;
  static constexpr int kColumnBytes = 128;

  struct Fragment {
    u32 words[2][4];
  };

  /// Where a fragment's chunk starts within the step.
  INLINE static int first_term(u32 quarter, int chunk) { return (chunk * 4 + quarter) * kChunk<T>; }

  INLINE static void load(Fragment& fragment, const u8* step, u32 position, u32 quarter) {
    UNROLL for (int i = 0; i < 2; ++i)
        load_streaming<16>(fragment.words[i], step + swizzled(position, i * 4 + quarter));
  }

  INLINE static uint4 operands(const Fragment& fragment, int chunk) {
    const u32* words = fragment.words[chunk];
    return {words[0], words[1], words[2], words[3]};
  }
};

/// Arithmetic on two float16 numbers in one word.
namespace pair {

INLINE u32 add(u32 a, u32 b) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
INLINE u32 subtract(u32 a, u32 b) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
INLINE u32 multiply(u32 a, u32 b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
constexpr u32 twice(u32 bits) { return bits * 0x10001; }

/// (word & mask) | rest, in one instruction.
INLINE u32 inserted(u32 word, u32 mask, u32 rest) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(rest));
  return word;
}

}  // namespace pair

/// Codes are unsigned integers, or floats with kExponentBits. Each kBlock terms have a scale, and maybe a zero point,
/// of type Parameter. float16 parameters go with float16 operands only.
template <class T, int kBits, int kExponentBits, int kBlock, class Parameter, bool kHasZeros>
class BlockWeights {
  static constexpr int kCodeBytes = 8 * kBits;
  static constexpr int kBlockBytes = (1 + kHasZeros) * sizeof(Parameter);
  static constexpr bool kIsHalf = kIsSame<Parameter, f16>;

 public:
  static constexpr bool kIsCoded = true;
  static constexpr int kTerms = 64;
  static constexpr int kColumnBytes = kCodeBytes + kTerms / kBlock * kBlockBytes;

  struct Fragment {
    u32 codes[kBits / 2];
    u32 parameters[(kBlockBytes + 3) / 4];
  };

  INLINE static int first_term(u32 quarter, int chunk) { return quarter * 16 + chunk * kChunk<T>; }

  INLINE static void load(Fragment& fragment, const u8* step, u32 position, u32 quarter) {
    load_streaming<2 * kBits>(fragment.codes, step + codes_at(position, quarter));
    load_streaming<kBlockBytes>(fragment.parameters, step + parameters_at(position, quarter));
  }

  /// From a copy of some columns in shared memory.
  INLINE static Fragment read(const u8* columns, u32 position, u32 quarter) {
    Fragment fragment;
    const auto codes = load_aligned<kBits / 2>(reinterpret_cast<const u32*>(columns + codes_at(position, quarter)));
    UNROLL for (int i = 0; i < kBits / 2; ++i) fragment.codes[i] = codes[i];
    using Unit = typename Word<(kBlockBytes < 4 ? 2 : 4)>::Type;
    const auto* parameters = reinterpret_cast<const Unit*>(columns + parameters_at(position, quarter));
    UNROLL for (int i = 0; i < kBlockBytes / sizeof(Unit); ++i) fragment.parameters[i] = parameters[i];
    return fragment;
  }

  INLINE static Vector<float, kChunk<T>> values(const Fragment& fragment, int chunk) {
    Vector<float, kChunk<T>> result;
    UNROLL for (int i = 0; i < kChunk<T>; ++i) {
      const u32 codes = centered_pair(fragment, (chunk * kChunk<T> + i) / 2);
      const float code = to_float(f16{u16(codes >> i % 2 * 16)});
      result[i] = (kHasZeros ? code - __uint_as_float(fragment.parameters[kHasZeros]) : code) *
                  __uint_as_float(fragment.parameters[0]);
    }
    return result;
  }

  INLINE static uint4 operands(const Fragment& fragment, int chunk) {
    if constexpr (kIsHalf) {
      const u32 scales = __byte_perm(fragment.parameters[0], 0, 0x1010);
      const auto scaled = [&](int i) { return pair::multiply(centered_pair(fragment, chunk * 4 + i), scales); };
      return {scaled(0), scaled(1), scaled(2), scaled(3)};
    } else {
      return narrow_chunk<T>(values(fragment, chunk));
    }
  }

 private:
  INLINE static u32 codes_at(u32 position, u32 quarter) {
    return position / 32 * 32 * kColumnBytes + position % 32 * kCodeBytes + quarter * 2 * kBits;
  }
  INLINE static u32 parameters_at(u32 position, u32 quarter) {
    return position / 32 * 32 * kColumnBytes + 32 * kCodeBytes +
           (position % 32 * 4 + quarter) / (kBlock / 16) * kBlockBytes;
  }

  /// Terms 2i and 2i + 1 as exact float16 numbers, less their zero point unless that is a float32.
  INLINE static u32 centered_pair(const Fragment& fragment, int i) {
    const u32 word = fragment.codes[i * kBits / 16];
    const int shift = i * kBits % 16;
    if constexpr (kExponentBits > 0) {
      // The code's fields move to those of a float16. The scales make up for its larger bias.
      const u32 top = word << (16 - kBits - shift);
      constexpr u32 kMagnitude = ((1 << (kBits - 1)) - 1) << (11 + kExponentBits - kBits);
      return pair::inserted(top, pair::twice(0x8000), top >> (5 - kExponentBits) & pair::twice(kMagnitude));
    } else {
      // In the mantissa of 1024 a code counts in ones, and so it does four bits higher in that of 64.
      const int place = shift % 8;
      const u32 base = place == 0 ? 0x6400 : 0x5400;
      const u32 sum =
          pair::inserted(word >> (shift - place), pair::twice(((1 << kBits) - 1) << place), pair::twice(base));
      if (kHasZeros && kIsHalf) {
        return pair::subtract(sum, pair::add(pair::twice(base), __byte_perm(fragment.parameters[0], 0, 0x3232)));
      }
      return pair::subtract(sum, pair::twice(kHasZeros ? base : base + (1 << (kBits - 1 + place))));
    }
  }
};

/// Writes this thread's fragment of the weights, in float32, to rows of `steps` whole steps.
template <class Format>
INLINE void expand_weights(const u8* weights, u32 padded_columns, u32 columns, u32 steps, float* target) {
  const u32 groups = padded_columns / 32;
  const u32 step = blockIdx.x / groups;
  const u32 position = blockIdx.x % groups * 32 + threadIdx.x / 4;
  typename Format::Fragment fragment;
  Format::load(fragment, weights + u64(step) * padded_columns * Format::kColumnBytes, position, threadIdx.x % 4);
  take_turn();
  const u32 column = packed_position(position);
  float* terms = target + (u64(column) * steps + step) * Format::kTerms;
  UNROLL for (int chunk = 0; chunk < 4 && column < columns; ++chunk) {
    store_aligned<4>(terms + Format::first_term(threadIdx.x % 4, chunk), Format::values(fragment, chunk));
  }
}
