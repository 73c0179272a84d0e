#include "camshaft/tf/attr_value.h"

#include <protozero/pbf_writer.hpp>

#include "base/convert.h"
#include "base/format.h"
#include "frontend/tensorflow/graph_def.h"

namespace camshaft::tf {
namespace {

using Kind = AttrValue::Kind;
using Owner = std::shared_ptr<const void>;
using Writer = protozero::pbf_writer;

constexpr uint32_t kListTag = 1;

template <class T>
constexpr Kind kKindOf = Kind::kFunction;
template <>
constexpr Kind kKindOf<std::string> = Kind::kString;
template <>
constexpr Kind kKindOf<int64_t> = Kind::kInt;
template <>
constexpr Kind kKindOf<float> = Kind::kFloat;
template <>
constexpr Kind kKindOf<bool> = Kind::kBool;
template <>
constexpr Kind kKindOf<DataType> = Kind::kType;
template <>
constexpr Kind kKindOf<PartialShape> = Kind::kShape;
template <>
constexpr Kind kKindOf<Tensor> = Kind::kTensor;

/// A list has no placeholders, so its functions take their field.
uint32_t member_tag(Kind kind) { return static_cast<uint32_t>(kind == Kind::kFunction ? Kind::kPlaceholder : kind); }

/// The elements that a TensorProto lists, which may be fewer than its shape holds.
Tensor listed_elements(Bytes message, DType dtype) {
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;
  std::vector<std::string> strings;
  for (WireReader field(message); field.next();) {
    const uint32_t tag = field.tag();
    if (tag == 5 || tag == 9) field.append_to(floats);
    if (tag == 6 || tag == 12) field.append_to(doubles);
    if (tag == 7 || tag == 10 || tag == 11 || tag == 13 || tag == 16 || tag == 17) field.append_to(integers);
    if (tag == 8) strings.push_back(field.text());
  }
  if (dtype == DType::kString) return Tensor::of(strings);
  if (is_integer(dtype) || dtype == DType::kBool) return from_integers(dtype, {std::ssize(integers)}, integers);
  // Halves are listed as their bits, and complex numbers as their parts.
  Tensor bits = dtype == DType::kF32 || dtype == DType::kC64 ? Tensor::of(floats) : Tensor::of(doubles);
  if (element_size(dtype) == 2) bits = from_integers(DType::kU16, {std::ssize(integers)}, integers);
  return Tensor::borrow(dtype, {static_cast<int64_t>(bits.bytes() / element_size(dtype))}, bits.data(), {},
                        bits.owner());
}

Tensor parse_tensor(Bytes message, const Owner& owner) {
  const DType dtype = to_dtype(static_cast<DataType>(integer_field(message, 1)));
  const PartialShape shape = PartialShape::parse(bytes_field(message, 2));
  if (!shape.is_fully_known()) reject("the shape of a tensor must be known, but is {}", to_string(shape));
  const Bytes content = bytes_field(message, 4);
  if (!content.empty() && dtype != DType::kString) return tensor_over(dtype, *shape.sizes(), content, owner);

  const Tensor listed = listed_elements(message, dtype);
  Tensor tensor(dtype, *shape.sizes());
  if (listed.size() > tensor.size()) reject("{} values do not fit the shape {}", listed.size(), to_string(shape));
  if (listed.size() == 0) return tensor;
  copy_elements(listed, 0, tensor, 0, listed.size());
  // The last value repeats. Each copy doubles the run of it.
  for (int64_t last = listed.size() - 1, done = listed.size(); done < tensor.size();) {
    const int64_t count = std::min(done - last, tensor.size() - done);
    copy_elements(tensor, last, tensor, done, count);
    done += count;
  }
  return tensor;
}

std::string serialize_tensor(const Tensor& tensor, DataType type) {
  require_type(tensor, type);
  std::string bytes;
  Writer writer(bytes);
  writer.add_enum(1, static_cast<int>(type));
  writer.add_message(2, PartialShape::of(tensor.shape()).serialize());
  if (type == DataType::kString) {
    for (const std::string& text : tensor.values<std::string>()) writer.add_string(8, text);
  } else if (tensor.size() > 0) {
    writer.add_bytes(4, static_cast<const char*>(tensor.data()), tensor.bytes());
  }
  return bytes;
}

template <class T>
void write(Writer& writer, uint32_t tag, const T& value) {
  if constexpr (kKindOf<T> == Kind::kString) {
    writer.add_string(tag, value);
  } else if constexpr (kKindOf<T> == Kind::kFloat) {
    writer.add_float(tag, value);
  } else if constexpr (kKindOf<T> == Kind::kShape) {
    writer.add_message(tag, value.serialize());
  } else if constexpr (kKindOf<T> == Kind::kTensor) {
    writer.add_message(tag, serialize_tensor(value, to_data_type(value.dtype())));
  } else if constexpr (kKindOf<T> == Kind::kFunction) {
    std::string message;
    Writer(message).add_string(1, value.name);
    writer.add_message(tag, message + serialize_attrs(2, value.attrs));
  } else {
    writer.add_int64(tag, static_cast<int64_t>(value));
  }
}

template <class T>
std::string serialize_one(const T& value) {
  std::string bytes;
  Writer writer(bytes);
  write(writer, static_cast<uint32_t>(kKindOf<T>), value);
  return bytes;
}

template <class T>
std::vector<T> read_all(Bytes message, uint32_t tag, const Owner& owner) {
  std::vector<T> values;
  for (WireReader field(message); field.next();) {
    if (field.tag() != tag) continue;
    if constexpr (kKindOf<T> == Kind::kString) {
      values.push_back(field.text());
    } else if constexpr (kKindOf<T> == Kind::kFloat) {
      field.append_to(values);
    } else if constexpr (kKindOf<T> == Kind::kShape) {
      values.push_back(PartialShape::parse(field.bytes()));
    } else if constexpr (kKindOf<T> == Kind::kTensor) {
      values.push_back(parse_tensor(field.bytes(), owner));
    } else if constexpr (kKindOf<T> == Kind::kFunction) {
      const Bytes function = field.bytes();
      values.push_back({text_field(function, 1), parse_attrs(function, 2, owner)});
    } else {
      std::vector<int64_t> numbers;
      field.append_to(numbers);
      for (const int64_t number : numbers) values.push_back(static_cast<T>(number));
    }
  }
  return values;
}

uint32_t first_tag(Bytes message) {
  WireReader field(message);
  return field.next() ? field.tag() : 0;
}

std::string describe_kind(Bytes message) {
  const uint32_t tag = first_tag(message);
  if (tag != kListTag) return std::string(to_string(static_cast<Kind>(tag)));
  return format("list({})", to_string(static_cast<Kind>(first_tag(bytes_field(message, kListTag)))));
}

}  // namespace

AttrValue::AttrValue(const std::string& value) : AttrValue(owning(serialize_one(value))) {}
AttrValue::AttrValue(int64_t value) : AttrValue(owning(serialize_one(value))) {}
AttrValue::AttrValue(double value) : AttrValue(owning(serialize_one(static_cast<float>(value)))) {}
AttrValue::AttrValue(bool value) : AttrValue(owning(serialize_one(value))) {}
AttrValue::AttrValue(DataType value) : AttrValue(owning(serialize_one(value))) {}
AttrValue::AttrValue(const PartialShape& value) : AttrValue(owning(serialize_one(value))) {}
AttrValue::AttrValue(const Tensor& value) : AttrValue(value, to_data_type(value.dtype())) {}
AttrValue::AttrValue(const FunctionName& value) : AttrValue(owning(serialize_one(value))) {}

AttrValue::AttrValue(const Tensor& value, DataType type) {
  std::string bytes;
  Writer(bytes).add_message(static_cast<uint32_t>(Kind::kTensor), serialize_tensor(value, type));
  *this = owning(std::move(bytes));
}

template <class T>
AttrValue::AttrValue(const std::vector<T>& values) {
  std::string list, bytes;
  Writer writer(list);
  for (const T& value : values) write(writer, member_tag(kKindOf<T>), value);
  Writer(bytes).add_message(kListTag, list);
  *this = owning(std::move(bytes));
}

AttrValue AttrValue::owning(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return parse(as_bytes(*owner), owner);
}

AttrValue AttrValue::parse(Bytes bytes, Owner owner) {
  if (!owner) return owning(std::string(as_text(bytes)));
  for (WireReader field(bytes); field.next();) continue;
  AttrValue value;
  value.bytes_ = bytes;
  value.owner_ = std::move(owner);
  return value;
}

AttrValue::Metadata AttrValue::metadata() const {
  const bool is_list = first_tag(bytes_) == kListTag;
  const Bytes message = is_list ? bytes_field(bytes_, kListTag) : bytes_;
  const uint32_t tag = first_tag(message);
  Metadata metadata{.kind = is_list && tag == member_tag(Kind::kFunction) ? Kind::kFunction : static_cast<Kind>(tag)};
  size_t count = 0;
  if (metadata.kind == Kind::kFloat) {
    count = read_all<float>(message, tag, owner_).size();
  } else if (metadata.kind >= Kind::kInt && metadata.kind <= Kind::kType) {
    count = read_all<int64_t>(message, tag, owner_).size();
  } else {
    for (const Bytes member : repeated_field(message, tag)) {
      ++count;
      std::optional<size_t> size;
      if (metadata.kind == Kind::kString) size = member.size();
      if (metadata.kind == Kind::kShape) size = PartialShape::parse(member).rank();
      if (size) metadata.total_size = metadata.total_size.value_or(0) + *size;
    }
  }
  if (is_list) metadata.list_size = count;
  return metadata;
}

template <class T>
T AttrValue::as() const {
  std::vector<T> values = read_all<T>(bytes_, static_cast<uint32_t>(kKindOf<T>), owner_);
  if (values.empty()) reject("expected {}, got {}", to_string(kKindOf<T>), describe_kind(bytes_));
  return std::move(values.back());
}

template <class T>
std::vector<T> AttrValue::as_list() const {
  const Bytes list = bytes_field(bytes_, kListTag);
  std::vector<T> values = read_all<T>(list, member_tag(kKindOf<T>), owner_);
  if (values.empty() && (!list.empty() || first_tag(bytes_) > kListTag)) {
    reject("expected list({}), got {}", to_string(kKindOf<T>), describe_kind(bytes_));
  }
  return values;
}

std::optional<std::string> AttrValue::placeholder() const {
  constexpr auto kTag = static_cast<uint32_t>(Kind::kPlaceholder);
  return first_tag(bytes_) == kTag ? std::optional(text_field(bytes_, kTag)) : std::nullopt;
}

std::string_view to_string(Kind kind) {
  constexpr std::string_view kNames[] = {"nothing", "list",  "string", "int",         "float", "bool",
                                         "type",    "shape", "tensor", "placeholder", "func"};
  return static_cast<size_t>(kind) < std::size(kNames) ? kNames[static_cast<size_t>(kind)] : "an unknown kind";
}

#define CAMSHAFT_INSTANTIATE(T)                         \
  template AttrValue::AttrValue(const std::vector<T>&); \
  template T AttrValue::as<T>() const;                  \
  template std::vector<T> AttrValue::as_list<T>() const;
CAMSHAFT_INSTANTIATE(std::string)
CAMSHAFT_INSTANTIATE(int64_t)
CAMSHAFT_INSTANTIATE(float)
CAMSHAFT_INSTANTIATE(bool)
CAMSHAFT_INSTANTIATE(DataType)
CAMSHAFT_INSTANTIATE(PartialShape)
CAMSHAFT_INSTANTIATE(Tensor)
CAMSHAFT_INSTANTIATE(FunctionName)
#undef CAMSHAFT_INSTANTIATE

}  // namespace camshaft::tf
