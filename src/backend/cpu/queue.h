#pragma once

#include <chrono>
#include <cstddef>
#include <memory>

#include "backend/backend.h"
#include "base/memory.h"

namespace camshaft::cpu {

/// Aligned working memory for each thread of one kernel's run.
struct Scratch {
  std::byte* data = nullptr;
  size_t bytes_per_thread = 0;

  template <class T = float>
  T* of(int thread) const {
    return reinterpret_cast<T*>(data + thread * bytes_per_thread);
  }
};

/// Runs kernels at once, on the calling thread and its pool. A kernel reports an error by throwing it.
class CpuQueue final : public Queue {
 public:
  explicit CpuQueue(std::shared_ptr<ThreadPool> pool) : pool_(std::move(pool)) {}

  ThreadPool& pool() const { return *pool_; }
  /// All kernels share it, so it stays in cache. It grows only in a first run, and is valid until the next call.
  Scratch scratch(size_t bytes_per_thread) {
    if (bytes_per_thread > scratch_.bytes_per_thread) grow_scratch(bytes_per_thread);
    return scratch_;
  }

  void use_stream(std::optional<Stream>) override {}
  std::shared_ptr<void> allocate(size_t bytes) override { return allocate_host(bytes); }
  void copy(void* target, Device target_device, const void* source, Device source_device, size_t bytes) override;
  void launch(const Launch& launch) override;
  void synchronize() override {}
  std::vector<double> time(int count, const std::function<void(int)>& enqueue) override;
  void mark_time(size_t mark) override;
  double seconds_between(size_t earlier, size_t later) override;
  void signal(void* event) override;
  Device locate(const void* /*address*/) const override { return Device::cpu(); }

 private:
  void grow_scratch(size_t bytes_per_thread);

  std::shared_ptr<ThreadPool> pool_;
  std::shared_ptr<void> scratch_memory_;
  Scratch scratch_;
  std::vector<std::chrono::steady_clock::time_point> marks_;
};

inline CpuQueue& queue_of(const Frame& frame) { return static_cast<CpuQueue&>(*frame.queue); }
inline ThreadPool& pool_of(const Frame& frame) { return queue_of(frame).pool(); }

}  // namespace camshaft::cpu
