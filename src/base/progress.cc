#include "base/progress.h"

#include <unistd.h>

#include <cstdio>
#include <ctime>
#include <utility>

#include "base/format.h"

namespace camshaft {
namespace {

constexpr std::chrono::milliseconds kTick(100);
/// Work that ends within these shows nothing.
constexpr int kQuietTicks = 3;
constexpr const char* kEraseLine = "\r\x1b[K";

thread_local ProgressScope* innermost_scope = nullptr;
thread_local const Progress* enclosing = nullptr;
thread_local bool is_shown = false;

/// Precise to a few milliseconds, and several times cheaper than steady_clock.
std::chrono::nanoseconds coarse_time() {
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

void show(const Progress& progress) {
  if (progress.stage.empty() || isatty(STDERR_FILENO) == 0) return;
  const std::string amount = progress.total > 0 ? format(" {}%", 100 * progress.done / progress.total) : "";
  std::fputs(format("{}{}...{}", kEraseLine, progress.stage, amount).c_str(), stderr);
  is_shown = true;
}

}  // namespace

ProgressScope::ProgressScope(void (*check_interrupt)())
    : check_interrupt_(check_interrupt), outer_(std::exchange(innermost_scope, this)) {}

ProgressScope::~ProgressScope() {
  innermost_scope = outer_;
  if (ticks_ > kQuietTicks) clear_progress();
}

void report_progress(const Progress& progress) {
  ProgressScope* scope = innermost_scope;
  if (scope == nullptr) return;
  const std::chrono::nanoseconds now = coarse_time();
  if (now < scope->next_tick_) return;
  scope->next_tick_ = now + kTick;
  if (++scope->ticks_ > 1) scope->check_interrupt_();
  if (scope->ticks_ > kQuietTicks) show(enclosing != nullptr ? *enclosing : progress);
}

EnclosingProgress::EnclosingProgress(const Progress& progress) : progress_(progress), outer_(enclosing) {
  report_progress(progress_);
  enclosing = &progress_;
}

EnclosingProgress::~EnclosingProgress() { enclosing = outer_; }

void clear_progress() {
  if (std::exchange(is_shown, false)) std::fputs(kEraseLine, stderr);
}

}  // namespace camshaft
