// Looking at how a value is made, in whatever order an exporter wrote the operands.
#pragma once

#include <cmath>
#include <optional>
#include <utility>

#include "ops/emit.h"

namespace camshaft::rules {

/// The operands of `fn` in each order that means the same; none if x is not made by it.
inline std::vector<std::pair<Value, Value>> operands_of(Value x, Fn fn) {
  if (!x.is(fn)) return {};
  if (!is_commutative(fn)) return {{x.input(0), x.input(1)}};
  return {{x.input(0), x.input(1)}, {x.input(1), x.input(0)}};
}

struct Scaled {
  Value value;
  double factor = 1;
};

/// x as a value times a number, if its last operation multiplies or divides by one.
inline std::optional<Scaled> as_scaled(Value x) {
  for (const Fn fn : {Fn::kMul, Fn::kDiv}) {
    for (const auto& [value, number] : operands_of(x, fn)) {
      const std::optional<double> factor = is_float(x.dtype()) ? ops::known_scalar(number) : std::nullopt;
      if (factor && std::isnormal(*factor)) return Scaled{value, fn == Fn::kMul ? *factor : 1 / *factor};
    }
  }
  return std::nullopt;
}

inline Value without(Op op, Value x) { return x.is(op) ? x.input(0) : x; }

}  // namespace camshaft::rules
