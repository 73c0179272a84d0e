#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "camshaft/device.h"
#include "camshaft/dtype.h"

namespace camshaft {

using Sizes = std::vector<int64_t>;

inline constexpr int kMaxRank = 32;

/// The product of `sizes`. Throws if one is negative or the product overflows.
int64_t element_count(std::span<const int64_t> sizes);

/// A dense row-major array. Copies share their elements; `clone` does not.
class Tensor {
 public:
  /// A handle to nothing.
  Tensor() = default;
  /// Zeros, or empty strings.
  Tensor(DType dtype, Sizes shape);
  static Tensor uninitialized(DType dtype, Sizes shape);
  /// Wraps memory without copying it. `owner`, if given, is held as long as any copy of the tensor lives.
  static Tensor borrow(DType dtype, Sizes shape, const void* data, Device device = {},
                       std::shared_ptr<const void> owner = nullptr);

  template <class T>
  static Tensor of(Sizes shape, const std::vector<T>& values) {
    Tensor tensor = uninitialized(dtype_of<T>(), std::move(shape));
    tensor.require_size(values.size());
    std::copy(values.begin(), values.end(), static_cast<T*>(tensor.data()));
    return tensor;
  }
  template <class T>
  static Tensor of(const std::vector<T>& values) {
    return of<T>({static_cast<int64_t>(values.size())}, values);
  }
  template <class T>
  static Tensor scalar(T value) {
    return of<T>({}, {std::move(value)});
  }

  explicit operator bool() const { return size_ >= 0; }
  DType dtype() const { return dtype_; }
  const Sizes& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const { return size_; }
  size_t bytes() const { return static_cast<size_t>(size_) * element_size(dtype_); }
  Device device() const { return device_; }
  void* data() const { return data_; }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  /// The elements of a host tensor. Throws if T is not its type.
  template <class T>
  std::span<T> values() const {
    require_host_type(dtype_of<T>());
    return {static_cast<T*>(data_), static_cast<size_t>(size_)};
  }

  /// The same elements under another shape.
  Tensor reshaped(Sizes shape) const;
  /// A deep copy of a host tensor.
  Tensor clone() const;
  /// Equal type, shape and bits, for host tensors.
  bool identical_to(const Tensor& other) const;

 private:
  void require_size(size_t count) const;
  void require_host_type(DType wanted) const;

  DType dtype_ = DType::kF32;
  Device device_;
  Sizes shape_;
  int64_t size_ = -1;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

/// What a model takes and gives: nearly always a tensor.
struct Datum {
  enum class Kind : uint8_t { kNone, kTensor, kSequence, kMap };
  Kind kind = Kind::kNone;
  Tensor tensor;
  /// The members of a sequence, or a map's keys and values as two tensors of rank 1.
  std::vector<Datum> items;

  /// An optional that holds nothing.
  Datum() = default;
  Datum(Tensor value) : kind(Kind::kTensor), tensor(std::move(value)) {}  // NOLINT(google-explicit-constructor)
  static Datum sequence(std::vector<Datum> members);
  static Datum map(Tensor keys, Tensor values);

  /// Throws unless this is a tensor.
  const Tensor& as_tensor() const;
};

std::string_view to_string(Datum::Kind kind);

/// A model's input or output as the model declares it.
struct TensorInfo {
  /// A size that is not fixed, in `shape`.
  static constexpr int64_t kDynamic = -1;

  std::string name;
  std::optional<DType> dtype;
  /// Absent when even the rank is unknown. For a sequence, the shape of its members.
  std::optional<Sizes> shape;
  /// Empty, or one name per axis. Dynamic axes with the same name must have the same size.
  std::vector<std::string> axis_names;
  Datum::Kind kind = Datum::Kind::kTensor;
  /// Datum() is a legal value.
  bool is_optional = false;
  /// The caller may leave this input out.
  bool has_default = false;
};

/// "float32[batch, 3, 224, 224]".
std::string describe_type(const TensorInfo& info);
std::string describe_type(const Tensor& tensor);

}  // namespace camshaft
