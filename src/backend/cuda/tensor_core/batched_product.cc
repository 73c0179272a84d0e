// The host's side of device/batched_product.cuh: 16-bit products of two variables, and convolutions with wide groups.
#include "backend/cuda/kernels.h"
#include "backend/cuda/loop_function.h"
#include "backend/cuda/loop_printer.h"
#include "backend/cuda/scalar_code.h"
#include "backend/cuda/tensor_core/product.h"
#include "backend/cuda/tensor_core/selectors.h"
#include "base/format.h"
#include "base/memory.h"
#include "passes/view.h"

namespace camshaft::cuda {
namespace {

constexpr int kSide = 64;
constexpr int kSharedBytes = 3 * 2 * kSide * 128;
constexpr int kResidentWarps = 16;
constexpr int kChunk = 8;
/// The plain kernel can split a sum between blocks, which wins from this many terms for each tile that there is.
constexpr int64_t kLongSum = 1024;

struct Problem {
  /// A convolution's groups count as a batch.
  Dim batch;
  Dim rows;
  Dim columns;
  Dim depth;
  /// Statements that declare `left` and `right`.
  std::string operands;
  bool right_has_rows = false;
  bool is_conv = false;

  Dim blocks() const { return batch * ceil_div(rows, kSide) * ceil_div(columns, kSide); }
};

/// `view` is [batch..., lines, length].
std::string declare_matrix(KernelSource& source, std::string_view name, const View& view) {
  const size_t batch_axes = view.shape.size() - 2;
  std::string start = source.read(view);
  std::string rest = "place.batch";
  for (size_t axis = batch_axes; axis-- > 0;) {
    const std::string size = source.size(view.shape[axis]);
    start += format(" + i64({} % u32({})) * {}", rest, size, source.size(view.strides[axis]));
    rest += format(" / u32({})", size);
  }
  const Shape sizes = {view.strides[batch_axes], view.shape[batch_axes], view.shape.back()};
  return format("const Kernel::Matrix<{}> {} = {{{}, {}}};\n",
                storage_type(source.compilation().buffer(view.buffer).dtype), name, start,
                join(sizes, ", ", [&](const Dim& size) { return source.size(size); }));
}

std::optional<Problem> matmul_problem(KernelSource& source, const Step& step) {
  const View& a = step.inputs[0];
  View b = step.inputs[1];
  const size_t last = b.shape.size() - 1;
  Problem problem = {.batch = product(std::span(a.shape).first(a.shape.size() - 2)),
                     .rows = a.shape[a.shape.size() - 2],
                     .columns = b.shape[last],
                     .depth = a.shape.back(),
                     .right_has_rows = b.strides[last] == Dim(1)};
  if (!problem.right_has_rows) {
    std::swap(b.shape[last], b.shape[last - 1]);
    std::swap(b.strides[last], b.strides[last - 1]);
  }
  if (a.strides.back() != Dim(1) || b.strides[last] != Dim(1)) return std::nullopt;
  problem.operands = declare_matrix(source, "left", a);
  problem.operands += declare_matrix(source, "right", b);
  return problem;
}

std::optional<Problem> conv_problem(KernelSource& source, const Step& step, DType operand) {
  const WindowGeometry geometry(step);
  const View& filters = step.inputs[1];
  const std::optional<ConstantView> constant = source.compilation().constant_view(filters);
  const int64_t channels = filters.shape[3].value();
  if (channels < kChunk || (!constant && (channels % kChunk != 0 || !is_dense(filters)))) return std::nullopt;
  const int64_t tap_depth = round_up<int64_t>(channels, kChunk);
  Problem problem = {.batch = geometry.groups,
                     .rows = geometry.pixels(),
                     .columns = floor_div(geometry.filters, geometry.groups),
                     .depth = geometry.taps() * tap_depth,
                     .is_conv = true};
  const std::string window = define_window(source, geometry);
  const std::string start =
      constant ? source.weights(source.compilation().weights.dense(*constant, operand, tap_depth), operand)
               : source.read(filters);
  problem.operands = format(R"(const Kernel::Windows<{0}, {1}> left(a, place.row, {2}, place.batch);
const Kernel::Matrix<{3}> right = {{{4} + i64(place.batch) * {5} * {6}, {6}, {5}, {6}}};
)",
                            window, channels, source.size(problem.rows),
                            storage_type(constant ? operand : source.compilation().buffer(filters.buffer).dtype), start,
                            problem.columns.value(), problem.depth.value());
  return problem;
}

std::optional<Problem> problem_of(KernelSource& source, const Step& step, DType operand) {
  return step.kind == Step::Kind::kConv ? conv_problem(source, step, operand) : matmul_problem(source, step);
}

Call batched_call(Compilation& compilation, const Step& step, DType operand, int patch) {
  KernelSource source(compilation);
  source.include("batched_product.cuh");
  const Problem problem = problem_of(source, step, operand).value();
  const int width = problem.is_conv ? dividing_width(problem.columns, kChunk) : kChunk;
  const std::string epilogue = define_loop_function(source, epilogue_of(compilation, step), {.width = width});
  const std::string rows = source.size(problem.rows);
  const std::string columns = source.size(problem.columns);
  const std::string offsets =
      problem.is_conv ? format("0, i64(place.batch) * {}", columns) : format("i64(place.batch) * {}, 0", rows);
  const std::string body = format(R"(using Kernel = Batched<{8}>;
const Kernel::Place place({0}, {1});
{2}Kernel::run<{3}, {4}, {5}>(a, place, left, right, {0}, {1}, {6}, {7});
)",
                                  rows, columns, problem.operands, storage_type(operand), problem.right_has_rows,
                                  epilogue, source.size(problem.depth), offsets, patch);
  const int warps = kSide / patch * (kSide / patch);
  return source.finish("batched_product", body,
                       {.grid = {problem.blocks(), 1, 1},
                        .threads = warps * 32,
                        .shared_bytes = kSharedBytes,
                        .resident_blocks = kResidentWarps / warps,
                        .maximizes_shared_memory = true});
}

}  // namespace

Selection select_batched_product(Compilation& compilation, StepId first) {
  const Step& step = compilation.step(first);
  if ((step.kind != Step::Kind::kMatMul && step.kind != Step::Kind::kConv) || suits_stencil(compilation, step))
    return {};
  const std::optional<DType> operand = operand_type(compilation.target, *step.node);
  if (!operand || !is_half(*operand)) return {};
  KernelSource trial(compilation);
  const std::optional<Problem> problem = problem_of(trial, step, *operand);
  if (!problem || problem->depth.hint() >= kLongSum * std::max<int64_t>(problem->blocks().hint(), 1)) return {};

  const Dim is_small = is_less(problem->blocks(), compilation.target.multiprocessors + 1);
  const auto call = [&](bool small) { return batched_call(compilation, step, *operand, small ? 16 : 32); };
  return {make_kernel(either(compilation, is_small, call)), {first}};
}

}  // namespace camshaft::cuda
