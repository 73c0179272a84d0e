// Elementwise functions and conversions.
#include <algorithm>
#include <limits>
#include <utility>

#include "backend/cpu/dispatch.h"
#include "backend/cpu/epilogue.h"
#include "backend/cpu/tile_primitives.h"
#include "base/scalar_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/vector_primitives.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include "backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

using Doubles = hn::ScalableTag<double>;

/// Walks one row of an operand. A repeated element is spread over a buffer, on which the walk then marks time, so that
/// one loop serves every mix of dense and repeated operands.
template <class D>
struct Reader {
  using T = hn::TFromD<D>;

  HWY_INLINE Reader(const Block& block, int64_t row, T* buffer) : next(block.row<T>(row)) {
    if (block.column_stride != 0) return;
    hn::StoreU(hn::Set(D(), *next), D(), buffer);
    next = buffer;
    step = 0;
  }
  HWY_INLINE hn::Vec<D> read() { return hn::LoadU(D(), std::exchange(next, next + step)); }
  HWY_INLINE hn::Vec<D> read_last(size_t count) const { return load_first(D(), next, count); }

  const T* next;
  size_t step = hn::MaxLanes(D());
};

template <auto kFunction, class D, class... Readers>
HWY_INLINE void map_row(D d, hn::TFromD<D>* result, size_t count, Readers... readers) {
  for (; count >= hn::Lanes(d); count -= hn::Lanes(d), result += hn::Lanes(d)) {
    hn::StoreU(kFunction(readers.read()...), d, result);
  }
  if (count > 0) store_first(kFunction(readers.read_last(count)...), d, result, count);
}

template <auto kFunction, class Result, class... Operands>
struct Map {
  template <size_t... kIndex>
  static HWY_INLINE void run_rows(const MapCall& call, std::index_sequence<kIndex...>) {
    HWY_ALIGN std::byte buffers[sizeof...(kIndex)][sizeof(F)];
    for (int64_t row = 0; row < call.rows; ++row) {
      map_row<kFunction>(
          Result(), call.result.row<hn::TFromD<Result>>(row), call.columns,
          Reader<Operands>(call.operands[kIndex], row, reinterpret_cast<hn::TFromD<Operands>*>(buffers[kIndex]))...);
    }
  }
  static void run(const MapCall& call) { run_rows(call, std::index_sequence_for<Operands...>()); }
};

template <auto kFunction, class Result, class... Operands>
MapFunction map_with_signature(Result (*)(Operands...)) {
  return Map<kFunction, hn::DFromV<Result>, hn::DFromV<Operands>...>::run;
}

template <auto kFunction>
MapFunction map_of() {
  return map_with_signature<kFunction>(kFunction);
}

template <class Mask>
HWY_INLINE I to_bools(Mask mask) {
  return hn::IfThenElseZero(hn::RebindMask(kI, mask), hn::Set(kI, 1));
}

template <class T>
HWY_NOINLINE hn::Vec<hn::ScalableTag<T>> apply_to_lanes(T (*function)(float), F a) {
  float operands[kLanes];
  T results[kLanes];
  hn::StoreU(a, kF, operands);
  std::transform(operands, operands + kLanes, results, function);
  return hn::LoadU(hn::ScalableTag<T>(), results);
}

/// Highway's functions hold only within a range. A vector that leaves it takes the scalar function.
template <F (*kVector)(Floats, F), float (*kScalar)(float), int kLow, int kHigh>
HWY_INLINE F within(F a) {
  const bool is_within = hn::AllTrue(kF, hn::And(hn::Gt(a, hn::Set(kF, kLow)), hn::Lt(a, hn::Set(kF, kHigh))));
  return is_within ? kVector(kF, a) : apply_to_lanes(kScalar, a);
}

HWY_NOINLINE F power_of_each_lane(F base, F exponent) {
  float bases[kLanes];
  float exponents[kLanes];
  hn::StoreU(base, kF, bases);
  hn::StoreU(exponent, kF, exponents);
  std::transform(bases, bases + kLanes, exponents, bases, scalar::pow<float>);
  return hn::LoadU(kF, bases);
}

/// For a normal, positive base and a finite exponent. The base is 2^e m, with m near 1. The product of e with the
/// exponent may be large, so its rounding error is kept.
HWY_INLINE F positive_power(F base, F exponent) {
  const I e = hn::ShiftRight<23>(hn::Sub(hn::BitCast(kI, base), hn::BitCast(kI, hn::Set(kF, 0.70710678F))));
  const F m = hn::BitCast(kF, hn::Sub(hn::BitCast(kI, base), hn::ShiftLeft<23>(e)));
  const F s = hn::Div(hn::Sub(m, hn::Set(kF, 1.0F)), hn::Add(m, hn::Set(kF, 1.0F)));
  constexpr float kTwice = 2 * kLog2OfE;
  const F log2_m = hn::Mul(s, polynomial(kF, hn::Mul(s, s), kTwice, kTwice / 3, kTwice / 5, kTwice / 7, kTwice / 9));
  // e has at most eight bits, so its product with the exponent's first twelve is exact.
  const F upper = hn::And(exponent, hn::BitCast(kF, hn::Set(kI, ~0xfff)));
  const F large = hn::Mul(hn::ConvertTo(kF, e), upper);
  const F small = hn::MulAdd(hn::ConvertTo(kF, e), hn::Sub(exponent, upper), hn::Mul(exponent, log2_m));
  const F n = hn::Round(hn::Add(large, small));
  return times_power_of_two(kF, exp2_of_fraction(kF, hn::Add(hn::Sub(large, n), small)), clamp(kF, n, -160.0F, 160.0F));
}

/// Errors grow with the exponent. A vector with a large one, or with any special case but a zero base, is left to
/// the scalar function.
HWY_INLINE F power(F base, F exponent) {
  const F size = hn::Abs(base);
  const F half = hn::Mul(exponent, hn::Set(kF, 0.5F));
  const auto is_whole = hn::Eq(hn::Round(exponent), exponent);
  const auto vanishes = hn::And(hn::Eq(base, hn::Zero(kF)), hn::Gt(exponent, hn::Zero(kF)));
  const auto is_normal = hn::And(hn::Ge(size, hn::Set(kF, std::numeric_limits<float>::min())), hn::IsFinite(base));
  const auto is_usual = hn::Or(vanishes, hn::And(is_normal, hn::Or(hn::Gt(base, hn::Zero(kF)), is_whole)));
  if (!hn::AllTrue(kF, hn::And(is_usual, hn::Le(hn::Abs(exponent), hn::Set(kF, 8.0F)))))
    return power_of_each_lane(base, exponent);
  const F result = hn::IfThenZeroElse(vanishes, positive_power(size, exponent));
  return hn::IfThenElse(hn::AndNot(hn::Eq(hn::Round(half), half), is_whole), hn::CopySignToAbs(result, base), result);
}

// clang-format off
template <class V> HWY_INLINE V add(V a, V b) { return hn::Add(a, b); }
template <class V> HWY_INLINE V sub(V a, V b) { return hn::Sub(a, b); }
template <class V> HWY_INLINE V mul(V a, V b) { return hn::Mul(a, b); }
template <class V> HWY_INLINE V neg(V a) { return hn::Neg(a); }
template <class V> HWY_INLINE V abs(V a) { return hn::Abs(a); }
template <class V> HWY_INLINE I equal(V a, V b) { return to_bools(hn::Eq(a, b)); }
template <class V> HWY_INLINE I less(V a, V b) { return to_bools(hn::Lt(a, b)); }
HWY_INLINE F select(I condition, F a, F b) {
  return hn::IfThenElse(hn::RebindMask(kF, hn::Eq(condition, hn::Zero(kI))), b, a);
}
template <class V> HWY_INLINE V divide(V a, V b) { return hn::Div(a, b); }
HWY_INLINE I float_less_equal(F a, F b) { return to_bools(hn::Le(a, b)); }
HWY_INLINE I is_nan(F a) { return to_bools(hn::IsNaN(a)); }
HWY_INLINE I is_inf(F a) { return to_bools(hn::IsInf(a)); }
HWY_INLINE F square_root(F a) { return hn::Sqrt(a); }
HWY_INLINE F round_down(F a) { return hn::Floor(a); }
HWY_INLINE F round_up(F a) { return hn::Ceil(a); }
HWY_INLINE F round_to_even(F a) { return hn::Round(a); }
template <F (*kFunction)(Floats, F)> HWY_INLINE F tagged(F a) { return kFunction(kF, a); }
HWY_INLINE I integer_less_equal(I a, I b) { return to_bools(hn::Not(hn::Lt(b, a))); }
template <class V> HWY_INLINE V integer_min(V a, V b) { return hn::Min(a, b); }
template <class V> HWY_INLINE V integer_max(V a, V b) { return hn::Max(a, b); }
HWY_INLINE I bit_and(I a, I b) { return hn::And(a, b); }
HWY_INLINE I bit_or(I a, I b) { return hn::Or(a, b); }
HWY_INLINE I bit_xor(I a, I b) { return hn::Xor(a, b); }

template <class V>
MapFunction shared_map(Fn fn) {
  switch (fn) {
    case Fn::kAdd: return map_of<add<V>>();
    case Fn::kSub: return map_of<sub<V>>();
    case Fn::kMul: return map_of<mul<V>>();
    case Fn::kNeg: return map_of<neg<V>>();
    case Fn::kAbs: return map_of<abs<V>>();
    case Fn::kEqual: return map_of<equal<V>>();
    case Fn::kLess: return map_of<less<V>>();
    case Fn::kSelect: return map_of<select>();
    default: return nullptr;
  }
}

MapFunction float_map(Fn fn) {
  switch (fn) {
    case Fn::kPow: return map_of<power>();
    case Fn::kDiv: return map_of<divide<F>>();
    case Fn::kMin: return map_of<minimum<F>>();
    case Fn::kMax: return map_of<maximum<F>>();
    case Fn::kLessEqual: return map_of<float_less_equal>();
    case Fn::kIsNan: return map_of<is_nan>();
    case Fn::kIsInf: return map_of<is_inf>();
    case Fn::kSqrt: return map_of<square_root>();
    case Fn::kFloor: return map_of<round_down>();
    case Fn::kCeil: return map_of<round_up>();
    case Fn::kRound: return map_of<round_to_even>();
    case Fn::kExp: return map_of<tagged<exp>>();
    case Fn::kTanh: return map_of<tagged<tanh>>();
    case Fn::kErf: return map_of<tagged<erf>>();
    case Fn::kSigmoid: return map_of<tagged<sigmoid>>();
    case Fn::kGelu: return map_of<tagged<gelu>>();
    case Fn::kGeluTanh: return map_of<tagged<gelu_tanh>>();
    case Fn::kLog: return map_of<within<hn::Log, scalar::log<float>, 0, INT32_MAX>>();
    case Fn::kLog1p: return map_of<within<hn::Log1p, scalar::log1p<float>, -1, INT32_MAX>>();
    case Fn::kExpm1: return map_of<within<hn::Expm1, scalar::expm1<float>, -80, 80>>();
    case Fn::kSin: return map_of<within<hn::Sin, scalar::sin<float>, -10'000, 10'000>>();
    case Fn::kAsin: return map_of<within<hn::Asin, scalar::asin<float>, -1, 1>>();
    case Fn::kAcos: return map_of<within<hn::Acos, scalar::acos<float>, -1, 1>>();
    case Fn::kAtan: return map_of<within<hn::Atan, scalar::atan<float>, -INT32_MAX, INT32_MAX>>();
    case Fn::kCos: return map_of<within<hn::Cos, scalar::cos<float>, -10'000, 10'000>>();
    default: return shared_map<F>(fn);
  }
}

MapFunction integer_map(Fn fn) {
  switch (fn) {
    case Fn::kMin: return map_of<integer_min<I>>();
    case Fn::kMax: return map_of<integer_max<I>>();
    case Fn::kLessEqual: return map_of<integer_less_equal>();
    case Fn::kAnd: return map_of<bit_and>();
    case Fn::kOr: return map_of<bit_or>();
    case Fn::kXor: return map_of<bit_xor>();
    default: return shared_map<I>(fn);
  }
}

/// Positions, indices and float64 models need a few functions on eight bytes.
MapFunction wide_map(Fn fn, bool is_float) {
  using D = hn::Vec<Doubles>;
  using L = hn::Vec<hn::RebindToSigned<Doubles>>;
  switch (fn) {
    case Fn::kAdd: return is_float ? map_of<add<D>>() : map_of<add<L>>();
    case Fn::kSub: return is_float ? map_of<sub<D>>() : map_of<sub<L>>();
    case Fn::kMin: return is_float ? map_of<minimum<D>>() : map_of<integer_min<L>>();
    case Fn::kMax: return is_float ? map_of<maximum<D>>() : map_of<integer_max<L>>();
    case Fn::kMul: return is_float ? map_of<mul<D>>() : nullptr;
    case Fn::kDiv: return is_float ? map_of<divide<D>>() : nullptr;
    default: return nullptr;
  }
}
// clang-format on

template <class T>
using Narrow = hn::Vec<hn::Rebind<T, Floats>>;
using HalfFloats = hn::Rebind<float, Doubles>;

template <class T>
HWY_INLINE I widen(Narrow<T> a) {
  return hn::PromoteTo(kI, a);
}
template <class T>
HWY_INLINE Narrow<T> wrap(I a) {
  return hn::TruncateTo(hn::Rebind<T, Floats>(), hn::BitCast(hn::RebindToUnsigned<Floats>(), a));
}
HWY_INLINE I from_bool(Narrow<uint8_t> a) { return hn::Min(widen<uint8_t>(a), hn::Set(kI, 1)); }
HWY_INLINE Narrow<uint8_t> integer_to_bool(I a) { return wrap<uint8_t>(to_bools(hn::Not(hn::Eq(a, hn::Zero(kI))))); }
HWY_INLINE Narrow<uint8_t> float_to_bool(F a) { return wrap<uint8_t>(to_bools(hn::Not(hn::Eq(a, hn::Zero(kF))))); }
HWY_INLINE F integer_to_float(I a) { return hn::ConvertTo(kF, a); }
HWY_INLINE hn::Vec<Doubles> to_double(hn::Vec<HalfFloats> a) { return hn::PromoteTo(Doubles(), a); }

int32_t wrap_huge_float(float a) { return static_cast<int32_t>(scalar::float_to_integer(a, false)); }
HWY_INLINE I float_to_integer(F a) {
  return hn::AllTrue(kF, hn::Lt(hn::Abs(a), hn::Set(kF, 0x1p31F))) ? hn::ConvertTo(kI, a)
                                                                   : apply_to_lanes(wrap_huge_float, a);
}
template <class T>
HWY_INLINE Narrow<T> float_to_narrow(F a) {
  return wrap<T>(float_to_integer(a));
}

HWY_INLINE F from_bfloat16(Narrow<uint16_t> a) { return hn::BitCast(kF, hn::ShiftLeft<16>(widen<uint16_t>(a))); }
HWY_INLINE Narrow<uint16_t> to_bfloat16(F a) {
  const I bits = hn::BitCast(kI, a);
  const I to_even = hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(kI, 1)), hn::Set(kI, 0x7fff));
  const I rounded = hn::ShiftRight<16>(hn::Add(bits, to_even));
  return wrap<uint16_t>(hn::IfThenElse(hn::RebindMask(kI, hn::IsNaN(a)), hn::Set(kI, 0x7fc0), rounded));
}

// Without F16C, Highway's own float16 conversions mishandle infinity and rounding.
constexpr bool kConvertsFloat16 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
using Halves = hn::Rebind<hwy::float16_t, Floats>;
HWY_INLINE F from_float16(Narrow<uint16_t> a) { return hn::PromoteTo(kF, hn::BitCast(Halves(), a)); }
HWY_INLINE Narrow<uint16_t> to_float16(F a) {
  return hn::BitCast(hn::Rebind<uint16_t, Floats>(), hn::DemoteTo(Halves(), a));
}

struct Conversion {
  DType from;
  DType to;
  MapFunction function;
};

}  // namespace

MapFunction vector_map(Fn fn, DType type) {
  if (type == DType::kF64 || type == DType::kI64) return wide_map(fn, type == DType::kF64);
  return type == DType::kF32 ? float_map(fn) : type == DType::kI32 ? integer_map(fn) : nullptr;
}

MapFunction vector_conversion(DType from, DType to) {
  using enum DType;
  const Conversion conversions[] = {
      {kBool, kI32, map_of<from_bool>()},
      {kU8, kI32, map_of<widen<uint8_t>>()},
      {kI8, kI32, map_of<widen<int8_t>>()},
      {kU16, kI32, map_of<widen<uint16_t>>()},
      {kI16, kI32, map_of<widen<int16_t>>()},
      {kI32, kBool, map_of<integer_to_bool>()},
      {kI32, kU8, map_of<wrap<uint8_t>>()},
      {kI32, kI8, map_of<wrap<uint8_t>>()},
      {kI32, kU16, map_of<wrap<uint16_t>>()},
      {kI32, kI16, map_of<wrap<uint16_t>>()},
      {kI32, kF32, map_of<integer_to_float>()},
      {kF32, kBool, map_of<float_to_bool>()},
      {kF32, kU8, map_of<float_to_narrow<uint8_t>>()},
      {kF32, kI8, map_of<float_to_narrow<uint8_t>>()},
      {kF32, kI32, map_of<float_to_integer>()},
      {kF32, kF64, map_of<to_double>()},
      {kF32, kBF16, map_of<to_bfloat16>()},
      {kBF16, kF32, map_of<from_bfloat16>()},
      {kF32, kF16, kConvertsFloat16 ? map_of<to_float16>() : nullptr},
      {kF16, kF32, kConvertsFloat16 ? map_of<from_float16>() : nullptr},
  };
  for (const Conversion& conversion : conversions) {
    if (conversion.from == from && conversion.to == to) return conversion.function;
  }
  return nullptr;
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

MapFunction find_map(Fn fn, DType type) {
  const MapFunction function = CAMSHAFT_DISPATCH(vector_map)(fn, type);
  return function != nullptr ? function : find_scalar_map(fn, type);
}

MapFunction find_conversion(DType from, DType to) {
  const MapFunction function = CAMSHAFT_DISPATCH(vector_conversion)(from, to);
  return function != nullptr ? function : find_scalar_conversion(from, to);
}

}  // namespace camshaft::cpu
#endif
