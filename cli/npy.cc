#include "npy.h"

#include <bit>
#include <charconv>
#include <cstring>

#include "base/convert.h"
#include "base/format.h"
#include "base/memory.h"
#include "utf8.h"

namespace camshaft::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;

/// An element type as NumPy spells it: "<f4" is {'<', 'f', 4}.
struct Descriptor {
  char order = '|';
  char kind = 'V';
  int64_t width = 0;

  int64_t bytes() const { return kind == 'U' ? 4 * width : width; }
  /// The size of the units that byte order applies to.
  int64_t word_bytes() const { return kind == 'U' ? 4 : kind == 'c' ? width / 2 : kind == 'S' ? 1 : width; }
};

Descriptor describe(DType dtype) {
  const auto width = static_cast<int64_t>(element_size(dtype));
  if (dtype == DType::kBool) return {'|', 'b', 1};
  if (is_complex(dtype)) return {'<', 'c', width};
  if (is_integer(dtype) && bit_width(dtype) >= 8) return {'<', is_signed_integer(dtype) ? 'i' : 'u', width};
  if (dtype == DType::kF16 || dtype == DType::kF32 || dtype == DType::kF64) return {'<', 'f', width};
  return {'|', 'V', width};
}

DType numeric_type(const Descriptor& found, std::optional<DType> expected) {
  // ml_dtypes calls float8_e5m2 "f1".
  if (found.kind == 'f' && found.width == 1) return DType::kF8E5M2;
  if (found.kind == 'V') {
    if (expected && *expected != DType::kString && describe(*expected).kind == 'V' &&
        describe(*expected).width == found.width) {
      return *expected;
    }
    reject("type: expected {}, got nameless elements of {} bytes", expected ? to_string(*expected) : "a NumPy type",
           found.width);
  }
  for (DType dtype = {}; dtype != DType::kString; dtype = DType(static_cast<int>(dtype) + 1)) {
    if (describe(dtype).kind == found.kind && describe(dtype).width == found.width) return dtype;
  }
  reject("expected numbers or strings, got NumPy's type '{}{}'", found.kind, found.width);
}

/// Takes the number at the front of `text`.
int64_t take_number(std::string_view& text, std::string_view what) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || number < 0) reject("the header's {} holds no valid size", what);
  text.remove_prefix(end - text.data());
  return number;
}

void skip(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

/// What follows `key` in the header, which is a Python dict.
std::string_view entry(std::string_view header, std::string_view key) {
  const size_t position = header.find(key);
  if (position == std::string_view::npos) reject("the header lacks '{}'", key);
  header.remove_prefix(position + key.size());
  skip(header, "'\": ");
  return header;
}

Descriptor parse_descriptor(std::string_view text) {
  if (text.starts_with('[')) reject("expected numbers or strings, got a structured array");
  if (text.size() < 2 || std::string_view("<>|=").find(text[0]) == std::string_view::npos) {
    reject("the header's 'descr' is not a NumPy type");
  }
  Descriptor descriptor = {text[0], text[1]};
  if (descriptor.kind == 'O') reject("expected numbers or strings, got pickled objects; save `array.astype(str)`");
  text.remove_prefix(2);
  descriptor.width = take_number(text, "'descr'");
  if (descriptor.width > INT32_MAX) reject("the header's 'descr' holds no valid size");
  return descriptor;
}

Sizes parse_shape(std::string_view text) {
  if (!text.starts_with('(')) reject("the header's 'shape' is not a tuple");
  Sizes shape;
  // Python 2 wrote an L after long integers.
  for (skip(text, "( "); !text.starts_with(')'); skip(text, "L, ")) shape.push_back(take_number(text, "'shape'"));
  return shape;
}

/// Splits the header off the front of `file`.
std::string_view take_header(std::string_view& file) {
  if (file.starts_with("PK")) reject("expected an .npy file, got a zip archive such as .npz");
  if (!file.starts_with(kMagic) || file.size() < kMagic.size() + 6) reject("expected an .npy file, got something else");
  const int version = static_cast<uint8_t>(file[kMagic.size()]);
  if (version < 1 || version > 3) reject(".npy version: expected 1, 2 or 3, got {}", version);
  file.remove_prefix(kMagic.size() + 2);
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, file.data(), length_bytes);
  file.remove_prefix(length_bytes);
  if (length > file.size()) reject("the header is cut short: expected {} bytes, got {}", length, file.size());
  const std::string_view header = file.substr(0, length);
  file.remove_prefix(length);
  return header;
}

Tensor read_strings(std::string_view data, const Descriptor& descriptor, const Sizes& shape) {
  Tensor tensor(DType::kString, shape);
  for (std::string& text : tensor.values<std::string>()) {
    const std::string_view padded = data.substr(0, descriptor.bytes());
    data.remove_prefix(padded.size());
    text = descriptor.kind == 'U' ? encode_utf8(padded) : std::string(padded);
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return tensor;
}

Tensor read_elements(std::string_view data, const Descriptor& descriptor, const Sizes& shape,
                     std::optional<DType> expected) {
  if (descriptor.order == '>' && descriptor.word_bytes() > 1) {
    std::string swapped(data);
    const int64_t word = descriptor.word_bytes();
    for (int64_t i = 0; i + word <= std::ssize(swapped); i += word) std::reverse(&swapped[i], &swapped[i] + word);
    return read_elements(swapped, {'<', descriptor.kind, descriptor.width}, shape, expected);
  }
  if (descriptor.kind == 'U' || descriptor.kind == 'S') return read_strings(data, descriptor, shape);
  Tensor tensor = Tensor::uninitialized(numeric_type(descriptor, expected), shape);
  std::ranges::copy(data, static_cast<char*>(tensor.data()));
  return tensor;
}

std::string write_header(const Descriptor& descriptor, const Sizes& shape) {
  std::string header =
      format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}), }}", descriptor.order, descriptor.kind,
             descriptor.width, join(shape, " ", [](int64_t size) { return std::to_string(size) + ","; }));
  const size_t prefix = kMagic.size() + 4;
  header.resize(round_up(prefix + header.size() + 1, kHeaderAlignment) - prefix, ' ');
  header.back() = '\n';
  return std::string(kMagic) + std::string{1, 0, char(header.size() & 0xff), char(header.size() >> 8)} + header;
}

std::string write_strings(const Tensor& tensor) {
  const std::span<std::string> texts = tensor.values<std::string>();
  const bool is_unicode = std::ranges::all_of(texts, [](const auto& text) { return decode_utf8(text).has_value(); });
  const auto encode = [&](const std::string& text) { return is_unicode ? *decode_utf8(text) : text; };
  const size_t unit = is_unicode ? 4 : 1;
  size_t bytes = unit;
  for (const std::string& text : texts) bytes = std::max(bytes, encode(text).size());
  std::string file = write_header({'<', is_unicode ? 'U' : 'S', static_cast<int64_t>(bytes / unit)}, tensor.shape());
  for (const std::string& text : texts) {
    const size_t end = file.size() + bytes;
    file.append(encode(text)).resize(end);
  }
  return file;
}

}  // namespace

Tensor read_npy(Bytes file, std::optional<DType> expected) {
  std::string_view data = as_text(file);
  const std::string_view header = take_header(data);
  const Descriptor descriptor = parse_descriptor(entry(header, "descr"));
  const Sizes shape = parse_shape(entry(header, "shape"));
  const int64_t count = element_count(shape);
  // Elements of no size would let a tiny file ask for any amount of memory.
  if (descriptor.width == 0 && count > 0) reject("the header's 'descr' holds no valid size");
  const int64_t bytes = element_count(Sizes{count, descriptor.bytes()});
  if (bytes > std::ssize(data)) {
    reject("data for shape {}: expected {} bytes, got {}", to_string(shape), bytes, data.size());
  }
  const Tensor tensor = read_elements(data.substr(0, bytes), descriptor, shape, expected);
  if (count == 0 || !entry(header, "fortran_order").starts_with("True")) return tensor;
  Sizes strides = dense_strides({shape.rbegin(), shape.rend()});
  std::ranges::reverse(strides);
  return gather_strided(tensor, shape, strides, 0);
}

std::string write_npy(const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) return write_strings(tensor);
  return write_header(describe(tensor.dtype()), tensor.shape())
      .append(static_cast<const char*>(tensor.data()), tensor.bytes());
}

}  // namespace camshaft::cli
