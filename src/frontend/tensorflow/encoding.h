// The small encodings that TensorFlow's files share.
#pragma once

#include <cstring>
#include <string>

#include "base/wire.h"
#include "camshaft/tensor.h"

namespace camshaft::tf {

/// Reads little-endian numbers and runs of bytes. Going past the end throws Code::kDataLoss.
class ByteCursor {
 public:
  explicit ByteCursor(Bytes bytes) : rest_(bytes) {}

  bool is_done() const { return rest_.empty(); }
  Bytes take(uint64_t count);
  uint64_t varint();
  template <class T>
  T fixed() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

 private:
  Bytes rest_;
};

template <class T>
void append_fixed(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

/// CRC-32C, continuing from that of the bytes before.
uint32_t crc32c(Bytes bytes, uint32_t before = 0);
/// The form in which files store one.
uint32_t mask_crc(uint32_t crc);

// One field of a message: its last occurrence, or the default.
int64_t integer_field(Bytes message, uint32_t tag);
Bytes bytes_field(Bytes message, uint32_t tag);
inline std::string text_field(Bytes message, uint32_t tag) { return std::string(as_text(bytes_field(message, tag))); }
/// Every occurrence.
std::vector<Bytes> repeated_field(Bytes message, uint32_t tag);

/// A tensor over raw elements, which are copied only if they are misaligned or must be tidied.
Tensor tensor_over(DType dtype, Sizes shape, Bytes elements, const std::shared_ptr<const void>& owner);

/// Throws unless `text` is UTF-8 with no NUL in it.
void require_text(std::string_view text, std::string_view what);

}  // namespace camshaft::tf
