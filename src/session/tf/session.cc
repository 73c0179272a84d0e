#include "camshaft/tf/session.h"

#include <unistd.h>

#include <condition_variable>
#include <list>
#include <random>
#include <thread>

#include "camshaft/session.h"
#include "compiler/compiler.h"
#include "frontend/tensorflow/api/queries.h"
#include "ir/host_operation.h"
#include "ops/emit.h"
#include "session/tf/restore.h"

namespace camshaft::tf {
namespace {

constexpr size_t kMaxPrograms = 64;

/// Cancels a run that outlasts its time.
class Watchdog {
 public:
  Watchdog(std::chrono::milliseconds timeout, const CancellationToken& token)
      : thread_([timeout, token](const std::stop_token& stop) {
          std::mutex mutex;
          std::unique_lock lock(mutex);
          std::condition_variable_any().wait_for(lock, stop, timeout, [] { return false; });
          if (!stop.stop_requested()) token.cancel();
        }) {}

 private:
  std::jthread thread_;
};

void require_local(const std::string& target) {
  require_text(target, "the target");
  for (size_t start = 0; start < target.size();) {
    const std::string entry = target.substr(start, target.find(',', start) - start);
    if (entry != "local")
      fail(Code::kUnimplemented, "the target '{}' is remote, and sessions only run in this process: leave it empty",
           entry);
    start += entry.size() + 1;
  }
}

void require_placeable(const GraphDef& graph, const Interface& interface) {
  std::vector<std::string> feeds, fetches;
  for (const Port& port : interface.inputs) feeds.push_back(port.tensor);
  for (const Port& port : interface.outputs) fetches.push_back(port.tensor);
  for (const Step& step : prune_graph(graph, feeds, fetches, interface.targets).steps) {
    if (step.node == nullptr ||
        (step.node->device.find("GPU") == std::string::npos && step.node->device.find("gpu") == std::string::npos))
      continue;
    reject("node '{}' is pinned to '{}' but the session runs on the CPU: set allow_soft_placement", step.node->name,
           step.node->device);
  }
}

void log_placement(const Engine& engine) {
  for (const StepInfo& step : engine.steps()) {
    const std::string device = to_string(step.on_host ? Device::cpu() : engine.options().device);
    for (const StepInfo::Source& source : step.sources)
      std::fputs(format("{} ({}): {}\n", source.name, source.op_type, device).c_str(), stderr);
  }
}

/// What a run needs to be compiled.
struct Program {
  std::string key;
  std::shared_ptr<const GraphSource> source;
  camshaft::Session session;
};

}  // namespace

class Session::State {
 public:
  State(Graph graph, SessionOptions options, Environment environment)
      : graph(std::move(graph)), options(std::move(options)), environment_(std::move(environment)) {}

  /// The most recently used are kept.
  camshaft::Session session_for(const Interface& interface) {
    std::string key;
    for (const Port& port : interface.inputs) key += port.tensor + (port.info.shape ? '=' : '?');
    for (const Port& port : interface.outputs) key += port.tensor + ',';
    for (const std::string& target : interface.targets) key += target + '^';
    const std::scoped_lock lock(mutex_);
    if (!environment_) fail(Code::kCancelled, "the session is closed");
    const auto found = std::ranges::find(programs_, key, &Program::key);
    if (found != programs_.end()) {
      programs_.splice(programs_.begin(), programs_, found);
      if (!found->source->is_stale()) return found->session;
      programs_.pop_front();
    }
    if (options.engine.device.is_cpu() && !options.allow_soft_placement) {
      const std::scoped_lock graph_lock(graph.definition()->mutex);
      require_placeable(*graph.definition(), interface);
    }
    const auto source = std::make_shared<const GraphSource>(*environment_, interface);
    programs_.push_front({key, source, camshaft::Session(source, options.engine)});
    if (programs_.size() > kMaxPrograms) programs_.pop_back();
    return programs_.front().session;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    programs_.clear();
    environment_.reset();
  }

  const Graph graph;
  const SessionOptions options;
  const uint64_t incarnation = uint64_t{std::random_device()()} << 32 | std::random_device()();

 private:
  std::mutex mutex_;
  std::optional<Environment> environment_;
  std::list<Program> programs_;
};

Session::Session(const Graph& graph, const SessionOptions& options)
    : Session(
          graph, options,
          {.graph = graph.definition(), .resources = std::make_shared<ResourceStore>(), .freezes_variables = true}) {}

Session::Session(const Graph& graph, const SessionOptions& options, Environment environment)
    : state_(std::make_shared<State>(graph, options, std::move(environment))) {
  require_local(options.target);
}

std::vector<Tensor> Session::run(const Feeds& feeds, const std::vector<Output>& fetches,
                                 const std::vector<Operation>& targets) const {
  const GraphDef& graph = *state_->graph.definition();
  const auto port = [&](const Output& output) {
    require_member(graph, output.operation);
    const std::scoped_lock lock(graph.mutex);
    return port_of(graph, output.name());
  };
  Interface interface;
  NamedData inputs;
  for (const auto& [output, value] : feeds) {
    if (!value) reject("the feed for '{}' holds no tensor", output.name());
    TensorInfo& info = interface.inputs.emplace_back(port(output)).info;
    info.has_default = false;
    if (!PartialShape(info.shape).admits(value.shape())) info.shape.reset();
    inputs[info.name] = value;
  }
  std::set<std::string> fetched;
  for (const Output& fetch : fetches) {
    if (fetched.insert(fetch.name()).second) interface.outputs.push_back(port(fetch));
  }
  for (const Operation& target : targets) {
    require_member(graph, target);
    interface.targets.push_back(target.name());
  }

  const camshaft::Session session = state_->session_for(interface);
  const int compilations = session.compilations();
  RunOptions run_options;
  std::optional<Watchdog> watchdog;
  if (state_->options.timeout.count() > 0) {
    session.engine(inputs);  // Compiling does not count against the limit.
    watchdog.emplace(state_->options.timeout, run_options.cancellation.emplace());
  }
  NamedData outputs;
  try {
    outputs = session.run(inputs, run_options);
  } catch (const Error& error) {
    if (error.code() != Code::kCancelled || !watchdog) throw;
    fail(Code::kDeadlineExceeded, "the run took longer than {} ms", state_->options.timeout.count());
  }
  if (state_->options.log_device_placement && session.compilations() > compilations)
    log_placement(session.engine(inputs));

  std::vector<Tensor> results;
  for (const Output& fetch : fetches) {
    const Tensor& result = outputs.at(fetch.name()).as_tensor();
    results.push_back(fetched.erase(fetch.name()) > 0 ? result : result.clone());
  }
  return results;
}

void Session::run(RunArguments& arguments) const {
  arguments.results_.clear();
  arguments.results_ = run(arguments.feeds_, arguments.fetches_, arguments.targets_);
}

Graph Session::graph() const { return state_->graph; }

std::vector<DeviceInfo> Session::devices() const {
  constexpr std::string_view kTask = "/job:localhost/replica:0/task:0/device:";
  const Device device = state_->options.engine.device;
  std::vector<DeviceInfo> devices{
      {format("{}CPU:0", kTask), "CPU", sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), state_->incarnation}};
  if (!device.is_cpu()) devices.push_back({format("{}GPU:{}", kTask, device.index), "GPU", 0, state_->incarnation + 1});
  return devices;
}

void Session::close() { state_->close(); }

void RunArguments::add_feed(const Output& output, Tensor value) {
  std::erase_if(feeds_, [&](const auto& feed) { return feed.first == output; });
  feeds_.emplace_back(output, std::move(value));
}

RunArguments::FetchToken RunArguments::request_fetch(Output output) {
  fetches_.push_back(std::move(output));
  return {this, fetches_.size() - 1};
}

DataType RunArguments::type_of(FetchToken token) const {
  if (token.owner != this || token.index >= fetches_.size())
    fail(Code::kOutOfRange, "the token is not from these run arguments");
  return fetches_[token.index].type();
}

void RunArguments::require_fetch_type(FetchToken token, DataType type) const {
  if (type != type_of(token))
    reject("'{}' is {}, and was fetched as {}", fetches_[token.index].name(), to_string(type_of(token)),
           to_string(type));
}

Tensor RunArguments::fetch(FetchToken token) {
  type_of(token);
  if (token.index >= results_.size() || !results_[token.index]) {
    fail(Code::kOutOfRange, "'{}' has no result: each run gives it once", fetches_[token.index].name());
  }
  return std::exchange(results_[token.index], Tensor());
}

SavedModelBundle SavedModelBundle::load(const std::filesystem::path& folder, const std::vector<std::string>& tags,
                                        const SessionOptions& options) {
  const MetaGraph meta = MetaGraph::read(folder, tags);
  const Graph graph(meta.graph);
  SavedModelBundle bundle{.graph = graph,
                          .session = Session(graph, options, restore(meta)),
                          .meta_graph_def = std::string(as_text(meta.serialized))};
  for (const auto& [name, interface] : meta.signatures) {
    SignatureDef& signature = bundle.signatures[name] = {.method_name = interface.metadata.at("method")};
    for (const Port& port : interface.inputs) signature.inputs.emplace(port.info.name, graph.output(port.tensor));
    for (const Port& port : interface.outputs) signature.outputs.emplace(port.info.name, graph.output(port.tensor));
  }
  return bundle;
}

std::optional<Tensor> Output::evaluate() const {
  const std::unique_ptr<Module> module = lower_alone(*this);
  if (!module || !module->main.results[0].type().is_tensor()) return std::nullopt;
  if (const std::optional<Tensor> known = ops::known_value(module->main.results[0])) return known->clone();
  if (!module->inputs.empty() || std::ranges::any_of(module->main.nodes, &Node::has_effects)) return std::nullopt;
  return run_reference(*module, {})[0].as_tensor().clone();
}

}  // namespace camshaft::tf
