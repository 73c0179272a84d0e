#include "session/network/device_memory.h"

#include <algorithm>

#include "base/memory.h"
#include "compiler/stages.h"
#include "runtime/transfers.h"

namespace camshaft::network {
namespace {

void* request(const DeviceAllocator& allocator, size_t bytes, size_t alignment) {
  void* address = allocator.allocate(bytes, alignment);
  if (address == nullptr) fail(Code::kResourceExhausted, "the allocator gave no memory for {} bytes", bytes);
  return address;
}

/// Host memory seldom comes aligned as kernels want it, so there is room to align it here.
std::shared_ptr<void> allocate_on_host(const DeviceAllocator& allocator, size_t bytes) {
  size_t room = bytes + kAlignment;
  const std::shared_ptr<void> block(request(allocator, room, 1), allocator.release);
  void* start = block.get();
  return {block, std::align(kAlignment, bytes, start, room)};
}

std::shared_ptr<void> allocate_on_gpu(const DeviceAllocator& allocator, Device device, size_t bytes) {
  std::shared_ptr<void> block(request(allocator, std::max<size_t>(bytes, 1), kGpuAlignment), allocator.release);
  if (reinterpret_cast<uintptr_t>(block.get()) % kGpuAlignment != 0)
    reject("the allocator's memory is not aligned to {} bytes", kGpuAlignment);
  synchronize(device);
  with_gpu(device, [&](const GpuQueue& queue) {
    if (const Device location = queue.locate(block.get()); location != device)
      reject("the allocator's memory: expected it on {}, got it on {}", to_string(device), to_string(location));
  });
  return block;
}

}  // namespace

Allocate checked_allocator(const DeviceAllocator& allocator, Device device) {
  if (!allocator.allocate && !allocator.release) return nullptr;
  if (!allocator.allocate || !allocator.release) reject("an allocator needs functions both to allocate and to release");
  if (device.is_cpu()) return std::bind_front(allocate_on_host, allocator);
  return std::bind_front(allocate_on_gpu, allocator, device);
}

void place_program(Program& program, const Allocate& allocate, std::optional<size_t> weight_budget,
                   const TargetCache& cache) {
  if (GpuBackend* gpu = as_gpu(*program.backend)) {
    gpu->use_memory(allocate, weight_budget);
    gpu->recall(cache);
  }
  choose_kernels(program);
}

}  // namespace camshaft::network
