#pragma once

#include <array>
#include <list>
#include <map>

#include "backend/cuda/launcher.h"
#include "backend/cuda/runtime.h"
#include "backend/cuda/target.h"
#include "backend/gpu.h"

namespace camshaft::cuda {

/// As `Faults` in device/prelude.cuh writes it.
struct FaultRecord {
  int64_t is_set;
  const Origin* origin;
  int64_t index;
  int64_t size;
};

/// Moves data between pageable host memory and the device through two pinned buffers: one fills while the other drains.
class Staging {
 public:
  void to_device(std::byte* target, const std::byte* source, size_t bytes, cudaStream_t stream);
  void to_host(std::byte* target, const std::byte* source, size_t bytes, cudaStream_t stream);

 private:
  /// Room that no copy in flight uses.
  std::byte* reserve(size_t bytes, cudaStream_t stream);

  std::shared_ptr<void> memory_;
  std::array<OwnedEvent, 2> drained_;
  int half_ = 0;
  size_t used_ = 0;
};

class CudaQueue final : public GpuQueue {
 public:
  CudaQueue(const Target& target, int counter_count, Allocate allocator);
  ~CudaQueue() override;

  void use_stream(std::optional<Stream> stream) override;
  std::shared_ptr<void> allocate(size_t bytes) override { return allocate_(bytes); }
  void copy(void* target, Device target_device, const void* source, Device source_device, size_t bytes) override;
  void launch(const Launch& launch) override;
  void synchronize() override;
  std::vector<double> time(int count, const std::function<void(int)>& enqueue) override;
  void mark_time(size_t mark) override;
  double seconds_between(size_t earlier, size_t later) override;
  void signal(void* event) override;
  Device locate(const void* address) const override;
  void replay_graphs(bool replays) override { replays_graphs_ = replays; }
  Allocate outlasting_work(Allocate allocator) const override;
  size_t free_bytes() const override;
  void use_auxiliary_streams(int count, std::span<const Stream> given) override;
  void keep_in_cache(void* address, size_t bytes) override;
  void trace(std::function<const char*(const Kernel&)> name_of) override { launcher_.trace(std::move(name_of)); }
  void clear(void* target, size_t bytes) override;
  void lend_stream(const std::function<void(Stream)>& enqueue) override;

  // For kernels.
  cudaStream_t launch_stream() const { return launcher_.current().value_or(stream_); }
  /// Kernels start before their predecessors end (programmatic dependent launch).
  bool overlaps_kernels() const { return overlaps_kernels_; }
  const cudaAccessPolicyWindow& cached_window() const { return cached_window_; }
  uint32_t* counters() const { return static_cast<uint32_t*>(counters_.get()); }
  FaultRecord* fault_record() const { return static_cast<FaultRecord*>(fault_record_.get()); }

 private:
  using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;
  struct CachedGraph {
    Fingerprint key;
    /// Null until the same run comes a second time.
    Executable executable;
  };

  Frame frame_of(const Launch& launch);
  cudaGraphExec_t find_graph(const Launch& launch);
  Executable capture(const Launch& launch);
  void forget_graphs();
  /// Called after work is added to a caller's stream, which may be gone by the time that other work must follow it.
  void mark_progress();

  int device_;
  Allocate allocate_;
  bool overlaps_kernels_;
  Launcher launcher_;
  bool replays_graphs_ = true;
  cudaAccessPolicyWindow cached_window_ = {};
  OwnedStream own_stream_;
  OwnedStream capture_stream_;
  std::shared_ptr<CUevent_st> progress_;
  cudaStream_t stream_ = nullptr;
  std::shared_ptr<void> counters_;
  std::shared_ptr<void> fault_record_;
  Staging staging_;
  std::vector<OwnedEvent> marks_;
  /// The most recently used comes first.
  std::list<CachedGraph> graphs_;
  std::map<Fingerprint, std::list<CachedGraph>::iterator> graph_positions_;
};

inline const CudaQueue& queue_of(const Frame& frame) { return static_cast<const CudaQueue&>(*frame.queue); }

}  // namespace camshaft::cuda
