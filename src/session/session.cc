#include "camshaft/session.h"

#include <algorithm>

#include "compiler/compiler.h"
#include "session/engine_cache.h"
#include "session/open_model.h"

namespace camshaft {
namespace {

std::vector<std::string> names_of(const std::vector<TensorInfo>& infos) {
  std::vector<std::string> names;
  for (const TensorInfo& info : infos) names.push_back(info.name);
  return names;
}

template <class Action>
auto naming_file(const std::filesystem::path& path, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.code(), "'{}': {}", path.string(), error.what());
  }
}

}  // namespace

class Session::State {
 public:
  State(const OpenedModel& model, const Options& given) : options(given) {
    if (const auto* blob = std::get_if<std::shared_ptr<const Blob>>(&model)) {
      general = std::make_shared<ContextPool>(open_engine(*blob, options));
      options = general->engine().options();
      return;
    }
    source = std::get<std::shared_ptr<const ModelSource>>(model);
    cache = std::make_unique<EngineCache>(source, options);
    if (source->exposes_inner_tensors()) return;
    try {
      general = cache->find(request_for({}, {}), nullptr);
    } catch (const MissingFacts&) {
      // The first run brings them.
    }
  }

  explicit State(const Engine& engine) : options(engine.options()), general(std::make_shared<ContextPool>(engine)) {}

  std::string canonical(const std::string& name) const { return source ? source->canonical_name(name) : name; }

  LoweringRequest request_for(const NamedData& inputs, const std::vector<std::string>& outputs) const {
    LoweringRequest request{.feeds = std::vector<std::string>(), .outputs = names_of(source->outputs())};
    if (source->exposes_inner_tensors()) {
      for (const auto& [name, value] : inputs) request.feeds->push_back(name);
      if (!outputs.empty()) request.outputs.clear();
      for (const std::string& name : outputs) {
        if (std::ranges::count(request.outputs, canonical(name)) == 0) request.outputs.push_back(canonical(name));
      }
      return request;
    }
    size_t used = 0;
    for (const TensorInfo& input : source->inputs()) {
      used += inputs.contains(input.name) ? 1 : 0;
      if (!input.has_default || inputs.contains(input.name)) request.feeds->push_back(input.name);
    }
    for (auto entry = inputs.begin(); used < inputs.size() && entry != inputs.end(); ++entry) {
      if (std::ranges::count(*request.feeds, entry->first) > 0) continue;
      reject("input name: expected one of {}, got '{}'", quote_names(names_of(source->inputs())), entry->first);
    }
    return request;
  }

  /// `inputs` have canonical names.
  std::shared_ptr<ContextPool> find(const NamedData& inputs, const std::vector<std::string>& outputs) const {
    const bool has_no_extras = general && inputs.size() <= general->engine().inputs().size() &&
                               (!source || source->inputs().size() == general->engine().inputs().size());
    return !source || has_no_extras ? general : cache->find(request_for(inputs, outputs), &inputs);
  }

  /// `inputs` itself, or `renamed` filled with its values.
  const NamedData& with_canonical_names(const NamedData& inputs, NamedData& renamed) const {
    if (general) return inputs;
    for (const auto& [name, value] : inputs) {
      if (!renamed.emplace(canonical(name), value).second) reject("input '{}' is given twice", canonical(name));
    }
    return renamed;
  }

  Options options;
  std::shared_ptr<const ModelSource> source;
  std::unique_ptr<EngineCache> cache;
  /// Serves every run that leaves inputs with defaults alone, if one engine can.
  std::shared_ptr<ContextPool> general;
};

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
  NamedData renamed;
  const NamedData& feeds = state_->with_canonical_names(inputs, renamed);
  const std::shared_ptr<ContextPool> pool = state_->find(feeds, options.outputs);
  const Engine& engine = pool->engine();
  for (const std::string& name : options.outputs) engine.output_index(state_->canonical(name));

  Context context = pool->take();
  for (const auto& [name, value] : feeds) {
    // A graph that is cut to its outputs may not need every feed.
    const bool is_pruned = state_->source && state_->source->exposes_inner_tensors() &&
                           std::ranges::count(engine.inputs(), name, &TensorInfo::name) == 0;
    if (!is_pruned) context.set_input(name, value);
  }
  context.set_cancellation(options.cancellation);
  context.run();
  NamedData results;
  const auto take = [&](const std::string& name, int output) {
    if (!results.contains(name)) results.emplace(name, context.take_output(output, !options.keep_on_device));
  };
  for (const std::string& name : options.outputs) take(name, engine.output_index(state_->canonical(name)));
  for (int i = 0; options.outputs.empty() && i < std::ssize(engine.outputs()); ++i) take(engine.outputs()[i].name, i);
  pool->put_back(std::move(context));
  return results;
}

}  // namespace camshaft
