#include "backend/cuda/sort.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/kernels.h"
#include "backend/cuda/scalar_code.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

constexpr int64_t kLongestRun = 2048;
constexpr int kWays = 32;
constexpr int kMergeThreads = 256;
/// Keys and positions for a longer row would not fit in any GPU.
constexpr int64_t kLongestRow = int64_t{1} << 36;

struct Runs {
  BufferId keys = -1;
  BufferId positions = -1;
};

Runs add_runs(Compilation& compilation, const SortProblem& problem, int64_t needed_above) {
  if (problem.length.upper() <= needed_above) return {};
  const Dim elements = problem.rows * problem.length * is_less(needed_above, problem.length);
  return {compilation.schedule.add_temporary(DType::kU64, elements),
          compilation.schedule.add_temporary(DType::kI64, elements)};
}

std::string print_runs(KernelSource& source, const Runs& runs) {
  if (runs.keys < 0) return "{}";
  const std::string keys = source.write(runs.keys);
  return format("{{{}, {}}}", keys, source.write(runs.positions));
}

std::string print_shape(KernelSource& source, const SortProblem& problem) {
  source.include("sort.cuh");
  return format("{{{}, {}, {}}}", source.size(problem.length), source.size(problem.kept), source.write(problem.result));
}

Call merge_call(Compilation& compilation, const SortProblem& problem, int64_t run, const Runs& from, const Runs& to) {
  KernelSource source(compilation);
  // As an argument, the length leaves all merges with one source.
  const std::string length = source.argument(
      "i64", sizeof run, alignof(int64_t), [run](const Frame&, void* target) { *static_cast<int64_t*>(target) = run; });
  const std::string body =
      format("take_turn();\nsorting::merge_runs<{}>({}, {}, {}, {}, {});\n", kWays, print_shape(source, problem),
             source.size(problem.rows), length, print_runs(source, from), print_runs(source, to));
  const Dim blocks = ceil_div(problem.rows * problem.length, kMergeThreads) * is_less(run, problem.length);
  return source.finish("merge_runs", body, {.grid = {blocks, 1, 1}, .threads = kMergeThreads});
}

}  // namespace

std::vector<Call> sort_by_key(Compilation& compilation, const SortProblem& problem) {
  auto run =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(problem.length.upper(), 64, kLongestRun)));
  Runs sorted = add_runs(compilation, problem, run);
  Runs spare = add_runs(compilation, problem, run * kWays);
  KernelSource source(compilation);
  const std::string body = format("take_turn();\nsorting::sort_run<{}>({}, {}, {});\n", run,
                                  print_shape(source, problem), print_runs(source, sorted), problem.key(source));
  const LaunchShape shape = {.grid = {problem.rows * ceil_div(problem.length, run), 1, 1},
                             .threads = static_cast<int>(std::min<int64_t>(run / 2, 512))};
  std::vector<Call> calls = {source.finish("sort_runs", body, shape)};
  for (; run < std::min(problem.length.upper(), kLongestRow); run *= kWays) {
    calls.push_back(merge_call(compilation, problem, run, sorted, spare));
    std::swap(sorted, spare);
  }
  return calls;
}

std::vector<Call> sort_calls(Compilation& compilation, const Step& step) {
  const View& input = step.inputs[0];
  const auto key = [&](KernelSource& source) {
    const std::string element = format("{}[row * {} + column]", source.read(input), source.size(input.shape[1]));
    return format("[&](i64 row, i64 column) {{ return {}sorting::key_of({}); }}",
                  step.node->attributes.flag("descending") ? "~" : "",
                  decoded(element, compilation.buffer(input.buffer).dtype));
  };
  return sort_by_key(compilation, {input.shape[0], input.shape[1], step.outputs[0].shape[1], step.outputs[0], key});
}

}  // namespace camshaft::cuda
