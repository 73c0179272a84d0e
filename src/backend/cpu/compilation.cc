#include "backend/cpu/compilation.h"

#include <algorithm>

#include "backend/cpu/kernels.h"
#include "passes/precision.h"
#include "passes/view.h"

namespace camshaft::cpu {

Compilation::Compilation(const CompileContext& context, WeightStore& store, int threads, bool may_use_bf16)
    : context_(context), store_(store), threads_(threads), gemm_(choose_gemm()), may_use_bf16_(may_use_bf16) {
  references_.resize(context.schedule.buffers.size());
  for (const Step& step : context.schedule.steps) {
    for (const View& view : step.inputs) ++references_[view.buffer];
    for (const View& view : step.outputs) ++references_[view.buffer];
    for (const Instruction& instruction : step.loop.code) {
      if (instruction.reads_memory() || instruction.kind == Instruction::Kind::kStore)
        ++references_[instruction.access.buffer];
    }
  }
}

Gemm Compilation::gemm_for(const Step& step, const Dim& depth) const {
  const Buffer& right = context_.schedule.buffers[step.inputs[1].buffer];
  const DType dtype = step.node->inputs[0].dtype();
  if (dtype == DType::kU8) return choose_gemm(GemmFormat::kBytes);
  // Rounding a shorter run would cost more than it saves.
  constexpr int64_t kLeastBf16Depth = 16;
  const bool fits = depth.is_constant() && depth.value() % 2 == 0 && depth.value() >= kLeastBf16Depth;
  if (fits && (dtype == DType::kBF16 || (may_use_bf16_ && dtype == DType::kF32 && !keeps_float32(*step.node))))
    return choose_gemm(GemmFormat::kBf16);
  const bool has_half_weights = right.kind == Buffer::Kind::kConstant && right.constant.dtype() == DType::kF16;
  return has_half_weights ? choose_gemm(GemmFormat::kHalfWeights) : gemm_;
}

std::optional<Filters> Compilation::constant_filters(const View& view, int64_t groups) const {
  const Buffer& buffer = context_.schedule.buffers[view.buffer];
  const std::optional<Sizes> shape = constant_sizes(view.shape);
  const std::optional<Sizes> strides = constant_sizes(view.strides);
  if (buffer.kind != Buffer::Kind::kConstant || !shape || !strides || !view.offset.is_constant()) return std::nullopt;
  return Filters{buffer.constant, *shape, *strides, view.offset.value(), groups};
}

const PackedWeights& Compilation::pack(const Filters& filters, const Gemm& gemm, FilterTransform transform) {
  return store_.pack(filters, gemm, transform, context_.release_constant);
}

const PackedWeights& Compilation::pack_balanced(Filters filters, const Gemm& gemm) {
  filters.may_scale_columns = true;
  return pack(filters, gemm);
}

DepthwiseFilters Compilation::pack_depthwise(const Filters& filters) {
  const float* weights = store_.pack_depthwise(filters);
  context_.release_constant(filters.constant);
  return {{weights, filters.shape[0]}, static_cast<int32_t>(filters.shape[3])};
}

View Compilation::left_operand(const Step& step, const View& view, const Gemm& gemm) {
  if (gemm.depth_per_float() == 1) return dtype_of(view) == DType::kF32 ? view : copy(step, view, DType::kF32);
  const int64_t group = gemm.depth_per_float();
  const auto is_whole = [&](const Dim& elements) { return floor_div(elements, group) * group == elements; };
  const bool is_readable = gemm.format == GemmFormat::kBytes &&
                           context_.schedule.buffers[view.buffer].kind == Buffer::Kind::kTemporary &&
                           is_whole(view.offset) && std::all_of(view.strides.begin(), view.strides.end() - 1, is_whole);
  const DType dtype = !is_integer(gemm.format) ? DType::kBF16 : group == 2 ? DType::kI16 : DType::kU8;
  View groups = is_readable ? view : copy(step, view, dtype);
  groups.offset = floor_div(groups.offset, group);
  groups.shape.back() = floor_div(groups.shape.back(), group);
  for (size_t axis = 0; axis + 1 < groups.strides.size(); ++axis)
    groups.strides[axis] = floor_div(groups.strides[axis], group);
  return groups;
}

View Compilation::copy(const Step& step, const View& view, DType dtype) {
  const size_t rank = view.shape.size();
  const auto repeats = [&](size_t axis) {
    return step.kind == Step::Kind::kMatMul && axis + 2 < rank && view.strides[axis] == Dim(0);
  };
  View source = view;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (repeats(axis)) source.shape[axis] = min(view.shape[axis], 1);
  }
  const Dim elements = product(source.shape);
  View target = dense_view(context_.schedule.add_temporary(dtype, elements), source.shape);

  Step copier{.node = step.node, .origins = step.origins};
  const bool is_flat = is_dense(source);
  const auto access = [&](const View& whole) {
    return is_flat ? Access{whole.buffer, {1}, whole.offset} : Access(whole);
  };
  copier.loop.sizes = is_flat ? Shape{elements} : source.shape;
  copier.loop.code = {
      {.kind = Instruction::Kind::kLoad, .dtype = dtype_of(view), .access = access(source)},
      {.kind = Instruction::Kind::kStore, .dtype = dtype, .operands = {0, -1, -1}, .access = access(target)}};
  add(make_loop_kernel(copier, context_), copier);

  target.shape = view.shape;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (repeats(axis)) target.strides[axis] = 0;
  }
  return target;
}

Kernel& Compilation::add(std::unique_ptr<Kernel> kernel, std::span<const Step* const> steps,
                         std::span<const View> inputs) {
  for (const Step* step : steps) kernel->cover(*step);
  kernel->reads.clear();
  const auto note_read = [&](BufferId buffer) {
    if (std::ranges::count(kernel->reads, buffer) == 0) kernel->reads.push_back(buffer);
  };
  for (const View& input : inputs) note_read(input.buffer);
  for (const Step* step : steps) {
    for (const Instruction& instruction : step->loop.code) {
      if (instruction.reads_memory()) note_read(instruction.access.buffer);
    }
  }
  kernel->writes = steps.back()->writes();
  return *kernels_.emplace_back(std::move(kernel));
}

void Compilation::add(std::unique_ptr<Kernel> kernel, const Step& step) {
  kernel->cover(step);
  kernels_.push_back(std::move(kernel));
}

}  // namespace camshaft::cpu
