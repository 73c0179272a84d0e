#pragma once

#include <set>

#include "backend/gpu.h"
#include "runtime/execution.h"
#include "session/network/engine_state.h"

namespace camshaft::network {

/// What an ExecutionContext has been told, and how that becomes an Execution's run.
class ContextState {
 public:
  struct Binding {
    void* address = nullptr;
    Device location;
    /// In logical order: an input's as it was set, and an output's as the last run gave it.
    std::optional<Sizes> shape;
    std::optional<OutputAllocator> allocator;
  };

  ContextState(const LoadedEngine& loaded, const RuntimeConfig& config);

  /// The way to every change. Throws during a run, as when a callback or another thread attempts one.
  ContextState& idle();
  const Compiled& compiled() const { return *compiled_; }
  Execution& execution() { return *execution_; }

  void select_profile(int index);
  void set_input_shape(int input, const Sizes& shape);
  void set_address(const std::string& name, void* address, bool is_input);
  void set_scratch(void* memory, std::optional<size_t> bytes);
  /// Call it after changing a binding's allocator.
  void rebind() { is_bound_ = false; }
  /// Call it after changing a callback or a switch.
  void connect_callbacks();

  /// Reads the shape tensors afresh.
  const SolvedShapes& solve();
  /// In the stored layout, with -1 where it is not known.
  Sizes stored_output_shape(int binding);
  /// Whether the shape output could be told without a run.
  bool write_shape_output(int binding);
  bool is_capturable();
  /// A refit takes effect here.
  void enqueue(Stream stream);
  void report_deferred_times();

  const LoadedEngine engine;
  const std::vector<BindingInfo>& infos;
  std::vector<Binding> bindings;
  int profile = 0;
  Event input_consumed = nullptr;
  std::shared_ptr<Communicator> communicator;
  ExecutionContext::Profiler profiler;
  bool emits_profile = true;
  ExecutionContext::DebugListener debug_listener;
  std::set<std::string> watched_tensors;
  bool watches_unfused = false;
  bool debug_sync = false;
  Allocate temporary_allocator;
  std::vector<Stream> next_aux_streams;
  size_t persistent_cache_limit = 0;
  Verbosity trace_verbosity = Verbosity::kLayerNames;

 private:
  /// The last run's stream may be gone.
  Stream current_stream() const { return is_running_ ? stream_ : nullptr; }
  void follow_refit();
  void run_exclusively(const std::function<void()>& work);
  void start_run();
  void prepare_gpu();
  void allocate_scratch(int for_profile);
  bool shows_unfused() const { return watches_unfused && debug_listener; }
  void forget_shapes();
  bool allows(int input, const Sizes& shape) const;
  void locate(Binding& binding, void* address);
  Tensor memory_of(int binding, DType dtype, const Sizes& shape) const;
  Tensor shape_tensor(int input) const;

  void require_ready();
  void require_scratch();
  void bind_input(int input);
  void bind_output(int binding);
  Tensor output_memory(int binding, DType dtype, const Sizes& shape);
  void finish_output(int binding);
  void report(const StepTiming& timing);

  const RuntimeConfig config_;
  const std::shared_ptr<void> ticket_;
  const Device device_;
  std::shared_ptr<const Compiled> compiled_;
  // It outlasts the execution, which waits for its last run.
  Tensor scratch_;
  std::unique_ptr<Execution> execution_;
  /// The execution's queue, or null on the CPU.
  GpuQueue* gpu_ = nullptr;
  /// That queue holds no streams of the caller's, and as many of its own as the engine asks for.
  bool has_usual_streams_ = false;
  std::optional<SolvedShapes> solved_;
  /// Some inputs are read by the host, so that each run is bound anew.
  bool reads_inputs_on_host_ = false;
  bool is_bound_ = false;
  std::atomic<bool> is_running_ = false;
  Stream stream_ = nullptr;
};

/// The bytes that so many elements take at an address.
int64_t packed_bytes(DType dtype, int64_t count);

}  // namespace camshaft::network
