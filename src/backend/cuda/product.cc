// Matrix products and convolutions for any sizes and strides: the host's side of device/product.cuh.
#include <algorithm>

#include "backend/cuda/kernels.h"
#include "backend/cuda/loop_function.h"
#include "backend/cuda/loop_printer.h"
#include "backend/cuda/window_geometry.h"
#include "base/format.h"
#include "base/memory.h"
#include "passes/view.h"

namespace camshaft::cuda {
namespace {

constexpr int kThreads = 256;
/// Splitting the depth any finer costs more in adding up than it saves.
constexpr int kMinSplitDepth = 128;
/// Multiply-adds from which cuBLASLt's faster inner loop pays for a separate epilogue and the loss of overlap.
constexpr int64_t kLargeProduct = int64_t{1} << 30;
/// Shared memory through which the eight warps hand over their sums.
constexpr int kPatchBytes = 8 * 32 * 72 * 4;

struct Tile {
  int rows;
  int columns;
  int depth;
  int stages;

  int stage_bytes() const { return (rows + columns) * (depth + 4) * int{sizeof(float)}; }
};
constexpr std::array<Tile, 4> kTiles = {{{128, 128, 32, 2}, {64, 64, 32, 4}, {32, 64, 64, 3}, {32, 96, 64, 3}}};

struct Problem {
  /// A convolution's groups count as a batch.
  Dim batch;
  Dim rows;
  Dim columns;
  Dim depth;
};

struct Plan {
  Tile tile;
  /// The depth is split while that gives no more blocks than this.
  int most_blocks;

  Dim tiles(const Problem& problem) const {
    return problem.batch * ceil_div(problem.rows, tile.rows) * ceil_div(problem.columns, tile.columns);
  }
  Dim splits(const Problem& problem) const {
    return max(1, min(floor_div(most_blocks, max(tiles(problem), 1)), floor_div(problem.depth, kMinSplitDepth)));
  }
};

std::string_view index_type(const Dim& depth) { return depth.upper() <= kSmallSize ? "int" : "i64"; }

/// Where an operand's lines lie.
struct Lines {
  std::string start;
  /// [batch..., lines, depth].
  View view;
  bool is_aligned = false;
  bool is_swapped = false;
  /// For each batch, if not its own lines.
  const View* choices = nullptr;
};

Lines lines_in_place(KernelSource& source, const View& view) {
  return {
      source.read(view), view,
      view.strides.back() == Dim(1) && is_multiple(view.shape.back(), 4) && source.compilation().is_aligned(view, 4)};
}

/// A copy of `constant` as the dense `shape`, in float32.
Lines packed_lines(KernelSource& source, const ConstantView& constant, const Shape& shape) {
  Weights& weights = source.compilation().weights;
  const bool has_quads = is_multiple(shape.back(), 4);
  const int64_t count = element_count(constant.shape);
  const void* copy =
      weights.packed(constant, has_quads ? "swapped pairs" : "lines", count * sizeof(float), [&](void* target) {
        lay_out(constant, DType::kF32, constant.shape.back(), target, weights.threads());
        auto* const elements = static_cast<float*>(target);
        for (int64_t i = 0; has_quads && i < count; i += 2) std::swap(elements[i], elements[i + 1]);
      });
  return {source.weights(copy, DType::kF32), dense_view(-1, shape), has_quads, has_quads};
}

std::string define_matrix(KernelSource& source, const Lines& lines) {
  const View& view = lines.view;
  const bool is_packed = view.buffer < 0;
  const size_t batch_axes = view.shape.size() - 2;
  std::string place = format("start = {} + line * {};\n", lines.start, source.size(view.strides[batch_axes]));
  if (lines.choices != nullptr) {
    place += format("batch = {};\n", chosen_expert(source, *lines.choices, "batch", view.shape[0].value()));
  }
  for (size_t axis = batch_axes; axis-- > 0;) {
    place += format("start += i64(batch % u32({0})) * {1};\nbatch /= u32({0});\n", source.size(view.shape[axis]),
                    source.size(view.strides[axis]));
  }
  const std::string name = source.fresh_name("Matrix");
  source.define(format(R"(struct {0} {{
static constexpr bool kIsAlongDepth = {1}, kIsConstant = {2}, kIsSwapped = {6};
const {3}* start;
INLINE void place(const Args& a, u32 batch, i64 line) {{
{4}}}
INLINE void fetch(const Args& a, float* target, i64 k, int count) const {{
product::fetch_quad<{7}>(target, start + k * {5}, {5}, count);
}}
}};
)",
                       name, view.strides.back() == Dim(1), is_packed,
                       storage_type(is_packed ? DType::kF32 : source.compilation().buffer(view.buffer).dtype), place,
                       source.size(view.strides.back()), lines.is_swapped, lines.is_aligned));
  return name;
}

View swap_last_axes(View view) {
  const size_t last = view.shape.size() - 1;
  std::swap(view.shape[last], view.shape[last - 1]);
  std::swap(view.strides[last], view.strides[last - 1]);
  return view;
}

/// A matmul's b or a convolution's filters, as [batch..., columns, depth].
Lines right_lines(KernelSource& source, const Step& step, const Problem& problem) {
  const bool is_conv = step.kind == Step::Kind::kConv;
  const View view = is_conv ? step.inputs[1] : swap_last_axes(step.inputs[1]);
  const Shape shape = is_conv ? Shape{problem.batch, problem.columns, problem.depth} : view.shape;
  const std::optional<ConstantView> constant = source.compilation().constant_view(view);
  // A copy of a broadcast constant could be far larger than the constant.
  if (constant && (is_conv || element_count(constant->shape) <= constant->tensor.size()))
    return packed_lines(source, *constant, shape);
  return lines_in_place(source, is_conv ? View{{view.buffer, dense_strides(shape), view.offset}, shape} : view);
}

std::string define_patches(KernelSource& source, const Step& step) {
  const Dim& channels = step.inputs[1].shape[3];
  const std::string window = define_window(source, WindowGeometry(step));
  const std::string name = source.fresh_name("Patches");
  source.define(format(R"(struct {0} {{
static constexpr bool kIsAlongDepth = true;
{1} window;
int first_channel;
INLINE void place(const Args& a, u32 group, i64 pixel) {{
window.place(a, pixel);
first_channel = group * {2};
}}
INLINE void fetch(const Args& a, float* target, int k, int count) const {{
product::fetch_window<{3}, {4}>(target, a, window, first_channel, {2}, k, count);
}}
}};
)",
                       name, window, source.size(channels), is_multiple(channels, 4),
                       source.compilation().is_aligned(step.inputs[0], 4)));
  return name;
}

bool has_experts(const Step& step) { return step.kind == Step::Kind::kComposite && step.node->name == "expert_matmul"; }

Problem problem_of(const Step& step) {
  if (step.kind != Step::Kind::kConv) {
    const Shape& a = step.inputs[0].shape;
    return {product(std::span(a).first(a.size() - 2)), a[a.size() - 2], step.inputs[1].shape.back(), a.back()};
  }
  const WindowGeometry geometry(step);
  return {geometry.groups, geometry.pixels(), floor_div(geometry.filters, geometry.groups),
          step.inputs[1].shape[3] * geometry.taps()};
}

/// Roughly, at the sizes' hints.
double cycles_of(const Problem& problem, const Plan& plan, const Target& target) {
  const Tile& tile = plan.tile;
  const int64_t splits = plan.splits(problem).hint();
  const int64_t waves = divide_up<int64_t>(plan.tiles(problem).hint() * splits, target.multiprocessors);
  const int64_t steps = divide_up(divide_up<int64_t>(problem.depth.hint(), tile.depth), splits);
  const double area = tile.rows * tile.columns;
  const double step = tile.depth * (area / 110 + (tile.rows + tile.columns) / 24.0);
  const double gathering = splits > 1 ? 2000 + area * static_cast<double>(splits + 1) / 12 : 0;
  return static_cast<double>(waves) * (static_cast<double>(steps) * step + 1000 + area / 8) + gathering;
}

/// The one estimated to be fastest comes first.
std::vector<Plan> plans_for(const Compilation& compilation, const Step& step) {
  const Problem problem = problem_of(step);
  std::vector<Plan> plans;
  for (const Tile& tile : kTiles) {
    if (tile.stages * tile.stage_bytes() > compilation.target.shared_bytes) continue;
    for (const int per_multiprocessor : {1, 2})
      plans.push_back({tile, per_multiprocessor * compilation.target.multiprocessors});
  }
  std::ranges::stable_sort(plans, {}, [&](const Plan& plan) { return cycles_of(problem, plan, compilation.target); });
  return plans;
}

Call call_for(Compilation& compilation, const Step& step, const Plan& plan) {
  KernelSource source(compilation);
  source.include("product.cuh");
  const Problem problem = problem_of(step);
  const bool is_conv = step.kind == Step::Kind::kConv;
  const std::string left =
      is_conv ? define_patches(source, step) : define_matrix(source, lines_in_place(source, step.inputs[0]));
  Lines weights = right_lines(source, step, problem);
  if (has_experts(step)) weights.choices = &step.inputs[2];
  const std::string right = define_matrix(source, weights);
  const Tile& tile = plan.tile;
  const Dim splits = plan.splits(problem);
  std::string split_memory = "nullptr, nullptr";
  if (splits.upper() > 1) {
    const Dim elements = min(plan.tiles(problem) * splits, plan.most_blocks) * (tile.rows * tile.columns);
    split_memory = source.write(compilation.schedule.add_temporary(DType::kF32, elements));
    split_memory += ", " + source.counters(plan.most_blocks / 2);
  }

  const int width = is_conv && problem.batch != Dim(1) ? dividing_width(problem.columns, 4) : 4;
  const std::string epilogue = define_loop_function(source, epilogue_of(compilation, step), {.width = width});
  const std::string rows = source.size(problem.rows);
  const std::string columns = source.size(problem.columns);

  // A block that has a multiprocessor to itself also has the registers to unroll its inner loop.
  const bool is_alone = (plan.tiles(problem) * splits).hint() <= compilation.target.multiprocessors;
  const std::string body = format(
      "product::run<{}, {}, {}, {}, {}, {}, {}, {}, {}>(a, {}, {}, {}, {},\n"
      "[&](i64 batch, i64& row, i64& column) {{ {} += batch * {}; }});\n",
      left, right, epilogue, tile.rows, tile.columns, tile.depth, tile.stages, is_alone ? 4 : 1,
      index_type(problem.depth), rows, columns, source.size(problem.depth), split_memory, is_conv ? "column" : "row",
      is_conv ? columns : rows);
  return source.finish("product", body,
                       {.grid = {plan.tiles(problem), splits, 1},
                        .threads = kThreads,
                        .shared_bytes = std::max(tile.stages * tile.stage_bytes(), kPatchBytes),
                        .resident_blocks = is_alone ? 1 : 2,
                        .is_alone = is_alone});
}

}  // namespace

std::string chosen_expert(KernelSource& source, const View& choices, std::string_view block, int64_t count) {
  const std::string first = source.read(choices);
  return format("await_choice({} + i64({}) * {}, {})", first, block, source.size(choices.strides[0]), count);
}

Call product_call(Compilation& compilation, const Step& step) {
  return call_for(compilation, step, plans_for(compilation, step)[0]);
}

Selection select_plain_product(Compilation& compilation, StepId first) {
  const Step& step = compilation.step(first);
  const bool is_product = step.kind == Step::Kind::kMatMul || step.kind == Step::Kind::kConv || has_experts(step);
  if (!is_product || suits_stencil(compilation, step)) return {};
  std::vector<std::function<KernelPtr()>> candidates;
  for (const Plan& plan : plans_for(compilation, step)) {
    candidates.emplace_back([&, plan] { return make_kernel(call_for(compilation, step, plan)); });
  }
  if (suits_blas(compilation, step)) {
    const Problem problem = problem_of(step);
    const bool is_large = (problem.rows * problem.columns * problem.depth).hint() >= kLargeProduct;
    candidates.emplace(is_large ? candidates.begin() : candidates.end(),
                       [&] { return make_blas_product(compilation, step); });
  }
  const std::vector<StepId> steps = {first};
  return {compilation.choose(steps, candidates), steps};
}

}  // namespace camshaft::cuda
