#include "timing.h"

#include <cmath>

#include "base/format.h"
#include "inputs.h"

namespace camshaft::cli {
namespace {

constexpr double kWarmUpShare = 0.1;
constexpr int kFewestRuns = 5;
constexpr int kMostRuns = 1'000'000;

bool can_leave_host(const Datum& datum) {
  return datum.kind == Datum::Kind::kTensor && datum.tensor.dtype() != DType::kString;
}

/// Runs for at least `seconds`, and gives the time that one run takes on the host's clock.
double warm_up(Context& context, double seconds) {
  const Stopwatch total;
  for (int batch = 2;; batch = std::min(2 * batch, kMostRuns)) {
    const Stopwatch stopwatch;
    context.time_runs(batch);
    if (total.seconds() >= seconds) return stopwatch.seconds() / batch;
  }
}

/// The result of a run begins with the cache that the run was given, so it can serve as that cache, with room to grow.
void bind_caches(Context& context, const NamedData& inputs) {
  context.run();
  for (const CacheAlias& alias : context.engine().aliases()) {
    const auto past = inputs.find(context.engine().inputs()[alias.input].name);
    if (!alias.growing_axis || past == inputs.end()) continue;
    const Tensor present = context.output(alias.output).tensor;
    context.bind_cache(alias, present, past->second.tensor.shape()[*alias.growing_axis]);
  }
}

}  // namespace

Workload prepare_workload(const Arguments& arguments) {
  const Stopwatch opening;
  const Session session = open_session(arguments);
  const double opening_seconds = opening.seconds();
  const NamedData inputs = read_or_make_inputs(arguments, session);
  const Stopwatch compiling;
  const Engine engine = session.engine(inputs);
  const double build_seconds = opening_seconds + compiling.seconds();

  std::map<std::string, std::string> types;
  for (const auto& [name, value] : inputs) types[name] = value.tensor ? describe_type(value.tensor) : "sequence";
  try {
    Context context = warm_context(engine, inputs);
    if (arguments.in_place) bind_caches(context, inputs);
    return {std::move(context), types, build_seconds};
  } catch (const Error& error) {
    if (!arguments.input_files.empty() || !arguments.input_archive.empty()) throw;
    fail(error.code(), "{}\nThe inputs were made up. Give their sizes with --shape, or their values with --inputs.",
         error.what());
  }
}

Context warm_context(const Engine& engine, const NamedData& inputs) {
  Context context = engine.create_context();
  for (const auto& [name, value] : inputs) {
    context.set_input(name, can_leave_host(value) ? copy_to(value.tensor, engine.options().device) : value);
  }
  context.run();
  for (int i = 0; i < std::ssize(engine.outputs()); ++i) {
    const Datum result = context.take_output(i, /*to_host=*/false);
    if (can_leave_host(result)) context.bind_output(i, result.tensor);
  }
  return context;
}

std::vector<double> measure(Context& context, double seconds, std::optional<int> runs) {
  const double each = warm_up(context, runs ? 0 : seconds * kWarmUpShare);
  std::vector<double> times =
      context.time_runs(runs.value_or(std::clamp<double>(seconds / each, kFewestRuns, kMostRuns)));
  std::ranges::sort(times);
  return times;
}

double percentile(const std::vector<double>& sorted, double percent) {
  return sorted[std::max(1.0, std::ceil(percent / 100 * sorted.size())) - 1];
}

}  // namespace camshaft::cli
