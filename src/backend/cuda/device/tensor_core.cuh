// The tensor cores' instructions. Operands are f16, bf16, e4m3, Bytes, or float, which they take as TF32.
//
// In a 16 x 8 tile of sums, lane 4g + t holds columns 2t and 2t + 1 of row g, then the same of row g + 8.
#pragma once

#include "async.cuh"

template <class A, class B>
constexpr bool kIsSame = false;
template <class A>
constexpr bool kIsSame<A, A> = true;

/// Integer operands: each side is i8 or u8.
template <class Left, class Right>
struct Bytes {
  u8 bits;
};

template <class T>
struct SumType {
  using Type = float;
};
template <class Left, class Right>
struct SumType<Bytes<Left, Right>> {
  using Type = i32;
};
template <class T>
using SumOf = typename SumType<T>::Type;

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
  } else if constexpr (kIsSame<T, Stored> || sizeof(T) == 1) {
    return VectorWords<Stored, kChunk<T>>{values}.words[0];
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

using SignedBySigned = Bytes<i8, i8>;
using SignedByUnsigned = Bytes<i8, u8>;
using UnsignedBySigned = Bytes<u8, i8>;
using UnsignedByUnsigned = Bytes<u8, u8>;

// clang-format off
/// The type, the terms in two chunks, the instructions' names for the sums and operands, the sums' kind of register,
/// the flags of a group's instruction, and the columns.
#define FOR_EACH_OPERAND(X, n)                              \
  X(f16, 16, "f32", "f16.f16", "+f", "1, 1, 1, 0, 0", n)    \
  X(bf16, 16, "f32", "bf16.bf16", "+f", "1, 1, 1, 0, 0", n) \
  X(float, 8, "f32", "tf32.tf32", "+f", "1, 1, 1", n)       \
  X(e4m3, 32, "f32", "e4m3.e4m3", "+f", "1, 1, 1", n)       \
  X(SignedBySigned, 32, "s32", "s8.s8", "+r", "1", n)       \
  X(SignedByUnsigned, 32, "s32", "s8.u8", "+r", "1", n)     \
  X(UnsignedBySigned, 32, "s32", "u8.s8", "+r", "1", n)     \
  X(UnsignedByUnsigned, 32, "s32", "u8.u8", "+r", "1", n)
// clang-format on

/// One warp adds a (16 rows) times b (8 columns), over two chunks of terms, to four sums per lane.
template <class T>
INLINE void warp_multiply(SumOf<T>* sums, uint4 a, u32 b_low, u32 b_high){
#define WARP_MULTIPLY_FOR(Operand, depth, sum, types, kind, ...)           \
  if constexpr (kIsSame<T, Operand>)                                       \
    asm("mma.sync.aligned.m16n8k" #depth ".row.col." sum "." types "." sum \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])       \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
    FOR_EACH_OPERAND(WARP_MULTIPLY_FOR, 8)}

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
template <int kCount, class Integer>
INLINE void pin_registers(Integer (&words)[kCount]) {
  UNROLL for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(words[i])::"memory");
}

// clang-format off
#define SUMS_AT_4(k, i) k(sums[i]), k(sums[i + 1]), k(sums[i + 2]), k(sums[i + 3])
#define SUMS_AT(k, i) SUMS_AT_4(k, i), SUMS_AT_4(k, i + 4), SUMS_AT_4(k, i + 8), SUMS_AT_4(k, i + 12)
#define SUMS_32(k) SUMS_AT(k, 0)
#define SUMS_64(k) SUMS_32(k), SUMS_AT(k, 16)
#define SUMS_96(k) SUMS_64(k), SUMS_AT(k, 32)
#define SUMS_128(k) SUMS_96(k), SUMS_AT(k, 48)
#define SUMS_192(k) SUMS_128(k), SUMS_AT(k, 64), SUMS_AT(k, 80)
#define TEN(d) ",%" #d "0,%" #d "1,%" #d "2,%" #d "3,%" #d "4,%" #d "5,%" #d "6,%" #d "7,%" #d "8,%" #d "9"
#define NAMES_32 "%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17"
#define NAMES_64 NAMES_32 ",%18,%19" TEN(2) ",%30,%31,%32,%33"
#define NAMES_96 NAMES_64 ",%34,%35,%36,%37,%38,%39" TEN(4)
#define NAMES_128 NAMES_96 TEN(5) ",%60,%61,%62,%63,%64,%65"
#define NAMES_192 NAMES_128 ",%66,%67,%68,%69" TEN(7) TEN(8) ",%90,%91,%92,%93,%94,%95,%96,%97"
#define GROUP_MULTIPLY_FOR(Operand, depth, sum, types, kind, flags, n)                                   \
  if constexpr (kIsSame<T, Operand>)                                                                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k" #depth "." sum "." types                     \
                 " {" NAMES_##n "}, %0, %1, " flags ";" : "+l"(a), "+l"(b), SUMS_##n(kind));
#define GROUP_MULTIPLY(n)                                                                                \
  template <class T>                                                                                     \
  INLINE void group_multiply(SumOf<T> (&sums)[n / 2], u64 a, u64 b) { FOR_EACH_OPERAND(GROUP_MULTIPLY_FOR, n) }

/// Four warps start to add a (64 rows) times b (n columns), over two chunks of terms, to their sums: 16 rows to a warp.
GROUP_MULTIPLY(32) GROUP_MULTIPLY(64) GROUP_MULTIPLY(96) GROUP_MULTIPLY(128) GROUP_MULTIPLY(192)

#define GROUP_MULTIPLY_ROWS(type)                                                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {%0,%1," NAMES_32           \
               ",%18,%19" TEN(2) ",%30,%31}, {%32,%33,%34,%35}, %36, 1, 1, 1, 1;"                        \
               : SUMS_64("+f") : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b))

/// The same for 16-bit operands, with a in registers as for one warp, and b as 16 swizzled rows of 64 columns.
template <class T>
INLINE void group_multiply_rows(float* sums, uint4 a, u64 b) {
  if constexpr (kIsSame<T, f16>) GROUP_MULTIPLY_ROWS("f16");
  else GROUP_MULTIPLY_ROWS("bf16");
}
// clang-format on
