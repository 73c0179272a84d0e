#include <cmath>

#include "base/convert.h"
#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "ops/quantization.h"
#include "ops/reinterpret.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

/// To a power of two. A cast alone rounds up.
Value cast_to_exponent(const Call& call, Value x) {
  enum class Rounding : uint8_t { kUp, kDown, kNearest };
  const auto rounding = call.choice<Rounding>(
      "round_mode", {{"up", Rounding::kUp}, {"down", Rounding::kDown}, {"nearest", Rounding::kNearest}});
  const double lowest = std::ldexp(1.0, -127);
  const Value wide = abs(cast(x, DType::kF64));
  const Value held = clamp(wide, lowest, highest_finite(DType::kE8M0));
  Value power = cast(cast(held, DType::kE8M0), DType::kF64);
  if (rounding != Rounding::kUp) {
    power = where(less(held, rounding == Rounding::kDown ? power : power * 0.75), power * 0.5, power);
  }
  if (!call.flag("saturate", true)) power = keep_where(equal(held, wide), power, std::nan(""));
  return cast(power, DType::kE8M0);
}

/// ONNX leaves the result open beyond the range. It is 0 here, as in ml_dtypes, which holds these types in Python.
Value cast_to_narrow_integer(Value x, DType target) {
  x = widen(x);
  const Value fits =
      greater(x, scalar_like(x, lowest_finite(target) - 1)) & less(x, scalar_like(x, highest_finite(target) + 1));
  return cast(keep_where(fits, x), target);
}

Value cast_to(const Call& call, DType target) {
  const Value x = call.input(0);
  if (x.dtype() == target || x.dtype() == DType::kString || target == DType::kString) return cast_with_text(x, target);
  if (target == DType::kE8M0) return cast_to_exponent(call, x);
  if (is_float(x.dtype()) && is_integer(target) && bit_width(target) < 8) return cast_to_narrow_integer(x, target);
  const bool is_float8 = is_float(target) && bit_width(target) == 8;
  return is_float8 && call.flag("saturate", true) ? saturating_cast(x, target) : cast(x, target);
}

Value reinterpret(const Call& call) {
  const Value x = call.input(0);
  const DType target = call.dtype("to");
  if (bit_width(target) != bit_width(x.dtype())) {
    reject("bits in the target type: expected {}, got {}", bit_width(x.dtype()), bit_width(target));
  }
  return bitcast(x, target);
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"BitCast", "to", reinterpret},
    {"Cast", "round_mode saturate to", [](const Call& call) { return cast_to(call, call.dtype("to")); }},
    {"CastLike", "round_mode saturate", [](const Call& call) { return cast_to(call, call.input(1).dtype()); }},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
