// The state shared by everything that turns one segment's steps into kernels.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/target.h"
#include "backend/cuda/weights.h"

namespace camshaft::cuda {

class Library;
class Tuner;

using KernelPtr = std::unique_ptr<Kernel>;
/// A position in Schedule::steps.
using StepId = int;

class Compilation {
 public:
  Compilation(const CompileContext& context, const Target& target, Library& library, Weights& weights, Tuner& tuner);

  const Target& target;
  Schedule& schedule;
  SizeTable& sizes;
  Library& library;
  Weights& weights;

  const Step& step(StepId id) const { return schedule.steps[id]; }
  const Buffer& buffer(BufferId id) const { return schedule.buffers[id]; }
  bool is_constant(const Access& access) const { return buffer(access.buffer).kind == Buffer::Kind::kConstant; }
  /// Absent unless the buffer is a constant and the view's sizes are.
  std::optional<ConstantView> constant_view(const View& view) const;
  /// Every run finds the element at `access.offset`, and those any multiple of each stride but the last away from it,
  /// on a multiple of `elements` elements in memory. Never so for inputs and outputs.
  bool is_aligned(const Access& access, int elements) const;

  /// Ascending. Empty for a buffer added since.
  std::span<const StepId> readers(BufferId id) const;
  std::span<const StepId> writers(BufferId id) const;
  /// A kernel already covers it.
  bool is_taken(StepId id) const { return is_taken_[id]; }
  /// Step `later` may run in the kernel for `group`: each earlier step that it depends on is taken or in the group.
  bool can_join(StepId later, std::span<const StepId> group) const;
  /// A temporary that only these steps touch, so their kernel need not store it.
  bool is_private(BufferId id, std::span<const StepId> group) const;
  /// Marks steps as covered, and notes them in `kernel` for profiles. It leaves the kernel's reads and writes alone.
  void take(std::span<const StepId> group, Kernel& kernel);

  /// The first candidate, unless tuning (now, or when the engine was built) finds another faster at the sizes' hints.
  /// Candidates that are not needed are never made.
  KernelPtr choose(std::span<const StepId> group, const std::vector<std::function<KernelPtr()>>& candidates);

 private:
  Tuner& tuner_;
  std::vector<std::vector<StepId>> readers_;
  std::vector<std::vector<StepId>> writers_;
  std::vector<bool> is_taken_;
};

/// A kernel and the steps that it covers, ascending. No kernel means "not mine".
struct Selection {
  KernelPtr kernel;
  std::vector<StepId> steps;
};

/// Is offered the first step that is not taken, and may cover later ones with it. backend.cc lists them all.
using Selector = Selection(Compilation& compilation, StepId first);

/// Provably, in every run.
bool is_multiple(const Dim& dim, int64_t factor);

}  // namespace camshaft::cuda
