// TensorFlow's data types, statuses, partial shapes and typed tensors.
#pragma once

#include <bit>
#include <compare>
#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>

#include "camshaft/error.h"
#include "camshaft/tensor.h"

namespace camshaft::tf {

/// The numbers are TensorFlow's. Any other number is legal too, and survives a round trip.
enum class DataType : int32_t {
  kFloat = 1,
  kDouble,
  kInt32,
  kUInt8,
  kInt16,
  kInt8,
  kString,
  kComplex64,
  kInt64,
  kBool,
  kQInt8,
  kQUInt8,
  kQInt32,
  kBFloat16,
  kQInt16,
  kQUInt16,
  kUInt16,
  kComplex128,
  kHalf,
  kResource,
  kVariant,
  kUInt32,
  kUInt64,
};

/// "Float", "QUInt8", or "UnrecognizedEnumValue(42)".
std::string to_string(DataType type);
/// How a tensor of that type is stored: quantized types as plain integers. Nothing for resources and variants.
std::optional<DType> find_dtype(DataType type);
/// Each throws if the other side has no such type.
DType to_dtype(DataType type);
DataType to_data_type(DType dtype);

/// The outcome of an operation as a value, for callers that collect or pass on errors rather than catch them.
struct Status {
  Code code = Code::kOk;
  std::string message;

  /// Runs `action`, and gives the Error that it throws, if any.
  static Status of(const std::function<void()>& action);
  bool is_ok() const { return code == Code::kOk; }
  void throw_if_error() const;
  bool operator==(const Status&) const = default;
};

/// "InvalidArgument: message".
std::string to_string(const Status& status);

/// A shape whose rank, or some of whose sizes, may be unknown.
class PartialShape {
 public:
  static constexpr int64_t kUnknown = -1;

  /// Of unknown rank.
  PartialShape() = default;
  /// Every negative size is unknown.
  explicit PartialShape(std::optional<Sizes> sizes);
  static PartialShape of(Sizes sizes) { return PartialShape(std::move(sizes)); }
  /// From and to a serialized TensorShapeProto.
  static PartialShape parse(std::span<const std::byte> bytes);
  std::string serialize() const;

  std::optional<int> rank() const;
  /// Nothing for an unknown size, and for an axis that is not known to exist.
  std::optional<int64_t> operator[](size_t axis) const;
  const std::optional<Sizes>& sizes() const { return sizes_; }
  bool is_fully_known() const;
  bool admits(const Sizes& shape) const;

  auto operator<=>(const PartialShape&) const = default;

 private:
  std::optional<Sizes> sizes_;
};

/// "[2, ?]", or "?" for an unknown rank.
std::string to_string(const PartialShape& shape);

class BFloat16 {
 public:
  BFloat16() = default;
  /// Truncates, as TensorFlow's host type does. Casts inside a graph round.
  explicit BFloat16(float value) : bits_(static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16)) {}
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits_} << 16); }
  bool operator==(BFloat16 other) const { return float(*this) == float(other); }
  std::partial_ordering operator<=>(BFloat16 other) const { return float(*this) <=> float(other); }

 private:
  uint16_t bits_ = 0;
};

std::string to_string(BFloat16 value);

template <class Integer, DataType type>
struct Quantized {
  static constexpr DataType kType = type;
  Integer value = 0;
  auto operator<=>(const Quantized&) const = default;
  friend std::string to_string(Quantized quantized) { return std::to_string(quantized.value); }
};

using QInt8 = Quantized<int8_t, DataType::kQInt8>;
using QUInt8 = Quantized<uint8_t, DataType::kQUInt8>;
using QInt16 = Quantized<int16_t, DataType::kQInt16>;
using QUInt16 = Quantized<uint16_t, DataType::kQUInt16>;
using QInt32 = Quantized<int32_t, DataType::kQInt32>;

/// The DataType of a C++ element type.
template <class T>
DataType data_type_of() {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return DataType::kBFloat16;
  } else if constexpr (requires { T::kType; }) {
    return T::kType;
  } else {
    return to_data_type(dtype_of<T>());
  }
}

template <class T>
T zero() {
  return T();
}
template <class T>
T one() {
  if constexpr (std::is_same_v<T, std::string>) {
    return "\x01";
  } else {
    return T{1};
  }
}

/// A scalar bare, anything else in nested brackets: "[[1, 2], [3, 4.5]]".
std::string to_string(const Tensor& tensor);
/// Throws unless `tensor` is on the host and stores that type.
void require_type(const Tensor& tensor, DataType type);
/// Throws unless `tensor` has that many elements.
void require_size(const Tensor& tensor, size_t count);

/// A host Tensor whose element type is checked once. Copies share their elements; `clone` does not.
template <class T>
class TensorOf : public Tensor {
 public:
  /// Zeros.
  explicit TensorOf(Sizes shape) : Tensor(to_dtype(data_type_of<T>()), std::move(shape)) {}
  // NOLINTNEXTLINE(google-explicit-constructor): the braces hold sizes, and must not pass for values.
  explicit TensorOf(std::initializer_list<int64_t> shape) : TensorOf(Sizes(shape)) {}
  TensorOf(Sizes shape, const std::vector<T>& values) : TensorOf(std::move(shape)) { assign(values); }
  explicit TensorOf(Tensor tensor) : Tensor(std::move(tensor)) { require_type(*this, data_type_of<T>()); }

  void assign(const std::vector<T>& values) {
    tf::require_size(*this, values.size());
    std::copy(values.begin(), values.end(), begin());
  }
  T* begin() const { return static_cast<T*>(data()); }
  T* end() const { return begin() + size(); }
  T& operator[](size_t index) const { return begin()[index]; }

  TensorOf clone() const { return TensorOf(Tensor::clone()); }
  bool operator==(const TensorOf& other) const {
    return shape() == other.shape() && std::equal(begin(), end(), other.begin());
  }
};

// The packed form of strings: a 64-bit offset for each, then each as a varint length and its bytes.

/// 0 for any other type.
size_t packed_size(const Tensor& tensor);
/// For any other type, these two throw Code::kUnimplemented.
std::string pack(const Tensor& tensor);
Tensor unpack(DataType type, Sizes shape, std::span<const std::byte> packed);

}  // namespace camshaft::tf

template <>
struct std::hash<camshaft::tf::PartialShape> {
  size_t operator()(const camshaft::tf::PartialShape& shape) const { return hash<string>()(shape.serialize()); }
};
