#pragma once

#include <cstdint>
#include <protozero/pbf_writer.hpp>
#include <span>
#include <string>
#include <string_view>

namespace camshaft {

/// Builds one Protocol Buffers message. Every field that is added is written, even if it is zero or empty.
class WireWriter {
 public:
  WireWriter& integer(uint32_t tag, int64_t value) {
    protozero::pbf_writer(bytes_).add_int64(tag, value);
    return *this;
  }
  WireWriter& real64(uint32_t tag, double value) {
    protozero::pbf_writer(bytes_).add_double(tag, value);
    return *this;
  }
  WireWriter& text(uint32_t tag, std::string_view value) {
    protozero::pbf_writer(bytes_).add_bytes(tag, value.empty() ? "" : value.data(), value.size());
    return *this;
  }
  WireWriter& message(uint32_t tag, const WireWriter& value) { return text(tag, value.bytes_); }
  WireWriter& integers(uint32_t tag, std::span<const int64_t> values) {
    std::string packed;
    for (const int64_t value : values) protozero::add_varint_to_buffer(&packed, static_cast<uint64_t>(value));
    return text(tag, packed);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

}  // namespace camshaft
