#pragma once

#include <memory>

#include "backend/allocate.h"
#include "backend/backend.h"
#include "camshaft/engine.h"

namespace camshaft {

/// Memory for the tensors that outlive a segment. A block comes back when its last tensor goes, on any thread, and
/// idle blocks never add up to much more than was once in use.
class BufferPool {
 public:
  BufferPool(Queue& queue, Device device, bool reuses);
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  /// Later blocks come from there, and idle ones are let go.
  void use_allocator(Allocate allocate);
  Tensor allocate(DType dtype, Sizes shape);
  MemoryStatistics statistics() const;

 private:
  struct Shelf;

  Queue& queue_;
  Device device_;
  Allocate allocate_;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace camshaft
