#pragma once

#include <cstdint>
#include <memory>

namespace camshaft {

/// Cores that this process may use, by its affinity mask and its cgroup's quota.
int available_cores();

/// Workers that spin between the steps of a run and sleep soon after it. Any thread may submit work; while the pool is
/// busy with another thread's, the work runs on the caller alone. A forked child gets new workers.
class ThreadPool {
 public:
  /// `threads` counts the caller; 0 means available_cores(). Workers start at the first parallel call.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// One pool per thread count serves the whole process, so that sessions do not spin against each other.
  static std::shared_ptr<ThreadPool> shared(int threads);

  int size() const { return size_; }

  /// Calls `body(task, thread)` for each task in [0, count), with thread in [0, size()), and rethrows what one throws.
  /// Thread t starts on the t-th share of the tasks, so data stays in one core's cache from step to step, and then
  /// helps the others. Tasks must not wait for each other.
  template <class Body>
  void parallel_for(int64_t count, const Body& body) {
    if (count == 1) return body(int64_t{0}, 0);
    run(count, &body,
        [](const void* erased, int64_t task, int thread) { (*static_cast<const Body*>(erased))(task, thread); });
  }

 private:
  using Call = void (*)(const void* body, int64_t task, int thread);
  class Team;

  void run(int64_t count, const void* body, Call call);

  int size_;
  std::unique_ptr<Team> team_;
};

}  // namespace camshaft
