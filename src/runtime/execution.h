#pragma once

#include <map>

#include "ir/host_operation.h"
#include "runtime/buffer_pool.h"
#include "runtime/program.h"

namespace camshaft {

/// The state behind a Context. bindings.cc holds what happens before and after a run, run_tasks.cc the interpreter of
/// tasks, and run_segment.cc the way into the kernels.
class Execution : public HostEnvironment {
 public:
  explicit Execution(const Engine& compiled, Allocate allocate = nullptr);

  void set_input(int input, Datum value);
  void bind_output(int output, Tensor buffer);
  void bind_cache(const CacheAlias& alias, const Tensor& buffer, int64_t length);
  void set_output_allocator(Context::OutputAllocator allocator);
  void clear_bindings();
  void select_profile(int profile);
  Sizes output_shape(int output) const;
  size_t scratch_bytes() const;
  static size_t scratch_bytes(const Program& program, std::span<const int64_t> symbols);
  MemoryStatistics memory_statistics() const;
  /// From the allocator that it was made with.
  std::shared_ptr<void> allocate(size_t bytes) const { return allocate_ ? allocate_(bytes) : queue->allocate(bytes); }
  /// For the values that pass between tasks. Empty: the allocator that it was made with.
  void use_pool_allocator(const Allocate& allocate);

  void enqueue();
  void synchronize();
  void report_deferred_times();
  const Datum& output(int output) const;
  Datum take_output(int output, bool to_host);

  ResourceStore& resources() override { return *program_.module->resources; }
  int64_t size(const Dim& dim) const override { return evaluate(dim, symbols_); }
  void observe(const std::string& name, const Tensor& value) override;
  Communicator* communicator() override { return ranks.get(); }
  int threads() const override { return engine.options().threads; }

  const Engine engine;
  const std::unique_ptr<Queue> queue;
  Tensor scratch;
  Context::Shortfall shortfall = Context::Shortfall::kFail;
  Context::Profiler profiler;
  Context::Timing timing = Context::Timing::kDuringRun;
  std::shared_ptr<Communicator> ranks;
  Context::DebugListener debug_listener;
  /// Gets a host copy of each of a segment's stored values. It needs a profiler, and Timing::kAfterEachStep.
  Context::DebugListener value_listener;
  std::optional<CancellationToken> cancellation;

 private:
  struct Slot {
    Datum value;
    /// A copy of a tensor on the other side of the bus, made when first needed.
    Tensor mirror;
  };

  struct Output {
    Tensor bound;
    /// `bound` is a cache's whole buffer, which kernels address by its capacity.
    bool is_cache = false;
    /// The result, unless it is still in its slot.
    Datum copy;
    bool is_in_slot = false;
  };

  struct DeferredTiming {
    StepTiming step;
    /// The queue's marks around a kernel are this one and the next. A host step has its seconds already.
    std::optional<size_t> mark;
  };

  struct SegmentState {
    std::vector<int64_t> sizes;
    std::vector<int64_t> bytes;
    std::vector<int64_t> offsets;
    int64_t arena_bytes = 0;
    /// What `addresses` were worked out for.
    const void* arena = nullptr;
    std::vector<void*> addresses;
    /// The kernels to run, by which of the alias copies are skipped.
    std::map<std::vector<bool>, std::vector<const Kernel*>> kernel_lists;
  };

  int slot_of(Value value) const { return program_.slots[value.id()]; }
  Output& output_at(int output);
  void require_usable(const Datum& value, std::string_view role, const std::string& name) const;
  void require_within_profile(size_t input) const;
  /// Tells which symbols are known. With `needs_all`, an unset input is an error.
  std::vector<bool> bind_symbols(std::span<int64_t> symbols, bool needs_all) const;
  void bind_capacities(std::span<int64_t> symbols) const;
  /// The memory that the caller wants this output in, if any.
  Tensor destination(int output, DType dtype, const Sizes& shape);
  bool overlaps_other_binding(int output, const Tensor& buffer) const;
  void finish_output(int output);
  Datum private_copy(const Datum& value);

  void run(const Block& block);
  void run(const Task& task);
  void run_primitive(const Node& node);
  void run_host_operation(const Task& task);
  /// False unless the node is an exchange and the communicator takes tensors on a GPU.
  bool exchange_on_gpu(const Node& node);
  void run_loop(const Task& task);
  std::vector<Datum> run_region(const Block& block);
  Datum take_input(const Task& task, size_t input);
  void set(Value value, Datum datum);
  void check_cancellation() const;

  void run(const Segment& segment);
  static void plan(const Segment& segment, std::span<const int64_t> symbols, SegmentState& state);
  void* arena_of(int64_t bytes);
  void release_arena();
  void* output_address(const Segment::Output& output, const SegmentState& state);
  static const std::vector<const Kernel*>& kernels_to_run(const Segment& segment, SegmentState& state);
  void profile(const Segment& segment, const std::vector<const Kernel*>& kernels, const Frame& frame);
  StepTiming describe_kernel(const Segment& segment, size_t position) const;
  void show_values(const Segment& segment, size_t kernel, const Frame& frame);

  /// The tensor in a slot, copied over if it is on the other side.
  const Tensor& on_side(int slot, Device device);
  Tensor transferred(const Tensor& tensor, Device device);
  Datum moved_to(Datum value, Device device);
  void copy_into(const Tensor& target, const Tensor& source);

  const Program& program_;
  const Device device_;
  const Allocate allocate_;
  BufferPool pool_;
  std::vector<Slot> slots_;
  std::vector<bool> is_input_set_;
  std::vector<Output> outputs_;
  Context::OutputAllocator output_allocator_;
  /// By output: what the output allocator gave in this run.
  std::vector<std::optional<Tensor>> allocated_;
  std::vector<int64_t> symbols_;
  std::vector<SegmentState> segments_;
  std::vector<DeferredTiming> deferred_;
  size_t next_mark_ = 0;
  std::shared_ptr<void> arena_;
  int64_t arena_bytes_ = 0;
  /// All but `current_bytes`, which is the above.
  MemoryStatistics arena_statistics_;
  int profile_ = 0;
  bool have_shapes_changed_ = true;
  bool have_addresses_changed_ = true;
  bool has_results_ = false;
};

}  // namespace camshaft
