// CUDA expressions for operations on single elements.
#pragma once

#include <span>
#include <string>

#include "backend/cuda/target.h"
#include "ir/scalar_function.h"

namespace camshaft::cuda {

constexpr bool is_computed_in_float(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16;
}
constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }

/// The type that holds a value in registers: float for floats of up to 32 bits.
DType computed_as(DType dtype);
std::string value_type(DType dtype);

/// From an element in memory to a value, and back.
std::string decoded(const std::string& element, DType stored);
std::string encoded(const std::string& value, DType from, DType stored);
/// The value after a cast.
std::string cast(const std::string& value, DType from, DType to);

std::string literal(DType dtype, double real, int64_t integer);
/// What a reduction of nothing gives.
std::string identity_literal(Fn fn, DType dtype);
/// `dtype` is that of the last operand.
std::string applied(const Target& target, Fn fn, DType dtype, std::span<const std::string> operands);
/// A lambda of two values.
std::string fold_function(const Target& target, Fn fn, DType dtype);

}  // namespace camshaft::cuda
