#include "frontend/tensorflow/checkpoint.h"

#include <bit>
#include <charconv>
#include <numeric>

#include "base/convert.h"
#include "base/format.h"
#include "camshaft/tf/types.h"
#include "frontend/tensorflow/encoding.h"

namespace camshaft::tf {
namespace {

constexpr uint64_t kTableMagic = 0xdb4775248b80fb57;
constexpr size_t kFooterSize = 48;
constexpr std::string_view kWayOut = "copy or export the whole SavedModel folder again";

using Entries = std::map<std::string, std::string>;

std::shared_ptr<const Blob> map_part(const std::string& path) {
  if (!std::filesystem::exists(path)) fail(Code::kNotFound, "the variables file '{}' is missing; {}", path, kWayOut);
  return Blob::map(path);
}

/// Snappy's format: the total size, then runs of literal bytes and copies of earlier ones.
std::string decompress(ByteCursor compressed) {
  const uint64_t size = compressed.varint();
  std::string bytes;
  const auto number = [&](uint64_t width) {
    uint32_t value = 0;
    std::memcpy(&value, compressed.take(width).data(), width);
    return uint64_t{value};
  };
  while (!compressed.is_done()) {
    const uint64_t tag = number(1), kind = tag & 3, count = tag >> 2;
    if (kind == 0) {
      bytes += as_text(compressed.take((count < 60 ? count : number(count - 59)) + 1));
      continue;
    }
    const uint64_t distance = kind == 1 ? (tag >> 5 << 8) + number(1) : number(kind == 2 ? 2 : 4);
    if (distance == 0 || distance > bytes.size())
      fail(Code::kDataLoss, "a compressed block copies from before its start");
    for (uint64_t left = kind == 1 ? (count & 7) + 4 : count + 1; left > 0; --left)
      bytes += bytes[bytes.size() - distance];
  }
  if (bytes.size() != size) fail(Code::kDataLoss, "a compressed block has {} bytes rather than {}", bytes.size(), size);
  return bytes;
}

/// Reads the block that `handle` gives the offset and size of.
Entries read_block(Bytes table, ByteCursor handle) {
  ByteCursor file(table);
  file.take(handle.varint());
  const Bytes stored = file.take(handle.varint()), compression = file.take(1);
  if (mask_crc(crc32c(compression, crc32c(stored))) != file.fixed<uint32_t>())
    fail(Code::kDataLoss, "a block fails its checksum");
  const std::string contents =
      compression[0] == std::byte{0} ? std::string(as_text(stored)) : decompress(ByteCursor(stored));
  const Bytes block = as_bytes(contents);
  // The block ends with the offsets of its restart points and their count, which a scan does not need.
  const uint64_t restarts = ByteCursor(block.last(std::min<size_t>(block.size(), 4))).fixed<uint32_t>();
  Entries entries;
  std::string key;
  for (ByteCursor rest(ByteCursor(block).take(block.size() - 4 * (restarts + 1))); !rest.is_done();) {
    const uint64_t shared = rest.varint(), added = rest.varint(), size = rest.varint();
    key = key.substr(0, shared).append(as_text(rest.take(added)));
    entries[key] = as_text(rest.take(size));
  }
  return entries;
}

Entries read_table(Bytes table) {
  if (table.size() < kFooterSize || ByteCursor(table.last(8)).fixed<uint64_t>() != kTableMagic)
    fail(Code::kDataLoss, "it does not end as an index does");
  ByteCursor footer(table.last(kFooterSize));
  footer.varint();
  footer.varint();
  Entries entries;
  for (const auto& [last_key, handle] : read_block(table, footer))
    entries.merge(read_block(table, ByteCursor(as_bytes(handle))));
  return entries;
}

/// The lengths come first, then a checksum of those, then the contents. Gives the checksum of it all.
uint32_t read_strings(Bytes bytes, const Tensor& target) {
  ByteCursor rest(bytes);
  std::vector<uint64_t> lengths(target.size());
  uint32_t crc = 0;
  for (uint64_t& length : lengths) {
    length = rest.varint();
    crc = crc32c(std::as_bytes(std::span(&length, 1)).first(length >> 32 == 0 ? 4 : 8), crc);
  }
  crc = crc32c(rest.take(4), crc);
  for (size_t i = 0; std::string & text : target.values<std::string>()) {
    text = as_text(rest.take(lengths[i++]));
    crc = crc32c(as_bytes(text), crc);
  }
  return crc;
}

/// An encoding whose bytes sort as the numbers do: a run of ones tells the length. -1 is the only negative one needed.
void append_ordered(std::string& key, int64_t value) {
  if (value < 0) return key.push_back(0x7f);
  const int length = std::min<int>(std::bit_width(static_cast<uint64_t>(value)) / 7 + 1, 8);
  const uint64_t code = value | ((uint64_t{1} << length) - 1) << (7 * length);
  for (int i = length - 1; i >= 0; --i) key.push_back(static_cast<char>(code >> (8 * i)));
}

struct Block {
  Sizes starts;
  Sizes sizes;

  /// Adds an axis of a tensor of that shape. A negative length takes all of it.
  void add(int64_t start, int64_t length, const Sizes& shape) {
    const size_t axis = starts.size();
    if (axis >= shape.size() || start < 0 || start > shape[axis] || length > shape[axis] - start)
      fail(Code::kDataLoss, "a slice lies outside its tensor");
    starts.push_back(start);
    sizes.push_back(length < 0 ? shape[axis] - start : length);
  }
  int64_t offset_in(const Sizes& shape) const {
    if (starts.size() != shape.size()) fail(Code::kDataLoss, "a slice and its tensor differ in rank");
    return std::inner_product(starts.begin(), starts.end(), dense_strides(shape).begin(), int64_t{0});
  }
};

Sizes shape_of(Bytes entry) {
  const PartialShape shape = PartialShape::parse(bytes_field(entry, 2));
  if (!shape.is_fully_known()) fail(Code::kDataLoss, "a saved tensor has the shape {}", to_string(shape));
  return *shape.sizes();
}

DType dtype_of_entry(Bytes entry) { return to_dtype(static_cast<DataType>(integer_field(entry, 1))); }

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& prefix) : prefix_(prefix) {
  const std::shared_ptr<const Blob> index = map_part(prefix_ + ".index");
  try {
    entries_ = read_table(index->bytes());
  } catch (const Error& error) {
    fail(error.code(), "'{}.index' is damaged: {}; {}", prefix_, error.what(), kWayOut);
  }
  if (integer_field(as_bytes(entries_[""]), 2) != 0)
    fail(Code::kUnimplemented, "'{}.index' was written on a big-endian machine", prefix_);
}

Bytes Checkpoint::entry_of(const std::string& key, const std::string& name) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) fail(Code::kNotFound, "'{}.index' holds no variable '{}'; {}", prefix_, name, kWayOut);
  return as_bytes(found->second);
}

const std::shared_ptr<const Blob>& Checkpoint::shard(int64_t index) const {
  std::shared_ptr<const Blob>& blob = shards_[index];
  if (!blob)
    blob = map_part(format("{}.data-{:05}-of-{:05}", prefix_, index, integer_field(as_bytes(entries_.at("")), 1)));
  return blob;
}

Tensor Checkpoint::read_entry(Bytes entry, const std::string& name) const {
  const std::shared_ptr<const Blob>& file = shard(integer_field(entry, 3));
  try {
    ByteCursor cursor(file->bytes());
    cursor.take(integer_field(entry, 4));
    const Bytes bytes = cursor.take(integer_field(entry, 5));
    const DType dtype = dtype_of_entry(entry);
    const Tensor tensor =
        dtype == DType::kString ? Tensor(dtype, shape_of(entry)) : tensor_over(dtype, shape_of(entry), bytes, file);
    uint32_t expected = 0;
    for (WireReader field(entry); field.next();) {
      if (field.tag() == 6) expected = field.fixed32();
    }
    if (mask_crc(dtype == DType::kString ? read_strings(bytes, tensor) : crc32c(bytes)) != expected)
      fail(Code::kDataLoss, "its checksum does not match");
    return tensor;
  } catch (const Error& error) {
    if (error.code() != Code::kDataLoss) throw;
    fail(Code::kDataLoss, "variable '{}' in '{}' is damaged: {}; {}", name, file->path().string(), error.what(),
         kWayOut);
  }
}

/// A partitioned variable lists its slices, each of which has an entry under a key made from the name and its extents.
Tensor Checkpoint::assemble(Bytes entry, const std::string& name) const {
  const Tensor whole(dtype_of_entry(entry), shape_of(entry));
  for (const Bytes slice : repeated_field(entry, 7)) {
    std::string key = '\0' + name + std::string("\0\1\1", 3) + static_cast<char>(whole.rank());
    Block block;
    for (const Bytes extent : repeated_field(slice, 1)) {
      const int64_t start = integer_field(extent, 1), length = extent.empty() ? -1 : integer_field(extent, 2);
      block.add(start, length, whole.shape());
      append_ordered(key, start);
      append_ordered(key, length);
    }
    const Tensor part = read_entry(entry_of(key, name), name);
    if (part.dtype() != whole.dtype() || part.shape() != block.sizes)
      fail(Code::kDataLoss, "a slice of '{}' does not fit it; {}", name, kWayOut);
    int64_t next = 0;
    for_each_offset(block.sizes, dense_strides(whole.shape()), block.offset_in(whole.shape()),
                    [&](int64_t offset) { copy_elements(part, next++, whole, offset, 1); });
  }
  return whole;
}

Tensor Checkpoint::read(const std::string& name, const std::string& slice) const {
  const Bytes entry = entry_of(name, name);
  const Tensor whole = repeated_field(entry, 7).empty() ? read_entry(entry, name) : assemble(entry, name);
  if (slice.empty()) return whole;
  Block block;
  for (size_t at = slice.rfind(' '); at != slice.npos; at = slice.find(':', at + 1)) {
    const char* end = slice.data() + slice.size();
    int64_t start = 0, length = -1;
    const auto [comma, error] = std::from_chars(slice.data() + at + 1, end, start);
    if (error == std::errc() && comma != end) std::from_chars(comma + 1, end, length);
    block.add(start, length, whole.shape());
  }
  return gather_strided(whole, block.sizes, dense_strides(whole.shape()), block.offset_in(whole.shape()));
}

}  // namespace camshaft::tf
