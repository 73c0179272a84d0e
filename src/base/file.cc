#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>

#include "base/format.h"
#include "base/memory.h"

namespace camshaft {
namespace {

[[noreturn]] void fail_from_errno(std::string_view action, const std::filesystem::path& path) {
  const int number = errno;
  Code code = Code::kUnknown;
  if (number == ENOENT || number == ENOTDIR) code = Code::kNotFound;
  if (number == EACCES || number == EPERM || number == EROFS) code = Code::kPermissionDenied;
  if (number == ENOSPC || number == EDQUOT || number == ENOMEM || number == EFBIG) code = Code::kResourceExhausted;
  fail(code, "cannot {} '{}': {}", action, path.string(), std::generic_category().message(number));
}

}  // namespace

std::shared_ptr<const Blob> Blob::map(const std::filesystem::path& path) {
  auto blob = std::make_shared<Blob>();
  blob->path_ = path;
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  blob->descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (blob->descriptor_ < 0 || fstat(blob->descriptor_, &blob->status_) != 0) fail_from_errno("open", path);
  if (!S_ISREG(blob->status_.st_mode)) {
    reject("'{}': expected a file, got a {}", path.string(),
           S_ISDIR(blob->status_.st_mode) ? "folder" : "pipe or device");
  }
  const auto size = static_cast<size_t>(blob->status_.st_size);
  if (size == 0) return blob;
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, blob->descriptor_, 0);
  if (address == MAP_FAILED) fail_from_errno("map", path);
  blob->memory_.reset(address, [size](void* mapping) { munmap(mapping, size); });
  blob->bytes_ = {static_cast<const std::byte*>(address), size};
  return blob;
}

std::shared_ptr<const Blob> Blob::copy(Bytes bytes) {
  auto blob = std::make_shared<Blob>();
  blob->memory_ = allocate_host(bytes.size());
  auto* first = static_cast<std::byte*>(blob->memory_.get());
  std::copy(bytes.begin(), bytes.end(), first);
  blob->bytes_ = {first, bytes.size()};
  return blob;
}

Blob::~Blob() {
  if (is_mapped()) close(descriptor_);
}

bool Blob::contains(const void* address) const {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(bytes_.data()) < bytes_.size();
}

void Blob::release_pages(Bytes range) const {
  if (!is_mapped() || !contains(range.data())) return;
  // A fault maps its neighbours too, as far as the huge page around it.
  constexpr size_t kReach = size_t{2} << 20;
  const auto start = static_cast<size_t>(range.data() - bytes_.data());
  const size_t first = start / kReach * kReach;
  const size_t end = std::min(round_up(start + range.size(), kReach), bytes_.size());
  madvise(const_cast<std::byte*>(bytes_.data() + first), end - first, MADV_DONTNEED);
}

void Blob::require_unchanged() const {
  if (!is_mapped()) return;
  struct stat now = {};
  if (fstat(descriptor_, &now) != 0) fail_from_errno("read", path_);
  if (now.st_size != status_.st_size || now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec) {
    fail(Code::kFailedPrecondition, "'{}' was overwritten after it was opened; open it again", path_.string());
  }
}

void write_file_atomically(const std::filesystem::path& path, const std::function<void(const ByteSink&)>& write) {
  static std::atomic<int> serial;
  const std::filesystem::path temporary = format("{}.{}-{}.partial", path.string(), getpid(), serial++);
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor < 0) fail_from_errno("write", path);
  try {
    write([&](Bytes bytes) {
      while (!bytes.empty()) {
        const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
        if (written < 0 && errno != EINTR) fail_from_errno("write", path);
        if (written > 0) bytes = bytes.subspan(written);
      }
    });
    if (fsync(descriptor) != 0 || rename(temporary.c_str(), path.c_str()) != 0) fail_from_errno("write", path);
  } catch (...) {
    close(descriptor);
    unlink(temporary.c_str());
    throw;
  }
  close(descriptor);
}

}  // namespace camshaft
