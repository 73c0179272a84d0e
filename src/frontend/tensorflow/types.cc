#include "camshaft/tf/types.h"

#include <cstring>
#include <protozero/pbf_writer.hpp>

#include "base/convert.h"
#include "base/format.h"
#include "frontend/tensorflow/encoding.h"

namespace camshaft::tf {
namespace {

struct TypeInfo {
  std::string_view name;
  std::optional<DType> dtype;
};

/// In the order of DataType, from 1.
constexpr TypeInfo kTypes[] = {
    {"Float", DType::kF32},    {"Double", DType::kF64},      {"Int32", DType::kI32},     {"UInt8", DType::kU8},
    {"Int16", DType::kI16},    {"Int8", DType::kI8},         {"String", DType::kString}, {"Complex64", DType::kC64},
    {"Int64", DType::kI64},    {"Bool", DType::kBool},       {"QInt8", DType::kI8},      {"QUInt8", DType::kU8},
    {"QInt32", DType::kI32},   {"BFloat16", DType::kBF16},   {"QInt16", DType::kI16},    {"QUInt16", DType::kU16},
    {"UInt16", DType::kU16},   {"Complex128", DType::kC128}, {"Half", DType::kF16},      {"Resource", std::nullopt},
    {"Variant", std::nullopt}, {"UInt32", DType::kU32},      {"UInt64", DType::kU64},
};

const TypeInfo* find_info(DataType type) {
  const size_t index = static_cast<size_t>(type) - 1;
  return index < std::size(kTypes) ? &kTypes[index] : nullptr;
}

std::vector<std::string> element_texts(const Tensor& tensor) {
  std::vector<std::string> texts;
  const DType dtype = tensor.dtype();
  if (dtype == DType::kString) {
    texts.assign(tensor.values<std::string>().begin(), tensor.values<std::string>().end());
  } else if (dtype == DType::kC64) {
    for (const auto value : tensor.values<std::complex<float>>())
      texts.push_back(format("{}{:+}i", value.real(), value.imag()));
  } else if (dtype == DType::kC128) {
    for (const auto value : tensor.values<std::complex<double>>())
      texts.push_back(format("{}{:+}i", value.real(), value.imag()));
  } else if (is_float(dtype)) {
    for (const double value : to_doubles(tensor)) {
      texts.push_back(dtype == DType::kF64 ? format("{}", value) : format("{}", static_cast<float>(value)));
    }
  } else {
    for (const int64_t value : to_integers(tensor)) {
      if (dtype == DType::kBool) texts.emplace_back(value != 0 ? "true" : "false");
      else texts.push_back(dtype == DType::kU64 ? format("{}", static_cast<uint64_t>(value)) : format("{}", value));
    }
  }
  return texts;
}

void append_nested(std::span<const int64_t> shape, const std::string*& next, std::string& text) {
  if (shape.empty()) {
    text += *next++;
    return;
  }
  text += '[';
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (i > 0) text += ", ";
    append_nested(shape.subspan(1), next, text);
  }
  text += ']';
}

void require_strings(DType dtype) {
  if (dtype != DType::kString) fail(Code::kUnimplemented, "only strings have a packed form, not {}", to_string(dtype));
}

}  // namespace

std::string to_string(DataType type) {
  const TypeInfo* info = find_info(type);
  return info != nullptr ? std::string(info->name) : format("UnrecognizedEnumValue({})", static_cast<int>(type));
}

std::optional<DType> find_dtype(DataType type) {
  // A reference to a variable has its type's number plus 100.
  const TypeInfo* info =
      find_info(static_cast<DataType>(static_cast<int>(type) - (static_cast<int>(type) > 100 ? 100 : 0)));
  return info != nullptr ? info->dtype : std::nullopt;
}

DType to_dtype(DataType type) {
  const std::optional<DType> dtype = find_dtype(type);
  if (!dtype) fail(Code::kUnimplemented, "a tensor cannot hold the type {}", to_string(type));
  return *dtype;
}

DataType to_data_type(DType dtype) {
  for (size_t i = 0; i < std::size(kTypes); ++i) {
    if (kTypes[i].dtype == dtype && !kTypes[i].name.starts_with('Q')) return static_cast<DataType>(i + 1);
  }
  reject("TensorFlow has no type for {}", to_string(dtype));
}

Status Status::of(const std::function<void()>& action) {
  try {
    action();
    return {};
  } catch (const Error& error) {
    return {error.code(), error.what()};
  }
}

void Status::throw_if_error() const {
  if (!is_ok()) throw Error(code, message);
}

std::string to_string(const Status& status) { return to_string(status.code) + ": " + status.message; }

PartialShape::PartialShape(std::optional<Sizes> sizes) : sizes_(std::move(sizes)) {
  if (!sizes_) return;
  for (int64_t& size : *sizes_) size = std::max(size, kUnknown);
}

PartialShape PartialShape::parse(Bytes bytes) {
  Sizes sizes;
  for (WireReader field(bytes); field.next();) {
    if (field.tag() == 2) sizes.push_back(integer_field(field.bytes(), 1));
    else if (field.tag() == 3 && field.integer() != 0) return {};
  }
  return of(std::move(sizes));
}

std::string PartialShape::serialize() const {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  if (!sizes_) writer.add_bool(3, true);
  for (const int64_t size : sizes_.value_or(Sizes())) protozero::pbf_writer(writer, 2).add_int64(1, size);
  return bytes;
}

std::optional<int> PartialShape::rank() const { return sizes_ ? std::optional<int>(sizes_->size()) : std::nullopt; }

std::optional<int64_t> PartialShape::operator[](size_t axis) const {
  if (!sizes_ || axis >= sizes_->size() || (*sizes_)[axis] == kUnknown) return std::nullopt;
  return (*sizes_)[axis];
}

bool PartialShape::is_fully_known() const { return sizes_ && std::ranges::count(*sizes_, kUnknown) == 0; }

bool PartialShape::admits(const Sizes& shape) const {
  return !sizes_ ||
         std::ranges::equal(*sizes_, shape, [](int64_t own, int64_t size) { return own == kUnknown || own == size; });
}

std::string to_string(const PartialShape& shape) {
  if (!shape.sizes()) return "?";
  return "[" + join(*shape.sizes(), ", ", [](int64_t size) { return size < 0 ? "?" : std::to_string(size); }) + "]";
}

std::string to_string(BFloat16 value) { return format("{}", static_cast<float>(value)); }

std::string to_string(const Tensor& tensor) {
  require_type(tensor, to_data_type(tensor.dtype()));
  const std::vector<std::string> elements = element_texts(tensor);
  const std::string* next = elements.data();
  std::string text;
  append_nested(tensor.shape(), next, text);
  return text;
}

void require_type(const Tensor& tensor, DataType type) {
  if (!tensor || !tensor.device().is_cpu()) reject("expected a tensor on the host");
  if (tensor.dtype() != to_dtype(type))
    reject("type of the tensor: expected {}, got {}", to_string(type), describe_type(tensor));
}

void require_size(const Tensor& tensor, size_t count) {
  if (count != tensor.size()) reject("number of values: expected {}, got {}", tensor.size(), count);
}

size_t packed_size(const Tensor& tensor) { return tensor.dtype() == DType::kString ? pack(tensor).size() : 0; }

std::string pack(const Tensor& tensor) {
  require_strings(tensor.dtype());
  std::string offsets, contents;
  for (const std::string& text : tensor.values<std::string>()) {
    append_fixed<uint64_t>(offsets, contents.size());
    protozero::add_varint_to_buffer(&contents, text.size());
    contents += text;
  }
  return offsets + contents;
}

Tensor unpack(DataType type, Sizes shape, Bytes packed) {
  require_strings(to_dtype(type));
  ByteCursor rest(packed);
  ByteCursor offsets(rest.take(std::min<uint64_t>(element_count(shape), packed.size()) * sizeof(uint64_t)));
  Tensor tensor(DType::kString, std::move(shape));
  for (std::string& text : tensor.values<std::string>()) {
    ByteCursor element = rest;
    element.take(offsets.fixed<uint64_t>());
    text = as_text(element.take(element.varint()));
  }
  return tensor;
}

}  // namespace camshaft::tf
