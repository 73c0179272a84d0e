// What `bench` and `profile` share.
#pragma once

#include <chrono>

#include "camshaft/session.h"
#include "commands.h"

namespace camshaft::cli {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// A model that is ready to be timed.
struct Workload {
  /// Its inputs and bound outputs lie on the device, and it has run.
  Context context;
  /// The type and shape of each input, by name.
  std::map<std::string, std::string> inputs;
  double build_seconds = 0;
};

Workload prepare_workload(const Arguments& arguments);

/// Puts `inputs` on the engine's device, runs once, and binds the outputs so that later runs allocate nothing.
Context warm_context(const Engine& engine, const NamedData& inputs);

/// The seconds of each run, ascending, after a warm-up. It takes about `seconds`, unless `runs` is given.
std::vector<double> measure(Context& context, double seconds, std::optional<int> runs = std::nullopt);

/// The nearest rank in ascending values.
double percentile(const std::vector<double>& sorted, double percent);

}  // namespace camshaft::cli
