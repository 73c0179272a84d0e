// The vector types of every CPU kernel. Include it after <hwy/highway.h>; it is read once for each instruction set.
#if defined(CAMSHAFT_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef CAMSHAFT_VECTORS_INL_H_
#undef CAMSHAFT_VECTORS_INL_H_
#else
#define CAMSHAFT_VECTORS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define CAMSHAFT_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Integers = hn::ScalableTag<int32_t>;
/// A whole vector of float32 or int32, and the tag by which Highway's functions are asked for one.
using F = hn::Vec<Floats>;
using I = hn::Vec<Integers>;
inline constexpr Floats kF;
inline constexpr Integers kI;

inline constexpr int64_t kLanes = hn::MaxLanes(kF);
inline constexpr int kVectorRegisters = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 32 : 16;

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
