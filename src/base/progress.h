// Long work says where it is, so that a terminal can show that and Ctrl-C can stop it.
#pragma once

#include <chrono>
#include <cstddef>
#include <string_view>

namespace camshaft {

struct Progress {
  std::string_view stage;
  size_t done = 0;
  /// 0 when it is not known.
  size_t total = 0;
};

/// While it lives, `listen` hears of this thread's progress about ten times a second. It may throw to stop the work.
class ProgressScope {
 public:
  explicit ProgressScope(void (*listen)(const Progress&));
  ProgressScope(const ProgressScope&) = delete;
  ProgressScope& operator=(const ProgressScope&) = delete;
  ~ProgressScope();

 private:
  friend void report_progress(const Progress& progress);

  void (*listen_)(const Progress&);
  ProgressScope* outer_;
  /// When to call the listener next; zero before the first report.
  std::chrono::nanoseconds due_{};
};

/// Cheap enough to call for every node. The caller must be ready for any exception.
void report_progress(const Progress& progress);

}  // namespace camshaft
