#include "base/thread_pool.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <fstream>
#include <map>
#include <thread>

#include "base/cpu_quota.h"
#include "base/format.h"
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

TEST(CpuQuota, IsTheTightestOfItsGroups) {
  struct Case {
    std::string_view membership;
    std::map<std::string, std::string> files;
    std::optional<int64_t> cores;
  };
  const Case cases[] = {
      {"", {}, std::nullopt},
      {"0::/\n", {{"cpu.max", "max 100000"}}, std::nullopt},
      {"0::/\n", {{"cpu.max", "100000 100000"}}, 1},
      {"0::/\n", {{"cpu.max", "20000 100000"}}, 1},
      {"0::/a/b:c\n", {{"a/cpu.max", "250000 100000"}, {"a/b:c/cpu.max", "400000 100000"}, {"d/cpu.max", "1 1"}}, 2},
      {"4:cpu,cpuacct:/\n", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}, std::nullopt},
      {"4:cpu,cpuacct:/outside\n", {{"cpu/cpu.cfs_quota_us", "300000"}, {"cpu/cpu.cfs_period_us", "100000"}}, 3},
      {"3:cpuset:/\n1:cpu:/a\n0::/\n", {{"cpu/a/cpu.cfs_quota_us", "5000"}, {"cpu/a/cpu.cfs_period_us", "5000"}}, 1},
  };
  const std::filesystem::path root = std::filesystem::temp_directory_path() / format("camshaft-quota-{}", getpid());
  const auto write = [](const std::filesystem::path& path, std::string_view text) {
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  };
  for (const Case& c : cases) {
    write(root / "proc/self/cgroup", c.membership);
    for (const auto& [name, text] : c.files) write(root / "sys/fs/cgroup" / name, text);
    EXPECT_EQ(cpu_quota(root), c.cores) << c.membership;
    std::filesystem::remove_all(root);
  }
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
