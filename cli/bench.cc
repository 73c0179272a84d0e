#include <sys/resource.h>

#include <numeric>

#include "reports.h"
#include "terminal.h"
#include "timing.h"

namespace camshaft::cli {
namespace {

size_t peak_resident_bytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<size_t>(usage.ru_maxrss) * 1024;
}

void print_report(const BenchReport& report) {
  print_line("{} on {}", report.model, report.device);
  Table rows;
  for (const auto& [name, type] : report.inputs) rows.push_back({"input", name + ": " + type});
  rows.push_back({"latency", join(report.latency, ", ",
                                  [](const auto& entry) { return entry.first + " " + format_seconds(entry.second); })});
  rows.push_back({"throughput", format("{:.1f} runs per second over {} runs", report.runs_per_second, report.runs)});
  rows.push_back({"steps", format("{} kernels, {} on the host", report.kernels, report.host_steps)});
  rows.push_back(
      {"memory", format("{} of weights, {} to work in, {} at the process's peak", format_bytes(report.weight_bytes),
                        format_bytes(report.scratch_bytes), format_bytes(report.peak_resident_bytes))});
  rows.push_back({"build", format_seconds(report.build_seconds)});
  print_table("<<", rows);
}

}  // namespace

void bench_command(const Arguments& arguments) {
  Workload workload = prepare_workload(arguments);
  const std::vector<double> times = measure(workload.context, arguments.seconds, arguments.runs);
  const Engine& engine = workload.context.engine();
  const std::vector<StepInfo> steps = engine.steps();
  const size_t host_steps = std::ranges::count_if(steps, &StepInfo::on_host);
  const BenchReport report = {
      .model = arguments.model,
      .device = to_string(engine.options().device),
      .inputs = workload.inputs,
      .latency = {{"min", times.front()},
                  {"p50", percentile(times, 50)},
                  {"p90", percentile(times, 90)},
                  {"p99", percentile(times, 99)}},
      .runs = times.size(),
      .runs_per_second = times.size() / std::accumulate(times.begin(), times.end(), 0.0),
      .build_seconds = workload.build_seconds,
      .kernels = steps.size() - host_steps,
      .host_steps = host_steps,
      .weight_bytes = engine.weight_bytes(),
      .scratch_bytes = workload.context.scratch_bytes(),
      .peak_resident_bytes = peak_resident_bytes(),
  };
  if (arguments.json) return print_verbatim(to_json(report));
  print_report(report);
}

}  // namespace camshaft::cli
