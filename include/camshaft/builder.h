#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "camshaft/allocator.h"
#include "camshaft/kernel_cache.h"
#include "camshaft/network.h"
#include "camshaft/options.h"

namespace camshaft {

/// The first GPU if there is one that Camshaft can use, and else the CPU.
Device preferred_device();

/// What one use of an engine may be given, by input name.
struct OptimizationProfile {
  /// Needed for each input with a dynamic axis.
  Profile shapes;
  /// The elements of inputs that are shape tensors. Without a range, any are taken.
  Profile values;
};

/// How much profilers and inspectors are told.
enum class Verbosity : uint8_t { kLayerNames, kNone, kDetailed };

/// Each may be empty.
struct ProgressMonitor {
  /// The parent of the outermost phase is "".
  std::function<void(const std::string& phase, const std::string& parent, int steps)> phase_start;
  /// False cancels the build.
  std::function<bool(const std::string& phase, int step)> step_complete;
  /// Also called after an error.
  std::function<void(const std::string& phase)> phase_finish;
};

struct BuilderConfig {
  enum class Refit : uint8_t { kNone, kAll, kMarked };

  /// The engine opens fastest there, but opens anywhere.
  Device device = preferred_device();
  /// As in Options.
  int threads = 0;
  std::optional<Precision> precision;
  OptimizationLevel optimization = OptimizationLevel::kAll;
  std::string arch;
  bool tune = false;

  std::vector<OptimizationProfile> profiles;
  /// The most scratch memory that one step may need at the profiles' largest sizes.
  std::optional<size_t> workspace_limit;
  Refit refit = Refit::kNone;
  /// Leaves the refittable weights out of the engine's bytes. A Refitter supplies them after loading.
  bool strips_weights = false;
  /// Refuses a network with sizes that depend on data, whose runs would have to allocate.
  bool forbids_run_time_allocation = false;
  /// The default of ExecutionContext::set_debug_sync.
  bool synchronizes_steps = false;
  Verbosity verbosity = Verbosity::kLayerNames;
  ProgressMonitor progress;
  /// How many streams beside the caller's a GPU may run independent branches on. Absent means no limit.
  std::optional<int> max_aux_streams;
  /// Lets LoadedEngine::set_weight_budget keep weights out of a GPU's memory. The build itself puts none there.
  bool streams_weights = false;
  /// Allows ExecutionContext::set_unfused_debug_state. It changes no kernel.
  bool shows_unfused_tensors = false;
  /// The build takes the kernels and tuning choices that it finds there, and adds its own.
  std::shared_ptr<KernelCache> kernel_cache;
  /// For the GPU memory that the build needs.
  DeviceAllocator allocator;
  /// Further GPUs, named like `arch`, whose kernels the engine is to hold.
  std::vector<std::string> more_archs;
};

class Builder {
 public:
  explicit Builder(Logger logger = standard_error_logger()) : logger_(std::move(logger)) {}

  Network create_network() const { return Network(logger_); }
  /// Throws what a build would say about the network itself, without compiling it.
  void check(const Network& network, const BuilderConfig& config = {}) const;
  /// The bytes of an engine file, for Runtime or Session. They hold copies of all weights.
  std::vector<std::byte> build(const Network& network, const BuilderConfig& config = {}) const;

 private:
  Logger logger_;
};

}  // namespace camshaft
