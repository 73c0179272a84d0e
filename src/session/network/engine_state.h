#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "camshaft/runtime.h"
#include "frontend/network/manifest.h"
#include "session/network/shape_solver.h"

namespace camshaft::network {

/// One compilation of an engine. A refit makes another.
class Compiled {
 public:
  explicit Compiled(const Engine& compiled);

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

  const Engine engine;
  const Manifest manifest;
  const ShapeSolver solver;

 private:
  struct Step {
    const StepInfo* info;
    std::vector<Shape> output_shapes;
    std::string name;
  };

  void add_step(const StepInfo& info, std::vector<Shape> output_shapes);

  std::vector<BindingNote> notes_;
  std::vector<bool> is_input_read_;
  std::vector<Step> steps_;
  std::unordered_map<const StepInfo*, size_t> step_positions_;
};

class EngineState {
 public:
  EngineState(const Engine& engine, Logger logger);

  std::shared_ptr<const Compiled> current() const;
  bool is_current(const Compiled* compiled) const { return latest_.load(std::memory_order_acquire) == compiled; }
  /// Makes the engine what `change` makes of it. Refits take turns, while runs go on.
  void replace(const std::function<Engine(const Compiled&)>& change);
  /// Throws an error that lists the names there are.
  int binding_index(const std::string& name) const;

  // No refit changes these.
  const Logger logger;
  const Device device;
  std::vector<BindingInfo> bindings;
  std::vector<std::string> debug_tensors;

 private:
  mutable std::mutex mutex_;
  std::mutex refit_mutex_;
  std::shared_ptr<const Compiled> current_;
  std::atomic<const Compiled*> latest_;
  std::unordered_map<std::string, int> binding_indices_;
};

}  // namespace camshaft::network
