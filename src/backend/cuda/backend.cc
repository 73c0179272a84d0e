// The CUDA back end: which kernel takes which steps.
#include <algorithm>

#include "backend/cuda/kernels.h"
#include "backend/cuda/library.h"
#include "backend/cuda/queue.h"
#include "backend/cuda/scalar_code.h"
#include "backend/cuda/separable/depthwise_block.h"
#include "backend/cuda/separable/grouped_conv.h"
#include "backend/cuda/separable/squeeze_excite.h"
#include "backend/cuda/tensor_core/composite_products.h"
#include "backend/cuda/tensor_core/norm_folding.h"
#include "backend/cuda/tensor_core/selectors.h"
#include "backend/cuda/tuner.h"
#include "backend/gpu.h"
#include "base/format.h"
#include "base/progress.h"
#include "ops/composite.h"

namespace camshaft::cuda {
namespace {

Selection select_plain(Compilation& compilation, StepId first) {
  return {make_kernel(plain_calls(compilation, compilation.step(first))), {first}};
}

/// The most specific comes first. The last takes every step.
constexpr Selector* kSelectors[] = {
    select_depthwise_block, select_squeeze_excite,  select_grouped_conv,  select_products, select_attention,
    select_recurrence,      select_batched_product, select_plain_product, select_loops,    select_plain,
};

std::vector<Call> calls_by_kind(Compilation& compilation, const Step& step) {
  switch (step.kind) {
    case Step::Kind::kLoop:
      return loop_calls(compilation, step.loop);
    case Step::Kind::kMatMul:
    case Step::Kind::kConv:
    case Step::Kind::kWindow:
      return suits_stencil(compilation, step) ? stencil_calls(compilation, step)
                                              : std::vector{product_call(compilation, step)};
    case Step::Kind::kScan:
      return {scan_call(compilation, step)};
    case Step::Kind::kSort:
      return sort_calls(compilation, step);
    case Step::Kind::kScatter:
      return scatter_calls(compilation, step);
    default:
      fail(Code::kInternal, "no GPU kernel for {}", step_name(step));
  }
}

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend(const Options& options, const TargetCache& cache)
      : options_(options),
        cache_(cache),
        target_(find_target(options)),
        library_(target_, cache_),
        weights_(target_),
        tuner_(options.tune, cache_) {}

  Support support(const Node& node) const override {
    if (ops::is_composite(node, "attention")) return attention_support(node);
    if (ops::is_composite(node, "recurrence")) return recurrence_support(target_, node);
    if (node.op == Op::kComposite) return composite_product_support(target_, node);
    return {.has_kernel = node.op == Op::kWindow || is_computed_in_float(node.inputs[0].dtype()),
            .narrow_inputs = 0b11};
  }

  std::optional<DType> narrow_type() const override { return target_.narrow_type(); }

  Kernels compile(const CompileContext& context) override {
    // These only read inputs. Out of the way, they let the stores into a cache join earlier kernels.
    std::ranges::stable_partition(context.schedule.steps, &Step::is_alias_copy);
    prepare_composite_products(context.schedule);
    fold_layer_norms({context, target_, library_, weights_, tuner_});
    Compilation compilation(context, target_, library_, weights_, tuner_);
    Kernels kernels;
    for (StepId first = 0; first < std::ssize(context.schedule.steps); ++first) {
      if (compilation.is_taken(first)) continue;
      report_progress({"choosing kernels", static_cast<size_t>(first), context.schedule.steps.size()});
      Selection selection;
      for (Selector* select : kSelectors) {
        if (!selection.kernel) selection = select(compilation, first);
      }
      compilation.take(selection.steps, *selection.kernel);
      if (context.release_constant) release_constants(context, selection.steps);
      kernels.push_back(std::move(selection.kernel));
    }
    return kernels;
  }

  std::shared_ptr<void> upload(const Tensor& constant, DType dtype) override {
    return weights_.upload(constant.size() * element_size(dtype), [&](void* target) {
      lay_out({constant, {constant.size()}, {1}}, dtype, constant.size(), target, weights_.threads());
    });
  }

  TargetCache finish() override {
    weights_.release_staging();
    library_.build(weights_.threads());
    TargetCache saved = tuner_.choices();
    library_.save(saved);
    cache_.clear();
    return saved;
  }

  std::unique_ptr<Queue> create_queue() const override {
    require_device(options_);
    return std::make_unique<CudaQueue>(target_, library_.counter_count(), weights_.allocator());
  }

  void use_memory(Allocate allocate, std::optional<size_t> weight_budget) override {
    weights_.use_memory(std::move(allocate), weight_budget);
  }
  size_t weight_bytes() const override { return weights_.bytes(); }
  void recall(const TargetCache& cache) override { cache_.insert(cache.begin(), cache.end()); }

 private:
  static void release_constants(const CompileContext& context, const std::vector<StepId>& steps) {
    for (const StepId id : steps) {
      for (const View& input : context.schedule.steps[id].inputs) {
        if (input.buffer < 0) continue;
        if (const Tensor& constant = context.schedule.buffers[input.buffer].constant)
          context.release_constant(constant);
      }
    }
  }

  Options options_;
  TargetCache cache_;
  Target target_;
  Library library_;
  Weights weights_;
  Tuner tuner_;
};

}  // namespace

std::vector<Call> plain_calls(Compilation& compilation, const Step& step, const Dim& is_wanted) {
  if (is_wanted == Dim(0)) return {};
  std::vector<Call> calls = calls_by_kind(compilation, step);
  for (Call& call : calls) call.require(compilation.sizes.add(is_wanted));
  return calls;
}

}  // namespace camshaft::cuda

extern "C" [[gnu::visibility("default")]] camshaft::Backend* camshaft_create_cuda_backend(
    const camshaft::Options& options, const camshaft::TargetCache& cache) {
  return new camshaft::cuda::CudaBackend(options, cache);
}
