#include "session/network/context_state.h"

#include <algorithm>
#include <utility>

#include "base/convert.h"
#include "base/memory.h"
#include "session/network/device_memory.h"

namespace camshaft::network {
namespace {

/// The engine holds such types one to a byte, so they are converted on the host.
bool is_packed(DType dtype) { return dtype != DType::kBool && bit_width(dtype) < 8; }
bool is_known(const Sizes& shape) { return std::ranges::count(shape, TensorInfo::kDynamic) == 0; }

bool lies_within(const Sizes& values, const ShapeRange& range) {
  return std::ranges::equal(range.min, values, std::less_equal()) &&
         std::ranges::equal(values, range.max, std::less_equal());
}

}  // namespace

int64_t packed_bytes(DType dtype, int64_t count) {
  return is_packed(dtype) ? divide_up<int64_t>(count * bit_width(dtype), 8)
                          : count * static_cast<int64_t>(element_size(dtype));
}

ContextState::ContextState(const LoadedEngine& loaded, const RuntimeConfig& config)
    : engine(loaded),
      infos(engine.bindings()),
      bindings(infos.size()),
      config_(config),
      ticket_(engine.state().admit_context()),
      device_(engine.state().device) {
  if (config.allocation > Allocation::kUserManaged)
    reject("there is no allocation strategy {}", static_cast<int>(config.allocation));
  debug_sync = engine.state().current()->manifest.synchronizes_steps;
  trace_verbosity = engine.verbosity();
  reads_inputs_on_host_ = std::ranges::any_of(
      infos, [](const BindingInfo& info) { return info.is_input && (info.is_shape_tensor || is_packed(info.dtype)); });
  follow_refit();
  select_profile(0);
}

void ContextState::follow_refit() {
  if (engine.state().is_current(compiled_.get())) return;
  const std::shared_ptr<const Compiled> latest = engine.state().current();
  execution_ = std::make_unique<Execution>(latest->finished(config_.kernel_cache.get()), engine.state().allocate);
  compiled_ = latest;
  // Its release would wait only for the old execution's runs.
  if (scratch_.owner()) scratch_ = {};
  execution_->select_profile(profile);
  execution_->use_pool_allocator(temporary_allocator);
  execution_->shortfall = Context::Shortfall::kAllocate;
  gpu_ = as_gpu(*execution_->queue);
  has_usual_streams_ = false;
  if (gpu_ != nullptr) {
    gpu_->replay_graphs(config_.replays_graphs);
    gpu_->trace([this](const Kernel& kernel) { return compiled_->trace_name(kernel, trace_verbosity); });
  }
  solved_.reset();
  is_bound_ = false;
  connect_callbacks();
  allocate_scratch(profile);
}

ContextState& ContextState::idle() {
  if (is_running_) fail(Code::kFailedPrecondition, "the context is in the middle of a run");
  return *this;
}

void ContextState::run_exclusively(const std::function<void()>& work) {
  while (is_running_.exchange(true)) idle();
  const std::unique_ptr<std::atomic<bool>, void (*)(std::atomic<bool>*)> release(
      &is_running_, [](std::atomic<bool>* flag) { *flag = false; });
  work();
}

void ContextState::allocate_scratch(int for_profile) {
  if (config_.allocation == Allocation::kUserManaged || (scratch_ && !scratch_.owner())) return;
  const std::optional<int> scope =
      config_.allocation == Allocation::kStatic ? std::nullopt : std::optional(for_profile);
  // Never nothing, since having an owner is what tells it from the caller's.
  const size_t bytes = std::max<size_t>(engine.scratch_bytes(scope), 1);
  if (scratch_ && scratch_.bytes() == bytes) return;
  const std::shared_ptr<void> memory = execution_->allocate(bytes);
  scratch_ = Tensor::borrow(DType::kU8, {static_cast<int64_t>(bytes)}, memory.get(), device_, memory);
  execution_->scratch = scratch_;
}

void ContextState::set_scratch(void* memory, std::optional<size_t> bytes) {
  const size_t size = bytes ? *bytes : engine.scratch_bytes(profile);
  if (reinterpret_cast<uintptr_t>(memory) % (device_.is_cpu() ? 1 : kGpuAlignment) != 0) {
    reject("scratch memory must be aligned to {} bytes", kGpuAlignment);
  }
  if (memory != nullptr && execution_->queue->locate(memory) != device_)
    reject("scratch memory must be on {}", to_string(device_));
  scratch_ = memory == nullptr ? Tensor() : Tensor::borrow(DType::kU8, {static_cast<int64_t>(size)}, memory, device_);
  is_bound_ = false;
  allocate_scratch(profile);
}

bool ContextState::allows(int input, const Sizes& shape) const {
  return lies_within(shape, compiled_->profile_shapes(input, profile));
}

void ContextState::forget_shapes() {
  solved_.reset();
  is_bound_ = false;
  for (size_t output = compiled_->input_count(); output < bindings.size(); ++output) bindings[output].shape.reset();
}

void ContextState::select_profile(int index) {
  compiled().require_profile(index);
  allocate_scratch(index);
  profile = index;
  execution_->select_profile(index);
  for (int input = 0; input < compiled_->input_count(); ++input) {
    std::optional<Sizes>& shape = bindings[input].shape;
    if (shape && !allows(input, *shape)) shape.reset();
    if (const ShapeRange range = compiled_->profile_shapes(input, profile); range.min == range.max) shape = range.min;
  }
  forget_shapes();
}

void ContextState::set_input_shape(int input, const Sizes& shape) {
  if (!infos[input].is_input) reject("'{}' is an output, whose shape follows from the inputs", infos[input].name);
  if (bindings[input].shape == shape) return;
  if (!allows(input, shape)) {
    const ShapeRange range = compiled_->profile_shapes(input, profile);
    reject("shape of input '{}': expected {} to {} (profile {}), got {}", infos[input].name, to_string(range.min),
           to_string(range.max), profile, to_string(shape));
  }
  bindings[input].shape = shape;
  forget_shapes();
}

void ContextState::locate(Binding& binding, void* address) {
  const BindingInfo& info = infos[&binding - bindings.data()];
  const Device location = address == nullptr ? device_ : execution_->queue->locate(address);
  const size_t alignment = location.is_cpu() ? element_size(info.dtype) : kGpuAlignment;
  if (reinterpret_cast<uintptr_t>(address) % alignment != 0)
    reject("the address is not aligned to {} bytes", alignment);
  binding.address = address;
  binding.location = location;
}

void ContextState::set_address(const std::string& name, void* address, bool is_input) {
  try {
    const int index = engine.state().binding_index(name);
    if (infos[index].is_input != is_input) reject("it is an {}", is_input ? "output" : "input");
    if (bindings[index].address == address) return;
    locate(bindings[index], address);
    if (is_input && infos[index].is_shape_tensor) forget_shapes();
    is_bound_ = false;
  } catch (const Error& error) {
    fail(error.code(), "cannot bind {} '{}': {}", is_input ? "input" : "output", name, error.what());
  }
}

Tensor ContextState::memory_of(int binding, DType dtype, const Sizes& shape) const {
  const Binding& bound = bindings[binding];
  const Device location = bound.address == nullptr ? device_ : bound.location;
  if (!is_packed(dtype)) return Tensor::borrow(dtype, shape, bound.address, location);
  return Tensor::borrow(DType::kU8, {packed_bytes(dtype, element_count(shape))}, bound.address, location);
}

Tensor ContextState::shape_tensor(int input) const {
  if (!infos[input].is_shape_tensor || bindings[input].address == nullptr) return {};
  const Tensor values = Tensor::uninitialized(infos[input].dtype, infos[input].shape);
  copy_buffer(values, memory_of(input, values.dtype(), values.shape()), current_stream());
  const ShapeRange* range = compiled_->profile_values(input, profile);
  if (range != nullptr && !lies_within(to_integers(values), *range)) {
    reject("values of input '{}': expected {} to {} (profile {}), got {}", infos[input].name, to_string(range->min),
           to_string(range->max), profile, to_string(to_integers(values)));
  }
  return values;
}

const SolvedShapes& ContextState::solve() {
  if (solved_ && (!reads_inputs_on_host_ || is_running_)) return *solved_;
  std::vector<std::optional<Sizes>> shapes;
  std::vector<Tensor> values;
  for (int input = 0; input < compiled_->input_count(); ++input) {
    const std::optional<Sizes>& shape = bindings[input].shape;
    shapes.push_back(shape ? std::optional(compiled_->note(input).layout.stored_shape(*shape)) : std::nullopt);
    values.push_back(shape_tensor(input));
  }
  return *(solved_ = compiled_->solver.solve(shapes, values));
}

Sizes ContextState::stored_output_shape(int binding) {
  return solved_->sizes(compiled_->module().main.results[binding - compiled_->input_count()].shape());
}

bool ContextState::write_shape_output(int binding) {
  const auto value = solved_->values.find(compiled_->module().main.results[binding - compiled_->input_count()].id());
  if (value == solved_->values.end()) return false;
  if (bindings[binding].address != nullptr)
    copy_buffer(memory_of(binding, infos[binding].dtype, value->second.shape()), value->second, current_stream());
  return true;
}

bool ContextState::is_capturable() {
  if (device_.is_cpu() || debug_sync || shows_unfused() || (profiler && emits_profile) ||
      (debug_listener && !watched_tensors.empty()))
    return false;
  for (size_t i = 0; i < bindings.size(); ++i) {
    const bool needs_copy = bindings[i].address != nullptr && bindings[i].location.is_cpu() != infos[i].is_shape_tensor;
    if (needs_copy || is_packed(infos[i].dtype)) return false;
  }
  const Program& program = compiled().engine.program();
  std::set<int> host_slots;
  for (int input = 0; input < compiled_->input_count(); ++input) {
    if (infos[input].is_shape_tensor) host_slots.insert(input);
  }
  return std::ranges::all_of(program.main.tasks, [&](const Task& task) {
    if (task.segment) {
      return std::ranges::none_of(task.segment->inputs,
                                  [&](const Segment::Input& input) { return host_slots.contains(input.slot); });
    }
    for (const Value result : task.node->results()) host_slots.insert(program.slots[result.id()]);
    const auto is_at_hand = [&](Value input) {
      return input.is(Op::kConstant) || host_slots.contains(program.slots[input.id()]);
    };
    const bool keeps_state = task.node->has_effects && !task.node->types.empty();
    return is_observation(*task.node) ||
           (task.regions.empty() && !keeps_state && std::ranges::all_of(task.node->inputs, is_at_hand));
  });
}

void ContextState::require_ready() {
  for (int i = 0; i < std::ssize(bindings); ++i) {
    if (infos[i].is_input && !bindings[i].shape)
      fail(Code::kFailedPrecondition, "input '{}' has no shape", infos[i].name);
  }
  for (int i = 0; i < std::ssize(bindings); ++i) {
    const BindingInfo& info = infos[i];
    const Binding& binding = bindings[i];
    const Sizes shape = info.is_input ? *binding.shape : stored_output_shape(i);
    const bool is_needed =
        std::ranges::count(shape, 0) == 0 && (info.is_input ? compiled_->reads_input(i) : !binding.allocator);
    if (is_needed && binding.address == nullptr) {
      fail(Code::kFailedPrecondition, "{} '{}' has no address", info.is_input ? "input" : "output", info.name);
    }
    if (!info.aliased_input.empty() &&
        binding.address != bindings[engine.state().binding_index(info.aliased_input)].address) {
      reject("output '{}' updates input '{}' in place, so both must be bound to one address", info.name,
             info.aliased_input);
    }
  }
}

void ContextState::require_scratch() {
  execution_->scratch = scratch_;
  if (scratch_.owner()) return;
  const size_t given = scratch_ ? scratch_.bytes() : 0;
  const size_t needed = Execution::scratch_bytes(compiled_->engine.program(), solved_->symbols);
  // A few kernels need more below the largest shapes than at them, which is no fault of the caller's.
  if (given < needed && (!scratch_ || given < engine.scratch_bytes(profile))) {
    fail(Code::kFailedPrecondition, "scratch memory: expected {} bytes, got {}", needed, given);
  }
  // Host memory seldom comes aligned as kernels want it.
  void* start = scratch_.data();
  size_t room = given;
  const bool fits = std::align(kAlignment, 1, start, room) != nullptr;
  execution_->scratch = fits ? Tensor::borrow(DType::kU8, {static_cast<int64_t>(room)}, start, device_) : Tensor();
}

void ContextState::bind_input(int input) {
  const DType dtype = infos[input].dtype;
  const Sizes shape = compiled_->note(input).layout.stored_shape(*bindings[input].shape);
  if (!is_packed(dtype) || bindings[input].address == nullptr) {
    const Binding& bound = bindings[input];
    return execution_->set_input(input,
                                 Tensor::borrow(dtype, shape, bound.address, bound.address ? bound.location : device_));
  }
  const Tensor source = memory_of(input, dtype, shape);
  const Tensor packed = Tensor::uninitialized(DType::kU8, source.shape());
  copy_buffer(packed, source, stream_);
  execution_->set_input(input, unpack_bits(dtype, shape, std::as_bytes(packed.values<uint8_t>())));
}

void ContextState::bind_output(int binding) {
  const BindingInfo& info = infos[binding];
  const Sizes shape = stored_output_shape(binding);
  const bool is_direct =
      is_known(shape) && !bindings[binding].allocator && !is_packed(info.dtype) && !info.is_shape_tensor;
  execution_->bind_output(binding - compiled_->input_count(),
                          is_direct ? memory_of(binding, info.dtype, shape) : Tensor());
  if (is_direct) return;
  execution_->set_output_allocator([this](int output, DType dtype, const Sizes& actual) {
    const int index = compiled_->input_count() + output;
    return is_packed(dtype) || infos[index].is_shape_tensor ? Tensor() : output_memory(index, dtype, actual);
  });
}

Tensor ContextState::output_memory(int binding, DType dtype, const Sizes& shape) {
  Binding& bound = bindings[binding];
  bound.shape = compiled_->note(binding).layout.logical_shape(shape);
  if (bound.allocator) {
    const std::string& name = infos[binding].name;
    const OutputAllocator& allocator = *bound.allocator;
    const size_t bytes = std::max<int64_t>(packed_bytes(dtype, element_count(shape)), 1);
    void* address =
        allocator.allocate(name, bound.address, bytes, device_.is_cpu() ? element_size(dtype) : kGpuAlignment, stream_);
    if (address == nullptr)
      fail(Code::kResourceExhausted, "the allocator of output '{}' gave no memory for {} bytes", name, bytes);
    bound.address = address;
    bound.location = execution_->queue->locate(address);
    if (allocator.notify_shape) allocator.notify_shape(name, *bound.shape);
  }
  return memory_of(binding, dtype, shape);
}

/// Delivers the outputs that the engine did not write in place.
void ContextState::finish_output(int binding) {
  const BindingInfo& info = infos[binding];
  if (!is_packed(info.dtype) && !info.is_shape_tensor) return;
  if (info.is_shape_tensor && !bindings[binding].allocator && write_shape_output(binding)) return;
  const Tensor result = execution_->take_output(binding - compiled_->input_count(), /*to_host=*/true).tensor;
  const std::vector<std::byte> packed = is_packed(info.dtype) ? pack_bits(result) : std::vector<std::byte>();
  const Tensor source =
      is_packed(info.dtype) ? Tensor::borrow(DType::kU8, {std::ssize(packed)}, packed.data()) : result;
  copy_buffer(output_memory(binding, info.dtype, result.shape()), source, stream_);
}

void ContextState::enqueue(Stream stream) {
  run_exclusively([&] {
    stream_ = stream;
    start_run();
  });
}

void ContextState::report_deferred_times() {
  run_exclusively([&] { execution_->report_deferred_times(); });
}

void ContextState::prepare_gpu() {
  const Tensor& scratch = execution_->scratch;
  gpu_->keep_in_cache(scratch.data(), scratch ? std::min(persistent_cache_limit, scratch.bytes()) : 0);
  if (has_usual_streams_ && next_aux_streams.empty()) return;
  const std::vector<Stream> given = std::exchange(next_aux_streams, {});
  has_usual_streams_ = false;
  gpu_->use_auxiliary_streams(compiled_->aux_stream_count(), given);
  has_usual_streams_ = given.empty();
}

void ContextState::start_run() {
  follow_refit();
  if (reads_inputs_on_host_) solved_.reset();
  solve();
  const int inputs = compiled_->input_count();
  if (!is_bound_ || reads_inputs_on_host_) {
    require_ready();
    // An allocator may have refused it earlier.
    if (!scratch_) allocate_scratch(profile);
    require_scratch();
    execution_->set_output_allocator(nullptr);
    for (int i = 0; i < std::ssize(bindings); ++i) i < inputs ? bind_input(i) : bind_output(i);
    is_bound_ = true;
  }
  if (gpu_ != nullptr) prepare_gpu();
  execution_->queue->use_stream(stream_);
  execution_->enqueue();
  for (int output = inputs; output < std::ssize(bindings); ++output) finish_output(output);
  if (input_consumed != nullptr) execution_->queue->signal(input_consumed);
}

void ContextState::report(const StepTiming& timing) {
  const std::string* name = compiled_->layer_name(timing.step);
  if (name == nullptr) return;
  if (const Logger& log = engine.state().logger; debug_sync && log)
    log(Severity::kInfo, format("finished '{}'", *name));
  if (profiler) profiler(*name, timing.seconds * 1e3);
}

void ContextState::connect_callbacks() {
  using Timing = Context::Timing;
  const bool stops_after_steps = debug_sync || shows_unfused();
  execution_->timing = stops_after_steps ? Timing::kAfterEachStep
                       : emits_profile   ? Timing::kDuringRun
                                         : Timing::kDeferred;
  execution_->profiler =
      profiler || stops_after_steps ? std::bind_front(&ContextState::report, this) : Context::Profiler();
  execution_->ranks = communicator;
  const auto show = [this](const std::string& name, const Tensor& value) { debug_listener(name, value, stream_); };
  const auto show_if_watched = [this, show](const std::string& name, const Tensor& value) {
    if (!watched_tensors.contains(name)) return;
    execution_->synchronize();
    show(name, value);
  };
  execution_->debug_listener = debug_listener && !watched_tensors.empty() ? show_if_watched : Context::DebugListener();
  execution_->value_listener = shows_unfused() ? show : Context::DebugListener();
}

}  // namespace camshaft::network
