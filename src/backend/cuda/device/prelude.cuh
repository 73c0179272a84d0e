// What every generated kernel starts with. NVRTC compiles unmarked functions for the device.
#pragma once

#include "scalar_math.h"

namespace scalar = camshaft::scalar;

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct e4m3 {
  u8 bits;
};

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

extern __shared__ __align__(1024) u8 shared_memory[];

/// Waits until all earlier kernels have finished and their writes are visible.
INLINE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Once every block has called this, the next kernel may start and run up to its own await_inputs().
INLINE void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// The usual pair. A kernel that is released any earlier takes room from those that are still at work.
INLINE void take_turn() {
  await_inputs();
  start_next_kernel();
}

INLINE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

INLINE float to_float(float x) { return x; }
INLINE float to_float(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
INLINE float to_float(f16 x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

template <class T>
INLINE T from_float(float x) {
  return x;
}
template <>
INLINE f16 from_float<f16>(float x) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
}
template <>
INLINE bf16 from_float<bf16>(float x) {
  bf16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
}

#if __CUDA_ARCH__ >= 890
INLINE float to_float(e4m3 x) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(x.bits)));
  return to_float(f16{u16(pair)});
}
/// The instruction saturates, where a cast gives NaN.
template <>
INLINE e4m3 from_float<e4m3>(float x) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  return {u8(fabsf(x) > 464.0f ? pair | 0x7f : pair)};
}
#else
#define E4M3_FORMAT {4, 3, 7, scalar::Minifloat::kNanIsAllOnes}
INLINE float to_float(e4m3 x) { return scalar::decode(x.bits, E4M3_FORMAT); }
template <>
INLINE e4m3 from_float<e4m3>(float x) {
  return {u8(scalar::encode(x, E4M3_FORMAT))};
}
#endif

/// For a float32 value that is kept in float16 only to save time: finite values stay finite.
INLINE float saturated(float x) {
#if __CUDA_ARCH__ >= 860
  asm("{ .reg .pred finite; .reg .f32 size; abs.f32 size, %0; setp.lt.f32 finite, size, 0f7f800000;"
      " @finite min.xorsign.abs.f32 %0, %0, 65504.0; }"
      : "+f"(x));
  return x;
#else
  return fabsf(x) > 65504.0f && !isinf(x) ? copysignf(65504.0f, x) : x;
#endif
}

/// Two 16-bit floats in one word, `low` at the lower address.
template <class T>
INLINE u32 pack_pair(float low, float high);
template <>
INLINE u32 pack_pair<f16>(float low, float high) {
  u32 result;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
}
template <>
INLINE u32 pack_pair<bf16>(float low, float high) {
  u32 result;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
}

/// N consecutive elements, which move in as few instructions as their size allows.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T lanes[N];
  INLINE T& operator[](int lane) { return lanes[lane]; }
  INLINE const T& operator[](int lane) const { return lanes[lane]; }
};

template <int kBytes>
struct Word {
  using Type = uint4;
};
// clang-format off
template <> struct Word<8> { using Type = uint2; };
template <> struct Word<4> { using Type = u32; };
template <> struct Word<2> { using Type = u16; };
template <> struct Word<1> { using Type = u8; };
// clang-format on

/// Copying as whole words keeps the compiler from splitting an access by element.
template <class T, int N>
union VectorWords {
  using Type = typename Word<sizeof(T) * N>::Type;
  static constexpr int kCount = sizeof(T) * N / sizeof(Type);
  Vector<T, N> vector;
  Type words[kCount];
};

/// `address` is aligned like the vector.
template <int N, class T>
INLINE Vector<T, N> load_aligned(const T* address) {
  using Words = VectorWords<T, N>;
  Words result;
  UNROLL for (int i = 0; i < Words::kCount; ++i) {
    result.words[i] = reinterpret_cast<const typename Words::Type*>(address)[i];
  }
  return result.vector;
}

template <int N, class T>
INLINE void store_aligned(T* address, const Vector<T, N>& vector) {
  using Words = VectorWords<T, N>;
  const Words source = {vector};
  UNROLL for (int i = 0; i < Words::kCount; ++i) reinterpret_cast<typename Words::Type*>(address)[i] = source.words[i];
}

/// The first `count` lanes, from any address. The rest are zero.
template <int N, class T>
INLINE Vector<T, N> load_vector(const T* address, int count = N) {
  if (count >= N && u64(address) % alignof(Vector<T, N>) == 0) return load_aligned<N>(address);
  Vector<T, N> result;
  UNROLL for (int lane = 0; lane < N; ++lane) result[lane] = lane < count ? address[lane] : T{};
  return result;
}

template <int N, class T>
INLINE void store_vector(T* address, const Vector<T, N>& vector, int count = N) {
  if (count >= N && u64(address) % alignof(Vector<T, N>) == 0) return store_aligned<N>(address, vector);
  UNROLL for (int lane = 0; lane < N; ++lane) {
    if (lane < count) address[lane] = vector[lane];
  }
}

/// Where a kernel reports an index that is out of range. The queue throws for the first one when it next waits.
struct Faults {
  u32* is_claimed;
  /// In host memory: whether there is a fault, its origin, the index and the axis's size.
  i64* record;
  i64 origin;

  INLINE void report(i64 index, i64 size) const {
    if (atomicExch(is_claimed, 1) != 0) return;
    record[1] = origin;
    record[2] = index;
    record[3] = size;
    __threadfence_system();
    record[0] = 1;
  }
};
