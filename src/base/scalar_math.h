// What every scalar function and number format means. The reference evaluator and both back ends compile this one
// text: it is also embedded in generated CUDA source, which is why it needs no header there.
#pragma once

#ifndef __CUDACC_RTC__
#include <math.h>  // NOLINT(modernize-deprecated-headers): CUDA has these overloads in the global namespace too.
#endif

namespace camshaft::scalar {

template <class T>
constexpr bool kIsFloat = T(0.5) != T(0);
template <class T>
constexpr bool kIsSigned = T(-1) < T(0);
using Bits = unsigned long long;

template <class T>
T infinity() {
  return ::exp(T(1e4));
}

// Integer arithmetic wraps, and a division by zero gives 0: no input may trap.
template <class T>
T add(T a, T b) {
  if constexpr (kIsFloat<T>) return a + b;
  else return T(Bits(a) + Bits(b));
}
template <class T>
T sub(T a, T b) {
  if constexpr (kIsFloat<T>) return a - b;
  else return T(Bits(a) - Bits(b));
}
template <class T>
T mul(T a, T b) {
  if constexpr (kIsFloat<T>) return a * b;
  else return T(Bits(a) * Bits(b));
}
template <class T>
T neg(T a) {
  if constexpr (kIsFloat<T>) return -a;
  else return sub(T(0), a);
}
template <class T>
bool is_negative(T a) {
  if constexpr (kIsSigned<T>) return a < T(0);
  else return false;
}
template <class T>
T div(T a, T b) {
  if constexpr (!kIsFloat<T>) {
    if (b == T(0)) return T(0);
    if (kIsSigned<T> && b == T(-1)) return neg(a);
  }
  return a / b;
}
/// Takes the dividend's sign.
template <class T>
T rem(T a, T b) {
  if constexpr (kIsFloat<T>) return ::fmod(a, b);
  else return b == T(0) ? T(0) : sub(a, mul(div(a, b), b));
}
/// Takes the divisor's sign.
template <class T>
T mod(T a, T b) {
  const T r = rem(a, b);
  if constexpr (kIsFloat<T>) {
    if (r == T(0)) return ::copysign(T(0), b);
  }
  return r != T(0) && is_negative(r) != is_negative(b) ? add(r, b) : r;
}
template <class T>
T floor_div(T a, T b) {
  if constexpr (kIsFloat<T>) return ::floor(a / b);
  else return sub(div(a, b), T(rem(a, b) != T(0) && is_negative(a) != is_negative(b)));
}
template <class T>
T pow(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return ::pow(base, exponent);
  } else {
    if (is_negative(exponent) && base != T(1) && base != T(-1)) return T(0);
    T result = T(1);
    for (Bits rest = Bits(exponent); rest != 0; rest >>= 1, base = mul(base, base)) {
      if ((rest & 1) != 0) result = mul(result, base);
    }
    return result;
  }
}
template <class T>
bool is_nan(T a) {
  return a != a;  // NOLINT(misc-redundant-expression)
}
template <class T>
bool is_inf(T a) {
  return ::fabs(a) == infinity<T>();
}
/// NaN wins in both.
template <class T>
T min(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}
template <class T>
T max(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}
template <class T>
T abs(T a) {
  if constexpr (kIsFloat<T>) return ::fabs(a);
  else return is_negative(a) ? neg(a) : a;
}
template <class T>
T sign(T a) {
  return is_nan(a) ? a : T(int(a > T(0)) - int(is_negative(a)));
}

// clang-format off
template <class T> T bit_and(T a, T b) { return a & b; }
template <class T> T bit_or(T a, T b) { return a | b; }
template <class T> T bit_xor(T a, T b) { return a ^ b; }
template <class T> T shift_left(T a, T b) { return Bits(b) < 8 * sizeof(T) ? T(Bits(a) << b) : T(0); }
template <class T> T shift_right(T a, T b) { return Bits(b) < 8 * sizeof(T) ? T(a >> b) : neg(T(is_negative(a))); }
template <class T> bool equal(T a, T b) { return a == b; }
template <class T> bool less(T a, T b) { return a < b; }
template <class T> bool less_equal(T a, T b) { return a <= b; }
template <class T> T select(bool condition, T a, T b) { return condition ? a : b; }

template <class T> T exp(T a) { return ::exp(a); }
template <class T> T expm1(T a) { return ::expm1(a); }
template <class T> T log(T a) { return ::log(a); }
template <class T> T log1p(T a) { return ::log1p(a); }
template <class T> T sqrt(T a) { return ::sqrt(a); }
template <class T> T sin(T a) { return ::sin(a); }
template <class T> T cos(T a) { return ::cos(a); }
template <class T> T tan(T a) { return ::tan(a); }
template <class T> T sinh(T a) { return ::sinh(a); }
template <class T> T cosh(T a) { return ::cosh(a); }
template <class T> T tanh(T a) { return ::tanh(a); }
template <class T> T asin(T a) { return ::asin(a); }
template <class T> T acos(T a) { return ::acos(a); }
template <class T> T atan(T a) { return ::atan(a); }
template <class T> T asinh(T a) { return ::asinh(a); }
template <class T> T acosh(T a) { return ::acosh(a); }
template <class T> T atanh(T a) { return ::atanh(a); }
template <class T> T atan2(T a, T b) { return ::atan2(a, b); }
template <class T> T erf(T a) { return ::erf(a); }
template <class T> T floor(T a) { return ::floor(a); }
template <class T> T ceil(T a) { return ::ceil(a); }
template <class T> T round(T a) { return ::rint(a); }
template <class T> T sigmoid(T a) { return T(1) / (T(1) + ::exp(-a)); }
template <class T> T gelu(T a) { return T(0.5) * a * (T(1) + ::erf(a * T(0.70710678118654752))); }
template <class T> T gelu_tanh(T a) {
  return T(0.5) * a * (T(1) + ::tanh(T(0.79788456080286536) * (a + T(0.044715) * a * a * a)));
}
// clang-format on

/// Truncates. NaN gives 0, and what lies outside both int64 and uint64 saturates; narrower types wrap the result.
template <class T>
long long float_to_integer(T a, bool is_uint64) {
  constexpr T kTwoTo63 = T(9223372036854775808.0);
  if (is_nan(a)) return 0;
  if (a < -kTwoTo63) return static_cast<long long>(Bits(1) << 63);
  if (a < kTwoTo63) return static_cast<long long>(a);
  if (!is_uint64) return static_cast<long long>(~Bits(0) >> 1);
  return a < T(2) * kTwoTo63 ? static_cast<long long>(Bits(a)) : -1;
}

/// The value of the low `bits` bits of `a`.
inline long long wrap_integer(long long a, int bits, bool is_signed) {
  const Bits high = Bits(a) << (64 - bits);
  return is_signed ? static_cast<long long>(high) >> (64 - bits) : static_cast<long long>(high >> (64 - bits));
}

/// A float of at most 16 bits.
struct Minifloat {
  enum Specials : unsigned char {
    kIeee,             // Infinities and NaNs have the top exponent.
    kNanIsAllOnes,     // No infinity.
    kNanIsMinusZero,   // No infinity and one zero.
    kAlwaysFinite,     // Saturates.
    kUnsignedExponent  // A power of two, or NaN. Encoding rounds up.
  };
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;
};

inline double decode(unsigned bits, Minifloat format) {
  const double nan = infinity<double>() * 0.0;
  if (format.specials == Minifloat::kUnsignedExponent) return bits == 255 ? nan : ::ldexp(1.0, int(bits) - format.bias);
  const unsigned sign = 1U << (format.exponent_bits + format.mantissa_bits);
  const unsigned magnitude = bits & (sign - 1);
  const unsigned hidden = 1U << format.mantissa_bits;
  const int exponent = int(magnitude >> format.mantissa_bits);
  const unsigned mantissa = magnitude & (hidden - 1);
  double value = exponent == 0 ? ::ldexp(double(mantissa), 1 - format.bias - format.mantissa_bits)
                               : ::ldexp(double(hidden + mantissa), exponent - format.bias - format.mantissa_bits);
  if (format.specials == Minifloat::kIeee && magnitude >= sign - hidden)
    value = mantissa == 0 ? infinity<double>() : nan;
  if (format.specials == Minifloat::kNanIsAllOnes && magnitude == sign - 1) value = nan;
  if (format.specials == Minifloat::kNanIsMinusZero && bits == sign) value = nan;
  return ::copysign(value, (bits & sign) != 0 ? -1.0 : 1.0);
}

/// Rounds to nearest, ties to even. Too large a value gives infinity, else NaN, else the largest number.
inline unsigned encode(double value, Minifloat format) {
  const double size = ::fabs(value);
  const bool is_finite = size < infinity<double>();
  int exponent = 0;
  const double fraction = is_finite ? ::frexp(size, &exponent) : 0.0;
  if (format.specials == Minifloat::kUnsignedExponent) {
    if (!is_finite) return 255;
    return size == 0 ? 0 : unsigned(min(max(exponent - int(fraction == 0.5) + format.bias, 0), 255));
  }
  const unsigned sign_bit = 1U << (format.exponent_bits + format.mantissa_bits);
  const unsigned hidden = 1U << format.mantissa_bits;
  const unsigned sign = ::copysign(1.0, value) < 0 ? sign_bit : 0;
  const int biased = size == 0 ? 1 : max(exponent - 1 + format.bias, 1);
  const unsigned magnitude =
      is_finite
          ? unsigned(biased - 1) * hidden + unsigned(::rint(::ldexp(size, format.mantissa_bits + format.bias - biased)))
          : ~0U;
  switch (format.specials) {
    case Minifloat::kIeee:
      return sign | (is_nan(value) ? sign_bit - hidden / 2 : min(magnitude, sign_bit - hidden));
    case Minifloat::kNanIsMinusZero:
      return magnitude >= sign_bit ? sign_bit : (magnitude == 0 ? 0 : sign | magnitude);
    case Minifloat::kAlwaysFinite:
      return is_nan(value) ? sign_bit : sign | min(magnitude, sign_bit - 1);
    default:
      return sign | min(magnitude, sign_bit - 1);
  }
}

}  // namespace camshaft::scalar
