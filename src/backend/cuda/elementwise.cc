// Loops with no reduction: each thread takes one vector of the last axis.
#include <algorithm>

#include "backend/cuda/kernels.h"
#include "backend/cuda/loop_printer.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarp = 32;
/// Memory moves in sectors of this size, so using all of each is as good as a longer run.
constexpr int kSectorBytes = 32;
constexpr int kMaxMergedLoops = 8;
constexpr int kMergeDistance = 64;

/// An axis along which one access is contiguous while it is not along the last, and how many indices fill a sector.
struct Crossing {
  int axis = -1;
  int run = 1;
};

Crossing find_crossing(const Compilation& compilation, const Loop& loop) {
  const int last = static_cast<int>(loop.sizes.size()) - 1;
  for (const Instruction& op : loop.code) {
    if (!op.reads_memory() && op.kind != Instruction::Kind::kStore) continue;
    const int axis = static_cast<int>(std::ranges::find(op.access.strides, Dim(1)) - op.access.strides.begin());
    const int run = std::clamp<int>(kSectorBytes / element_size(compilation.buffer(op.access.buffer).dtype), 4, 16);
    const bool is_picked = op.kind == Instruction::Kind::kGather && op.access.strides[last] == Dim(0);
    const Dim& stride = is_picked ? op.gather.stride : op.access.strides[last];
    const bool is_strided = stride != Dim(0) && stride != Dim(1);
    if (axis < last && is_strided && loop.sizes[axis].hint() >= run && loop.sizes[last].hint() >= kWarp)
      return {axis, run};
  }
  return {};
}

struct Section {
  std::string code;
  Dim blocks;
};

/// A warp covers a tile of the crossing axis and the last, so that both sides of a transposition use whole sectors.
Section tiled_coordinates(KernelSource& source, const LoopPrinter& printer, int axes, const Crossing& crossing) {
  std::vector<int> tile(axes, 1);
  tile[crossing.axis] = crossing.run;
  tile.back() = kWarp / crossing.run;
  Shape tiles;
  for (int axis = 0; axis < axes; ++axis) tiles.push_back(ceil_div(printer.extent(axis, axis + 1), tile[axis]));
  const Dim threads = product(tiles) * kWarp;
  const std::string type = position_type(threads);
  std::string code = format("{} tile = ({}) / {};\nif (tile >= {}) return;\n", type,
                            thread_position(threads, kThreads, "block"), kWarp, source.size(product(tiles)));
  for (int axis = axes - 1; axis >= 0; --axis) {
    const int apart = axis == crossing.axis ? tile.back() : 1;
    code += format("const {0} at{1} = tile % {0}({2}) * {3} + threadIdx.x / {4} % {3};\ntile /= {0}({2});\n", type,
                   axis, source.size(tiles[axis]), tile[axis], apart);
    code += format("if (at{} >= {}) return;\n", axis, source.size(printer.extent(axis, axis + 1)));
    code += printer.coordinate(axis, format("at{}", axis));
  }
  return {code, ceil_div(threads, kThreads)};
}

Section plain_coordinates(KernelSource& source, const LoopPrinter& printer, int axes) {
  const Dim threads = printer.extent(0, axes);
  const std::string code = format("const auto position = {};\nif (position >= {}) return;\n",
                                  thread_position(threads, kThreads, "block"), source.size(threads));
  return {code + printer.coordinates(0, axes, "position"), ceil_div(threads, kThreads)};
}

Section print_loop(KernelSource& source, const Loop& loop) {
  const int axes = static_cast<int>(loop.sizes.size());
  const LoopPrinter printer(source, loop, axes - 1, natural_width(source.compilation(), loop, axes - 1));
  const Crossing crossing = find_crossing(source.compilation(), loop);
  Section section =
      crossing.axis < 0 ? plain_coordinates(source, printer, axes) : tiled_coordinates(source, printer, axes, crossing);
  // All loads come before the first store, which the compiler could not move them across.
  std::string loads;
  std::string rest;
  for (int i = 0; i < std::ssize(loop.code); ++i) {
    std::string& part = printer.loads_constant(i)                       ? section.code
                        : loop.code[i].kind == Instruction::Kind::kLoad ? loads
                                                                        : rest;
    part += printer.declaration(i) + printer.statement(i);
  }
  section.code += "take_turn();\n" + loads + rest;
  return section;
}

Call merged_call(Compilation& compilation, const std::vector<const Loop*>& loops) {
  KernelSource source(compilation);
  std::string body = "u32 block = blockIdx.x;\n";
  Dim blocks = 0;
  for (const Loop* loop : loops) {
    const Section section = print_loop(source, *loop);
    blocks = blocks + section.blocks;
    body += loop == loops.back() ? section.code
                                 : format("if (block < {0}) {{\n{1}return;\n}}\nblock -= {0};\n",
                                          source.size(section.blocks), section.code);
  }
  return source.finish("elementwise", body, {.grid = {blocks, 1, 1}, .threads = kThreads});
}

bool is_mergeable(const Step& step) {
  return step.kind == Step::Kind::kLoop && !step.loop.reduces() && !step.is_alias_copy;
}

}  // namespace

std::vector<Call> loop_calls(Compilation& compilation, const Loop& loop) {
  return loop.reduces() ? reduction_calls(compilation, loop) : std::vector{merged_call(compilation, {&loop})};
}

Selection select_loops(Compilation& compilation, StepId first) {
  if (!is_mergeable(compilation.step(first))) return {};
  std::vector<StepId> steps = {first};
  std::vector<const Loop*> loops = {&compilation.step(first).loop};
  const StepId end = std::min<StepId>(first + kMergeDistance, static_cast<StepId>(compilation.schedule.steps.size()));
  for (StepId later = first + 1; later < end && steps.size() < kMaxMergedLoops; ++later) {
    if (!is_mergeable(compilation.step(later)) || !compilation.can_join(later, {})) continue;
    steps.push_back(later);
    loops.push_back(&compilation.step(later).loop);
  }
  return {make_kernel(merged_call(compilation, loops)), steps};
}

}  // namespace camshaft::cuda
