#include "runtime/buffer_pool.h"

#include <bit>
#include <map>
#include <mutex>

#include "base/memory.h"

namespace camshaft {
namespace {

// Below this, malloc is as fast as a pool and keeps the pages too.
constexpr size_t kSmallHostBytes = 16 << 10;

/// Eight sizes per doubling, so that a cache which grows a little each run mostly finds its old block.
size_t size_class(size_t bytes) {
  return round_up(std::max(bytes, kAlignment), std::max(std::bit_floor(bytes) / 8, kAlignment));
}

}  // namespace

struct BufferPool::Shelf {
  std::mutex mutex;
  std::multimap<size_t, std::shared_ptr<void>> idle;
  size_t idle_bytes = 0;
  bool reuses = true;
  MemoryStatistics statistics;

  std::shared_ptr<void> take(size_t bytes) {
    const std::scoped_lock lock(mutex);
    if (const auto found = idle.find(bytes); found != idle.end()) {
      idle_bytes -= bytes;
      ++statistics.reuses;
      return idle.extract(found).mapped();
    }
    // Sizes have moved on, so the smallest idle blocks are the least likely to be wanted again.
    while (idle_bytes > 2 * statistics.peak_bytes) idle_bytes -= idle.extract(idle.begin()).key();
    ++statistics.allocations;
    return nullptr;
  }

  void lend(size_t bytes) {
    const std::scoped_lock lock(mutex);
    statistics.current_bytes += bytes;
    statistics.peak_bytes = std::max(statistics.peak_bytes, statistics.current_bytes);
  }

  void put_back(size_t bytes, std::shared_ptr<void> block) {
    const std::scoped_lock lock(mutex);
    statistics.current_bytes -= bytes;
    if (!reuses) return;
    idle_bytes += bytes;
    idle.emplace(bytes, std::move(block));
  }
};

BufferPool::BufferPool(Queue& queue, Device device, bool reuses)
    : queue_(queue), device_(device), shelf_(std::make_shared<Shelf>()) {
  shelf_->reuses = reuses;
}

BufferPool::~BufferPool() {
  const std::scoped_lock lock(shelf_->mutex);
  shelf_->reuses = false;
  shelf_->idle.clear();
}

void BufferPool::use_allocator(Allocate allocate) {
  allocate_ = std::move(allocate);
  const std::scoped_lock lock(shelf_->mutex);
  shelf_->idle.clear();
  shelf_->idle_bytes = 0;
}

Tensor BufferPool::allocate(DType dtype, Sizes shape) {
  const size_t needed = element_count(shape) * element_size(dtype);
  if (device_.is_cpu() && !allocate_ && needed < kSmallHostBytes) return Tensor::uninitialized(dtype, std::move(shape));
  const size_t bytes = size_class(needed);
  std::shared_ptr<void> block = shelf_->take(bytes);
  if (!block) block = allocate_ ? allocate_(bytes) : queue_.allocate(bytes);
  shelf_->lend(bytes);
  void* address = block.get();
  const std::shared_ptr<void> loan(address, [shelf = shelf_, bytes, block = std::move(block)](void*) mutable {
    shelf->put_back(bytes, std::move(block));
  });
  return Tensor::borrow(dtype, std::move(shape), address, device_, loan);
}

MemoryStatistics BufferPool::statistics() const {
  const std::scoped_lock lock(shelf_->mutex);
  return shelf_->statistics;
}

}  // namespace camshaft
