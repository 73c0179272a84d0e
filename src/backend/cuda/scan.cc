#include "backend/cuda/kernels.h"
#include "backend/cuda/loop_printer.h"
#include "backend/cuda/scalar_code.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

constexpr int kThreads = 256;

/// Threads for each line. Lines that lie side by side are read best by one each.
int choose_group(const Dim& length, const Dim& inner) {
  if (length.upper() <= 32 || inner.hint() >= 256) return 1;
  return length.upper() <= 512 ? 32 : kThreads;
}

}  // namespace

Call scan_call(Compilation& compilation, const Step& step) {
  const View& input = step.inputs[0];
  const View& output = step.outputs[0];
  const Dim& length = input.shape[1];
  const Dim& inner = input.shape[2];
  const Dim lines = input.shape[0] * inner;
  const int group = choose_group(length, inner);
  const DType dtype = step.node->types[0].dtype;

  KernelSource source(compilation);
  source.include("loop.cuh");
  source.include("scan.cuh");
  const std::string body =
      format(R"(take_turn();
const i64 line = (i64(blockIdx.x) * {0} + threadIdx.x) / {1}, length = {3}, inner = {4};
if (line >= {2}) return;
const i64 start = line / inner * length * inner + line % inner;
scan_line<{1}>(length, {5}, [&](i64 i) {{ return {6}; }},
[&](i64 i, {7} value) {{ {8}[start + i * inner] = {9}; }}, {10});
)",
             kThreads, group, source.size(lines), source.size(length), source.size(inner),
             identity_literal(step.node->fn, dtype),
             decoded(source.read(input) + "[start + i * inner]", compilation.buffer(input.buffer).dtype),
             value_type(dtype), source.write(output), encoded("value", dtype, compilation.buffer(output.buffer).dtype),
             fold_function(compilation.target, step.node->fn, dtype));
  return source.finish("scan", body, {.grid = {ceil_div(lines * group, kThreads), 1, 1}, .threads = kThreads});
}

}  // namespace camshaft::cuda
