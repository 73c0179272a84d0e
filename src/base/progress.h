// Long work says where it is, so that a terminal can show that and Ctrl-C can stop it.
#pragma once

#include <chrono>
#include <cstddef>
#include <string_view>

namespace camshaft {

struct Progress {
  /// Empty for work that can be stopped but has nothing to show.
  std::string_view stage;
  size_t done = 0;
  /// 0 when it is not known.
  size_t total = 0;
};

/// While it lives, work on this thread that takes long keeps one line up to date on standard error, if that is a
/// terminal. About ten times a second it calls `check_interrupt`, which throws to stop the work.
class ProgressScope {
 public:
  explicit ProgressScope(void (*check_interrupt)());
  ProgressScope(const ProgressScope&) = delete;
  ProgressScope& operator=(const ProgressScope&) = delete;
  ~ProgressScope();

 private:
  friend void report_progress(const Progress& progress);

  void (*check_interrupt_)();
  ProgressScope* outer_;
  std::chrono::nanoseconds next_tick_{};
  int ticks_ = 0;
};

/// Cheap enough to call for every node. The caller must be ready for any exception.
void report_progress(const Progress& progress);

/// Work that is made of smaller work, as a calibration is of builds. While it lives, it is shown in place of its parts.
class EnclosingProgress {
 public:
  explicit EnclosingProgress(const Progress& progress);
  EnclosingProgress(const EnclosingProgress&) = delete;
  EnclosingProgress& operator=(const EnclosingProgress&) = delete;
  ~EnclosingProgress();

 private:
  Progress progress_;
  const Progress* outer_;
};

/// Removes the line, to make way for other text.
void clear_progress();

}  // namespace camshaft
