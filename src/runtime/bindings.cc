#include "ir/bindings.h"

#include <algorithm>
#include <utility>

#include "backend/gpu.h"
#include "runtime/execution.h"

namespace camshaft {
namespace {

void require_index(std::string_view role, int index, size_t count) {
  if (index >= 0 && static_cast<size_t>(index) < count) return;
  fail(Code::kOutOfRange, "{} index: expected one below {}, got {}", role, count, index);
}

bool overlap(const Tensor& a, const Tensor& b) {
  if (a.size() <= 0 || b.size() <= 0 || a.device() != b.device()) return false;
  const auto start_a = reinterpret_cast<uintptr_t>(a.data());
  const auto start_b = reinterpret_cast<uintptr_t>(b.data());
  return start_a < start_b + b.bytes() && start_b < start_a + a.bytes();
}

bool is_unshared(const Datum& value) {
  return value.kind == Datum::Kind::kTensor ? value.tensor.owner().use_count() == 1
                                            : std::ranges::all_of(value.items, is_unshared);
}

Allocate outlasting_work(Queue& queue, Allocate allocate) {
  const GpuQueue* gpu = allocate ? as_gpu(queue) : nullptr;
  return gpu != nullptr ? gpu->outlasting_work(std::move(allocate)) : allocate;
}

}  // namespace

Execution::Execution(const Engine& compiled, Allocate allocate)
    : engine(compiled),
      queue(compiled.program().backend->create_queue()),
      program_(compiled.program()),
      device_(program_.options.device),
      allocate_(outlasting_work(*queue, std::move(allocate))),
      pool_(*queue, device_, program_.options.memory_pool),
      slots_(program_.slot_count),
      is_input_set_(program_.inputs.size()),
      outputs_(program_.outputs.size()),
      allocated_(program_.outputs.size()),
      symbols_(program_.module->symbols().size()),
      segments_(program_.segment_count) {
  for (const auto& [slot, tensor] : program_.constant_slots) slots_[slot].value = tensor;
  pool_.use_allocator(allocate_);
  if (GpuQueue* gpu = as_gpu(*queue)) gpu->use_auxiliary_streams(program_.auxiliary_streams, {});
  clear_bindings();
}

void Execution::use_pool_allocator(const Allocate& allocate) {
  pool_.use_allocator(allocate ? outlasting_work(*queue, allocate) : allocate_);
}

void Execution::require_usable(const Datum& value, std::string_view role, const std::string& name) const {
  for (const Datum& item : value.items) require_usable(item, role, name);
  const Tensor& tensor = value.tensor;
  if (!tensor.device().is_cpu() && tensor.device() != device_) {
    reject("{} '{}': expected data on the host{}, got it on {}", role, name,
           device_.is_cpu() ? "" : " or on " + to_string(device_), to_string(tensor.device()));
  }
  if (tensor.size() > 0 &&
      reinterpret_cast<uintptr_t>(tensor.data()) % std::min<size_t>(element_size(tensor.dtype()), 4) != 0) {
    reject("{} '{}': its address is not aligned to its elements", role, name);
  }
}

void Execution::set_input(int input, Datum value) {
  require_index("input", input, is_input_set_.size());
  require_usable(value, "input", program_.inputs[input].name);
  Slot& slot = slots_[input];
  const Tensor& old = slot.value.tensor;
  have_shapes_changed_ |= !old || !value.tensor || old.dtype() != value.tensor.dtype() ||
                          old.shape() != value.tensor.shape() || program_.module->inputs[input].assumed_value;
  have_addresses_changed_ |= old.data() != value.tensor.data();
  for (const CacheAlias& alias : program_.aliases) {
    if (alias.input == input && outputs_[alias.output].is_cache) bind_output(alias.output, {});
  }
  slot = {.value = std::move(value)};
  is_input_set_[input] = true;
}

Execution::Output& Execution::output_at(int output) {
  require_index("output", output, outputs_.size());
  return outputs_[output];
}

void Execution::bind_output(int output, Tensor buffer) {
  Output& entry = output_at(output);
  require_usable(buffer, "output", program_.outputs[output].name);
  for (const CacheAlias& alias : program_.aliases) {
    // The input's elements lie in the cache's buffer, and mean nothing without it.
    if (alias.output != output || !entry.is_cache) continue;
    slots_[alias.input] = {};
    is_input_set_[alias.input] = false;
    have_shapes_changed_ = true;
  }
  entry.bound = std::move(buffer);
  entry.is_cache = false;
  have_addresses_changed_ = true;
}

void Execution::bind_cache(const CacheAlias& alias, const Tensor& buffer, int64_t length) {
  const bool is_ours = std::ranges::any_of(program_.aliases, [&](const CacheAlias& own) {
    return own.input == alias.input && own.output == alias.output && own.growing_axis &&
           own.growing_axis == alias.growing_axis;
  });
  if (!is_ours) reject("input {} and output {} are not a growing cache of this engine", alias.input, alias.output);
  const TensorInfo& info = program_.inputs[alias.input];
  Sizes shape = buffer.shape();
  if (shape.size() != info.shape->size() || buffer.device() != device_) {
    reject("cache '{}': expected {} on {}, got {} on {}", info.name, describe_type(info), to_string(device_),
           describe_type(buffer), to_string(buffer.device()));
  }
  int64_t& size = shape[*alias.growing_axis];
  if (length < 0 || length > size) reject("length of cache '{}': expected 0 to {}, got {}", info.name, size, length);
  size = length;
  set_input(alias.input,
            Tensor::borrow(buffer.dtype(), std::move(shape), buffer.data(), buffer.device(), buffer.owner()));
  bind_output(alias.output, buffer);
  outputs_[alias.output].is_cache = true;
  have_shapes_changed_ = true;
}

void Execution::set_output_allocator(Context::OutputAllocator allocator) {
  output_allocator_ = std::move(allocator);
  have_addresses_changed_ = true;
}

void Execution::clear_bindings() {
  for (size_t i = 0; i < is_input_set_.size(); ++i) {
    const ModuleInput& input = program_.module->inputs[i];
    slots_[i] = {.value = input.default_value ? input.default_value : Datum()};
    is_input_set_[i] = input.default_value || input.type.is_optional;
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Value result = program_.module->main.results[i];
    if (!result.is(Op::kConstant) && !result.is(Op::kParameter)) slots_[slot_of(result)] = {};
    outputs_[i] = {};
    allocated_[i].reset();
  }
  have_shapes_changed_ = have_addresses_changed_ = true;
  has_results_ = false;
}

void Execution::select_profile(int profile) {
  require_index("profile", profile, std::max<size_t>(program_.module->profiles.size(), 1));
  profile_ = profile;
  have_shapes_changed_ = true;
}

void Execution::require_within_profile(size_t input) const {
  if (program_.module->profiles.empty()) return;
  const Profile& profile = program_.module->profiles[profile_];
  const auto found = profile.find(program_.inputs[input].name);
  const Sizes& shape = slots_[input].value.tensor.shape();
  if (found == profile.end() || shape.size() != found->second.min.size()) return;
  const ShapeRange& range = found->second;
  if (std::ranges::equal(range.min, shape, std::less_equal()) &&
      std::ranges::equal(shape, range.max, std::less_equal()))
    return;
  reject("input '{}': expected a shape from {} to {} (profile {}), got {}", found->first, to_string(range.min),
         to_string(range.max), profile_, to_string(shape));
}

std::vector<bool> Execution::bind_symbols(std::span<int64_t> symbols, bool needs_all) const {
  const Module& module = *program_.module;
  std::vector<bool> is_known(needs_all ? 0 : symbols.size());
  std::vector<std::string> missing;
  for (size_t i = 0; i < is_input_set_.size(); ++i) {
    if (!is_input_set_[i]) missing.push_back(program_.inputs[i].name);
  }
  if (needs_all && !missing.empty()) reject("expected a value for every input, got none for {}", quote_names(missing));
  for (size_t i = 0; i < is_input_set_.size(); ++i) {
    if (!is_input_set_[i]) continue;
    const Datum& value = slots_[i].value;
    require_within_profile(i);
    if (missing.empty()) bind_input(module, i, value, symbols);
    const Shape& shape = module.inputs[i].type.shape;
    for (size_t axis = 0; !needs_all && shape.size() == value.tensor.shape().size() && axis < shape.size(); ++axis) {
      const std::optional<int> symbol = shape[axis].as_symbol();
      if (!symbol) continue;
      symbols[*symbol] = value.tensor.shape()[axis];
      is_known[*symbol] = true;
    }
  }
  if (missing.empty()) bind_capacities(symbols);
  return is_known;
}

void Execution::bind_capacities(std::span<int64_t> symbols) const {
  auto capacities = program_.capacity_symbols.begin();
  for (const CacheAlias& alias : program_.aliases) {
    if (!alias.growing_axis) continue;
    const int axis = *alias.growing_axis;
    const Output& output = outputs_[alias.output];
    const int64_t needed = evaluate(program_.module->main.results[alias.output].dim(axis), symbols);
    const int64_t room = output.is_cache ? output.bound.shape()[axis] : needed;
    if (needed > room)
      reject("room in cache '{}': expected at least {}, got {}", program_.inputs[alias.input].name, needed, room);
    symbols[capacities->first] = output.is_cache ? room : slots_[alias.input].value.tensor.shape()[axis];
    symbols[capacities++->second] = room;
  }
}

Sizes Execution::output_shape(int output) const {
  require_index("output", output, outputs_.size());
  std::vector<int64_t> symbols(symbols_.size());
  const std::vector<bool> is_known = bind_symbols(symbols, /*needs_all=*/false);
  Sizes shape;
  for (const Dim& dim : program_.module->main.results[output].shape()) {
    const bool can_tell = std::ranges::all_of(dim.symbols(), [&](int id) { return is_known[id]; });
    shape.push_back(can_tell ? evaluate(dim, symbols) : TensorInfo::kDynamic);
  }
  return shape;
}

size_t Execution::scratch_bytes() const {
  std::vector<int64_t> symbols(symbols_.size());
  bind_symbols(symbols, /*needs_all=*/false);
  return scratch_bytes(program_, symbols);
}

size_t Execution::scratch_bytes(const Program& program, std::span<const int64_t> symbols) {
  int64_t most = 0;
  for_each_task(program.main, [&](const Task& task) {
    SegmentState state;
    if (task.segment) plan(*task.segment, symbols, state);
    most = std::max(most, state.arena_bytes);
  });
  return most;
}

MemoryStatistics Execution::memory_statistics() const {
  MemoryStatistics statistics = pool_.statistics();
  statistics.allocations += arena_statistics_.allocations;
  statistics.reuses += arena_statistics_.reuses;
  statistics.current_bytes += arena_bytes_;
  statistics.peak_bytes += arena_statistics_.peak_bytes;
  return statistics;
}

void Execution::enqueue() {
  has_results_ = false;
  deferred_.clear();
  next_mark_ = 0;
  if (program_.mapped_file) program_.mapped_file->require_unchanged();
  if (have_shapes_changed_) {
    bind_symbols(symbols_, /*needs_all=*/true);
    for (const Node* check : program_.entry_checks) run_check(*check, symbols_);
    have_shapes_changed_ = false;
  }
  // The caller may have changed the inputs' elements since the last run.
  for (size_t i = 0; i < is_input_set_.size() && !device_.is_cpu(); ++i) slots_[i].mirror = {};
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].copy.kind != Datum::Kind::kNone) outputs_[i].copy = {};
    allocated_[i].reset();
  }
  run(program_.main);
  for (size_t i = 0; i < outputs_.size(); ++i) finish_output(static_cast<int>(i));
  have_addresses_changed_ = false;
  has_results_ = true;
}

void Execution::synchronize() {
  queue->synchronize();
  if (!program_.options.memory_pool) release_arena();
}

bool Execution::overlaps_other_binding(int output, const Tensor& buffer) const {
  for (int input = 0; input < std::ssize(is_input_set_); ++input) {
    const Tensor& tensor = slots_[input].value.tensor;
    const auto is_in_place = [&](const CacheAlias& alias) {
      return alias.input == input && alias.output == output && !alias.growing_axis && tensor.data() == buffer.data();
    };
    if (overlap(tensor, buffer) && std::ranges::none_of(program_.aliases, is_in_place)) return true;
  }
  return std::ranges::any_of(
      outputs_, [&](const Output& other) { return &other != &outputs_[output] && overlap(other.bound, buffer); });
}

Tensor Execution::destination(int output, DType dtype, const Sizes& shape) {
  const Tensor& bound = outputs_[output].bound;
  if (bound && bound.dtype() == dtype && bound.shape() == shape) return bound;
  if (!output_allocator_) return {};
  if (allocated_[output]) return *allocated_[output];
  const Tensor& buffer = allocated_[output].emplace(output_allocator_(output, dtype, shape));
  const std::string& name = program_.outputs[output].name;
  require_usable(buffer, "output", name);
  if (buffer && (buffer.dtype() != dtype || buffer.shape() != shape)) {
    reject("memory for output '{}': expected {}{}, got {}", name, to_string(dtype), to_string(shape),
           describe_type(buffer));
  }
  return buffer;
}

void Execution::finish_output(int output) {
  const Value result = program_.module->main.results[output];
  Output& entry = outputs_[output];
  const Slot& slot = slots_[slot_of(result)];
  const Tensor& tensor = slot.value.tensor;
  entry.is_in_slot = entry.bound && tensor.data() == entry.bound.data() && tensor.shape() == entry.bound.shape();
  if (entry.is_in_slot) return;
  const Tensor buffer = tensor ? destination(output, tensor.dtype(), tensor.shape()) : Tensor();
  if (buffer) {
    copy_into(buffer, tensor);
    entry.copy = buffer;
    return;
  }
  entry.is_in_slot = program_.main.owns_result[output] && is_unshared(slot.value);
  if (!entry.is_in_slot) entry.copy = private_copy(slot.value);
}

Datum Execution::private_copy(const Datum& value) {
  Datum copy = value;
  for (Datum& item : copy.items) item = private_copy(item);
  if (value.tensor) copy.tensor = transferred(value.tensor, value.tensor.device());
  return copy;
}

const Datum& Execution::output(int output) const {
  require_index("output", output, outputs_.size());
  if (!has_results_)
    fail(Code::kFailedPrecondition, "output '{}' has no value: no run has succeeded", program_.outputs[output].name);
  return outputs_[output].is_in_slot ? slots_[slot_of(program_.module->main.results[output])].value
                                     : outputs_[output].copy;
}

Datum Execution::take_output(int output, bool to_host) {
  auto& result = const_cast<Datum&>(this->output(output));
  // Another output may be this very value, or be read from this slot later.
  Datum value = outputs_[output].is_in_slot && !program_.main.owns_result[output] ? result : std::exchange(result, {});
  return device_.is_cpu() ? value : moved_to(std::move(value), to_host ? Device::cpu() : device_);
}

}  // namespace camshaft
