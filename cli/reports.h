// What the commands find out, and the forms other than plain text that it takes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "camshaft/engine.h"

namespace camshaft::cli {

struct BenchReport {
  std::string model;
  std::string device;
  std::map<std::string, std::string> inputs;
  /// Seconds, by the name of the percentile.
  std::vector<std::pair<std::string, double>> latency;
  size_t runs = 0;
  double runs_per_second = 0;
  double build_seconds = 0;
  size_t kernels = 0;
  size_t host_steps = 0;
  size_t weight_bytes = 0;
  size_t scratch_bytes = 0;
  size_t peak_resident_bytes = 0;
};

struct InspectReport {
  std::map<std::string, std::string> metadata;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::map<std::string, int64_t> operators;
  std::vector<std::string> unsupported_operators;
  /// Why there are no steps to show.
  std::optional<std::string> not_compiled;
  std::vector<StepInfo> steps;
  size_t weight_bytes = 0;
  /// Known when the inputs' sizes are.
  std::optional<size_t> scratch_bytes;
};

/// The most that the device was seen to do in a second.
struct Roofline {
  double operations = 0;
  double bytes = 0;
};

/// All that one step did in a run, in which a loop may have repeated it.
struct StepProfile {
  StepInfo info;
  int64_t calls = 0;
  double seconds = 0;
  double operations = 0;
  double bytes = 0;
  std::vector<Sizes> output_shapes;
};

struct TraceEvent {
  /// Indexes ProfileReport::steps.
  size_t step = 0;
  double seconds = 0;
};

struct ProfileReport {
  std::string model;
  std::string device;
  Roofline roofline;
  /// The median run when no step is timed.
  double run_seconds = 0;
  /// The sum over `steps`.
  double step_seconds = 0;
  /// In the order in which they first ran.
  std::vector<StepProfile> steps;
  /// One run.
  std::vector<TraceEvent> trace;
};

/// One row of text per step, the slowest first, under a row of headings.
std::vector<std::vector<std::string>> profile_table(const ProfileReport& report, size_t source_limit);
std::string profile_summary(const ProfileReport& report);
/// The time that the roofline allows, over the time taken.
double share_of_roofline(const StepProfile& step, const Roofline& roofline);

std::string to_json(const BenchReport& report);
std::string to_json(const InspectReport& report);
std::string to_chrome_trace(const ProfileReport& report);
std::string to_html(const ProfileReport& report);

}  // namespace camshaft::cli
