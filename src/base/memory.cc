#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

#include "base/format.h"

namespace camshaft {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kPage = size_t{64} << 10;  // A multiple of every page size that Linux uses.

std::shared_ptr<void> map_huge_pages(size_t bytes) {
  // Only whole huge pages are advised, so that the last one does not round the memory in use up.
  const size_t length = round_up(bytes, kPage) + kHugePage;
  void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  void* aligned = static_cast<std::byte*>(mapping) + (round_up(address, kHugePage) - address);
  madvise(aligned, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {aligned, [mapping, length](void*) { munmap(mapping, length); }};
}

std::shared_ptr<void> allocate_small(size_t bytes) {
  // malloc with room to align is several times faster than aligned_alloc.
  void* block = std::malloc(bytes + kAlignment);
  if (block == nullptr) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(block);
  return {static_cast<std::byte*>(block) + (round_up(address, kAlignment) - address),
          [block](void*) { std::free(block); }};
}

}  // namespace

std::shared_ptr<void> allocate_host(size_t bytes) {
  static const size_t machine_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (bytes > machine_bytes) {
    fail(Code::kResourceExhausted, "{} bytes are needed, but this machine has {} bytes of memory", bytes,
         machine_bytes);
  }
  std::shared_ptr<void> memory = bytes >= kHugePage ? map_huge_pages(bytes) : allocate_small(bytes);
  if (!memory) fail(Code::kResourceExhausted, "out of memory: could not allocate {} bytes", bytes);
  return memory;
}

}  // namespace camshaft
