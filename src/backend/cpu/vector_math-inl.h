// Float32 vector functions for every CPU kernel. Errors are a few parts in ten million, and NaN and infinity give what
// base/scalar_math.h gives. Include it after <hwy/highway.h>; it is read once for each instruction set.
#if defined(CAMSHAFT_VECTOR_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef CAMSHAFT_VECTOR_MATH_INL_H_
#undef CAMSHAFT_VECTOR_MATH_INL_H_
#else
#define CAMSHAFT_VECTOR_MATH_INL_H_
#endif

#include <hwy/highway.h>

#include <cstring>

#include "backend/cpu/epilogue.h"
#include "backend/cpu/normal_table.h"
#include "backend/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

/// The first `count` lanes, and zeros. It touches no memory beyond them. `count` may exceed the vector's length.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* source, size_t count) {
  if (count >= hn::Lanes(d)) return hn::LoadU(d, source);
  if constexpr (HWY_MEM_OPS_MIGHT_FAULT || (sizeof(*source) < 4 && HWY_TARGET > HWY_AVX3)) {
    hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
    // A constant may lie unaligned in a mapped file, and a typed pointer would promise otherwise.
    std::memcpy(lanes, static_cast<const void*>(source), count * sizeof(*source));
    return hn::LoadU(d, lanes);
  } else {
    return hn::MaskedLoad(hn::FirstN(d, count), d, source);
  }
}

template <class D>
HWY_INLINE void store_first(hn::Vec<D> v, D d, hn::TFromD<D>* target, size_t count) {
  if (count >= hn::Lanes(d)) return hn::StoreU(v, d, target);
  // AVX2's masked store is slow on AMD processors.
  if constexpr (HWY_MEM_OPS_MIGHT_FAULT || HWY_TARGET > HWY_AVX3) {
    hn::TFromD<D> lanes[hn::MaxLanes(D())];
    hn::StoreU(v, d, lanes);
    std::memcpy(target, lanes, count * sizeof(*target));
  } else {
    hn::BlendedStore(v, hn::FirstN(d, count), d, target);
  }
}

// These keep a NaN in x, as x86 does with the second operand. The bound is a number.
template <class V>
HWY_INLINE V at_least(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Max(bound, x) : hn::IfThenElse(hn::Lt(x, bound), bound, x);
}
template <class V>
HWY_INLINE V at_most(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Min(bound, x) : hn::IfThenElse(hn::Gt(x, bound), bound, x);
}
template <class D, class V>
HWY_INLINE V clamp(D d, V x, float low, float high) {
  return at_most(at_least(x, hn::Set(d, low)), hn::Set(d, high));
}

// NaN on either side wins.
template <class V>
HWY_INLINE V maximum(V a, V b) {
  return hn::IfThenElse(hn::Eq(b, b), at_least(a, b), b);
}
template <class V>
HWY_INLINE V minimum(V a, V b) {
  return hn::IfThenElse(hn::Eq(b, b), at_most(a, b), b);
}

struct Sum {
  template <class V>
  static HWY_INLINE V merge(V a, V b) {
    return hn::Add(a, b);
  }
};

/// Merges a vector's 128-bit parts.
template <class Fold, class D, class V>
HWY_INLINE auto fold_quads([[maybe_unused]] D d, V x) {
  const hn::Half<D> half;
  if constexpr (sizeof(V) == 16) return x;
  else return fold_quads<Fold>(half, Fold::merge(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
}

/// Folds each of four vectors across its lanes, into one vector of 128 bits.
template <class Fold, class D, class V>
HWY_INLINE auto fold_each(D d, const V (&x)[4]) {
  const V even = Fold::merge(hn::InterleaveLower(d, x[0], x[2]), hn::InterleaveUpper(d, x[0], x[2]));
  const V odd = Fold::merge(hn::InterleaveLower(d, x[1], x[3]), hn::InterleaveUpper(d, x[1], x[3]));
  return fold_quads<Fold>(d, Fold::merge(hn::InterleaveLower(d, even, odd), hn::InterleaveUpper(d, even, odd)));
}

/// Coefficients are in ascending order.
template <class D, class V, class... Rest>
HWY_INLINE V polynomial(D d, V x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return hn::Set(d, first);
  else return hn::MulAdd(polynomial(d, x, rest...), x, hn::Set(d, first));
}

/// x * 2^n, for a whole n within ±252.
template <class D, class V>
HWY_INLINE V times_power_of_two([[maybe_unused]] D d, V x, V n) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (sizeof(V) == 64) return V{_mm512_maskz_scalef_ps(0xffff, x.raw, n.raw)};
#endif
  // Two factors, since one float cannot hold every such power.
  const hn::RebindToSigned<D> di;
  const auto biased = hn::Add(hn::NearestInt(n), hn::Set(di, 254));
  const auto half = hn::ShiftRight<1>(biased);
  return hn::Mul(hn::Mul(x, hn::BitCast(d, hn::ShiftLeft<23>(half))),
                 hn::BitCast(d, hn::ShiftLeft<23>(hn::Sub(biased, half))));
}

// The polynomials below are minimax fits over the ranges in which they are used.

/// 2^x for x within ±1/2.
template <class D, class V>
HWY_INLINE V exp2_of_fraction(D d, V x) {
  return polynomial(d, x, 1.0F, 0.693146978F, 0.24022242F, 0.0555073376F, 0.00967152061F, 0.00132647498F);
}

template <class D, class V>
HWY_INLINE V exp2(D d, V x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (sizeof(V) == 64) {
    // This takes off the nearest whole number, and leaves 0 of an infinity.
    const V fraction{_mm512_maskz_reduce_ps(0xffff, x.raw, _MM_FROUND_NO_EXC)};
    return times_power_of_two(d, exp2_of_fraction(d, fraction), hn::Sub(x, fraction));
  }
#endif
  x = clamp(d, x, -160.0F, 160.0F);
  const V n = hn::Round(x);
  return times_power_of_two(d, exp2_of_fraction(d, hn::Sub(x, n)), n);
}

/// 2^x for x <= 0. It gives 0 for what would be subnormal, since those are slow to multiply.
template <class D, class V>
HWY_INLINE V exp2_of_negative(D d, V x) {
  const V n = hn::Round(x);
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -125.0F)),
                            times_power_of_two(d, exp2_of_fraction(d, hn::Sub(x, n)), n));
}

inline constexpr float kLog2OfE = 1.44269504F;

template <class D, class V>
HWY_INLINE V exp(D d, V x) {
  x = clamp(d, x, -150.0F, 100.0F);
  const V n = hn::Round(hn::Mul(x, hn::Set(d, kLog2OfE)));
  // ln 2 in two parts, the first so short that its product is exact.
  const V rest = hn::MulAdd(n, hn::Set(d, 2.12194440e-4F), hn::MulAdd(n, hn::Set(d, -0.693359375F), x));
  return times_power_of_two(
      d, polynomial(d, rest, 1.0F, 0.999999707F, 0.499991493F, 0.166676363F, 0.0418979638F, 0.00829032886F), n);
}

/// x * sigmoid(gate).
template <class D, class V>
HWY_INLINE V gated(D d, V x, V gate) {
  return hn::Div(x, hn::Add(hn::Set(d, 1.0F), exp2(d, hn::Mul(gate, hn::Set(d, -kLog2OfE)))));
}

template <class D, class V>
HWY_INLINE V sigmoid(D d, V x) {
  return gated(d, hn::Set(d, 1.0F), x);
}

template <class D, class V>
HWY_INLINE V silu(D d, V x) {
  return gated(d, x, x);
}

template <class D, class V>
HWY_INLINE V tanh(D d, V x) {
  const V size = hn::Abs(x);
  const V one = hn::Set(d, 1.0F);
  const V decay = exp2_of_negative(d, hn::Mul(size, hn::Set(d, -2 * kLog2OfE)));
  const V far = hn::CopySignToAbs(hn::Div(hn::Sub(one, decay), hn::Add(one, decay)), x);
  const V near = polynomial(d, hn::Mul(x, x), 1.0F, -0.333331439F, 0.13325878F, -0.0530454137F, 0.0172412989F);
  return hn::IfThenElse(hn::Lt(size, hn::Set(d, 0.5F)), hn::Mul(x, near), far);
}

/// The chance that a standard normal variable exceeds t >= 0.
template <class D, class V>
HWY_INLINE V normal_tail(D d, V t) {
  return exp2_of_negative(d, polynomial(d, t, -1.0F, -1.15110733F, -0.459182712F, -0.0525939346F, 0.00723243426F,
                                        -0.000285906871F, -0.000117254148F, 2.35679728e-05F, -1.42890335e-06F));
}

template <class D, class V>
HWY_INLINE V erf(D d, V x) {
  const V size = hn::Abs(x);
  const V tail = normal_tail(d, hn::Mul(size, hn::Set(d, 1.41421356F)));
  const V far = hn::CopySign(hn::MulAdd(tail, hn::Set(d, -2.0F), hn::Set(d, 1.0F)), x);
  const V near = polynomial(d, hn::Mul(x, x), 1.12837909F, -0.376119295F, 0.112737337F, -0.0263601929F, 0.00415877061F);
  return hn::IfThenElse(hn::Lt(size, hn::Set(d, 0.75F)), hn::Mul(x, near), far);
}

template <class D, class V>
HWY_INLINE V gelu(D d, V x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (sizeof(V) == 64) {
    const V position = clamp(d, hn::Mul(x, hn::Set(d, NormalTable::kPiecesPerUnit)), -16.0F, 15.0F);
    const __m512i piece = _mm512_maskz_cvtps_epi32(0xffff, position.raw);
    const V offset{_mm512_maskz_reduce_ps(0xffff, position.raw, _MM_FROUND_NO_EXC)};
    const auto term = [&](int i) HWY_ATTR {
      const float* table = kNormalTable.coefficients[i].data();
      return V{_mm512_permutex2var_ps(hn::Load(d, table).raw, piece, hn::Load(d, table + 16).raw)};
    };
    const V upper = hn::MulAdd(hn::MulAdd(term(4), offset, term(3)), offset, term(2));
    return hn::Mul(x, hn::MulAdd(hn::MulAdd(upper, offset, term(1)), offset, term(0)));
  }
#endif
  const V tail = normal_tail(d, hn::Abs(x));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, hn::Zero(d)), tail, hn::Sub(hn::Set(d, 1.0F), tail)));
}

template <class D, class V>
HWY_INLINE V gelu_tanh(D d, V x) {
  constexpr float kSlope = 2 * 0.79788456F;  // (1 + tanh u) / 2 is sigmoid 2u.
  return gated(d, x, hn::Mul(x, polynomial(d, hn::Mul(x, x), kSlope, kSlope * 0.044715F)));
}

template <class D, class V>
HWY_INLINE V hard_swish(D d, V x) {
  return hn::Mul(x, clamp(d, polynomial(d, x, 0.5F, 1.0F / 6), 0.0F, 1.0F));
}

template <class D, class V>
HWY_INLINE V activate(D d, V x, const Activation& activation) {
  switch (activation.kind) {
    case Activation::Kind::kNone:
      return x;
    case Activation::Kind::kClamp:
      return clamp(d, x, activation.low, activation.high);
    case Activation::Kind::kSilu:
      return silu(d, x);
    case Activation::Kind::kGelu:
      return gelu(d, x);
    case Activation::Kind::kGeluTanh:
      return gelu_tanh(d, x);
    case Activation::Kind::kHardSwish:
      return hard_swish(d, x);
    case Activation::Kind::kLeaky:
      return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Mul(x, hn::Set(d, activation.slope)), x);
  }
  return x;
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
