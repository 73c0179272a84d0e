#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "backend/allocate.h"
#include "camshaft/runtime.h"
#include "frontend/network/manifest.h"
#include "session/network/shape_solver.h"

namespace camshaft {
class Kernel;
}

namespace camshaft::network {

/// One compilation of an engine. A refit makes another.
class Compiled {
 public:
  explicit Compiled(const Engine& compiled);
  /// Its kernels are chosen, but get their machine code only when it is needed, by when a cache may have come.
  explicit Compiled(const std::shared_ptr<Program>& unfinished);

  /// Ready to run or be saved, as `engine` may not be yet. The cache lends its kernels and gains the others.
  const Engine& finished(KernelCache* cache = nullptr) const;
  /// The machine code and tuning choices that it has so far.
  KernelCache::Entries known_kernels() const;

  const Module& module() const;
  int input_count() const { return static_cast<int>(engine.inputs().size()); }
  /// By position among the bindings.
  const BindingNote& note(int binding) const { return notes_[binding]; }
  bool reads_input(int input) const { return is_input_read_[input]; }

  ShapeRange profile_shapes(int input, int profile) const;
  /// Null where the profile gives none.
  const ShapeRange* profile_values(int input, int profile) const;
  /// With the largest shapes and values that the profile allows.
  SolvedShapes solve_largest(int profile) const;
  int profile_count() const;
  void require_profile(int profile) const;

  std::vector<EngineLayer> layers(const SolvedShapes& solved) const;
  /// For a profiler. Null for a step that is no layer.
  const std::string* layer_name(const StepInfo* step) const;

  /// For an NVTX range. Null under Verbosity::kNone.
  const char* trace_name(const Kernel& kernel, Verbosity verbosity) const;
  int aux_stream_count() const;

  const Engine engine;
  const Manifest manifest;
  const ShapeSolver solver;

 private:
  struct Step {
    const StepInfo* info;
    std::vector<Shape> output_shapes;
    std::string name;
    /// Under Verbosity::kDetailed, also what it computes.
    std::string description;
  };

  void add_step(const StepInfo& info, std::vector<Shape> output_shapes);

  std::vector<BindingNote> notes_;
  std::vector<bool> is_input_read_;
  std::vector<Step> steps_;
  std::unordered_map<const StepInfo*, size_t> step_positions_;
  std::unordered_map<const Kernel*, size_t> kernel_positions_;
  mutable std::mutex finishing_;
  mutable std::shared_ptr<Program> unfinished_;
};

class EngineState {
 public:
  EngineState(const Engine& engine, Logger log);
  /// Takes a program from the first stage of compiler/stages.h.
  EngineState(const std::shared_ptr<Program>& program, Logger log, const Allocate& allocator);

  std::shared_ptr<const Compiled> current() const;
  bool is_current(const Compiled* compiled) const { return latest_.load(std::memory_order_acquire) == compiled; }
  /// Compiles the engine again, as `change` leaves its portable program. Refits take turns, while runs go on.
  void refit(const std::function<void(Module&)>& change);
  /// Throws an error that lists the names there are.
  int binding_index(const std::string& name) const;

  size_t weight_budget() const { return wanted_budget_; }
  void set_weight_budget(size_t bytes);
  /// The part of the weights that is in the GPU's memory now, at most.
  size_t placed_weight_bytes() const { return placed_budget_; }
  /// A context holds this for as long as it lives, which fixes the budget.
  std::shared_ptr<void> admit_context();

  // No refit changes these.
  const Logger logger;
  const Device device;
  const Allocate allocate;
  size_t streamable_bytes = 0;
  std::vector<BindingInfo> bindings;
  std::vector<std::string> debug_tensors;

 private:
  EngineState(std::shared_ptr<const Compiled> compiled, Logger log, Allocate allocator);
  void install(std::shared_ptr<const Compiled> compiled);
  bool has_contexts() const { return context_ticket_.use_count() > 1; }
  void place_weights(size_t budget);
  /// A budget that holds all the weights is no limit, even if a refit packs them differently.
  size_t limit_for(size_t budget) const;

  mutable std::mutex mutex_;
  /// Held through a refit or a change of budget.
  std::mutex change_mutex_;
  // An engine that streams opens with no weights on the GPU, in case they do not fit. Its first context places them.
  std::atomic<size_t> placed_budget_ = 0;
  std::atomic<size_t> wanted_budget_ = 0;
  const std::shared_ptr<void> context_ticket_ = std::make_shared<char>();
  std::shared_ptr<const Compiled> current_;
  std::atomic<const Compiled*> latest_;
  std::unordered_map<std::string, int> binding_indices_;
};

}  // namespace camshaft::network
