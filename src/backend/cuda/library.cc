#include "backend/cuda/library.h"

#include <atomic>
#include <utility>

#include "backend/cuda/cubin.h"
#include "base/format.h"
#include "base/progress.h"

namespace camshaft::cuda {
namespace {

constexpr int kPortableClusterBlocks = 8;

}  // namespace

std::shared_ptr<const Function> Library::add(std::string_view name, std::string source, const LaunchShape& shape) {
  const int shared_bytes = std::max(shape.shared_bytes, shape.is_alone ? target_.shared_bytes / 2 + 1024 : 0);
  source += format("// {} bytes of shared memory, clusters of {}x{}x{}\n", shared_bytes, shape.cluster[0],
                   shape.cluster[1], shape.cluster[2]);
  std::weak_ptr<Function>& known = functions_[source_key(source, target_.architecture)];
  if (std::shared_ptr<Function> function = known.lock()) return function;
  auto function = std::make_shared<Function>(Function{.name = std::string(name),
                                                      .source = std::move(source),
                                                      .shared_bytes = shared_bytes,
                                                      .cluster = shape.cluster,
                                                      .maximizes_shared_memory = shape.maximizes_shared_memory});
  known = function;
  return function;
}

void Library::build(ThreadPool& threads) {
  std::vector<std::shared_ptr<Function>> pending;
  for (const auto& [key, known] : functions_) {
    const std::shared_ptr<Function> function = known.lock();
    if (!function || function->source.empty()) continue;
    if (const auto saved = cache_.find(key); saved != cache_.end()) function->cubin = saved->second;
    pending.push_back(function);
  }
  std::atomic<size_t> started = 0;
  threads.parallel_for(std::ssize(pending), [&](int64_t i, int) {
    report_progress({"compiling kernels", started++, pending.size()});
    Function& function = *pending[i];
    if (function.cubin.empty()) function.cubin = compile_to_cubin(function.source, target_.architecture);
  });
  for (const std::shared_ptr<Function>& function : pending) {
    if (target_.device) load(*function);
    // Only now, so that a build which was interrupted can be taken up again.
    function->source = std::string();
  }
}

void Library::load(Function& function) const {
  const DeviceScope scope(*target_.device);
  const std::string action = format("load the kernel '{}'", function.name);
  cudaLibrary_t module = nullptr;
  check(cudaLibraryLoadData(&module, function.cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), action);
  function.module.reset(module);
  check(cudaLibraryGetKernel(&function.handle, module, function.name.c_str()), action);
  const auto set = [&](cudaFuncAttribute attribute, int value) {
    check(cudaKernelSetAttributeForDevice(function.handle, attribute, value, *target_.device), action);
  };
  set(cudaFuncAttributeMaxDynamicSharedMemorySize, function.shared_bytes);
  if (function.maximizes_shared_memory)
    set(cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared);
  if (function.cluster_blocks() > kPortableClusterBlocks) set(cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  // The driver loads code lazily. Asking about it now keeps that out of the first run.
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, function.handle), action);
}

void Library::save(TargetCache& cache) {
  for (const auto& [key, known] : functions_) {
    if (const std::shared_ptr<Function> function = known.lock()) cache[key] = function->cubin;
  }
}

int Library::reserve_counters(int count) { return std::exchange(counter_count_, counter_count_ + count); }

}  // namespace camshaft::cuda
