// A checked reader of the Protocol Buffers wire format, for ONNX, TensorFlow and engine files.
#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace camshaft {

/// Walks the fields of one message. Malformed bytes, and a field of the wrong wire type, throw Code::kDataLoss.
///
///   for (WireReader field(bytes); field.next();) {
///     if (field.tag() == 1) name = field.text();
///   }
class WireReader {
 public:
  explicit WireReader(Bytes message) : reader_(as_text(message).data(), message.size()) {}

  /// Moves to the next field, skipping the current one if it was not read.
  bool next();
  uint32_t tag() const { return reader_.tag(); }

  /// int32, int64, uint64, bool or an enum.
  int64_t integer();
  /// sint64.
  int64_t zigzag();
  uint32_t fixed32();
  uint64_t fixed64();
  float real32();
  double real64();
  /// bytes or a nested message, pointing into the source.
  Bytes bytes();
  std::string text() { return std::string(as_text(bytes())); }

  /// Appends a repeated field's values, packed or not.
  void append_to(std::vector<int64_t>& values);
  void append_to(std::vector<float>& values);
  void append_to(std::vector<double>& values);

 private:
  template <class Read>
  auto read(protozero::pbf_wire_type expected, Read read_value);
  template <class T>
  void append_packed(std::vector<T>& values);
  bool is_packed() const { return reader_.wire_type() == protozero::pbf_wire_type::length_delimited; }

  protozero::pbf_reader reader_;
  bool is_unread_ = false;
};

}  // namespace camshaft
