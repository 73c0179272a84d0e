#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace camshaft {

/// Element types. In a Tensor, a type narrower than a byte takes one byte and fills its low bits, as in NumPy.
enum class DType : uint8_t {
  kBool,
  kI2,
  kI4,
  kI8,
  kI16,
  kI32,
  kI64,
  kU2,
  kU4,
  kU8,
  kU16,
  kU32,
  kU64,
  kF4E2M1,
  kF6E2M3,
  kF6E3M2,
  kF8E4M3,
  kF8E4M3UZ,
  kF8E5M2,
  kF8E5M2UZ,
  kE8M0,
  kF16,
  kBF16,
  kF32,
  kF64,
  kC64,
  kC128,
  kString,
};

/// The name that NumPy and ml_dtypes use, such as "float32" or "float8_e4m3fn".
std::string_view to_string(DType dtype);
std::optional<DType> dtype_from_name(std::string_view name);
/// Bits of information in one element: 4 for kI4.
int bit_width(DType dtype);
/// Bytes that one element takes in a Tensor.
size_t element_size(DType dtype);

constexpr bool is_signed_integer(DType dtype) { return dtype >= DType::kI2 && dtype <= DType::kI64; }
constexpr bool is_unsigned_integer(DType dtype) { return dtype >= DType::kU2 && dtype <= DType::kU64; }
constexpr bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }
constexpr bool is_float(DType dtype) { return dtype >= DType::kF4E2M1 && dtype <= DType::kF64; }
constexpr bool is_complex(DType dtype) { return dtype == DType::kC64 || dtype == DType::kC128; }

/// The DType of a C++ element type.
template <class T>
constexpr DType dtype_of() {
  using Plain = std::remove_cv_t<T>;
  constexpr int kLogSize = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
  if constexpr (std::is_same_v<Plain, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_integral_v<Plain>) {
    return static_cast<DType>(static_cast<int>(std::is_signed_v<Plain> ? DType::kI8 : DType::kU8) + kLogSize);
  } else if constexpr (std::is_same_v<Plain, float> || std::is_same_v<Plain, double>) {
    return sizeof(T) == 4 ? DType::kF32 : DType::kF64;
  } else if constexpr (std::is_same_v<Plain, std::complex<float>> || std::is_same_v<Plain, std::complex<double>>) {
    return sizeof(T) == 8 ? DType::kC64 : DType::kC128;
  } else {
    static_assert(std::is_same_v<Plain, std::string>, "this C++ type has no DType");
    return DType::kString;
  }
}

}  // namespace camshaft
