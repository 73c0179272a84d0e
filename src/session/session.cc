#include "camshaft/session.h"

#include <algorithm>

#include "base/naming_file.h"
#include "session/session_state.h"

namespace camshaft {

Session::Session(const std::filesystem::path& path, const Options& options) {
  const OpenedModel model = open_model(path);
  state_ = naming_file(path, [&] { return std::make_shared<State>(model, options); });
}

Session::Session(std::span<const std::byte> bytes, const Options& options)
    : state_(std::make_shared<State>(open_model(Blob::copy(bytes)), options)) {}

Session::Session(const Engine& engine) : state_(std::make_shared<State>(engine)) {}

Session::Session(std::shared_ptr<const ModelSource> source, const Options& options)
    : state_(std::make_shared<State>(std::move(source), options)) {}

const std::vector<TensorInfo>& Session::inputs() const {
  return state_->source ? state_->source->inputs() : state_->general->engine().inputs();
}

const std::vector<TensorInfo>& Session::outputs() const {
  return state_->source ? state_->source->outputs() : state_->general->engine().outputs();
}

std::map<std::string, std::string> Session::metadata() const {
  return state_->source ? state_->source->metadata() : state_->general->engine().metadata();
}

const Options& Session::options() const { return state_->options; }

int Session::compilations() const { return state_->cache ? state_->cache->compilations() : 1; }

Engine Session::engine() const {
  if (!state_->source) return state_->general->engine();
  if (state_->general && std::ranges::none_of(inputs(), &TensorInfo::has_default)) return state_->general->engine();
  try {
    return state_->cache->find({.outputs = names_of(outputs())}, nullptr)->engine();
  } catch (const MissingFacts& missing) {
    const auto& [name, fact] =
        *std::ranges::max_element(missing.facts, {}, [](const auto& entry) { return entry.second; });
    fail(Code::kFailedPrecondition, "no one engine serves every input: {}. {}", missing.reason,
         fact == Fact::kValue
             ? format("It hangs on the values of input '{}'; make that a constant, or run the model in a session", name)
             : format("Give the shape of input '{}' (--shape), or run the model in a session", name));
  }
}

Engine Session::engine(const NamedData& inputs, const std::vector<std::string>& outputs) const {
  NamedData renamed;
  return state_->find(state_->with_canonical_names(inputs, renamed), outputs)->engine();
}

NamedData Session::run(const NamedData& inputs, const RunOptions& options) const {
  return state_->run(inputs, {}, options);
}

void Session::run(IoBinding& binding, const RunOptions& options) const {
  for (auto& [name, result] : state_->run(binding.inputs(), binding.outputs(), options))
    binding.bind_output(name, std::move(result));
}

std::future<NamedData> Session::run_async(NamedData inputs, RunOptions options) const {
  return std::async(std::launch::async, [state = state_, inputs = std::move(inputs), options = std::move(options)] {
    return state->run(inputs, {}, options);
  });
}

const CancellationToken& Session::cancellation() const { return state_->cancellation; }

void Session::set_profiling(bool is_on) const { state_->is_profiling = is_on; }

std::optional<std::vector<ProfileRecord>> Session::profile() const {
  if (!state_->is_profiling) return std::nullopt;
  const std::scoped_lock lock(state_->profile_mutex);
  return state_->profile;
}

void Session::clear_profile() const {
  const std::scoped_lock lock(state_->profile_mutex);
  state_->profile = {};
}

MemoryStatistics Session::memory_statistics() const {
  std::vector<std::shared_ptr<ContextPool>> pools;
  if (state_->cache) pools = state_->cache->pools();
  if (state_->general && std::ranges::count(pools, state_->general) == 0) pools.push_back(state_->general);
  MemoryStatistics total;
  for (const auto& pool : pools) pool->add_statistics(total);
  return total;
}

std::optional<Datum> IoBinding::output(const std::string& name) const {
  const auto found = outputs_.find(name);
  return found == outputs_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Datum> IoBinding::take_output(const std::string& name) {
  auto entry = outputs_.extract(name);
  return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
}

}  // namespace camshaft
