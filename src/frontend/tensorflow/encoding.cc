#include "frontend/tensorflow/encoding.h"

#include <array>
#include <bit>

#include "base/convert.h"
#include "base/format.h"

namespace camshaft::tf {
namespace {

/// Table k advances a byte past k more zero bytes, so that eight bytes take one step.
constexpr auto kCrcTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc % 2 == 1 ? 0x82f63b78 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

}  // namespace

Bytes ByteCursor::take(uint64_t count) {
  if (count > rest_.size())
    fail(Code::kDataLoss, "the data is truncated: expected {} more bytes, got {}", count, rest_.size());
  const Bytes taken = rest_.first(count);
  rest_ = rest_.subspan(count);
  return taken;
}

uint64_t ByteCursor::varint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint64_t byte = fixed<uint8_t>();
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  fail(Code::kDataLoss, "a variable-length integer is too long");
}

uint32_t crc32c(Bytes bytes, uint32_t before) {
  uint32_t crc = ~before;
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), 8);
    word ^= crc;
    crc = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) crc ^= kCrcTables[7 - i][(word >> (8 * i)) & 0xff];
  }
  for (const std::byte byte : bytes) crc = (crc >> 8) ^ kCrcTables[0][(crc ^ std::to_integer<uint32_t>(byte)) & 0xff];
  return ~crc;
}

uint32_t mask_crc(uint32_t crc) { return std::rotr(crc, 15) + 0xa282ead8; }

int64_t integer_field(Bytes message, uint32_t tag) {
  int64_t value = 0;
  for (WireReader field(message); field.next();) {
    if (field.tag() == tag) value = field.integer();
  }
  return value;
}

Bytes bytes_field(Bytes message, uint32_t tag) {
  Bytes value;
  for (WireReader field(message); field.next();) {
    if (field.tag() == tag) value = field.bytes();
  }
  return value;
}

std::vector<Bytes> repeated_field(Bytes message, uint32_t tag) {
  std::vector<Bytes> values;
  for (WireReader field(message); field.next();) {
    if (field.tag() == tag) values.push_back(field.bytes());
  }
  return values;
}

Tensor tensor_over(DType dtype, Sizes shape, Bytes elements, const std::shared_ptr<const void>& owner) {
  const size_t width = element_size(dtype);
  if (elements.size() % width != 0 || elements.size() / width != element_count(shape)) {
    fail(Code::kDataLoss, "{} bytes do not make {}{}", elements.size(), to_string(dtype), camshaft::to_string(shape));
  }
  if (dtype == DType::kBool) return convert(Tensor::borrow(DType::kU8, std::move(shape), elements.data()), dtype);
  const Tensor tensor = Tensor::borrow(dtype, std::move(shape), elements.data(), {}, owner);
  return reinterpret_cast<uintptr_t>(elements.data()) % width == 0 ? tensor : tensor.clone();
}

void require_text(std::string_view text, std::string_view what) {
  constexpr uint32_t kSmallest[] = {1, 0, 0x80, 0x800, 0x10000};
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const auto first = static_cast<uint8_t>(text[at++]);
    const int length = std::countl_one(first);
    uint32_t code = first & (0xff >> length);
    bool is_valid = length != 1 && length <= 4;
    for (int i = 1; is_valid && i < length; ++i, ++at) {
      is_valid = at < text.size() && (text[at] & 0xc0) == 0x80;
      if (is_valid) code = code << 6 | (text[at] & 0x3f);
    }
    if (!is_valid || code < kSmallest[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) {
      reject("{} has {} at byte {}", what, first == 0 ? "a NUL" : "invalid UTF-8", start);
    }
  }
}

}  // namespace camshaft::tf
