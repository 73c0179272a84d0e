// The one table of elementwise functions. base/scalar_math.h defines each under the name in the second column.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "camshaft/dtype.h"

// X(enumerator, function, operands, domain)
#define CAMSHAFT_SCALAR_FUNCTIONS(X)        \
  X(kAdd, add, 2, kNumbers)                 \
  X(kSub, sub, 2, kNumbers)                 \
  X(kMul, mul, 2, kNumbers)                 \
  X(kDiv, div, 2, kNumbers)                 \
  X(kRem, rem, 2, kNumbers)                 \
  X(kMod, mod, 2, kNumbers)                 \
  X(kFloorDiv, floor_div, 2, kNumbers)      \
  X(kPow, pow, 2, kNumbers)                 \
  X(kMin, min, 2, kAll)                     \
  X(kMax, max, 2, kAll)                     \
  X(kNeg, neg, 1, kNumbers)                 \
  X(kAbs, abs, 1, kNumbers)                 \
  X(kSign, sign, 1, kNumbers)               \
  X(kAnd, bit_and, 2, kIntegers)            \
  X(kOr, bit_or, 2, kIntegers)              \
  X(kXor, bit_xor, 2, kIntegers)            \
  X(kShiftLeft, shift_left, 2, kIntegers)   \
  X(kShiftRight, shift_right, 2, kIntegers) \
  X(kEqual, equal, 2, kAll)                 \
  X(kLess, less, 2, kAll)                   \
  X(kLessEqual, less_equal, 2, kAll)        \
  X(kIsNan, is_nan, 1, kFloats)             \
  X(kIsInf, is_inf, 1, kFloats)             \
  X(kSelect, select, 3, kAll)               \
  X(kExp, exp, 1, kFloats)                  \
  X(kExpm1, expm1, 1, kFloats)              \
  X(kLog, log, 1, kFloats)                  \
  X(kLog1p, log1p, 1, kFloats)              \
  X(kSqrt, sqrt, 1, kFloats)                \
  X(kSin, sin, 1, kFloats)                  \
  X(kCos, cos, 1, kFloats)                  \
  X(kTan, tan, 1, kFloats)                  \
  X(kSinh, sinh, 1, kFloats)                \
  X(kCosh, cosh, 1, kFloats)                \
  X(kTanh, tanh, 1, kFloats)                \
  X(kAsin, asin, 1, kFloats)                \
  X(kAcos, acos, 1, kFloats)                \
  X(kAtan, atan, 1, kFloats)                \
  X(kAsinh, asinh, 1, kFloats)              \
  X(kAcosh, acosh, 1, kFloats)              \
  X(kAtanh, atanh, 1, kFloats)              \
  X(kAtan2, atan2, 2, kFloats)              \
  X(kErf, erf, 1, kFloats)                  \
  X(kFloor, floor, 1, kFloats)              \
  X(kCeil, ceil, 1, kFloats)                \
  X(kRound, round, 1, kFloats)              \
  X(kSigmoid, sigmoid, 1, kFloats)          \
  X(kGelu, gelu, 1, kFloats)                \
  X(kGeluTanh, gelu_tanh, 1, kFloats)

namespace camshaft {

enum class Fn : uint8_t {
#define CAMSHAFT_ENUMERATOR(enumerator, function, operands, domain) enumerator,
  CAMSHAFT_SCALAR_FUNCTIONS(CAMSHAFT_ENUMERATOR)
#undef CAMSHAFT_ENUMERATOR
};

/// The operand types that a function takes. kIntegers and kAll include bool; equal and select also take strings.
enum class Domain : uint8_t { kFloats, kIntegers, kNumbers, kAll };

std::string_view to_string(Fn fn);
std::optional<Fn> fn_from_name(std::string_view name);
int operand_count(Fn fn);
bool accepts(Fn fn, DType dtype);

/// Its result is bool.
constexpr bool is_predicate(Fn fn) { return fn >= Fn::kEqual && fn <= Fn::kIsInf; }
constexpr bool is_commutative(Fn fn) {
  return fn == Fn::kAdd || fn == Fn::kMul || fn == Fn::kMin || fn == Fn::kMax || fn == Fn::kEqual ||
         (fn >= Fn::kAnd && fn <= Fn::kXor);
}

}  // namespace camshaft
