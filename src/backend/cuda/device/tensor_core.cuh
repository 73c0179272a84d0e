// The tensor cores' instructions, with float sums. Operands are f16, bf16, or float, which they take as TF32.
//
// In a 16 x 8 tile of sums, lane 4g + t holds columns 2t and 2t + 1 of row g, then the same of row g + 8.
#pragma once

#include "async.cuh"

template <class A, class B>
constexpr bool kIsSame = false;
template <class A>
constexpr bool kIsSame<A, A> = true;

/// Operands in 16 bytes.
template <class T>
constexpr int kChunk = 16 / sizeof(T);
/// Terms of a sum in one swizzled row of 128 bytes, which is one step of a main loop.
template <class T>
constexpr int kStepDepth = 8 * kChunk<T>;

INLINE u32 to_tf32(float x) {
  u32 result;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(result) : "f"(x));
  return result;
}

/// Rounds a pair of 16-bit operands. Under a lower precision, finite values stay finite.
template <class T>
INLINE u32 narrow_pair(float low, float high) {
  return kIsSame<T, f16> ? pack_pair<T>(saturated(low), saturated(high)) : pack_pair<T>(low, high);
}

template <class T, class Stored>
INLINE uint4 narrow_chunk(const Vector<Stored, kChunk<T>>& values) {
  if constexpr (kIsSame<T, float>) {
    return {to_tf32(values[0]), to_tf32(values[1]), to_tf32(values[2]), to_tf32(values[3])};
  } else if constexpr (kIsSame<T, Stored>) {
    return VectorWords<T, 8>{values}.words[0];
  } else {
    const auto pair = [&](int i) { return narrow_pair<T>(to_float(values[i]), to_float(values[i + 1])); };
    return {pair(0), pair(2), pair(4), pair(6)};
  }
}

/// Four 8 x 8 matrices. Lane 8m + r gives the address of row r of matrix m.
INLINE uint4 load_matrices(u32 address) {
  uint4 result;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(result.x), "=r"(result.y), "=r"(result.z), "=r"(result.w)
               : "r"(address)
               : "memory");
  return result;
}

INLINE uint4 load_transposed_matrices(u32 address) {
  uint4 result;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(result.x), "=r"(result.y), "=r"(result.z), "=r"(result.w)
               : "r"(address)
               : "memory");
  return result;
}

/// One warp adds a (16 rows) times b (8 columns), over two chunks of terms, to four sums per lane.
template <class T>
INLINE void warp_multiply(float* sums, uint4 a, u32 b_low, u32 b_high) {
#define WARP_MULTIPLY(depth, type)                                           \
  asm("mma.sync.aligned.m16n8k" #depth ".row.col.f32." type "." type         \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high))
  if constexpr (kIsSame<T, f16>) {
    WARP_MULTIPLY(16, "f16");
  } else if constexpr (kIsSame<T, bf16>) {
    WARP_MULTIPLY(16, "bf16");
  } else {
    WARP_MULTIPLY(8, "tf32");
  }
}

// The rest needs sm_90a.

/// Describes swizzled rows of 128 bytes, in groups of eight that lie 1024 bytes apart. Adding 1 moves it by 16 bytes.
INLINE u64 matrix_descriptor(u32 address) {
  return u64((address & 0x3ffff) >> 4) | u64{1} << 16 | u64{1024 >> 4} << 32 | u64{1} << 62;
}

INLINE void begin_group_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_group_multiplies() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPendingCommits>
INLINE void await_group_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPendingCommits) : "memory");
}

/// Keeps the compiler from moving uses of the sums across a wait.
template <int kCount>
INLINE void pin_registers(float (&sums)[kCount]) {
  UNROLL for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// clang-format off
#define SUMS_AT_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_AT(i) SUMS_AT_4(i), SUMS_AT_4(i + 4), SUMS_AT_4(i + 8), SUMS_AT_4(i + 12)
#define SUMS_32 SUMS_AT(0)
#define SUMS_64 SUMS_32, SUMS_AT(16)
#define SUMS_96 SUMS_64, SUMS_AT(32)
#define SUMS_128 SUMS_96, SUMS_AT(48)
#define SUMS_192 SUMS_128, SUMS_AT(64), SUMS_AT(80)
#define TEN(d) ",%" #d "0,%" #d "1,%" #d "2,%" #d "3,%" #d "4,%" #d "5,%" #d "6,%" #d "7,%" #d "8,%" #d "9"
#define NAMES_32 "%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17"
#define NAMES_64 NAMES_32 ",%18,%19" TEN(2) ",%30,%31,%32,%33"
#define NAMES_96 NAMES_64 ",%34,%35,%36,%37,%38,%39" TEN(4)
#define NAMES_128 NAMES_96 TEN(5) ",%60,%61,%62,%63,%64,%65"
#define NAMES_192 NAMES_128 ",%66,%67,%68,%69" TEN(7) TEN(8) ",%90,%91,%92,%93,%94,%95,%96,%97"
#define GROUP_MULTIPLY_AS(n, types, flags)                                                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n types " {" NAMES_##n "}, %0, %1, " flags ";"       \
               : "+l"(a), "+l"(b), SUMS_##n)
#define GROUP_MULTIPLY(n)                                                                                \
  template <class T>                                                                                     \
  INLINE void group_multiply(float (&sums)[n / 2], u64 a, u64 b) {                                       \
    if constexpr (kIsSame<T, f16>) GROUP_MULTIPLY_AS(n, "k16.f32.f16.f16", "1, 1, 1, 0, 0");             \
    else if constexpr (kIsSame<T, bf16>) GROUP_MULTIPLY_AS(n, "k16.f32.bf16.bf16", "1, 1, 1, 0, 0");     \
    else GROUP_MULTIPLY_AS(n, "k8.f32.tf32.tf32", "1, 1, 1");                                            \
  }

/// Four warps start to add a (64 rows) times b (n columns), over two chunks of terms, to their sums: 16 rows to a warp.
GROUP_MULTIPLY(32) GROUP_MULTIPLY(64) GROUP_MULTIPLY(96) GROUP_MULTIPLY(128) GROUP_MULTIPLY(192)
    // clang-format on
