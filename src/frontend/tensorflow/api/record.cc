#include "camshaft/tf/record.h"

#include <cerrno>
#include <utility>

#include "base/format.h"
#include "frontend/tensorflow/encoding.h"

namespace camshaft::tf {
namespace {

constexpr size_t kChecksumSize = sizeof(uint32_t);
constexpr size_t kHeaderSize = sizeof(uint64_t) + kChecksumSize;

[[noreturn]] void fail_to_write(const std::filesystem::path& path) {
  fail(Code::kUnavailable, "cannot write '{}': {}", path.string(), std::strerror(errno));
}

}  // namespace

std::string encode_record(Bytes data) {
  std::string bytes;
  append_fixed<uint64_t>(bytes, data.size());
  append_fixed(bytes, mask_crc(crc32c(as_bytes(bytes))));
  bytes += as_text(data);
  append_fixed(bytes, mask_crc(crc32c(data)));
  return bytes;
}

RecordWriter::RecordWriter(const std::filesystem::path& path)
    : path_(path), file_(std::fopen(path.c_str(), "wbe"), std::fclose) {
  if (!file_) fail_to_write(path_);
}

void RecordWriter::write(Bytes data) {
  if (!file_) fail(Code::kFailedPrecondition, "'{}' is closed", path_.string());
  const std::string bytes = encode_record(data);
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) fail_to_write(path_);
}

void RecordWriter::close() {
  if (file_ && std::fclose(file_.release()) != 0) fail_to_write(path_);
}

RecordReader::RecordReader(const std::filesystem::path& path) : file_(Blob::map(path)) {}

std::optional<size_t> RecordReader::next_size() const {
  const Bytes rest = file_->bytes().subspan(offset_);
  if (rest.empty()) return std::nullopt;
  file_->require_unchanged();
  if (rest.size() >= kHeaderSize + kChecksumSize) {
    ByteCursor header(rest);
    const auto size = header.fixed<uint64_t>();
    if (header.fixed<uint32_t>() != mask_crc(crc32c(rest.first(sizeof(size))))) {
      reject("'{}' is damaged or no TFRecord file: the length at byte {} fails its checksum", file_->path().string(),
             offset_);
    }
    if (size <= rest.size() - kHeaderSize - kChecksumSize) return size;
  }
  reject("'{}' ends within the record at byte {}", file_->path().string(), offset_);
}

Bytes RecordReader::take(size_t size) {
  const size_t start = std::exchange(offset_, offset_ + kHeaderSize + size + kChecksumSize);
  ByteCursor record(file_->bytes().subspan(start + kHeaderSize));
  const Bytes data = record.take(size);
  if (record.fixed<uint32_t>() != mask_crc(crc32c(data))) {
    fail(Code::kDataLoss, "the record at byte {} of '{}' fails its checksum", start, file_->path().string());
  }
  return data;
}

std::optional<std::string> RecordReader::next() {
  const std::optional<size_t> size = next_size();
  return size ? std::optional(std::string(as_text(take(*size)))) : std::nullopt;
}

std::optional<size_t> RecordReader::next(std::span<std::byte> buffer) {
  const std::optional<size_t> size = next_size();
  if (size > buffer.size())
    fail(Code::kOutOfRange, "size of the buffer: expected at least {}, got {}", *size, buffer.size());
  if (size) std::ranges::copy(take(*size), buffer.begin());
  return size;
}

}  // namespace camshaft::tf
