// The CPU back end: which nodes have kernels, and which kernel takes each step.
#include "backend/backend.h"

#include <algorithm>

#include "backend/cpu/block_matmul.h"
#include "backend/cpu/conv.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/matmul.h"
#include "backend/cpu/queue.h"
#include "base/convert.h"
#include "base/progress.h"

namespace camshaft {
namespace cpu {
namespace {

Support product_support(const Node& node) {
  const DType dtype = node.inputs[0].dtype();
  if (dtype == DType::kF64) return {.has_kernel = node.op == Op::kMatMul};
  const bool has_no_filters = node.op == Op::kConv && product(node.inputs[1].shape()) == Dim(0);
  return {.has_kernel = !has_no_filters && (dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16)};
}

struct CompositeKernel {
  std::string_view name;
  Support (*support)(const Node& node);
  void (*add)(const Step& step, Compilation& compilation);
};

constexpr CompositeKernel kComposites[] = {
    {"attention", attention_support, add_attention},
    {"recurrence", recurrence_support, add_recurrence},
    {"expert_matmul", expert_matmul_support, add_expert_matmul},
    {"block_matmul", block_matmul_support, add_block_matmul},
    {"integer_matmul", integer_product_support, add_integer_matmul},
    {"integer_conv", integer_product_support, add_integer_conv},
    {"integer_grouped_conv", integer_product_support, add_integer_conv},
};

const CompositeKernel* find_composite(const Node& node) {
  const auto* found = std::ranges::find(kComposites, node.name, &CompositeKernel::name);
  return found != std::end(kComposites) ? found : nullptr;
}

void add_step(const Step& step, Compilation& compilation) {
  const CompileContext& context = compilation.context();
  switch (step.kind) {
    case Step::Kind::kMatMul:
      if (compilation.dtype_of(step.inputs[0]) == DType::kF64)
        return compilation.add(make_double_matmul_kernel(step, context), step);
      return add_matmul(step, compilation);
    case Step::Kind::kConv:
      return add_conv(step, compilation);
    case Step::Kind::kLoop:
      return compilation.add(make_loop_kernel(step, context), step);
    case Step::Kind::kScan:
      return compilation.add(make_scan_kernel(step, context), step);
    case Step::Kind::kSort:
      return compilation.add(make_sort_kernel(step, context), step);
    case Step::Kind::kScatter:
      return compilation.add(make_scatter_kernel(step, context), step);
    case Step::Kind::kWindow:
      return compilation.add(make_window_kernel(step, context), step);
    case Step::Kind::kComposite:
      return find_composite(*step.node)->add(step, compilation);
  }
}

/// Returns how many steps the new kernels cover.
size_t add_first_steps(std::span<const Step> steps, Compilation& compilation) {
  if (const size_t count = add_block_matmuls(steps, compilation)) return count;
  const std::optional<StemSteps> stem = find_stem(steps, compilation);
  if (const size_t count = add_depthwise_block(steps, stem, compilation)) return count;
  if (stem) {
    add_stem(*stem, compilation);
    return stem->steps.size();
  }
  if (steps.size() > 1 && try_add_matmul_with_prologue(steps[0], steps[1], compilation)) return 2;
  add_step(steps[0], compilation);
  return 1;
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Options& options)
      : pool_(ThreadPool::shared(options.threads)),
        weights_(pool_),
        may_use_bf16_(options.precision == Precision::kBf16) {}

  Support support(const Node& node) const override {
    if (node.op == Op::kMatMul || node.op == Op::kConv) return product_support(node);
    if (node.op == Op::kWindow) return window_support(node);
    const CompositeKernel* composite = find_composite(node);
    return composite != nullptr ? composite->support(node) : Support();
  }

  /// Values stay float32 under every precision. A product rounds its own operands.
  std::optional<DType> narrow_type() const override { return std::nullopt; }

  Kernels compile(const CompileContext& context) override {
    Compilation compilation(context, weights_, pool_->size(), may_use_bf16_);
    for (std::span<const Step> steps = context.schedule.steps; !steps.empty();) {
      report_progress({"packing weights", context.schedule.steps.size() - steps.size(), context.schedule.steps.size()});
      steps = steps.subspan(add_first_steps(steps, compilation));
    }
    return compilation.take_kernels();
  }

  std::shared_ptr<void> upload(const Tensor& constant, DType dtype) override {
    std::shared_ptr<void> copy = allocate_host(constant.size() * element_size(dtype));
    convert(constant.data(), constant.dtype(), copy.get(), dtype, constant.size());
    return copy;
  }

  TargetCache finish() override { return {}; }

  std::unique_ptr<Queue> create_queue() const override { return std::make_unique<CpuQueue>(pool_); }

 private:
  std::shared_ptr<ThreadPool> pool_;
  WeightStore weights_;
  bool may_use_bf16_;
};

}  // namespace
}  // namespace cpu

Backend* create_cpu_backend(const Options& options, const TargetCache&) { return new cpu::CpuBackend(options); }

}  // namespace camshaft
