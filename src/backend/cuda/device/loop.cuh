// What printed loops call.
#pragma once

#include "prelude.cuh"

/// Float functions with the meaning of those in `scalar`, in fewer instructions.
namespace exact {

/// Never contracted into a multiply-add: x * s - max(x * s) must be zero at the maximum, however large x is.
INLINE float mul(float a, float b) { return __fmul_rn(a, b); }
INLINE double mul(double a, double b) { return __dmul_rn(a, b); }

INLINE float min(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
INLINE float max(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

/// For a positive divisor of ordinary size, and without the branch that zeros would take. Only where `a` or the result
/// is below 2^-100 may the last bit differ.
INLINE float divide(float a, float divisor, float inverse) {
  const float estimate = mul(a, inverse);
  return isinf(estimate) ? estimate : fmaf(-fmaf(estimate, divisor, -a), inverse, estimate);
}

/// Rounds to even or truncates, and clamps to the range of i8 or u8. NaN gives 0.
template <class Byte, bool kRounds>
INLINE Byte saturate(float a) {
  i32 result;
#define SATURATE(form) asm("cvt." form ".f32 %0, %1;" : "=r"(result) : "f"(a))
  constexpr bool kIsSigned = Byte(-1) < 0;
  if constexpr (kRounds && kIsSigned) SATURATE("rni.s8");
  if constexpr (kRounds && !kIsSigned) SATURATE("rni.u8");
  if constexpr (!kRounds && kIsSigned) SATURATE("rzi.s8");
  if constexpr (!kRounds && !kIsSigned) SATURATE("rzi.u8");
  return result;
}

}  // namespace exact

/// Within 1e-6, for engines whose products round to 16 bits anyway.
namespace quick {

INLINE float exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
INLINE float reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
INLINE float sigmoid(float x) { return reciprocal(1.0f + exp2(x * -1.44269504f)); }
INLINE float gelu_tanh(float x) { return x * sigmoid(x * (1.59576912f + 0.0713548163f * x * x)); }

/// The polynomial is fitted to the base-2 logarithm of the normal distribution's tail, and falls without end.
INLINE float gelu(float x) {
  const float t = fabsf(x);
  const float high = -0.0521313256f + t * (0.00719421852f - t * 0.000487601104f);
  const float tail = exp2(-1.0000051f + t * (-1.15098217f + t * (-0.459620365f + t * high)));
  return x * (x < 0 ? tail : 1.0f - tail);
}

}  // namespace quick

/// As load_aligned, but left in whole words: taking them apart would make the thread wait for the load.
template <int N, class T>
INLINE void fetch_aligned(VectorWords<T, N>& target, const T* address) {
  using Words = VectorWords<T, N>;
  UNROLL for (int i = 0; i < Words::kCount; ++i) target.words[i] =
      reinterpret_cast<const typename Words::Type*>(address)[i];
}

INLINE u32 await_choice(const i64* choice, i64 count) {
  await_inputs();
  return *choice < 0 ? 0 : *choice < count ? *choice : count - 1;
}

/// For lanes 2k and 2k + 1, which store neighbouring runs together. They swap halves so that each store fills whole
/// sectors of memory.
template <bool kIsAligned>
INLINE void store_in_pairs(float* address, const Vector<float, 8>& run) {
  const bool is_odd = threadIdx.x % 2 != 0;
  Vector<float, 4> first, second;
  UNROLL for (int i = 0; i < 4; ++i) {
    const float other = __shfl_xor_sync(3u << (threadIdx.x & 30), is_odd ? run[i] : run[i + 4], 1);
    first[i] = is_odd ? other : run[i];
    second[i] = is_odd ? run[i + 4] : other;
  }
  address -= is_odd ? 4 : 0;
  if constexpr (kIsAligned) store_aligned<4>(address, first), store_aligned<4>(address + 8, second);
  else store_vector<4>(address, first), store_vector<4>(address + 8, second);
}

/// Brings a gather's or scatter's index into [0, size), or tells that it lies outside.
INLINE bool resolve_index(i64& index, i64 size, bool wraps) {
  if (wraps && index < 0 && index >= -size) index += size;
  return u64(index) < u64(size);
}

template <class T>
INLINE T shuffle_xor(T value, int mask) {
  return T(__shfl_xor_sync(~0u, +value, mask));
}

template <int kBytes>
INLINE void* reduction_scratch() {
  __shared__ u64 scratch[(kBytes + 7) / 8];
  return scratch;
}

/// Folds N values over kGroup threads that lie kStep apart, and gives each of them the results. All kThreads threads of
/// the block must call it if the group spans several warps, and otherwise the whole warp.
template <int kGroup, int kStep, int kThreads, int N, class T, class Fold>
INLINE void all_reduce(T* values, Fold fold) {
  constexpr int kSpan = kGroup * kStep;
  UNROLL for (int mask = kStep; mask < kSpan && mask < 32; mask *= 2) {
    UNROLL for (int i = 0; i < N; ++i) values[i] = fold(values[i], shuffle_xor(values[i], mask));
  }
  if constexpr (kGroup > 1 && kSpan > 32) {
    constexpr int kApart = kStep > 32 ? kStep : 32;
    T* scratch = static_cast<T*>(reduction_scratch<sizeof(T) * N * kThreads>());
    __syncthreads();
    UNROLL for (int i = 0; i < N; ++i) scratch[i * kThreads + threadIdx.x] = values[i];
    __syncthreads();
    const int first = threadIdx.x & ~(kSpan - kApart);
    UNROLL for (int i = 0; i < N; ++i) {
      values[i] = scratch[i * kThreads + first];
      UNROLL for (int other = kApart; other < kSpan; other += kApart) {
        values[i] = fold(values[i], scratch[i * kThreads + first + other]);
      }
    }
  }
}
