#include "backend/cuda/separable/chain.h"

#include <algorithm>

#include "backend/cuda/loop_function.h"
#include "backend/cuda/tensor_core/norm_folding.h"
#include "backend/cuda/window_geometry.h"
#include "passes/view.h"

namespace camshaft::cuda {

std::optional<DenseLayer> as_dense_layer(const Compilation& compilation, StepId id) {
  const Step& step = compilation.step(id);
  if (step.kind != Step::Kind::kMatMul && step.kind != Step::Kind::kConv) return std::nullopt;
  if (RowMoments::of(step).is_present()) return std::nullopt;
  std::optional<ConstantView> weights = compilation.constant_view(step.inputs[1]);
  if (!weights) return std::nullopt;
  if (step.kind == Step::Kind::kMatMul) {
    if (weights->shape.size() != 2) return std::nullopt;
    weights = weights->transposed({1, 0});
  } else {
    if (const WindowGeometry geometry(step); !geometry.is_pointwise() || geometry.groups != 1) return std::nullopt;
    weights = weights->transposed({0, 3});
  }
  const Shape& shape = step.inputs[0].shape;
  std::optional<View> input =
      reshape(step.inputs[0], {product(std::span(shape).first(shape.size() - 1)), shape.back()});
  if (!input) return std::nullopt;
  return DenseLayer{id, *std::move(input), *std::move(weights), epilogue_of(compilation, step)};
}

bool fills_temporary(const Compilation& compilation, const Access& access, const Shape& shape) {
  const Buffer& buffer = compilation.buffer(access.buffer);
  return buffer.kind == Buffer::Kind::kTemporary && access.offset == Dim(0) && buffer.elements == product(shape) &&
         is_dense(View{access, shape});
}

std::optional<BufferId> sole_result(const Compilation& compilation, const Loop& loop) {
  if (std::ranges::count(loop.code, Instruction::Kind::kStore, &Instruction::kind) != 1) return std::nullopt;
  const Access& store = std::ranges::find(loop.code, Instruction::Kind::kStore, &Instruction::kind)->access;
  if (!fills_temporary(compilation, store, loop.sizes)) return std::nullopt;
  const DType dtype = compilation.buffer(store.buffer).dtype;
  return dtype >= DType::kF16 && dtype <= DType::kF32 ? std::optional(store.buffer) : std::nullopt;
}

std::optional<StepId> sole_reader(const Compilation& compilation, BufferId buffer) {
  const std::span<const StepId> readers = compilation.readers(buffer);
  return readers.size() == 1 && compilation.writers(buffer).size() == 1 ? std::optional(readers[0]) : std::nullopt;
}

std::optional<StepId> follower(const Compilation& compilation, const Loop& loop) {
  const std::optional<BufferId> result = sole_result(compilation, loop);
  return result ? sole_reader(compilation, *result) : std::nullopt;
}

bool reads_from(const Loop& loop, BufferId buffer) {
  return std::ranges::any_of(loop.code,
                             [&](const Instruction& op) { return op.reads_memory() && op.access.buffer == buffer; });
}

bool can_run_together(const Compilation& compilation, std::span<const StepId> steps) {
  return std::ranges::all_of(steps.subspan(1), [&](StepId id) { return compilation.can_join(id, steps); });
}

}  // namespace camshaft::cuda
