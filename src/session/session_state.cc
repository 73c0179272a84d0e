#include "session/session_state.h"

#include <algorithm>
#include <utility>

#include "compiler/compiler.h"

namespace camshaft {
namespace {

/// Adds a record for each of the step's nodes. A node that goes on from the step before keeps its record.
void record_step(const StepTiming& timing, bool repeats_step, std::vector<ProfileRecord>& records) {
  std::vector<StepInfo::Source> nodes = timing.step->sources;
  if (nodes.empty()) nodes.push_back({.op_type = timing.step->name});
  for (const StepInfo::Source& node : nodes) {
    const bool goes_on =
        !repeats_step && !node.name.empty() && !records.empty() && records.back().node_name == node.name;
    if (!goes_on) records.push_back({.node_name = node.name, .op_type = node.op_type});
    records.back().seconds += timing.seconds / nodes.size();
    records.back().output_shapes = timing.output_shapes;
  }
}

bool fills(const Datum& result, const Datum& buffer) {
  return result.tensor && result.tensor.size() > 0 && result.tensor.data() == buffer.tensor.data();
}

}  // namespace

std::vector<std::string> names_of(const std::vector<TensorInfo>& infos) {
  std::vector<std::string> names;
  for (const TensorInfo& info : infos) names.push_back(info.name);
  return names;
}

Session::State::State(const OpenedModel& model, const Options& given) : options(given) {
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

Session::State::State(const Engine& engine)
    : options(engine.options()), general(std::make_shared<ContextPool>(engine)) {}

LoweringRequest Session::State::request_for(const NamedData& inputs, const std::vector<std::string>& outputs) const {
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

const NamedData& Session::State::with_canonical_names(const NamedData& inputs, NamedData& renamed) const {
  if (general) return inputs;
  for (const auto& [name, value] : inputs) {
    if (!renamed.emplace(canonical(name), value).second) reject("input '{}' is given twice", canonical(name));
  }
  return renamed;
}

bool Session::State::is_general(const NamedData& inputs) const {
  if (!general) return false;
  const std::vector<TensorInfo>& served = general->engine().inputs();
  if (!source || source->inputs().size() == served.size()) return true;
  return std::ranges::count_if(served, [&](const TensorInfo& input) { return inputs.contains(input.name); }) ==
         std::ssize(inputs);
}

std::shared_ptr<ContextPool> Session::State::find(const NamedData& inputs,
                                                  const std::vector<std::string>& outputs) const {
  return is_general(inputs) ? general : cache->find(request_for(inputs, outputs), &inputs);
}

std::unique_ptr<Module> Session::State::lower(const NamedData& inputs) const {
  return source ? cache->lower(request_for(inputs, {}), inputs) : portable_module(general->engine());
}

void Session::State::set_inputs(Context& context, const NamedData& inputs) const {
  // A graph that is cut to its outputs may not need every feed.
  const bool is_cut = source && source->exposes_inner_tensors();
  for (const auto& [name, value] : inputs) {
    if (!is_cut || std::ranges::count(context.engine().inputs(), name, &TensorInfo::name) > 0)
      context.set_input(name, value);
  }
}

void Session::State::run_profiled(Context& context, std::optional<Stream> stream) {
  std::vector<ProfileRecord> records;
  const StepInfo* last_step = nullptr;
  context.set_profiler([&](const StepTiming& timing) {
    record_step(timing, std::exchange(last_step, timing.step) == timing.step, records);
  });
  context.run(stream);
  context.set_profiler(nullptr);
  const std::scoped_lock lock(profile_mutex);
  std::ranges::move(records, std::back_inserter(profile));
}

NamedData Session::State::run(const NamedData& inputs, const NamedData& buffers, const RunOptions& run_options) {
  NamedData renamed;
  const NamedData& feeds = with_canonical_names(inputs, renamed);
  const std::vector<std::string>& wanted = run_options.outputs;
  const std::shared_ptr<ContextPool> pool = find(feeds, wanted);
  const Engine& engine = pool->engine();
  const auto index_of = [&](const std::string& name) { return engine.output_index(canonical(name)); };
  // A wrong name is refused before any work is done.
  std::ranges::for_each(wanted, index_of);

  // A context that fails is dropped.
  Context context = pool->take();
  set_inputs(context, feeds);
  for (const auto& [name, buffer] : buffers) {
    if (wanted.empty() || std::ranges::count(wanted, name) > 0) context.bind_output(index_of(name), buffer.tensor);
  }
  context.set_cancellation(run_options.cancellation ? run_options.cancellation->linked_to(cancellation) : cancellation);
  if (is_profiling) {
    run_profiled(context, run_options.stream);
  } else {
    context.run(run_options.stream);
  }

  NamedData results;
  const auto take = [&](const std::string& name, int output) {
    const auto [result, is_new] = results.try_emplace(name);
    if (!is_new) return;
    const auto buffer = buffers.find(name);
    const bool is_filled = buffer != buffers.end() && fills(context.output(output), buffer->second);
    result->second = is_filled ? buffer->second : context.take_output(output, !run_options.keep_on_device);
  };
  for (const std::string& name : wanted) take(name, index_of(name));
  for (int i = 0; wanted.empty() && i < std::ssize(engine.outputs()); ++i) take(engine.outputs()[i].name, i);
  pool->put_back(std::move(context));
  return results;
}

}  // namespace camshaft
