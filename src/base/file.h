#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace camshaft {

using Bytes = std::span<const std::byte>;

inline Bytes as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

/// Read-only bytes that tensors may point into: a mapped file, or a private copy of a caller's buffer.
class Blob {
 public:
  static std::shared_ptr<const Blob> map(const std::filesystem::path& path);
  static std::shared_ptr<const Blob> copy(Bytes bytes);
  Blob() = default;
  Blob(const Blob&) = delete;
  Blob& operator=(const Blob&) = delete;
  ~Blob();

  Bytes bytes() const { return bytes_; }
  /// Empty for a copy.
  const std::filesystem::path& path() const { return path_; }
  bool is_mapped() const { return descriptor_ >= 0; }
  bool contains(const void* address) const;
  /// Lets go of the pages of a mapped range. Reading it again reads the file again.
  void release_pages(Bytes range) const;
  /// Throws if the file was overwritten since it was mapped: its pages would then be wrong, or gone.
  void require_unchanged() const;

 private:
  Bytes bytes_;
  std::filesystem::path path_;
  std::shared_ptr<void> memory_;
  int descriptor_ = -1;
  struct stat status_ = {};
};

using ByteSink = std::function<void(Bytes)>;

/// Writes under a temporary name and renames, so that a failure leaves the old file whole.
void write_file_atomically(const std::filesystem::path& path, const std::function<void(const ByteSink&)>& write);

}  // namespace camshaft
