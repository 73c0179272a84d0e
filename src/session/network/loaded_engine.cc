#include <algorithm>

#include "base/naming_file.h"
#include "compiler/compiler.h"
#include "compiler/stages.h"
#include "runtime/engine_file.h"
#include "runtime/execution.h"
#include "runtime/transfers.h"
#include "session/network/device_memory.h"
#include "session/network/engine_state.h"
#include "session/network/refittable_weights.h"

namespace camshaft {
namespace {

int input_index(const network::EngineState& engine, const std::string& name) {
  const int index = engine.binding_index(name);
  if (!engine.bindings[index].is_input) reject("'{}' is an output, and profiles hold only inputs", name);
  return index;
}

LoadedEngine open(const std::shared_ptr<const Blob>& blob, const Options& options, const Logger& logger,
                  const DeviceAllocator& allocator) {
  return LoadedEngine(std::make_shared<network::EngineState>(read_program(blob, options), logger,
                                                             network::checked_allocator(allocator, options.device)));
}

}  // namespace

LoadedEngine::LoadedEngine(const Engine& engine, Logger logger)
    : state_(std::make_shared<network::EngineState>(engine, std::move(logger))) {}

Engine LoadedEngine::engine() const { return state_->current()->finished(); }
std::string LoadedEngine::name() const { return state_->current()->manifest.name; }
Verbosity LoadedEngine::verbosity() const { return state_->current()->manifest.verbosity; }
bool LoadedEngine::is_refittable() const { return state_->current()->manifest.is_refittable; }
const std::vector<BindingInfo>& LoadedEngine::bindings() const { return state_->bindings; }
const BindingInfo& LoadedEngine::binding(const std::string& name) const {
  return bindings()[state_->binding_index(name)];
}
const std::vector<std::string>& LoadedEngine::debug_tensors() const { return state_->debug_tensors; }
int LoadedEngine::profile_count() const { return state_->current()->profile_count(); }

std::vector<EngineLayer> LoadedEngine::layers() const {
  const std::shared_ptr<const network::Compiled> compiled = state_->current();
  return compiled->layers(compiled->solver.solve({}, {}));
}

ShapeRange LoadedEngine::profile_shapes(const std::string& input, int profile) const {
  return state_->current()->profile_shapes(input_index(*state_, input), profile);
}

ShapeRange LoadedEngine::profile_values(const std::string& input, int profile) const {
  const std::shared_ptr<const network::Compiled> compiled = state_->current();
  const ShapeRange* range = compiled->profile_values(input_index(*state_, input), profile);
  if (range == nullptr) fail(Code::kNotFound, "profile {} has no range for the values of '{}'", profile, input);
  return *range;
}

size_t LoadedEngine::scratch_bytes(std::optional<int> profile) const {
  const std::shared_ptr<const network::Compiled> compiled = state_->current();
  if (profile) return Execution::scratch_bytes(compiled->engine.program(), compiled->solve_largest(*profile).symbols);
  size_t most = 0;
  for (int each = 0; each < compiled->profile_count(); ++each) most = std::max(most, scratch_bytes(each));
  return most;
}

int LoadedEngine::aux_stream_count() const { return state_->current()->aux_stream_count(); }

size_t LoadedEngine::weight_bytes() const { return state_->current()->engine.weight_bytes() + stripped_weight_bytes(); }

size_t LoadedEngine::stripped_weight_bytes() const {
  const std::shared_ptr<const network::Compiled> compiled = state_->current();
  if (!compiled->manifest.is_stripped) return 0;
  std::map<std::string, size_t> bytes_by_name;
  for (const network::WeightsUse& use : compiled->manifest.weights)
    bytes_by_name[use.name] = use.count * element_size(use.dtype);
  size_t total = 0;
  for (const auto& [name, bytes] : bytes_by_name) total += bytes;
  return total;
}

size_t LoadedEngine::streamable_weight_bytes() const { return state_->streamable_bytes; }
size_t LoadedEngine::weight_budget() const { return state_->weight_budget(); }
void LoadedEngine::set_weight_budget(size_t bytes) const { state_->set_weight_budget(bytes); }

size_t LoadedEngine::automatic_weight_budget() const {
  if (streamable_weight_bytes() == 0) return 0;
  size_t room = state_->placed_weight_bytes();
  with_gpu(state_->device, [&](const GpuQueue& queue) { room += queue.free_bytes(); });
  // A tenth is left for inputs, outputs and the driver.
  const size_t reserved = room / 10 + scratch_bytes();
  return std::min(room - std::min(room, reserved), streamable_weight_bytes());
}

std::vector<std::byte> LoadedEngine::serialize(bool strips_weights) const {
  const Engine whole = engine();
  if (!strips_weights) return whole.serialize();
  if (!is_refittable()) fail(Code::kFailedPrecondition, "only a refittable engine can do without its weights");
  std::unique_ptr<Module> module = portable_module(whole);
  network::strip_weights(*module);
  const std::shared_ptr<Program> stripped = start_program(std::move(module), whole.options());
  network::place_program(*stripped, state_->allocate, std::nullopt, whole.program().target_cache);
  finish_program(*stripped);
  return Engine(stripped).serialize();
}

ExecutionContext LoadedEngine::create_context(Allocation allocation) const {
  return {*this, {.allocation = allocation}};
}
ExecutionContext LoadedEngine::create_context(const RuntimeConfig& config) const { return {*this, config}; }

LoadedEngine Runtime::deserialize(std::span<const std::byte> bytes) const {
  return open(Blob::copy(bytes), options_, logger_, allocator_);
}

LoadedEngine Runtime::load(const std::filesystem::path& path) const {
  const std::shared_ptr<const Blob> blob = Blob::map(path);
  return naming_file(path, [&] { return open(blob, options_, logger_, allocator_); });
}

Runtime::Header Runtime::check_header(std::span<const std::byte> bytes) {
  const uint32_t version = engine_format_version(bytes);
  if (version == 0) return Header::kMalformed;
  return version <= kEngineFormatVersion ? Header::kValid : Header::kOtherVersion;
}

}  // namespace camshaft
