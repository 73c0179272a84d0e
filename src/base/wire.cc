#include "base/wire.h"

#include <bit>
#include <cstring>

#include "base/format.h"

namespace camshaft {
namespace {

using Wire = protozero::pbf_wire_type;

template <class Action>
auto guarded(Action action) {
  try {
    return action();
  } catch (const protozero::end_of_buffer_exception&) {
    fail(Code::kDataLoss, "the data is truncated: a field runs past the end");
  } catch (const protozero::exception& error) {
    fail(Code::kDataLoss, "the data is not a valid protocol buffer ({})", error.what());
  }
}

}  // namespace

template <class Read>
auto WireReader::read(Wire expected, Read read_value) {
  if (reader_.wire_type() != expected) {
    fail(Code::kDataLoss, "wire type of field {}: expected {}, got {}", tag(), static_cast<int>(expected),
         static_cast<int>(reader_.wire_type()));
  }
  is_unread_ = false;
  return guarded(read_value);
}

template <class T>
void WireReader::append_packed(std::vector<T>& values) {
  const Bytes packed = bytes();
  if (packed.size() % sizeof(T) != 0) fail(Code::kDataLoss, "a packed list of floats is truncated");
  if (packed.empty()) return;
  const size_t old_size = values.size();
  values.resize(old_size + packed.size() / sizeof(T));
  std::memcpy(values.data() + old_size, packed.data(), packed.size());
}

bool WireReader::next() {
  return guarded([&] {
    if (is_unread_) reader_.skip();
    return is_unread_ = reader_.next();
  });
}

int64_t WireReader::integer() {
  return read(Wire::varint, [&] { return reader_.get_int64(); });
}

int64_t WireReader::zigzag() { return protozero::decode_zigzag64(integer()); }

uint32_t WireReader::fixed32() {
  return read(Wire::fixed32, [&] { return reader_.get_fixed32(); });
}

uint64_t WireReader::fixed64() {
  return read(Wire::fixed64, [&] { return reader_.get_fixed64(); });
}

float WireReader::real32() { return std::bit_cast<float>(fixed32()); }

double WireReader::real64() { return std::bit_cast<double>(fixed64()); }

Bytes WireReader::bytes() {
  const protozero::data_view view = read(Wire::length_delimited, [&] { return reader_.get_view(); });
  return as_bytes({view.data(), view.size()});
}

void WireReader::append_to(std::vector<int64_t>& values) {
  if (!is_packed()) return values.push_back(integer());
  const std::string_view packed = as_text(bytes());
  guarded([&] {
    const char* end = packed.data() + packed.size();
    for (const char* at = packed.data(); at != end;) {
      values.push_back(static_cast<int64_t>(protozero::decode_varint(&at, end)));
    }
  });
}

void WireReader::append_to(std::vector<float>& values) {
  is_packed() ? append_packed(values) : values.push_back(real32());
}

void WireReader::append_to(std::vector<double>& values) {
  is_packed() ? append_packed(values) : values.push_back(real64());
}

}  // namespace camshaft
