#include <unordered_map>

#include "compiler/compiler.h"
#include "inputs.h"
#include "interrupt.h"
#include "ops/inputs.h"
#include "ops/math.h"
#include "reports.h"
#include "terminal.h"
#include "timing.h"

namespace camshaft::cli {
namespace {

constexpr size_t kSourcesShown = 3;
constexpr size_t kMostTraceEvents = 200'000;
constexpr int kMostProfiledRuns = 50;
constexpr double kRooflineSeconds = 0.05;

/// The best time of `compute` on a square matrix.
double time_probe(const Options& model_options, const Tensor& matrix, const std::function<Value(Value)>& compute) {
  auto module = std::make_unique<Module>();
  const Values x = ops::declare_inputs(*module, {{.name = "x", .dtype = matrix.dtype(), .shape = matrix.shape()}}, {});
  module->add_output("y", compute(x[0]));
  const Options options = {
      .device = model_options.device, .threads = model_options.threads, .precision = model_options.precision};
  Context context = warm_context(compile(std::move(module), options), {{"x", matrix}});
  return measure(context, kRooflineSeconds).front();
}

/// Times a large product, and a pass over more memory than the caches hold.
Roofline measure_roofline(const Options& options) {
  const int64_t side = options.device.is_cpu() ? 1024 : 4096;
  const Tensor matrix = make_up(DType::kF32, {side, side});
  const double product =
      time_probe(options, matrix, [&](Value x) { return ops::matmul(x, ops::constant(x.module(), matrix)); });
  const int64_t large_side = options.device.is_cpu() ? 4096 : 8192;
  const Tensor large(DType::kF32, {large_side, large_side});
  const double pass = time_probe(options, large, [](Value x) { return x + x; });
  return {.operations = 2.0 * side * side * side / product, .bytes = 2.0 * large.bytes() / pass};
}

/// Fills in the steps with their median times over `runs`, and the trace of the last run.
void time_steps(Context& context, int runs, ProfileReport& report) {
  std::unordered_map<const StepInfo*, size_t> positions;
  std::vector<std::vector<double>> seconds;
  int run = 0;
  context.set_profiler([&](const StepTiming& timing) {
    const auto [entry, is_new] = positions.emplace(timing.step, report.steps.size());
    if (is_new) {
      report.steps.push_back({.info = *timing.step, .output_shapes = timing.output_shapes});
      seconds.emplace_back(runs);
    }
    seconds[entry->second][run] += timing.seconds;
    if (run + 1 < runs) return;
    StepProfile& step = report.steps[entry->second];
    ++step.calls;
    step.operations += timing.operations;
    step.bytes += timing.bytes;
    if (report.trace.size() < kMostTraceEvents) report.trace.push_back({entry->second, timing.seconds});
  });
  for (; run < runs; ++run) context.run();
  context.set_profiler(nullptr);
  for (size_t i = 0; i < seconds.size(); ++i) {
    std::ranges::sort(seconds[i]);
    report.steps[i].seconds = percentile(seconds[i], 50);
    report.step_seconds += report.steps[i].seconds;
  }
}

double ratio(double amount, double whole) { return whole > 0 ? amount / whole : 0; }

}  // namespace

double share_of_roofline(const StepProfile& step, const Roofline& roofline) {
  return ratio(std::max(step.operations / roofline.operations, step.bytes / roofline.bytes), step.seconds);
}

std::string profile_summary(const ProfileReport& report) {
  return format("A run on {} takes {}; its {} steps, timed one by one, take {}. Roofline: {:.0f} GFLOP/s, {:.0f} GB/s.",
                report.device, format_seconds(report.run_seconds), report.steps.size(),
                format_seconds(report.step_seconds), report.roofline.operations / 1e9, report.roofline.bytes / 1e9);
}

Table profile_table(const ProfileReport& report, size_t source_limit) {
  std::vector<const StepProfile*> order;
  for (const StepProfile& step : report.steps) order.push_back(&step);
  std::ranges::stable_sort(order, std::greater(), &StepProfile::seconds);
  Table rows = {{"#", "time", "share", "calls", "GFLOP/s", "GB/s", "roofline", "step", "result", "nodes"}};
  for (const StepProfile* step : order) {
    rows.push_back({std::to_string(step - report.steps.data()), format_seconds(step->seconds),
                    format("{:.1f}%", 100 * ratio(step->seconds, report.step_seconds)), std::to_string(step->calls),
                    format("{:.1f}", ratio(step->operations, step->seconds) / 1e9),
                    format("{:.1f}", ratio(step->bytes, step->seconds) / 1e9),
                    format("{:.0f}%", 100 * share_of_roofline(*step, report.roofline)),
                    shorten(step->info.name, kLongestStepName) + (step->info.on_host ? " (host)" : ""),
                    step->output_shapes.empty() ? "" : to_string(step->output_shapes.front()),
                    format_sources(step->info, source_limit)});
  }
  return rows;
}

void profile_command(const Arguments& arguments) {
  Workload workload = prepare_workload(arguments);
  const Options& options = workload.context.engine().options();
  const std::vector<double> times = measure(workload.context, arguments.seconds / 2, arguments.runs);
  ProfileReport report = {
      .model = arguments.model, .device = to_string(options.device), .run_seconds = percentile(times, 50)};
  time_steps(workload.context, arguments.runs.value_or(std::min<int>(times.size(), kMostProfiledRuns)), report);
  report.roofline = measure_roofline(options);

  print_table(">>>>>>><<<", profile_table(report, kSourcesShown));
  write_line(profile_summary(report));
  if (arguments.output_file.empty()) return;
  write_file(arguments.output_file,
             arguments.output_file.ends_with(".json") ? to_chrome_trace(report) : to_html(report));
}

}  // namespace camshaft::cli
