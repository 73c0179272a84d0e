// What the back end of a GPU offers beyond backend.h, for callers who manage the device themselves.
#pragma once

#include <optional>

#include "backend/allocate.h"
#include "backend/backend.h"

namespace camshaft {

class GpuQueue : public Queue {
 public:
  /// Whether a launch that comes again is replayed as a graph. It is by default.
  virtual void replay_graphs(bool replays) = 0;
  /// Independent kernels go to `count` further streams: those `given`, then the queue's own. At first there are none.
  virtual void use_auxiliary_streams(int count, std::span<const Stream> given) = 0;
  /// Asks that this memory stay in the part of the L2 cache that is set aside for that, as far as the GPU can.
  virtual void keep_in_cache(void* address, size_t bytes) = 0;
  /// Each kernel is launched within an NVTX range of this name, unless that is null.
  virtual void trace(std::function<const char*(const Kernel&)> name_of) = 0;
  /// Like `allocate`, but its memory goes back only when what this queue put on callers' streams is done.
  virtual Allocate outlasting_work(Allocate allocate) const = 0;
  virtual size_t free_bytes() const = 0;
  /// Adds the writing of zeros to the queue's work.
  virtual void clear(void* target, size_t bytes) = 0;
  /// Lets another library add to the queue's work.
  virtual void lend_stream(const std::function<void(Stream)>& enqueue) = 0;
};

class GpuBackend : public Backend {
 public:
  /// Call it before compiling. Weights that would take more than `weight_budget` bytes of the device's memory stay in
  /// the host's, where kernels read them across the bus.
  virtual void use_memory(Allocate allocate, std::optional<size_t> weight_budget) = 0;
  /// The memory that the weights take, on both sides.
  virtual size_t weight_bytes() const = 0;
  /// More of what earlier back ends saved. Choices count until `compile`, and binaries until `finish`.
  virtual void recall(const TargetCache& cache) = 0;
};

/// Null on the CPU.
inline GpuQueue* as_gpu(Queue& queue) { return dynamic_cast<GpuQueue*>(&queue); }
inline GpuBackend* as_gpu(Backend& backend) { return dynamic_cast<GpuBackend*>(&backend); }

}  // namespace camshaft
