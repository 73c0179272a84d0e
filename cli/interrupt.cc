#include "interrupt.h"

#include <array>
#include <csignal>

#include "base/file.h"
#include "base/format.h"

namespace camshaft::cli {
namespace {

volatile std::sig_atomic_t deferred_signal = 0;

/// While it lives, the signal is only noted. It is raised again at the end.
class SignalDeferral {
 public:
  explicit SignalDeferral(int signal)
      : signal_(signal), previous_(std::signal(signal, [](int received) { deferred_signal = received; })) {
    if (previous_ == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  SignalDeferral(const SignalDeferral&) = delete;
  SignalDeferral& operator=(const SignalDeferral&) = delete;
  ~SignalDeferral() {
    std::signal(signal_, previous_);
    if (deferred_signal == signal_) std::raise(signal_);
  }

 private:
  int signal_;
  void (*previous_)(int);
};

}  // namespace

void stop_if_interrupted() {
  if (deferred_signal != 0) fail(Code::kCancelled, "interrupted");
}

void write_interruptibly(const std::function<void()>& write) {
  const std::array deferrals = {SignalDeferral(SIGINT), SignalDeferral(SIGTERM), SignalDeferral(SIGHUP)};
  write();
}

void write_file(const std::string& path, const std::string& contents) {
  write_interruptibly([&] { write_file_atomically(path, [&](const ByteSink& sink) { sink(as_bytes(contents)); }); });
}

}  // namespace camshaft::cli
