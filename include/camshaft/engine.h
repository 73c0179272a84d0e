#pragma once

#include <atomic>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "camshaft/error.h"
#include "camshaft/options.h"
#include "camshaft/tensor.h"

namespace camshaft {

class Communicator;
class Context;
class Execution;
struct Program;

/// A cudaEvent_t on a GPU, and a std::atomic<bool>* on the CPU.
using Event = void*;

/// One kernel, host operation or control-flow step of an engine.
struct StepInfo {
  struct Source {
    std::string name;
    std::string op_type;
  };
  /// What runs, such as "conv 3x3 + add + max".
  std::string name;
  /// The model's nodes that were fused into it.
  std::vector<Source> sources;
  /// It runs outside the back end's kernels. On a GPU its operands are copied to the host and back.
  bool on_host = false;
  /// How many conditionals and loops enclose it.
  int depth = 0;
};

/// One executed step.
struct StepTiming {
  const StepInfo* step = nullptr;
  double seconds = 0;
  double operations = 0;
  double bytes = 0;
  std::vector<Sizes> output_shapes;
};

/// An output that may share one buffer with an input, which is then updated in place.
struct CacheAlias {
  int input = 0;
  int output = 0;
  /// The axis along which the output extends the input; absent if both have one shape.
  std::optional<int> growing_axis;
};

/// A context's arena and pooled buffers.
struct MemoryStatistics {
  size_t allocations = 0;
  size_t reuses = 0;
  size_t current_bytes = 0;
  size_t peak_bytes = 0;
};

/// A compiled model. It is immutable, copies share it, and any number of threads may use it.
class Engine {
 public:
  explicit Engine(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  /// Opens an engine file on `options.device`, whichever device it was built for.
  static Engine load(const std::filesystem::path& path, const Options& options = {});
  static Engine deserialize(std::span<const std::byte> bytes, const Options& options = {});
  /// Replaces `path` in one step, so a failure leaves the old file whole.
  void save(const std::filesystem::path& path) const;
  std::vector<std::byte> serialize() const;

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  /// Throws an error that lists the names there are.
  int input_index(std::string_view name) const;
  int output_index(std::string_view name) const;
  const std::vector<CacheAlias>& aliases() const;
  const Options& options() const;
  const std::map<std::string, std::string>& metadata() const;

  /// In program order.
  std::vector<StepInfo> steps() const;
  /// The size of the model's constants.
  size_t weight_bytes() const;

  Context create_context() const;

  const Program& program() const { return *program_; }

 private:
  std::shared_ptr<const Program> program_;
};

/// Stops the runs that were given it, at their next step. Copies share one flag.
class CancellationToken {
 public:
  void cancel() const { flag_->store(true, std::memory_order_relaxed); }
  void reset() const { flag_->store(false, std::memory_order_relaxed); }
  bool is_cancelled() const {
    return flag_->load(std::memory_order_relaxed) || (linked_ && linked_->load(std::memory_order_relaxed));
  }
  /// A copy that also counts as cancelled while `other`'s own flag is set.
  CancellationToken linked_to(const CancellationToken& other) const {
    CancellationToken copy = *this;
    copy.linked_ = other.flag_;
    return copy;
  }

 private:
  std::shared_ptr<std::atomic<bool>> flag_ = std::make_shared<std::atomic<bool>>(false);
  std::shared_ptr<std::atomic<bool>> linked_;
};

/// Bindings and working memory for running an engine, from one thread at a time. Bindings last until replaced.
class Context {
 public:
  /// Supplies the memory of an output once its shape is known. An empty Tensor leaves that to the context.
  using OutputAllocator = std::function<Tensor(int output, DType dtype, const Sizes& shape)>;
  using Profiler = std::function<void(const StepTiming&)>;
  using DebugListener = std::function<void(const std::string& name, const Tensor& value)>;

  /// What a run does when it needs more scratch memory than it was given.
  enum class Shortfall : uint8_t { kFail, kAllocate };
  /// When a profiler hears of the steps. Only kDeferred lets `enqueue` return without waiting.
  enum class Timing : uint8_t { kDuringRun, kAfterEachStep, kDeferred };

  explicit Context(const Engine& engine);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  const Engine& engine() const;

  /// The value is not copied, and may live on the host or on the engine's device.
  void set_input(int input, Datum value);
  void set_input(std::string_view name, Datum value) { set_input(engine().input_index(name), std::move(value)); }
  /// Runs fill `buffer` if it has the output's type and shape. An empty Tensor unbinds.
  void bind_output(int output, Tensor buffer);
  void bind_output(std::string_view name, Tensor buffer) {
    bind_output(engine().output_index(name), std::move(buffer));
  }
  /// Binds both sides of a growing alias to `buffer`, whose first `length` positions are the input.
  void bind_cache(const CacheAlias& alias, const Tensor& buffer, int64_t length);
  void set_output_allocator(OutputAllocator allocator);
  /// Drops every input, output and bound buffer.
  void clear_bindings();
  void select_profile(int profile);

  /// The shape that the next run gives; TensorInfo::kDynamic where it depends on data or on an unset input.
  Sizes output_shape(int output) const;
  /// Working memory that the next run needs, as far as the inputs' shapes tell.
  size_t scratch_bytes() const;
  /// Runs use this memory on the engine's device, not their own. Nothing persists in it. An empty Tensor unbinds.
  void set_scratch(Tensor memory, Shortfall shortfall = Shortfall::kFail);
  /// Whether an address is the engine's device's or the host's.
  Device locate(const void* address) const;

  MemoryStatistics memory_statistics() const;

  void set_profiler(Profiler profiler, Timing timing = Timing::kDuringRun);
  /// Waits for the last run under Timing::kDeferred, and tells the profiler of its steps.
  void report_deferred_times();
  void set_communicator(std::shared_ptr<Communicator> communicator);
  void set_debug_listener(DebugListener listener);
  void set_cancellation(std::optional<CancellationToken> token);

  /// Runs, on `stream` if one is given, and waits.
  void run(std::optional<Stream> stream = std::nullopt);
  /// Starts a run on `stream`. Outputs are ready, and errors are reported, after `synchronize`.
  void enqueue(Stream stream);
  void synchronize();
  /// Signals `event` once the work enqueued so far is done.
  void signal(Event event);
  /// Runs `repeats` times and gives each run's seconds, measured on the device.
  std::vector<double> time_runs(int repeats);

  /// A result of the last run. Unless its buffer was bound, it lies where it was computed and shares its memory
  /// with nothing.
  const Datum& output(int output) const;
  const Datum& output(std::string_view name) const { return output(engine().output_index(name)); }
  /// Hands a result over, on the host or on the engine's device.
  Datum take_output(int output, bool to_host);

 private:
  std::unique_ptr<Execution> execution_;
};

/// A copy of `tensor` on `device`.
Tensor copy_to(const Tensor& tensor, Device device);
/// Uninitialized bytes on `device`.
Tensor allocate_buffer(Device device, size_t bytes);
/// Copies between two tensors of equal size on any devices, after the work on `stream`, and waits.
void copy_buffer(const Tensor& target, const Tensor& source, Stream stream = nullptr);
void synchronize(Device device, Stream stream = nullptr);

}  // namespace camshaft
