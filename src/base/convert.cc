#include "base/convert.h"

#include <array>
#include <bit>
#include <cstring>
#include <limits>

#include "base/format.h"
#include "base/memory.h"

namespace camshaft {
namespace {

using scalar::Minifloat;

using UnalignedHalf = std::array<std::byte, 2>;

constexpr size_t kChunk = 256;

template <class Stored, class Wide, class Widen>
void load_each(const void* source, Wide* target, size_t count, Widen widen) {
  for (size_t i = 0; i < count; ++i) {
    Stored value;
    std::memcpy(&value, static_cast<const std::byte*>(source) + i * sizeof(Stored), sizeof(Stored));
    target[i] = widen(value);
  }
}

template <class Stored, class Wide, class Narrow>
void store_each(const Wide* source, void* target, size_t count, Narrow narrow) {
  for (size_t i = 0; i < count; ++i) {
    const auto value = static_cast<Stored>(narrow(source[i]));
    std::memcpy(static_cast<std::byte*>(target) + i * sizeof(Stored), &value, sizeof(Stored));
  }
}

template <class Visit>
void with_unsigned_of_size(size_t size, Visit visit) {
  if (size == 1) return visit(uint8_t{});
  if (size == 2) return visit(uint16_t{});
  if (size == 4) return visit(uint32_t{});
  visit(uint64_t{});
}

void load_floats(const void* source, DType dtype, double* target, size_t count) {
  if (dtype == DType::kF64) return load_each<double>(source, target, count, std::identity());
  if (dtype == DType::kF32) return load_each<float>(source, target, count, std::identity());
  if (dtype == DType::kBF16) {
    return load_each<uint16_t>(source, target, count, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  }
  const auto decode = [format = minifloat_format(dtype)](unsigned bits) { return scalar::decode(bits, format); };
  if (dtype != DType::kF16) return load_each<uint8_t>(source, target, count, decode);
  // Whole models arrive in float16, so its values are worth a table.
  static const std::vector<float> halves = [&] {
    std::vector<float> table(1 << 16);
    for (unsigned bits = 0; bits < table.size(); ++bits) table[bits] = static_cast<float>(decode(bits));
    return table;
  }();
  load_each<uint16_t>(source, target, count, [](uint16_t bits) { return halves[bits]; });
}

void store_floats(const double* source, DType dtype, void* target, size_t count) {
  if (dtype == DType::kF64) return store_each<double>(source, target, count, std::identity());
  if (dtype == DType::kF32) return store_each<float>(source, target, count, std::identity());
  const auto encode = [format = minifloat_format(dtype)](double value) { return scalar::encode(value, format); };
  if (element_size(dtype) == 1) return store_each<uint8_t>(source, target, count, encode);
  store_each<uint16_t>(source, target, count, encode);
}

void load_integers(const void* source, DType dtype, int64_t* target, size_t count) {
  if (dtype == DType::kBool) return load_each<uint8_t>(source, target, count, [](uint8_t byte) { return byte != 0; });
  with_unsigned_of_size(element_size(dtype), [&]<class Stored>(Stored) {
    load_each<Stored>(source, target, count, [bits = bit_width(dtype), dtype](Stored value) {
      return scalar::wrap_integer(static_cast<int64_t>(value), bits, is_signed_integer(dtype));
    });
  });
}

void store_integers(const int64_t* source, DType dtype, void* target, size_t count) {
  if (dtype == DType::kBool)
    return store_each<uint8_t>(source, target, count, [](int64_t value) { return value != 0; });
  with_unsigned_of_size(element_size(dtype), [&]<class Stored>(Stored) {
    store_each<Stored>(source, target, count,
                       [bits = bit_width(dtype)](int64_t value) { return scalar::wrap_integer(value, bits, false); });
  });
}

/// Rounds once: by way of double, a 64-bit integer would be rounded twice on its way to float.
template <class Integer>
double integer_to_float(Integer value, DType to) {
  return to == DType::kF32 ? static_cast<float>(value) : static_cast<double>(value);
}

void convert_chunk(const void* source, DType from, void* target, DType to, size_t count) {
  std::array<double, kChunk> reals;
  std::array<int64_t, kChunk> integers;
  if (is_float(from)) {
    load_floats(source, from, reals.data(), count);
    for (size_t i = 0; i < count && !is_float(to); ++i) {
      integers[i] = to == DType::kBool ? int64_t{reals[i] != 0} : scalar::float_to_integer(reals[i], to == DType::kU64);
    }
  } else {
    load_integers(source, from, integers.data(), count);
    for (size_t i = 0; i < count && is_float(to); ++i) {
      reals[i] = from == DType::kU64 ? integer_to_float(static_cast<uint64_t>(integers[i]), to)
                                     : integer_to_float(integers[i], to);
    }
  }
  if (is_float(to)) return store_floats(reals.data(), to, target, count);
  store_integers(integers.data(), to, target, count);
}

// Whole models are narrowed to 16 bits, so these two are worth their own code. They agree with scalar::encode.
uint16_t float_to_bfloat16(uint32_t bits) {
  if ((bits & 0x7fffffff) > 0x7f800000) return (bits >> 16 & 0x8000) | 0x7fc0;
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

uint16_t float_to_float16(uint32_t bits) {
  const uint32_t sign = bits >> 16 & 0x8000;
  const uint32_t magnitude = bits & 0x7fffffff;
  if (magnitude >= std::bit_cast<uint32_t>(65536.0F)) return sign | (magnitude > 0x7f800000 ? 0x7e00 : 0x7c00);
  if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
    // Floats next to one half lie as far apart as subnormal float16s do, so the addition does the rounding.
    return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F));
  }
  constexpr uint32_t kBiasDifference = (127 - 15) << 23;
  return sign | (magnitude - kBiasDifference + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

template <class T>
std::vector<T> to_vector(const Tensor& tensor, DType as) {
  std::vector<T> values(tensor.size());
  convert(tensor.data(), tensor.dtype(), values.data(), as, values.size());
  return values;
}

template <class T>
Tensor from_span(DType dtype, Sizes shape, std::span<const T> values) {
  Tensor tensor = Tensor::uninitialized(dtype, {static_cast<int64_t>(values.size())}).reshaped(std::move(shape));
  convert(values.data(), dtype_of<T>(), tensor.data(), dtype, values.size());
  return tensor;
}

}  // namespace

Minifloat minifloat_format(DType dtype) {
  static constexpr std::array<Minifloat, 10> kFormats = {{
      {2, 1, 1, Minifloat::kAlwaysFinite},
      {2, 3, 1, Minifloat::kAlwaysFinite},
      {3, 2, 3, Minifloat::kAlwaysFinite},
      {4, 3, 7, Minifloat::kNanIsAllOnes},
      {4, 3, 8, Minifloat::kNanIsMinusZero},
      {5, 2, 15, Minifloat::kIeee},
      {5, 2, 16, Minifloat::kNanIsMinusZero},
      {8, 0, 127, Minifloat::kUnsignedExponent},
      {5, 10, 15, Minifloat::kIeee},
      {8, 7, 127, Minifloat::kIeee},
  }};
  return kFormats.at(static_cast<size_t>(dtype) - static_cast<size_t>(DType::kF4E2M1));
}

double highest_finite(DType dtype) {
  if (dtype > DType::kF64) reject("expected a type of real numbers, got {}", to_string(dtype));
  if (dtype == DType::kBool) return 1;
  if (is_integer(dtype)) return std::ldexp(1.0, bit_width(dtype) - int{is_signed_integer(dtype)}) - 1;
  if (dtype == DType::kF32) return std::numeric_limits<float>::max();
  if (dtype == DType::kF64) return std::numeric_limits<double>::max();
  const Minifloat format = minifloat_format(dtype);
  unsigned bits = (1U << (format.exponent_bits + format.mantissa_bits)) - 1;
  while (!std::isfinite(scalar::decode(bits, format))) --bits;
  return scalar::decode(bits, format);
}

double lowest_finite(DType dtype) {
  if (dtype == DType::kE8M0) return scalar::decode(0, minifloat_format(dtype));
  if (is_float(dtype)) return -highest_finite(dtype);
  return is_signed_integer(dtype) ? -std::ldexp(1.0, bit_width(dtype) - 1) : 0;
}

void convert(const void* source, DType from, void* target, DType to, size_t count) {
  if (count == 0) return;
  if (from == to && from != DType::kString) {
    std::memcpy(target, source, count * element_size(from));
    return;
  }
  if (from > DType::kF64 || to > DType::kF64) reject("cannot convert {} to {}", to_string(from), to_string(to));
  if (from == DType::kF32 && (to == DType::kF16 || to == DType::kBF16)) {
    return load_each<uint32_t>(source, static_cast<UnalignedHalf*>(target), count, [to](uint32_t bits) {
      return std::bit_cast<UnalignedHalf>(to == DType::kF16 ? float_to_float16(bits) : float_to_bfloat16(bits));
    });
  }
  for (size_t done = 0; done < count; done += kChunk) {
    convert_chunk(static_cast<const std::byte*>(source) + done * element_size(from), from,
                  static_cast<std::byte*>(target) + done * element_size(to), to, std::min(kChunk, count - done));
  }
}

Tensor convert(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result = Tensor::uninitialized(dtype, tensor.shape());
  convert(tensor.data(), tensor.dtype(), result.data(), dtype, tensor.size());
  return result;
}

std::vector<double> to_doubles(const Tensor& tensor) { return to_vector<double>(tensor, DType::kF64); }

std::vector<int64_t> to_integers(const Tensor& tensor) { return to_vector<int64_t>(tensor, DType::kI64); }

Tensor from_doubles(DType dtype, Sizes shape, std::span<const double> values) {
  return from_span(dtype, std::move(shape), values);
}

Tensor from_integers(DType dtype, Sizes shape, std::span<const int64_t> values) {
  return from_span(dtype, std::move(shape), values);
}

Tensor unpack_bits(DType dtype, Sizes shape, std::span<const std::byte> packed) {
  const auto bits = static_cast<size_t>(bit_width(dtype));
  const auto count = static_cast<size_t>(element_count(shape));
  const size_t expected = divide_up(count * bits, size_t{8});
  if (packed.size() != expected) {
    reject("bytes for {}{}: expected {}, got {}", to_string(dtype), to_string(shape), expected, packed.size());
  }
  Tensor tensor = Tensor::uninitialized(dtype, std::move(shape));
  auto* elements = static_cast<uint8_t*>(tensor.data());
  for (size_t i = 0; i < count; ++i) {
    const size_t byte = i * bits / 8;
    const unsigned next = byte + 1 < packed.size() ? static_cast<unsigned>(packed[byte + 1]) : 0;
    elements[i] = ((static_cast<unsigned>(packed[byte]) | next << 8) >> (i * bits % 8)) & ((1U << bits) - 1);
  }
  return tensor;
}

std::vector<std::byte> pack_bits(const Tensor& tensor) {
  const auto bits = static_cast<size_t>(bit_width(tensor.dtype()));
  const auto count = static_cast<size_t>(tensor.size());
  std::vector<std::byte> packed(divide_up(count * bits, size_t{8}));
  const auto* elements = static_cast<const uint8_t*>(tensor.data());
  for (size_t i = 0; i < count; ++i) {
    const unsigned shifted = (elements[i] & ((1U << bits) - 1)) << (i * bits % 8);
    packed[i * bits / 8] |= static_cast<std::byte>(shifted);
    if (shifted > 0xff) packed[i * bits / 8 + 1] |= static_cast<std::byte>(shifted >> 8);
  }
  return packed;
}

Sizes dense_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = scalar::mul(strides[axis], shape[axis]);
  return strides;
}

void copy_elements(const Tensor& source, int64_t from, const Tensor& target, int64_t to, int64_t count) {
  if (count == 0) return;
  if (source.dtype() == DType::kString) {
    std::copy_n(static_cast<const std::string*>(source.data()) + from, count,
                static_cast<std::string*>(target.data()) + to);
    return;
  }
  const auto size = static_cast<int64_t>(element_size(source.dtype()));
  std::memcpy(static_cast<std::byte*>(target.data()) + to * size,
              static_cast<const std::byte*>(source.data()) + from * size, count * size);
}

Tensor gather_strided(const Tensor& source, const Sizes& shape, const Sizes& strides, int64_t offset) {
  Tensor result = Tensor::uninitialized(source.dtype(), shape);
  if (result.size() == 0) return result;
  Sizes outer = shape;
  int64_t run = 1;
  for (; !outer.empty() && (outer.back() == 1 || strides[outer.size() - 1] == run); outer.pop_back())
    run *= outer.back();
  int64_t written = 0;
  const size_t size = element_size(source.dtype());
  if (run > 1 || size > sizeof(uint64_t)) {
    for_each_offset(outer, strides, offset, [&](int64_t at) {
      copy_elements(source, at, result, written, run);
      written += run;
    });
    return result;
  }
  with_unsigned_of_size(size, [&]<class Stored>(Stored) {
    const auto* from = static_cast<const std::byte*>(source.data());
    auto* to = static_cast<Stored*>(result.data());
    for_each_offset(outer, strides, offset,
                    [&](int64_t at) { std::memcpy(to + written++, from + at * sizeof(Stored), sizeof(Stored)); });
  });
  return result;
}

}  // namespace camshaft
