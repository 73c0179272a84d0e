#include "backend/cuda/tuner.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "backend/cuda/cubin.h"
#include "backend/cuda/library.h"
#include "backend/cuda/queue.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

/// A candidate is timed as a chain of copies of itself, since kernels overlap their neighbours.
constexpr int kChainLength = 8;
constexpr int kTimedChains = 7;
/// A later candidate must win by more than the noise.
constexpr double kMargin = 0.98;

std::string hints_of(const Shape& dims) {
  return join(dims, ",", [](const Dim& dim) { return std::to_string(dim.hint()); });
}

std::string key_of(const Compilation& compilation, std::span<const StepId> group, size_t count) {
  std::string text = format("{} {}", to_string(compilation.target.precision), count);
  for (const StepId id : group) {
    const Step& step = compilation.step(id);
    text += format(" {} {} {}", step_name(step), hints_of(step.result_shape), hints_of(step.loop.sizes));
    for (const View& input : step.inputs) {
      text += format(" {} {} {}", to_string(compilation.buffer(input.buffer).dtype), hints_of(input.shape),
                     hints_of(input.strides));
    }
  }
  // A choice is a position among candidates, so it means nothing to a build with other kernels.
  return "choice-" + source_key(text, compilation.target.architecture);
}

void note_hints(const Dim& dim, std::vector<int64_t>& symbols) {
  if (dim.is_constant()) return;
  for (const Term& term : dim.polynomial()->terms) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Atom::Kind::kSymbol) symbols.at(atom->symbol) = atom->hint;
      note_hints(atom->left, symbols);
      note_hints(atom->right, symbols);
    }
  }
}

/// The values of the segment's size table when each symbol has its hint.
std::vector<int64_t> typical_sizes(const Compilation& compilation, const Module& module) {
  std::vector<int64_t> symbols(module.symbols().size(), 1);
  for (const Buffer& buffer : compilation.schedule.buffers) note_hints(buffer.elements, symbols);
  std::vector<int64_t> sizes;
  compilation.sizes.update(symbols, sizes);
  return sizes;
}

/// Runs kernels on buffers of zeros.
class Bench {
 public:
  Bench(Compilation& compilation, const Module& module, const Kernels& kernels)
      : queue_(compilation.target, compilation.library.counter_count(), compilation.weights.allocator()),
        addresses_(compilation.schedule.buffers.size()) {
    std::map<BufferId, SizeRef> elements;
    for (const KernelPtr& kernel : kernels) {
      for (const auto* list : {&kernel->reads, &kernel->writes}) {
        for (const BufferId id : *list) elements[id] = compilation.sizes.add(compilation.buffer(id).elements);
      }
    }
    sizes_ = typical_sizes(compilation, module);
    for (const auto& [id, count] : elements) {
      const size_t bytes = std::max<int64_t>(0, sizes_[count.index]) * element_size(compilation.buffer(id).dtype);
      addresses_[id] = memory_.emplace_back(queue_.allocate(bytes)).get();
      check(cudaMemset(addresses_[id], 0, bytes), "prepare to tune");
    }
  }

  double seconds(const Kernel& kernel) {
    const std::vector<const Kernel*> chain(kChainLength, &kernel);
    const auto run = [&](int) { queue_.launch({.kernels = chain, .addresses = addresses_, .sizes = sizes_}); };
    try {
      return std::ranges::min(queue_.time(kTimedChains, run));
    } catch (const Error& error) {
      if (error.code() == Code::kInternal) throw;
      return std::numeric_limits<double>::infinity();  // Zeros were no valid input.
    }
  }

 private:
  CudaQueue queue_;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<void*> addresses_;
  std::vector<int64_t> sizes_;
};

size_t find_fastest(Compilation& compilation, const Module& module, const Kernels& kernels) {
  const DeviceScope scope(*compilation.target.device);
  compilation.library.build(compilation.weights.threads());
  Bench bench(compilation, module, kernels);
  size_t best = 0;
  double best_seconds = bench.seconds(*kernels[0]);
  for (size_t i = 1; i < kernels.size(); ++i) {
    if (const double seconds = bench.seconds(*kernels[i]); seconds < best_seconds * kMargin) {
      best = i;
      best_seconds = seconds;
    }
  }
  return best;
}

}  // namespace

std::optional<size_t> Tuner::recall(const std::string& key, size_t count) const {
  for (const TargetCache* store : {&choices_, &cache_}) {
    const auto found = store->find(key);
    if (found == store->end()) continue;
    size_t choice = count;
    std::from_chars(found->second.data(), found->second.data() + found->second.size(), choice);
    if (choice < count) return choice;
  }
  return std::nullopt;
}

KernelPtr Tuner::choose(Compilation& compilation, std::span<const StepId> group,
                        const std::vector<std::function<KernelPtr()>>& candidates) {
  const std::string key = key_of(compilation, group, candidates.size());
  if (const std::optional<size_t> known = recall(key, candidates.size())) {
    choices_[key] = std::to_string(*known);
    return candidates[*known]();
  }
  const auto with_node = std::ranges::find_if(group, [&](StepId id) { return compilation.step(id).node != nullptr; });
  if (!measures_ || candidates.size() == 1 || with_node == group.end()) return candidates[0]();
  Kernels kernels;
  for (const auto& make : candidates) kernels.push_back(make());
  const size_t best = find_fastest(compilation, *compilation.step(*with_node).node->module, kernels);
  choices_[key] = std::to_string(best);
  return std::move(kernels[best]);
}

}  // namespace camshaft::cuda
