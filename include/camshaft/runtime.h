// Running engines on memory that the caller owns, with tensors named and bound by address. On the CPU, device memory
// is host memory and an enqueued run is over when the call returns.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "camshaft/builder.h"
#include "camshaft/communicator.h"
#include "camshaft/engine.h"

namespace camshaft {

namespace network {
class ContextState;
class EngineState;
}  // namespace network

/// An input or output of an engine.
struct BindingInfo {
  std::string name;
  bool is_input = false;
  /// In a bound buffer, types narrower than a byte are packed, lowest bits first.
  DType dtype = DType::kF32;
  /// In logical order whatever the format, with -1 for dynamic sizes.
  Sizes shape;
  /// It takes part in shape inference, and is bound to host memory.
  bool is_shape_tensor = false;
  TensorFormat format = TensorFormat::kLinear;
  std::string format_description;
  /// The axis that the format splits into vectors, or -1; and their length.
  int vectorized_axis = -1;
  int vector_size = 1;
  /// For an output that updates an input in place: both must be bound to one address.
  std::string aliased_input;
};

/// One step of an engine, as far as the engine's verbosity tells.
struct EngineLayer {
  struct Source {
    std::string name;
    std::string kind;
    std::string parameters;
    std::string metadata;
  };
  std::string name;
  // The rest needs Verbosity::kDetailed.
  std::string operation;
  std::vector<Source> sources;
  std::vector<Sizes> output_shapes;
};

/// Where a context's scratch memory comes from.
enum class Allocation : uint8_t {
  kStatic,           ///< Allocated once, for the largest profile.
  kOnProfileChange,  ///< Allocated for the selected profile.
  kUserManaged,      ///< Given by ExecutionContext::set_scratch.
};

struct RuntimeConfig {
  Allocation allocation = Allocation::kStatic;
  /// A GPU replays a run that comes again as a CUDA graph.
  bool replays_graphs = true;
  /// An engine's first context compiles the kernels that neither the engine nor this cache holds. The cache gains all.
  std::shared_ptr<KernelCache> kernel_cache;
};

class ExecutionContext;

/// Copies share one engine, and any number of threads may use it.
class LoadedEngine {
 public:
  explicit LoadedEngine(const Engine& engine, Logger logger = nullptr);
  explicit LoadedEngine(std::shared_ptr<network::EngineState> state) : state_(std::move(state)) {}

  /// The engine as it is after the last refit.
  Engine engine() const;
  std::string name() const;
  Verbosity verbosity() const;
  bool is_refittable() const;

  /// The inputs, then the outputs.
  const std::vector<BindingInfo>& bindings() const;
  /// Throws an error that lists the names there are.
  const BindingInfo& binding(const std::string& name) const;
  const std::vector<std::string>& debug_tensors() const;
  std::vector<EngineLayer> layers() const;

  /// At least 1.
  int profile_count() const;
  ShapeRange profile_shapes(const std::string& input, int profile) const;
  ShapeRange profile_values(const std::string& input, int profile) const;

  /// Enough for any input within that profile, or within all.
  size_t scratch_bytes(std::optional<int> profile = std::nullopt) const;
  /// How many streams beside the caller's its independent branches can use, within BuilderConfig::max_aux_streams.
  int aux_stream_count() const;
  size_t weight_bytes() const;
  /// Those that a refit has yet to supply.
  size_t stripped_weight_bytes() const;

  /// The GPU memory that the weights take without a budget. 0 unless BuilderConfig::streams_weights was set.
  size_t streamable_weight_bytes() const;
  /// What fits the GPU's free memory beside one context.
  size_t automatic_weight_budget() const;
  size_t weight_budget() const;
  /// Weights past so many bytes stay in host memory, where kernels read them. It fails while there are contexts.
  void set_weight_budget(size_t bytes) const;

  /// With `strips_weights`, the refittable weights are left out.
  std::vector<std::byte> serialize(bool strips_weights = false) const;
  ExecutionContext create_context(Allocation allocation = Allocation::kStatic) const;
  ExecutionContext create_context(const RuntimeConfig& config) const;

  network::EngineState& state() const { return *state_; }

 private:
  std::shared_ptr<network::EngineState> state_;
};

class Runtime {
 public:
  /// So many bytes are enough for `check_header`.
  static constexpr size_t kHeaderBytes = 16;
  enum class Header : uint8_t { kValid, kOtherVersion, kMalformed };

  /// `allocator` supplies the memory of its engines' contexts and, on a GPU, of their weights.
  explicit Runtime(Logger logger = standard_error_logger(), Options options = {.device = preferred_device()},
                   DeviceAllocator allocator = {})
      : logger_(std::move(logger)), options_(std::move(options)), allocator_(std::move(allocator)) {}

  /// The bytes are copied. Damaged ones are an error.
  LoadedEngine deserialize(std::span<const std::byte> bytes) const;
  LoadedEngine load(const std::filesystem::path& path) const;
  static Header check_header(std::span<const std::byte> bytes);

 private:
  Logger logger_;
  Options options_;
  DeviceAllocator allocator_;
};

/// Supplies the memory of an output during a run, once its size is known.
struct OutputAllocator {
  /// Gets the address that is bound now, if any. Null fails the run.
  std::function<void*(const std::string& name, void* current, size_t bytes, size_t alignment, Stream stream)> allocate;
  std::function<void(const std::string& name, const Sizes& shape)> notify_shape;
};

/// One thread at a time may use it. It keeps its engine alive.
class ExecutionContext {
 public:
  using Profiler = std::function<void(const std::string& layer, double milliseconds)>;
  /// The value is ready, on the host or on the engine's device, and valid during the call.
  using DebugListener = std::function<void(const std::string& name, const Tensor& value, Stream stream)>;

  ExecutionContext(const LoadedEngine& engine, const RuntimeConfig& config);
  ExecutionContext(ExecutionContext&&) noexcept;
  ExecutionContext& operator=(ExecutionContext&&) noexcept;
  ~ExecutionContext();

  const LoadedEngine& engine() const;

  int profile() const;
  /// Input shapes that the new profile does not allow are unset.
  void select_profile(int profile);
  void set_input_shape(const std::string& name, const Sizes& shape);
  /// The inputs whose shapes, or whose values as shape tensors, are still needed.
  std::vector<std::string> missing_shapes() const;
  std::vector<std::string> missing_shape_values() const;
  /// Writes the shape outputs that are bound, without running.
  void infer_shapes();
  /// -1 where a size is not set yet or depends on data. After a run, that run's sizes.
  Sizes shape(const std::string& name) const;
  /// In elements, or in vectors for a vectorized format. Throws unless the shape is known.
  Sizes strides(const std::string& name) const;
  /// Absent while input shapes are missing, or if nothing bounds the output.
  std::optional<size_t> max_output_bytes(const std::string& name) const;

  /// Null unbinds. Addresses are aligned to the element's size, and on a GPU to 256 bytes. Host memory serves on a GPU
  /// too, at the cost of copies and of waiting for each run.
  void set_input_address(const std::string& name, const void* address);
  void set_output_address(const std::string& name, void* address);
  void* address(const std::string& name) const;
  void set_output_allocator(const std::string& name, std::optional<OutputAllocator> allocator);
  /// For what scratch memory does not hold: values that cross a loop, a conditional or a size that depends on data.
  void set_temporary_allocator(const DeviceAllocator& allocator);

  /// What the current shapes need.
  size_t scratch_bytes() const;
  /// Contexts that never run at the same time may share it. With no size, it must hold the profile's bound.
  void set_scratch(void* memory, std::optional<size_t> bytes = std::nullopt);

  /// Starts a run on `stream`, and returns without waiting.
  void enqueue(Stream stream = nullptr);
  /// Waits for the last run, and throws what went wrong on the device.
  void synchronize();
  /// Binds an address to each of the engine's bindings, runs, and waits.
  void execute(std::span<void* const> addresses);
  /// Whether the next enqueue can be recorded in a CUDA graph.
  bool is_capturable() const;

  /// The next run takes its auxiliary streams from these, and makes any that are lacking. They wait for its stream
  /// where a branch starts, and that waits for them where it ends. They must be distinct, and none the default stream.
  void set_aux_streams(std::span<const Stream> streams);
  /// So many bytes of scratch memory ask to stay in the part of a GPU's L2 cache that the program has set aside.
  void set_persistent_cache_limit(size_t bytes);
  size_t persistent_cache_limit() const;
  /// What the NVTX ranges around a GPU's kernels say. It starts as the engine's verbosity, and cannot exceed that.
  void set_trace_verbosity(Verbosity verbosity);
  Verbosity trace_verbosity() const;

  /// Signalled when a run has read its inputs for the last time. Null clears it.
  void set_input_consumed_event(Event event);
  void set_communicator(std::shared_ptr<Communicator> communicator);

  void set_profiler(Profiler profiler);
  /// If not, `enqueue` only records times, and `report_to_profiler` delivers those of the last run.
  void set_enqueue_emits_profile(bool emits);
  void report_to_profiler();
  /// As LoadedEngine::layers, with the sizes that the current inputs give.
  std::vector<EngineLayer> layers() const;

  void set_debug_listener(DebugListener listener);
  /// For a tensor that the network marked. All start off.
  void set_debug_state(const std::string& name, bool is_on);
  bool debug_state(const std::string& name) const;
  /// Shows a host copy of each value that fusion has left in memory between layers, as the optimized network has it.
  void set_unfused_debug_state(bool is_on);
  bool unfused_debug_state() const;
  /// Waits after each step and logs it, so that a fault shows where it happened.
  void set_debug_sync(bool is_on);
  bool debug_sync() const;

 private:
  std::unique_ptr<network::ContextState> state_;
};

/// Gives a refittable engine new weights. Its contexts use them from their next run on.
class Refitter {
 public:
  struct Weights {
    /// The network's name for them, or else the layer's name and the role.
    std::string name;
    std::string layer;
    /// "kernel", "bias", "shift", "scale", "power" or "constant".
    std::string role;
    DType dtype = DType::kF32;
    int64_t count = 0;
  };

  explicit Refitter(const LoadedEngine& engine);

  /// One entry for each use.
  const std::vector<Weights>& weights() const { return weights_; }
  const Weights& find(const std::string& name) const;
  /// The names that a stripped engine still lacks.
  std::vector<std::string> missing() const;

  /// `values` may have any shape and lie on any device. They are read by `refit`.
  void set(const std::string& name, const Tensor& values);
  /// An empty handle if they are not set.
  Tensor get(const std::string& name) const;
  void unset(const std::string& name);
  /// Sets every weight that has a namesake in `weights`, such as those of OnnxParser::model().
  void set_matching(const std::map<std::string, Tensor, std::less<>>& weights);

  /// With `validates`, the engine's logger is warned of float32 weights that overflow its float16.
  void refit(bool validates = true);

 private:
  LoadedEngine engine_;
  std::vector<Weights> weights_;
  std::map<std::string, Tensor> staged_;
};

}  // namespace camshaft
