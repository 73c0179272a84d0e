#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "base/cpu_quota.h"
#include "base/format.h"
#include "base/idle_fetch.h"
#include "base/memory.h"

namespace camshaft {
namespace {

constexpr int kMaxThreads = 1024;
// Longer than the serial gaps within a run, and short enough that an idle session costs nothing.
constexpr auto kSpinTime = std::chrono::microseconds(500);
constexpr int kSpinsPerLook = 256;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// What is left to fetch. A prefetch is harmless even if the memory has been freed since.
thread_local std::span<const std::byte> idle_fetch;

/// False if nothing is left.
bool fetch_a_little(std::span<const std::byte>& memory) {
  constexpr size_t kBytes = 4 * kAlignment;
  if (memory.size() < kBytes) return false;
  for (size_t line = 0; line < kBytes; line += kAlignment) __builtin_prefetch(&memory[line], 0, 2);
  memory = memory.subspan(kBytes);
  return true;
}

/// How many forks lie between the first process and this one.
int fork_generation() {
  static std::atomic<int> generation;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation.load(std::memory_order_relaxed);
}

}  // namespace

int available_cores() {
  cpu_set_t mask;
  const int allowed = sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask) : 1;
  return static_cast<int>(std::min<int64_t>(allowed, cpu_quota().value_or(kMaxThreads)));
}

/// A cache line can take 200 ns to reach another core, so a job is handed over and reported done in one line per
/// thread.
class ThreadPool::Team {
 public:
  explicit Team(int size) : shares_(size) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  ~Team() {
    is_stopping_ = true;
    for (Share& share : shares_) ++share.job;
    wake_sleepers();
    for (std::thread& worker : workers_) worker.join();
  }

  bool belongs_to_this_process() const { return generation_ == fork_generation(); }

  /// False if another caller has the team.
  bool try_run(int64_t count, const void* body, Call call) {
    if (is_taken_.test_and_set(std::memory_order_acquire)) return false;
    const auto size = static_cast<int>(shares_.size());
    for (int thread = static_cast<int>(workers_.size()) + 1; thread < size; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
    post(count, body, call);
    wake_sleepers();
    for (int thread = 0; thread < size; ++thread) count -= work_on(shares_[thread], 0, thread == 0);
    owed_ += count;
    for (int spins = 1; finished_by_workers() != owed_; ++spins) {
      spins % (16 * kSpinsPerLook) == 0 ? std::this_thread::yield() : relax();
    }
    const std::exception_ptr error = std::exchange(error_, nullptr);
    is_taken_.clear(std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  static constexpr int64_t kMaxClaims = 1 << 30;

  /// One thread's part of a job. The owner takes tasks from the front and helpers from the back. A claim is all that
  /// ties a worker to a job, so the caller never waits for one that is asleep or descheduled.
  struct alignas(kAlignment) Share {
    /// The unclaimed batches of tasks.
    std::atomic<uint64_t> range;
    /// Changes with each job.
    std::atomic<uint32_t> job;
    /// Whether any share has more than one task, so that others may need help.
    std::atomic<bool> invites_help;
    std::atomic<const void*> body;
    // Only the holder of a claim reads these.
    Call call = nullptr;
    int64_t count = 0;
    int64_t batch = 1;
    /// The tasks that the owner has done in all jobs, for a worker.
    std::atomic<int64_t> finished;
  };

  static uint64_t pack(int64_t begin, int64_t end) { return static_cast<uint64_t>(begin << 32 | end); }

  static int64_t claim(Share& share, bool from_front) {
    uint64_t range = share.range.load(std::memory_order_relaxed);
    while (true) {
      const auto begin = static_cast<int64_t>(range >> 32);
      const auto end = static_cast<int64_t>(range & 0xffffffff);
      if (begin >= end) return -1;
      const uint64_t rest = from_front ? pack(begin + 1, end) : pack(begin, end - 1);
      if (share.range.compare_exchange_weak(range, rest, std::memory_order_acquire))
        return from_front ? begin : end - 1;
    }
  }

  void post(int64_t count, const void* body, Call call) {
    const int64_t size = std::ssize(shares_);
    const auto batch = divide_up<int64_t>(count, kMaxClaims);
    const int64_t claims = divide_up(count, batch);
    ++jobs_;
    for (int64_t thread = size; thread-- > 0;) {
      Share& share = shares_[thread];
      const uint64_t range = pack(claims * thread / size, claims * (thread + 1) / size);
      share.invites_help.store(claims > size, std::memory_order_relaxed);
      share.body.store(body, std::memory_order_relaxed);
      share.call = call;
      share.count = count;
      share.batch = batch;
      share.range.store(range, std::memory_order_release);
      share.job.store(jobs_, std::memory_order_release);
    }
  }

  void wake_sleepers() {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (!has_sleepers_.load() || !has_sleepers_.exchange(false)) return;
    ++alarm_;
    alarm_.notify_all();
  }

  int64_t finished_by_workers() const {
    int64_t finished = 0;
    for (size_t thread = 1; thread < shares_.size(); ++thread)
      finished += shares_[thread].finished.load(std::memory_order_acquire);
    return finished;
  }

  /// Returns how many tasks it did.
  int64_t work_on(Share& share, int thread, bool is_owner) {
    int64_t finished = 0;
    for (int64_t claimed = 0; (claimed = claim(share, is_owner)) >= 0;) {
      const int64_t begin = claimed * share.batch;
      const int64_t end = std::min(share.count, begin + share.batch);
      const Call call = share.call;
      const void* body = share.body.load(std::memory_order_relaxed);
      finished += end - begin;
      try {
        for (int64_t task = begin; task < end; ++task) call(body, task, thread);
      } catch (...) {
        const std::scoped_lock lock(error_mutex_);
        error_ = std::current_exception();
      }
    }
    return finished;
  }

  void serve(int thread) {
    Share& own = shares_[thread];
    int64_t finished = 0;
    while (true) {
      const uint32_t seen = own.job.load();
      if (is_stopping_) return;
      // What the body refers to lies around it on the caller's stack, and can travel while the first task is claimed.
      const auto body = reinterpret_cast<uintptr_t>(own.body.load(std::memory_order_relaxed));
      for (uintptr_t line = 0; line < 4; ++line) __builtin_prefetch(reinterpret_cast<void*>(body + line * kAlignment));
      const size_t turns = own.invites_help.load(std::memory_order_relaxed) ? shares_.size() : 1;
      for (size_t turn = 0; turn < turns; ++turn) {
        const int64_t done = work_on(shares_[(thread + turn) % shares_.size()], thread, turn == 0);
        if (done > 0) own.finished.store(finished += done, std::memory_order_release);
      }
      await_job(own, seen);
    }
  }

  void await_job(const Share& own, uint32_t seen) {
    std::chrono::steady_clock::time_point deadline;
    std::span<const std::byte> wanted = std::exchange(idle_fetch, {});
    while (own.job.load(std::memory_order_relaxed) == seen && fetch_a_little(wanted)) continue;
    for (int spins = 1; own.job.load(std::memory_order_relaxed) == seen; ++spins) {
      relax();
      if (spins % kSpinsPerLook != 0) continue;
      const auto now = std::chrono::steady_clock::now();
      if (spins == kSpinsPerLook) deadline = now + kSpinTime;
      if (now < deadline) continue;
      const uint32_t alarm = alarm_.load();
      has_sleepers_ = true;
      if (own.job.load() == seen) alarm_.wait(alarm);
    }
  }

  // Seldom written, so every core keeps a copy.
  alignas(kAlignment) std::atomic<uint32_t> alarm_;
  std::atomic<bool> has_sleepers_;
  std::atomic<bool> is_stopping_;
  std::vector<Share> shares_;
  int generation_ = fork_generation();

  // The caller's.
  alignas(kAlignment) std::atomic_flag is_taken_;
  uint32_t jobs_ = 0;
  /// The tasks of all jobs that were left to workers.
  int64_t owed_ = 0;
  std::vector<std::thread> workers_;
  std::mutex error_mutex_;
  std::exception_ptr error_;
};

ThreadPool::ThreadPool(int threads) : size_(threads == 0 ? available_cores() : threads) {
  if (size_ < 1 || size_ > kMaxThreads) reject("threads: expected 0 to {}, got {}", kMaxThreads, threads);
  team_ = std::make_unique<Team>(size_);
}

ThreadPool::~ThreadPool() {
  // The workers of a parent process do not exist here, so they cannot be joined.
  if (!team_->belongs_to_this_process()) std::ignore = team_.release();
}

std::shared_ptr<ThreadPool> ThreadPool::shared(int threads) {
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<ThreadPool>> pools;
  if (threads == 0) threads = available_cores();
  const std::scoped_lock lock(mutex);
  std::shared_ptr<ThreadPool> pool = pools[threads].lock();
  if (!pool) pools[threads] = pool = std::make_shared<ThreadPool>(threads);
  return pool;
}

void fetch_when_idle(const void* data, int64_t bytes) {
  idle_fetch = {static_cast<const std::byte*>(data), static_cast<size_t>(bytes)};
}

void ThreadPool::run(int64_t count, const void* body, Call call) {
  if (size_ > 1 && count > 1) {
    if (!team_->belongs_to_this_process()) std::ignore = std::exchange(team_, std::make_unique<Team>(size_)).release();
    if (team_->try_run(count, body, call)) return;
  }
  for (int64_t task = 0; task < count; ++task) call(body, task, 0);
}

}  // namespace camshaft
