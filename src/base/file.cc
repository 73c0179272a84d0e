#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <random>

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

void require_regular_file(const struct stat& status, const std::filesystem::path& path) {
  if (S_ISREG(status.st_mode)) return;
  reject("'{}': expected a file, got a {}", path.string(), S_ISDIR(status.st_mode) ? "folder" : "pipe or device");
}

/// A file that will take the place of another. Until then it has no name, so even a killed process leaves nothing.
class Replacement {
 public:
  explicit Replacement(const std::filesystem::path& path) : path_(path) {
    struct stat old = {};
    const bool exists = stat(path.c_str(), &old) == 0;
    if (exists) require_regular_file(old, path);
    const mode_t mode = exists ? old.st_mode & ACCESSPERMS : DEFFILEMODE;
    // Some file systems, NFS among them, have no nameless files. Naming one takes /proc.
    if (access(kDescriptors, X_OK) == 0)
      descriptor_ = open((path.parent_path() / ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
    has_name_ = descriptor_ < 0;
    if (has_name_) descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    require(descriptor_ >= 0);
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    close(descriptor_);
    if (has_name_) unlink(temporary_.c_str());
  }

  void append(Bytes bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      require(written >= 0 || errno == EINTR);
      if (written > 0) bytes = bytes.subspan(written);
    }
  }

  void commit() {
    require(fsync(descriptor_) == 0);
    if (!has_name_) {
      const std::string link = format("{}/{}", kDescriptors, descriptor_);
      require(linkat(AT_FDCWD, link.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0);
      has_name_ = true;
    }
    require(rename(temporary_.c_str(), path_.c_str()) == 0);
    has_name_ = false;
  }

 private:
  static constexpr const char* kDescriptors = "/proc/self/fd";

  /// Processes in separate containers may have one id, so the name is drawn at random.
  static std::string unique_name() {
    std::random_device random;
    return format("camshaft-{:08x}{:08x}.partial", random(), random());
  }

  void require(bool has_succeeded) const {
    if (!has_succeeded) fail_from_errno("write", path_);
  }

  std::filesystem::path path_;
  std::filesystem::path temporary_ = path_.parent_path() / unique_name();
  int descriptor_ = -1;
  bool has_name_ = false;
};

}  // namespace

std::shared_ptr<const Blob> Blob::map(const std::filesystem::path& path) {
  auto blob = std::make_shared<Blob>();
  blob->path_ = path;
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  blob->descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (blob->descriptor_ < 0 || fstat(blob->descriptor_, &blob->status_) != 0) fail_from_errno("open", path);
  require_regular_file(blob->status_, path);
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
  Replacement file(path);
  write([&](Bytes bytes) { file.append(bytes); });
  file.commit();
}

}  // namespace camshaft
