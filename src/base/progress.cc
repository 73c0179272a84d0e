#include "base/progress.h"

#include <ctime>
#include <utility>

namespace camshaft {
namespace {

constexpr std::chrono::milliseconds kInterval(100);

thread_local ProgressScope* innermost_scope = nullptr;

/// Precise to a few milliseconds, and several times cheaper than steady_clock.
std::chrono::nanoseconds coarse_time() {
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

ProgressScope::ProgressScope(void (*listen)(const Progress&))
    : listen_(listen), outer_(std::exchange(innermost_scope, this)) {}

ProgressScope::~ProgressScope() { innermost_scope = outer_; }

void report_progress(const Progress& progress) {
  ProgressScope* scope = innermost_scope;
  if (scope == nullptr) return;
  const std::chrono::nanoseconds now = coarse_time();
  if (now < scope->due_) return;
  const bool is_first = scope->due_.count() == 0;
  scope->due_ = now + kInterval;
  if (!is_first) scope->listen_(progress);
}

}  // namespace camshaft
