#include "ops/interpolation.h"

#include <cmath>

#include "base/convert.h"
#include "ops/math.h"

namespace camshaft::ops {

Value filter_weight(Interpolation mode, Value distance, double cubic_coefficient) {
  const Value d = abs(distance);
  if (mode == Interpolation::kLinear) return relu(1.0 - d);
  const double a = cubic_coefficient;
  const Value near = (d * (a + 2) - (a + 3)) * d * d + 1.0;
  const Value far = (((d - 5.0) * d + 8.0) * d - 4.0) * a;
  return where(less_equal(d, scalar_like(d, 1.0)), near, where(less(d, scalar_like(d, 2.0)), far, scalar_like(d, 0.0)));
}

std::vector<Tap> filter_taps(Interpolation mode, Value position, double cubic_coefficient) {
  const Value cell = floor(position);
  const Value fraction = position - cell;
  const Value index = to_index(cell);
  if (mode == Interpolation::kLinear) return {{index, 1.0 - fraction}, {index + 1.0, fraction}};
  std::vector<Tap> taps;
  for (const double offset : {-1.0, 0.0, 1.0, 2.0}) {
    taps.push_back({index + offset, filter_weight(mode, fraction - offset, cubic_coefficient)});
  }
  return taps;
}

Value to_index(Value position) {
  constexpr double kFar = 2.0 * Module::kMaxSize;
  return cast(clamp(position, -kFar, kFar), DType::kI64);
}

Value to_interpolated(Value x) {
  if (is_float(x.dtype())) return widen(x);
  return cast(x, bit_width(x.dtype()) <= 16 ? DType::kF32 : DType::kF64);
}

Value from_interpolated(Value result, DType dtype) {
  if (!is_integer(dtype)) return cast(result, dtype);
  // The highest 64-bit integer is not a double, and the double above it would wrap.
  const double highest = bit_width(dtype) == 64 ? std::nextafter(highest_finite(dtype), 0.0) : highest_finite(dtype);
  return cast(clamp(round(result), lowest_finite(dtype), highest), dtype);
}

}  // namespace camshaft::ops
