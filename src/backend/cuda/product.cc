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
constexpr int kTileDepth = 32;
constexpr int kTilePadding = 4;
/// Splitting the depth any finer costs more in adding up than it saves.
constexpr int kMinSplitDepth = 128;

struct Tile {
  int rows;
  int columns;
};
constexpr std::array<Tile, 3> kTiles = {{{128, 128}, {64, 64}, {32, 64}}};

struct Problem {
  Dim batch;
  Dim rows;
  Dim columns;
  Dim depth;
  /// The batch is a convolution's groups, which lie side by side in the result.
  bool is_grouped = false;
  /// The names of the operands' structs.
  std::string left;
  std::string right;

  Dim blocks(const Tile& tile) const { return batch * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns); }
};

std::string_view index_type(const Dim& depth) { return depth.upper() <= kSmallSize ? "int" : "i64"; }

/// `view` is [batch..., lines, depth].
std::string define_matrix(KernelSource& source, View view) {
  Compilation& compilation = source.compilation();
  const size_t batch_axes = view.shape.size() - 2;
  const DType dtype = compilation.buffer(view.buffer).dtype;
  const bool is_broadcast = std::ranges::count(view.strides, Dim(0)) > 0;
  std::string start;
  if (const auto constant = compilation.constant_view(view); constant && !is_broadcast) {
    Shape padded = view.shape;
    padded.back() = round_up<int64_t>(constant->shape.back(), 4);
    start = source.weights(compilation.weights.dense(*constant, dtype, padded.back().value()), dtype);
    view.strides = dense_strides(padded);
  } else {
    start = source.read(view);
  }
  std::string place = format("start = {} + line * {};\n", start, source.size(view.strides[batch_axes]));
  for (size_t axis = batch_axes; axis-- > 0;) {
    place += format("start += i64(batch % u32({0})) * {1};\nbatch /= u32({0});\n", source.size(view.shape[axis]),
                    source.size(view.strides[axis]));
  }
  const std::string name = source.fresh_name("Matrix");
  source.define(format(R"(struct {0} {{
static constexpr bool kIsAlongDepth = {1}, kIsConstant = {2};
const {3}* start;
INLINE void place(const Args& a, u32 batch, i64 line) {{
{4}}}
INLINE product::Quad load(const Args& a, {5} k) const {{ return product::load_line(start, {6}, k, {5}({7})); }}
}};
)",
                       name, view.strides.back() == Dim(1), compilation.is_constant(view), storage_type(dtype), place,
                       index_type(view.shape.back()), source.size(view.strides.back()),
                       source.size(view.shape.back())));
  return name;
}

Problem matmul_problem(KernelSource& source, const Step& step) {
  const View& a = step.inputs[0];
  View b = step.inputs[1];
  const size_t last = b.shape.size() - 1;
  std::swap(b.shape[last], b.shape[last - 1]);
  std::swap(b.strides[last], b.strides[last - 1]);
  return {.batch = product(std::span(a.shape).first(a.shape.size() - 2)),
          .rows = a.shape[a.shape.size() - 2],
          .columns = b.shape[last - 1],
          .depth = a.shape.back(),
          .left = define_matrix(source, a),
          .right = define_matrix(source, b)};
}

/// The filters as [groups, filters in a group, depth].
std::string define_filters(KernelSource& source, const View& filters, const Shape& shape) {
  Compilation& compilation = source.compilation();
  const DType dtype = compilation.buffer(filters.buffer).dtype;
  const std::optional<ConstantView> constant = compilation.constant_view(filters);
  const std::string start =
      constant ? source.weights(compilation.weights.dense(*constant, dtype), dtype) : source.read(filters);
  const std::string name = source.fresh_name("Filters");
  source.define(format(R"(struct {0} {{
static constexpr bool kIsAlongDepth = true, kIsConstant = {1};
const {2}* start;
INLINE void place(const Args& a, u32 group, i64 filter) {{ start = {3} + (i64(group) * {4} + filter) * {5}; }}
INLINE product::Quad load(const Args& a, int k) const {{ return product::load_line(start, 1, k, int({5})); }}
}};
)",
                       name, constant.has_value(), storage_type(dtype), start, source.size(shape[1]),
                       source.size(shape[2])));
  return name;
}

Problem conv_problem(KernelSource& source, const Step& step) {
  const WindowGeometry geometry(step);
  const Dim& channels = step.inputs[1].shape[3];
  Problem problem = {.batch = geometry.groups,
                     .rows = geometry.pixels(),
                     .columns = floor_div(geometry.filters, geometry.groups),
                     .depth = channels * geometry.taps(),
                     .is_grouped = true,
                     .left = source.fresh_name("Patches")};
  const std::string window = define_window(source, geometry);
  source.define(format(R"(struct {0} {{
static constexpr bool kIsAlongDepth = true;
{1} window;
int first_channel;
INLINE void place(const Args& a, u32 group, i64 pixel) {{
window.place(a, pixel);
first_channel = group * {2};
}}
INLINE product::Quad load(const Args& a, int k) const {{
return product::load_window<{3}>(a, window, first_channel, {2}, k);
}}
}};
)",
                       problem.left, window, source.size(channels), is_multiple(channels, 4)));
  problem.right = define_filters(source, step.inputs[1], {problem.batch, problem.columns, problem.depth});
  return problem;
}

/// The largest tile that wastes little and, with the depth split, still keeps every multiprocessor busy.
Tile choose_tile(const Problem& problem, const Target& target) {
  const int64_t splits = std::clamp<int64_t>(problem.depth.hint() / (2 * kMinSplitDepth), 1, 4);
  for (const Tile& tile : kTiles) {
    const bool is_filled = 4 * problem.rows.hint() > 3 * tile.rows && 4 * problem.columns.hint() > 3 * tile.columns;
    if (is_filled && problem.blocks(tile).hint() * splits >= 2 * target.multiprocessors) return tile;
  }
  return kTiles.back();
}

bool allows_tf32(const Compilation& compilation, const Step& step) {
  return compilation.target.precision != Precision::kFp32 || std::ranges::all_of(step.inputs, [&](const View& input) {
           return compilation.buffer(input.buffer).dtype != DType::kF32;
         });
}

}  // namespace

Call product_call(Compilation& compilation, const Step& step) {
  KernelSource source(compilation);
  source.include("product.cuh");
  const Problem problem = step.kind == Step::Kind::kConv ? conv_problem(source, step) : matmul_problem(source, step);
  const Tile tile = choose_tile(problem, compilation.target);
  const Dim blocks = problem.blocks(tile);
  const int resident = (tile.rows == 128 ? 2 : 3) * compilation.target.multiprocessors;
  const Dim splits = max(1, min(floor_div(resident, max(blocks, 1)), floor_div(problem.depth, kMinSplitDepth)));
  std::string partials = "nullptr";
  std::string arrivals = "nullptr";
  if (splits.upper() > 1) {
    const Dim elements = min(blocks * splits, resident) * (tile.rows * tile.columns);
    partials = source.write(compilation.schedule.add_temporary(DType::kF32, elements));
    arrivals = source.counters(resident / 2);
  }

  const int width = problem.is_grouped && problem.batch != Dim(1) ? dividing_width(problem.columns, 4) : 4;
  const std::string epilogue = define_loop_function(source, epilogue_of(compilation, step), {.width = width});
  const std::string rows = source.size(problem.rows);
  const std::string columns = source.size(problem.columns);
  const std::string position = problem.is_grouped ? format("row, i64(batch) * {} + column", columns)
                                                  : format("i64(batch) * {} + row, column", rows);
  const bool is_tf32 = allows_tf32(compilation, step);
  const std::string body = format(
      "product::run<{}, {}, product::{}Sums, {}, {}, {}, {}, {}>(a, {}, {}, {}, {}, {},\n"
      "[&](u32 batch, i64 row, i64 column, const float* sums) {{ {}::run(a, {}, sums); }});\n",
      problem.left, problem.right, is_tf32 ? "Tf32" : "Exact", tile.rows, tile.columns, width, is_tf32,
      index_type(problem.depth), rows, columns, source.size(problem.depth), partials, arrivals, epilogue, position);
  const int floats =
      std::max((tile.rows + tile.columns) * (kTileDepth + kTilePadding), tile.rows * (tile.columns + kTilePadding));
  return source.finish("product", body,
                       {.grid = {blocks, splits, 1}, .threads = kThreads, .shared_bytes = floats * int{sizeof(float)}});
}

}  // namespace camshaft::cuda
