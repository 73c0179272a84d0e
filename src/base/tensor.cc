#include "camshaft/tensor.h"

#include <array>
#include <cstring>

#include "base/format.h"
#include "base/memory.h"

namespace camshaft {

int64_t element_count(std::span<const int64_t> sizes) {
  // Far above any memory, yet low enough that a count times an element size cannot overflow.
  constexpr int64_t kLimit = int64_t{1} << 56;
  int64_t count = 1;
  bool overflows = false;
  bool is_empty = false;
  for (const int64_t size : sizes) {
    if (size < 0) reject("shape {} has a negative size", to_string(sizes));
    is_empty |= size == 0;
    overflows |= __builtin_mul_overflow(count, size, &count) || count > kLimit;
  }
  if (is_empty) return 0;
  if (overflows) reject("the element count of shape {} overflows", to_string(sizes));
  return count;
}

Tensor::Tensor(DType dtype, Sizes shape) : Tensor(uninitialized(dtype, std::move(shape))) {
  if (dtype != DType::kString) std::memset(data_, 0, bytes());
}

Tensor Tensor::uninitialized(DType dtype, Sizes shape) {
  Tensor tensor = borrow(dtype, std::move(shape), nullptr);
  const std::shared_ptr<void> memory = allocate_host(tensor.bytes());
  tensor.data_ = memory.get();
  tensor.owner_ = memory;
  if (dtype == DType::kString) {
    auto* strings = static_cast<std::string*>(memory.get());
    std::uninitialized_default_construct_n(strings, tensor.size_);
    tensor.owner_.reset(strings, [memory, count = tensor.size_](std::string* first) { std::destroy_n(first, count); });
  }
  return tensor;
}

Tensor Tensor::borrow(DType dtype, Sizes shape, const void* data, Device device, std::shared_ptr<const void> owner) {
  if (shape.size() > kMaxRank) reject("rank: expected at most {}, got {}", kMaxRank, shape.size());
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.device_ = device;
  tensor.size_ = element_count(shape);
  tensor.shape_ = std::move(shape);
  tensor.data_ = const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::reshaped(Sizes shape) const {
  Tensor result = borrow(dtype_, std::move(shape), data_, device_, owner_);
  result.require_size(size_);
  return result;
}

Tensor Tensor::clone() const {
  require_host_type(dtype_);
  Tensor copy = uninitialized(dtype_, shape_);
  if (dtype_ == DType::kString) {
    std::ranges::copy(values<std::string>(), copy.values<std::string>().begin());
  } else if (size_ > 0) {
    std::memcpy(copy.data_, data_, bytes());
  }
  return copy;
}

bool Tensor::identical_to(const Tensor& other) const {
  if (dtype_ != other.dtype_ || shape_ != other.shape_ || size_ != other.size_) return false;
  if (data_ == other.data_ || size_ <= 0) return true;
  require_host_type(dtype_);
  other.require_host_type(dtype_);
  if (dtype_ == DType::kString) return std::ranges::equal(values<std::string>(), other.values<std::string>());
  return std::memcmp(data_, other.data_, bytes()) == 0;
}

void Tensor::require_size(size_t count) const {
  if (static_cast<int64_t>(count) != size_) {
    reject("values for shape {}: expected {}, got {}", to_string(shape_), size_, count);
  }
}

void Tensor::require_host_type(DType wanted) const {
  if (!*this) fail(Code::kFailedPrecondition, "expected a tensor, got an empty handle");
  if (wanted != dtype_) reject("tensor type: expected {}, got {}", to_string(wanted), to_string(dtype_));
  if (!device_.is_cpu()) reject("expected a tensor on the host, got one on {}", to_string(device_));
}

Datum Datum::sequence(std::vector<Datum> members) {
  Datum datum;
  datum.kind = Kind::kSequence;
  datum.items = std::move(members);
  return datum;
}

Datum Datum::map(Tensor keys, Tensor values) {
  if (keys.size() != values.size()) reject("a map has {} keys but {} values", keys.size(), values.size());
  Datum datum = sequence({std::move(keys), std::move(values)});
  datum.kind = Kind::kMap;
  return datum;
}

const Tensor& Datum::as_tensor() const {
  if (kind != Kind::kTensor) reject("expected a tensor, got {}", to_string(kind));
  return tensor;
}

std::string_view to_string(Datum::Kind kind) {
  static constexpr std::array kNames = {"nothing", "a tensor", "a sequence", "a map"};
  return kNames[static_cast<size_t>(kind)];
}

std::string describe_type(const TensorInfo& info) {
  std::string text(info.dtype ? to_string(*info.dtype) : "any type");
  if (info.shape) {
    std::vector<std::string> axes;
    for (const int64_t size : *info.shape) {
      const bool is_named = axes.size() < info.axis_names.size() && !info.axis_names[axes.size()].empty();
      if (size != TensorInfo::kDynamic) {
        axes.push_back(std::to_string(size));
      } else {
        axes.push_back(is_named ? info.axis_names[axes.size()] : "?");
      }
    }
    text += "[" + join(axes, ", ", std::identity()) + "]";
  }
  if (info.kind == Datum::Kind::kSequence) text = "sequence of " + text;
  if (info.kind == Datum::Kind::kMap) text = "map to " + text;
  return info.is_optional ? "optional " + text : text;
}

std::string describe_type(const Tensor& tensor) {
  return std::string(to_string(tensor.dtype())) + to_string(tensor.shape());
}

}  // namespace camshaft
