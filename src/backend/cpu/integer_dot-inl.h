// Exact dot products of the small integers within each 32-bit lane. It is read once for each instruction set.
#if defined(CAMSHAFT_INTEGER_DOT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef CAMSHAFT_INTEGER_DOT_INL_H_
#undef CAMSHAFT_INTEGER_DOT_INL_H_
#else
#define CAMSHAFT_INTEGER_DOT_INL_H_
#endif

#include "backend/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<int16_t> kI16;

/// With `kGroup` 2 both factors hold int16. With 4, `left` holds uint8 and `right` int8, which takes
/// has_byte_dot_product(): the byte instruction of older processors saturates. V only carries the bits.
template <int kGroup, class V>
HWY_INLINE V add_dot_products(V left, V right, V sums) {
  if constexpr (kGroup == 4) {
    // The intrinsic would need a target of its own for all the code around it.
    auto raw = sums.raw;
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(left.raw), "v"(right.raw));
    return V{raw};
  } else {
    I other = hn::Zero(kI);
    const I first =
        hn::ReorderWidenMulAccumulate(kI, hn::BitCast(kI16, left), hn::BitCast(kI16, right), hn::Zero(kI), other);
    return hn::BitCast(hn::DFromV<V>(), hn::Add(hn::BitCast(kI, sums), hn::RearrangeToOddPlusEven(first, other)));
  }
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
