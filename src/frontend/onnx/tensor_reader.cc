#include "frontend/onnx/tensor_reader.h"

#include <array>
#include <charconv>
#include <cstring>

#include "base/convert.h"
#include "base/format.h"
#include "base/wire.h"

namespace camshaft::onnx {

struct TensorReader::Fields {
  std::string name;
  Sizes shape;
  int64_t type_code = 0;
  std::optional<Bytes> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;
  std::vector<std::string> strings;
  std::map<std::string, std::string> external;
  bool is_external = false;

  explicit Fields(Bytes message);
  DType dtype() const { return dtype_from_code(type_code); }
  Tensor from_lists() const;
  size_t external_number(const std::string& key, size_t fallback) const;
};

namespace {

// Up to here a tensor is copied, which aligns it. Beyond, it is a weight that a back end repacks anyway.
constexpr size_t kLargestCopiedBytes = 4096;

/// As the deleter of a tensor's owner, keeps a file mapped and can be found again.
struct FileHolder {
  std::shared_ptr<const Blob> file;
  void operator()(const void*) const {}
};

size_t packed_size(DType dtype, const Sizes& shape) {
  const auto count = static_cast<size_t>(element_count(shape));
  return bit_width(dtype) < 8 ? (count * bit_width(dtype) + 7) / 8 : count * element_size(dtype);
}

/// `file` holds the bytes, or is null if they are temporary.
Tensor from_bytes(DType dtype, const Sizes& shape, Bytes bytes, const std::shared_ptr<const Blob>& file) {
  if (dtype == DType::kString) reject("strings cannot be stored as raw bytes");
  if (const size_t expected = packed_size(dtype, shape); bytes.size() != expected) {
    fail(Code::kDataLoss, "bytes of data for {}{}: expected {}, got {}", to_string(dtype), to_string(shape), expected,
         bytes.size());
  }
  if (bit_width(dtype) < 8) return unpack_bits(dtype, shape, bytes);
  if (dtype == DType::kBool) return convert(Tensor::borrow(DType::kU8, shape, bytes.data()), dtype);
  if (!file || bytes.size() <= kLargestCopiedBytes) return Tensor::borrow(dtype, shape, bytes.data()).clone();
  return Tensor::borrow(dtype, shape, bytes.data(), {}, std::shared_ptr<const void>(bytes.data(), FileHolder{file}));
}

/// The low `width` bytes of each entry, side by side.
std::vector<std::byte> low_bytes(const std::vector<int64_t>& entries, size_t width) {
  std::vector<std::byte> bytes(entries.size() * width);
  for (size_t i = 0; i < entries.size(); ++i) std::memcpy(&bytes[i * width], &entries[i], width);
  return bytes;
}

/// Row-major positions, from a list of them or from a matrix of coordinates.
Sizes sparse_positions(const Tensor& indices, const Sizes& shape) {
  Sizes entries = to_integers(indices);
  if (indices.rank() == 1) return entries;
  if (indices.rank() != 2 || indices.shape()[1] != std::ssize(shape)) {
    reject("shape of sparse indices: expected [count] or [count, {}], got {}", shape.size(),
           to_string(indices.shape()));
  }
  Sizes positions(indices.shape()[0]);
  for (size_t i = 0; i < entries.size(); ++i) {
    const int64_t size = shape[i % shape.size()];
    if (entries[i] < 0 || entries[i] >= size) reject("sparse index: expected below {}, got {}", size, entries[i]);
    int64_t& position = positions[i / shape.size()];
    position = position * size + entries[i];
  }
  return positions;
}

Tensor densify(const Tensor& values, const Tensor& indices, const Sizes& shape) {
  Tensor dense(values.dtype(), shape);
  if (values.size() == 0) return dense;
  if (!indices || !is_integer(indices.dtype())) reject("a sparse tensor needs integer indices");
  const Sizes positions = sparse_positions(indices, shape);
  if (std::ssize(positions) != values.size()) {
    reject("sparse indices: expected {}, got {}", values.size(), positions.size());
  }
  for (int64_t i = 0; i < values.size(); ++i) {
    if (positions[i] < 0 || positions[i] >= dense.size()) {
      reject("sparse index: expected below {}, got {}", dense.size(), positions[i]);
    }
    copy_elements(values, i, dense, positions[i], 1);
  }
  return dense;
}

[[noreturn]] void rethrow_for(const std::string& tensor, const Error& error) {
  fail(error.code(), "tensor '{}': {}", tensor, error.what());
}

}  // namespace

DType dtype_from_code(int64_t code) {
  using enum DType;
  static constexpr std::array kTypes = {kF32,    kU8,     kI8,     kU16,      kI16,    kI32,      kI64,
                                        kString, kBool,   kF16,    kF64,      kU32,    kU64,      kC64,
                                        kC128,   kBF16,   kF8E4M3, kF8E4M3UZ, kF8E5M2, kF8E5M2UZ, kU4,
                                        kI4,     kF4E2M1, kE8M0,   kU2,       kI2,     kF6E2M3,   kF6E3M2};
  if (code < 1 || code > std::ssize(kTypes)) reject("element type: expected 1 to {}, got {}", kTypes.size(), code);
  return kTypes[code - 1];
}

std::shared_ptr<const Blob> file_behind(const Tensor& tensor) {
  const auto* holder = std::get_deleter<FileHolder>(tensor.owner());
  return holder != nullptr ? holder->file : nullptr;
}

std::pair<std::string, std::string> read_string_pair(Bytes message) {
  std::pair<std::string, std::string> pair;
  for (WireReader field(message); field.next();) {
    if (field.tag() == 1) pair.first = field.text();
    if (field.tag() == 2) pair.second = field.text();
  }
  return pair;
}

TensorReader::Fields::Fields(Bytes message) {
  for (WireReader field(message); field.next();) {
    // clang-format off
    switch (field.tag()) {
      case 1: field.append_to(shape); break;
      case 2: type_code = field.integer(); break;
      case 4: field.append_to(floats); break;
      case 5: case 7: case 11: field.append_to(integers); break;
      case 6: strings.push_back(field.text()); break;
      case 8: name = field.text(); break;
      case 9: raw = field.bytes(); break;
      case 10: field.append_to(doubles); break;
      case 13: external.insert(read_string_pair(field.bytes())); break;
      case 14: is_external = field.integer() == 1; break;
      default: break;
    }
    // clang-format on
  }
}

Tensor TensorReader::Fields::from_lists() const {
  const DType type = dtype();
  if (type == DType::kString) {
    if (element_count(shape) != std::ssize(strings)) {
      fail(Code::kDataLoss, "strings for shape {}: expected {}, got {}", to_string(shape), element_count(shape),
           strings.size());
    }
    return Tensor::of(shape, strings);
  }
  if (type == DType::kF32 || type == DType::kC64) return from_bytes(type, shape, std::as_bytes(std::span(floats)), {});
  if (type == DType::kF64 || type == DType::kC128)
    return from_bytes(type, shape, std::as_bytes(std::span(doubles)), {});
  const std::vector<std::byte> bytes = low_bytes(integers, element_size(type));
  if (bit_width(type) != 6) return from_bytes(type, shape, bytes, {});
  // Unlike narrower types, these are listed one to an entry.
  const Tensor codes = from_bytes(DType::kU8, shape, bytes, {});
  for (uint8_t& code : codes.values<uint8_t>()) code &= 0x3F;
  return Tensor::borrow(type, shape, codes.data(), {}, codes.owner());
}

size_t TensorReader::Fields::external_number(const std::string& key, size_t fallback) const {
  const auto entry = external.find(key);
  if (entry == external.end()) return fallback;
  const std::string& text = entry->second;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    reject("{} of external data: expected a whole number, got '{}'", key, text);
  }
  return number;
}

const std::shared_ptr<const Blob>& TensorReader::data_file(const std::string& location) {
  // Judged by the name alone, since the files of a Hugging Face cache are links to another folder.
  const std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
  if (relative.empty() || location.find('\0') != std::string::npos) reject("its external data has no valid file name");
  if (relative.is_absolute() || *relative.begin() == "..") {
    fail(Code::kPermissionDenied, "its external data '{}' lies outside the model's folder", location);
  }
  if (!data_folder_) {
    fail(Code::kFailedPrecondition,
         "its data is in the file '{}', but the model came from memory; open the model by its path, or name the folder "
         "of its external data",
         location);
  }
  std::shared_ptr<const Blob>& file = data_files_[relative];
  if (!file) file = Blob::map(*data_folder_ / relative);
  return file;
}

Tensor TensorReader::read_external(const Fields& fields) {
  const auto location = fields.external.find("location");
  const std::shared_ptr<const Blob>& file = data_file(location == fields.external.end() ? "" : location->second);
  const size_t needed = packed_size(fields.dtype(), fields.shape);
  const size_t offset = fields.external_number("offset", 0);
  const size_t length = fields.external_number("length", needed);
  const size_t available = file->bytes().size();
  if (offset > available || length > available - offset) {
    fail(Code::kDataLoss, "'{}' is truncated: expected {} bytes at offset {}, but the file has {}",
         file->path().string(), length, offset, available);
  }
  return from_bytes(fields.dtype(), fields.shape,
                    file->bytes().subspan(offset, length == 0 ? std::min(needed, available - offset) : length), file);
}

NamedTensor TensorReader::read(Bytes message) {
  const Fields fields(message);
  try {
    if (fields.is_external) return {fields.name, read_external(fields)};
    if (fields.raw && !fields.raw->empty()) {
      return {fields.name, from_bytes(fields.dtype(), fields.shape, *fields.raw, model_)};
    }
    return {fields.name, fields.from_lists()};
  } catch (const Error& error) {
    rethrow_for(fields.name, error);
  }
}

NamedTensor TensorReader::read_sparse(Bytes message) {
  NamedTensor values;
  Tensor indices;
  Sizes shape;
  for (WireReader field(message); field.next();) {
    if (field.tag() == 1) values = read(field.bytes());
    if (field.tag() == 2) indices = read(field.bytes()).value;
    if (field.tag() == 3) field.append_to(shape);
  }
  if (!values.value) reject("a sparse tensor has no values");
  try {
    return {values.name, densify(values.value, indices, shape)};
  } catch (const Error& error) {
    rethrow_for(values.name, error);
  }
}

}  // namespace camshaft::onnx
