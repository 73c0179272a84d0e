// TFRecord files: a series of byte strings, each with its length and checksums.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace camshaft {
class Blob;
}

namespace camshaft::tf {

/// The bytes that stand for one record in a file.
std::string encode_record(std::span<const std::byte> data);

class RecordWriter {
 public:
  /// Starts the file anew.
  explicit RecordWriter(const std::filesystem::path& path);

  void write(std::span<const std::byte> data);
  /// The destructor closes the file too, but cannot report a failure.
  void close();

 private:
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

/// Each method gives nothing at the end of the file. The code of an Error tells what happened:
///   kDataLoss         the record's data is damaged; the next call goes on after it
///   kInvalidArgument  a length is damaged or the file ends within a record; nothing more can be read
///   kOutOfRange       the buffer is smaller than `next_size()`; the record stays unread
/// and any other that the file cannot be read.
class RecordReader {
 public:
  explicit RecordReader(const std::filesystem::path& path);

  std::optional<size_t> next_size() const;
  std::optional<std::string> next();
  /// Gives the record's size.
  std::optional<size_t> next(std::span<std::byte> buffer);

 private:
  std::span<const std::byte> take(size_t size);

  std::shared_ptr<const Blob> file_;
  size_t offset_ = 0;
};

}  // namespace camshaft::tf
