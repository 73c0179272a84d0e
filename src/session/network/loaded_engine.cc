#include <algorithm>

#include "compiler/compiler.h"
#include "runtime/engine_file.h"
#include "runtime/execution.h"
#include "session/network/engine_state.h"
#include "session/network/refittable_weights.h"

namespace camshaft {
namespace {

int input_index(const network::EngineState& engine, const std::string& name) {
  const int index = engine.binding_index(name);
  if (!engine.bindings[index].is_input) reject("'{}' is an output, and profiles hold only inputs", name);
  return index;
}

}  // namespace

LoadedEngine::LoadedEngine(const Engine& engine, Logger logger)
    : state_(std::make_shared<network::EngineState>(engine, std::move(logger))) {}

Engine LoadedEngine::engine() const { return state_->current()->engine; }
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

size_t LoadedEngine::weight_bytes() const { return engine().weight_bytes() + stripped_weight_bytes(); }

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

std::vector<std::byte> LoadedEngine::serialize(bool strips_weights) const {
  const Engine whole = engine();
  if (!strips_weights) return whole.serialize();
  if (!is_refittable()) fail(Code::kFailedPrecondition, "only a refittable engine can do without its weights");
  std::unique_ptr<Module> module = portable_module(whole);
  network::strip_weights(*module);
  return compile(std::move(module), whole.options()).serialize();
}

ExecutionContext LoadedEngine::create_context(Allocation allocation) const { return {*this, allocation}; }

LoadedEngine Runtime::deserialize(std::span<const std::byte> bytes) const {
  return LoadedEngine(Engine::deserialize(bytes, options_), logger_);
}

LoadedEngine Runtime::load(const std::filesystem::path& path) const {
  return LoadedEngine(Engine::load(path, options_), logger_);
}

Runtime::Header Runtime::check_header(std::span<const std::byte> bytes) {
  const uint32_t version = engine_format_version(bytes);
  if (version == 0) return Header::kMalformed;
  return version <= kEngineFormatVersion ? Header::kValid : Header::kOtherVersion;
}

}  // namespace camshaft
