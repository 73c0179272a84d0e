#include <algorithm>

#include "session/network/context_state.h"
#include "session/network/device_memory.h"

namespace camshaft {
namespace {

using network::ContextState;

int index_of(const ContextState& state, const std::string& name) { return state.engine.state().binding_index(name); }

int output_index(const ContextState& state, const std::string& name) {
  const int index = index_of(state, name);
  if (state.infos[index].is_input) reject("'{}' is an input, not an output", name);
  return index;
}

std::vector<std::string> inputs_where(const ContextState& state,
                                      bool (*is_wanted)(const BindingInfo&, const ContextState::Binding&)) {
  std::vector<std::string> names;
  for (size_t i = 0; i < state.infos.size(); ++i) {
    if (state.infos[i].is_input && is_wanted(state.infos[i], state.bindings[i])) names.push_back(state.infos[i].name);
  }
  return names;
}

}  // namespace

ExecutionContext::ExecutionContext(const LoadedEngine& engine, const RuntimeConfig& config)
    : state_(std::make_unique<ContextState>(engine, config)) {}
ExecutionContext::ExecutionContext(ExecutionContext&&) noexcept = default;
ExecutionContext& ExecutionContext::operator=(ExecutionContext&&) noexcept = default;
ExecutionContext::~ExecutionContext() = default;

const LoadedEngine& ExecutionContext::engine() const { return state_->engine; }
int ExecutionContext::profile() const { return state_->profile; }
void ExecutionContext::select_profile(int profile) { state_->idle().select_profile(profile); }

void ExecutionContext::set_input_shape(const std::string& name, const Sizes& shape) {
  state_->idle().set_input_shape(index_of(*state_, name), shape);
}

std::vector<std::string> ExecutionContext::missing_shapes() const {
  return inputs_where(*state_, [](const BindingInfo&, const ContextState::Binding& binding) { return !binding.shape; });
}

std::vector<std::string> ExecutionContext::missing_shape_values() const {
  return inputs_where(*state_, [](const BindingInfo& info, const ContextState::Binding& binding) {
    return info.is_shape_tensor && binding.address == nullptr;
  });
}

void ExecutionContext::infer_shapes() {
  state_->idle().solve();
  for (int i = state_->compiled().input_count(); i < std::ssize(state_->infos); ++i) {
    if (state_->infos[i].is_shape_tensor && !state_->write_shape_output(i)) {
      fail(Code::kFailedPrecondition, "shape output '{}' does not follow from the shapes given so far",
           state_->infos[i].name);
    }
  }
}

Sizes ExecutionContext::shape(const std::string& name) const {
  const int index = index_of(*state_, name);
  const std::optional<Sizes>& given = state_->bindings[index].shape;
  if (state_->infos[index].is_input) {
    if (given) return *given;
    const ShapeRange range = state_->compiled().profile_shapes(index, state_->profile);
    Sizes pinned;
    std::ranges::transform(range.min, range.max, std::back_inserter(pinned),
                           [](int64_t least, int64_t most) { return least == most ? least : TensorInfo::kDynamic; });
    return pinned;
  }
  state_->solve();
  const Sizes foreseen = state_->compiled().note(index).layout.logical_shape(state_->stored_output_shape(index));
  return given && std::ranges::count(foreseen, TensorInfo::kDynamic) > 0 ? *given : foreseen;
}

Sizes ExecutionContext::strides(const std::string& name) const {
  const Sizes sizes = shape(name);
  if (std::ranges::count(sizes, TensorInfo::kDynamic) > 0)
    fail(Code::kFailedPrecondition, "the shape of '{}' is not known yet", name);
  return state_->compiled().note(index_of(*state_, name)).layout.strides(sizes);
}

std::optional<size_t> ExecutionContext::max_output_bytes(const std::string& name) const {
  const int index = output_index(*state_, name);
  if (!missing_shapes().empty()) return std::nullopt;
  const network::Compiled& compiled = state_->compiled();
  const Value result = compiled.module().main.results[index - compiled.input_count()];
  const std::optional<int64_t> count = state_->solve().upper_bound(product(result.shape()));
  return count ? std::optional<size_t>(network::packed_bytes(result.dtype(), *count)) : std::nullopt;
}

void ExecutionContext::set_input_address(const std::string& name, const void* address) {
  state_->idle().set_address(name, const_cast<void*>(address), /*is_input=*/true);
}

void ExecutionContext::set_output_address(const std::string& name, void* address) {
  state_->idle().set_address(name, address, /*is_input=*/false);
}

void* ExecutionContext::address(const std::string& name) const {
  return state_->bindings[index_of(*state_, name)].address;
}

void ExecutionContext::set_output_allocator(const std::string& name, std::optional<OutputAllocator> allocator) {
  if (allocator && !allocator->allocate) reject("the allocator of output '{}' has no function to allocate with", name);
  state_->idle().bindings[output_index(*state_, name)].allocator = std::move(allocator);
  state_->rebind();
}

void ExecutionContext::set_temporary_allocator(const DeviceAllocator& allocator) {
  state_->idle().temporary_allocator = network::checked_allocator(allocator, engine().state().device);
  state_->execution().use_pool_allocator(state_->temporary_allocator);
}

size_t ExecutionContext::scratch_bytes() const {
  if (const std::vector<std::string> names = missing_shapes(); !names.empty()) {
    fail(Code::kFailedPrecondition, "the inputs {} have no shape", quote_names(names));
  }
  const network::SolvedShapes& solved = state_->solve();
  return Execution::scratch_bytes(state_->compiled().engine.program(), solved.symbols);
}

void ExecutionContext::set_scratch(void* memory, std::optional<size_t> bytes) {
  state_->idle().set_scratch(memory, bytes);
}
void ExecutionContext::enqueue(Stream stream) { state_->idle().enqueue(stream); }
void ExecutionContext::synchronize() { state_->idle().execution().synchronize(); }
bool ExecutionContext::is_capturable() const { return state_->is_capturable(); }

void ExecutionContext::execute(std::span<void* const> addresses) {
  const std::vector<BindingInfo>& infos = state_->infos;
  if (addresses.size() != infos.size()) reject("addresses: expected {}, got {}", infos.size(), addresses.size());
  for (size_t i = 0; i < infos.size(); ++i) state_->idle().set_address(infos[i].name, addresses[i], infos[i].is_input);
  enqueue();
  synchronize();
}

void ExecutionContext::set_aux_streams(std::span<const Stream> streams) {
  const std::set<Stream> distinct(streams.begin(), streams.end());
  if (distinct.contains(nullptr) || distinct.size() < streams.size())
    reject("auxiliary streams must be distinct and not the default");
  state_->idle().next_aux_streams.assign(streams.begin(), streams.end());
}

void ExecutionContext::set_persistent_cache_limit(size_t bytes) { state_->idle().persistent_cache_limit = bytes; }
size_t ExecutionContext::persistent_cache_limit() const { return state_->persistent_cache_limit; }

void ExecutionContext::set_trace_verbosity(Verbosity verbosity) {
  const Verbosity most = engine().verbosity();
  if (verbosity > Verbosity::kDetailed ||
      (verbosity != Verbosity::kNone && verbosity != most && most != Verbosity::kDetailed))
    reject("the verbosity of traces cannot exceed the one that the engine was built with");
  state_->idle().trace_verbosity = verbosity;
}

Verbosity ExecutionContext::trace_verbosity() const { return state_->trace_verbosity; }

void ExecutionContext::set_input_consumed_event(Event event) { state_->input_consumed = event; }

void ExecutionContext::set_communicator(std::shared_ptr<Communicator> communicator) {
  state_->idle().communicator = std::move(communicator);
  state_->connect_callbacks();
}

void ExecutionContext::set_profiler(Profiler profiler) {
  state_->idle().profiler = std::move(profiler);
  state_->connect_callbacks();
}

void ExecutionContext::set_enqueue_emits_profile(bool emits) {
  state_->idle().emits_profile = emits;
  state_->connect_callbacks();
}

void ExecutionContext::report_to_profiler() {
  if (!state_->profiler) fail(Code::kFailedPrecondition, "the context has no profiler");
  if (!state_->emits_profile) state_->idle().report_deferred_times();
}

std::vector<EngineLayer> ExecutionContext::layers() const {
  const network::SolvedShapes& solved = state_->solve();
  return state_->compiled().layers(solved);
}

void ExecutionContext::set_debug_listener(DebugListener listener) {
  state_->idle().debug_listener = std::move(listener);
  state_->connect_callbacks();
}

void ExecutionContext::set_debug_state(const std::string& name, bool is_on) {
  if (std::ranges::count(engine().debug_tensors(), name) == 0)
    fail(Code::kNotFound, "'{}' is not marked as a debug tensor", name);
  if (is_on) state_->idle().watched_tensors.insert(name);
  else state_->idle().watched_tensors.erase(name);
  state_->connect_callbacks();
}

bool ExecutionContext::debug_state(const std::string& name) const { return state_->watched_tensors.contains(name); }

void ExecutionContext::set_unfused_debug_state(bool is_on) {
  if (is_on && !state_->compiled().engine.program().notes_stored_values)
    fail(Code::kFailedPrecondition, "the network's unfused tensors were not marked as debug tensors");
  state_->idle().watches_unfused = is_on;
  state_->connect_callbacks();
}

bool ExecutionContext::unfused_debug_state() const { return state_->watches_unfused; }

void ExecutionContext::set_debug_sync(bool is_on) {
  state_->idle().debug_sync = is_on;
  state_->connect_callbacks();
}

bool ExecutionContext::debug_sync() const { return state_->debug_sync; }

}  // namespace camshaft
