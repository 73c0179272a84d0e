#include "backend/cuda/separable/batch_choice.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/kernels.h"
#include "backend/cuda/tensor_core/gemm.h"

namespace camshaft::cuda {
namespace {

/// Batches of 1, 2 to 3, 4 to 7, and so on. The last class has no end.
constexpr int kClasses = 7;

// Fitted, like the estimates of tiling.cc, to the blocks of three mobile networks on an H100.
constexpr double kLaunch = 1.95;
constexpr double kBytesPerMicrosecond = 3.0e6;
constexpr double kPlainOperationsPerMicrosecond = 20e6;

int class_of(int64_t batch) {
  return std::min(static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max<int64_t>(batch, 1)))), kClasses) - 1;
}

/// What a step takes beyond its launch, at the sizes' hints.
double streaming_microseconds(const Compilation& compilation, StepId id) {
  const Step& step = compilation.step(id);
  double bytes = 0;
  for (const std::vector<BufferId>& buffers : {step.reads(), step.writes()}) {
    for (const BufferId touched : buffers) {
      const Buffer& buffer = compilation.buffer(touched);
      if (buffer.kind != Buffer::Kind::kConstant)
        bytes += static_cast<double>(buffer.elements.hint()) * static_cast<double>(element_size(buffer.dtype));
    }
  }
  const double operations = suits_stencil(compilation, step) ? static_cast<double>(operation_count(step).hint()) : 0;
  return bytes / kBytesPerMicrosecond + operations / kPlainOperationsPerMicrosecond;
}

}  // namespace

KernelPtr choose_by_batch(Compilation& compilation, const Dim& batch, const std::vector<BatchOption>& options) {
  const int lowest = class_of(batch.lower());
  const int highest = class_of(batch.upper());
  std::vector<Kernels> made(options.size());
  std::array<size_t, kClasses> picks = {};
  for (int level = lowest; level <= highest; ++level) {
    const int64_t fewest = int64_t{1} << level;
    const int64_t typical = class_of(batch.hint()) == level ? batch.hint() : fewest;
    const auto best =
        std::ranges::min_element(options, {}, [&](const BatchOption& x) { return x.microseconds(typical); });
    picks[level] = best - options.begin();
    if (made[picks[level]].empty()) made[picks[level]].push_back(best->make(fewest));
  }
  return make_choice(compilation.sizes.add(batch), std::move(made),
                     [picks](int64_t actual) { return picks[class_of(actual)]; });
}

BatchOption separate_steps(Compilation& compilation, std::vector<StepId> steps, const Dim& batch,
                           std::optional<WindowGeometry> first_windows) {
  const int64_t hint = std::max<int64_t>(batch.hint(), 1);
  double per_image = 0;
  for (const StepId id : steps) per_image += streaming_microseconds(compilation, id) / static_cast<double>(hint);
  const double launches = kLaunch * static_cast<double>(steps.size());
  const auto make = [=, &compilation](int64_t fewest) {
    std::vector<Kernels> only(1);
    for (const StepId id : steps) {
      std::optional<Product> product = Product::of(compilation, id);
      if (!product) {
        only[0].push_back(make_kernel(plain_calls(compilation, compilation.step(id))));
        continue;
      }
      if (id == steps.front() && first_windows) product->windows = first_windows;
      only[0].push_back(make_gemm(compilation, {*product}, std::max<int64_t>(1, product->rows.hint() / hint * fewest)));
    }
    return make_choice(compilation.sizes.add(batch), std::move(only), [](int64_t) { return size_t{0}; });
  };
  return {[=](int64_t images) { return launches + per_image * static_cast<double>(images); }, make};
}

}  // namespace camshaft::cuda
