#include "backend/cuda/compilation.h"

#include <algorithm>

#include "backend/cuda/tuner.h"
#include "base/memory.h"

namespace camshaft::cuda {
namespace {

bool contains(std::span<const StepId> group, StepId id) { return std::ranges::find(group, id) != group.end(); }

std::span<const StepId> steps_at(const std::vector<std::vector<StepId>>& lists, BufferId id) {
  return id < std::ssize(lists) ? std::span<const StepId>(lists[id]) : std::span<const StepId>();
}

}  // namespace

bool is_multiple(const Dim& dim, int64_t factor) {
  if (dim.is_constant()) return dim.value() % factor == 0;
  return std::ranges::all_of(dim.polynomial()->terms, [&](const Term& term) { return term.coefficient % factor == 0; });
}

Compilation::Compilation(const CompileContext& context, const Target& target, Library& library, Weights& weights,
                         Tuner& tuner)
    : target(target),
      schedule(context.schedule),
      sizes(context.sizes),
      library(library),
      weights(weights),
      tuner_(tuner),
      readers_(schedule.buffers.size()),
      writers_(schedule.buffers.size()),
      is_taken_(schedule.steps.size()) {
  for (StepId id = 0; id < std::ssize(schedule.steps); ++id) {
    for (const BufferId buffer : step(id).reads()) readers_[buffer].push_back(id);
    for (const BufferId buffer : step(id).writes()) writers_[buffer].push_back(id);
  }
}

std::optional<ConstantView> Compilation::constant_view(const View& view) const {
  std::optional<Sizes> shape = constant_sizes(view.shape);
  std::optional<Sizes> strides = constant_sizes(view.strides);
  if (!is_constant(view) || !shape || !strides || !view.offset.is_constant()) return std::nullopt;
  return ConstantView{buffer(view.buffer).constant, *std::move(shape), *std::move(strides), view.offset.value()};
}

bool Compilation::is_aligned(const Access& access, int elements) const {
  if (elements == 1) return true;
  const Buffer& memory = buffer(access.buffer);
  if (memory.kind == Buffer::Kind::kInput || memory.kind == Buffer::Kind::kOutput) return false;
  if (elements * element_size(memory.dtype) > kAlignment || !is_multiple(access.offset, elements)) return false;
  return access.strides.empty() || std::all_of(access.strides.begin(), access.strides.end() - 1,
                                               [&](const Dim& stride) { return is_multiple(stride, elements); });
}

std::span<const StepId> Compilation::readers(BufferId id) const { return steps_at(readers_, id); }

std::span<const StepId> Compilation::writers(BufferId id) const { return steps_at(writers_, id); }

bool Compilation::can_join(StepId later, std::span<const StepId> group) const {
  const auto are_done = [&](std::span<const StepId> steps) {
    return std::ranges::all_of(steps, [&](StepId id) { return id >= later || is_taken(id) || contains(group, id); });
  };
  // Steps that write one buffer write separate parts of it, but for a scatter, which counts as its reader too.
  const Step& joining = step(later);
  return !is_taken(later) && !joining.is_alias_copy &&
         std::ranges::all_of(joining.reads(), [&](BufferId id) { return are_done(writers(id)); }) &&
         std::ranges::all_of(joining.writes(), [&](BufferId id) { return are_done(readers(id)); });
}

bool Compilation::is_private(BufferId id, std::span<const StepId> group) const {
  const auto is_member = [&](StepId step) { return contains(group, step); };
  return buffer(id).kind == Buffer::Kind::kTemporary && std::ranges::all_of(readers(id), is_member) &&
         std::ranges::all_of(writers(id), is_member);
}

void Compilation::take(std::span<const StepId> group, Kernel& kernel) {
  std::vector<BufferId> reads = std::move(kernel.reads);
  std::vector<BufferId> writes = std::move(kernel.writes);
  for (const StepId id : group) {
    is_taken_[id] = true;
    kernel.cover(step(id));
  }
  kernel.reads = std::move(reads);
  kernel.writes = std::move(writes);
}

KernelPtr Compilation::choose(std::span<const StepId> group,
                              const std::vector<std::function<KernelPtr()>>& candidates) {
  return tuner_.choose(*this, group, candidates);
}

}  // namespace camshaft::cuda
