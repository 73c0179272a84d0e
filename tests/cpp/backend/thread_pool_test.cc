#include "base/thread_pool.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "support/testing.h"

namespace camshaft::test {
namespace {

void expect_each_task_once(ThreadPool& pool, int jobs) {
  for (int job = 0; job < jobs; ++job) {
    std::vector<int> calls(job % 11);
    std::vector<std::atomic<bool>> is_busy(pool.size());
    pool.parallel_for(std::ssize(calls), [&](int64_t task, int thread) {
      calls[task] += is_busy.at(thread).exchange(true) ? 2 : 1;
      is_busy[thread] = false;
    });
    ASSERT_EQ(calls, std::vector<int>(calls.size(), 1));
  }
}

TEST(ThreadPool, RunsEachTaskOnceForSeveralCallers) {
  ThreadPool pool(3);
  const std::jthread other([&] { expect_each_task_once(pool, 5000); });
  expect_each_task_once(pool, 5000);
}

TEST(ThreadPool, WakesWorkersThatHaveFallenAsleep) {
  ThreadPool pool(2);
  for (int round = 0; round < 3; ++round) {
    std::atomic<bool> has_worker_run;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    pool.parallel_for(2, [&](int64_t, int thread) {
      if (thread == 1) has_worker_run = true;
      while (!has_worker_run && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    });
    EXPECT_TRUE(has_worker_run);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST(ThreadPool, RethrowsAnErrorAndGoesOn) {
  ThreadPool pool(2);
  EXPECT_EQ(error_of([&] {
              pool.parallel_for(9, [](int64_t task, int) {
                if (task == 7) reject("task {}", task);
              });
            }),
            "task 7");
  expect_each_task_once(pool, 20);
}

}  // namespace
}  // namespace camshaft::test
