#include "camshaft/builder.h"

#include <dlfcn.h>

#include <algorithm>
#include <set>

#include "compiler/stages.h"
#include "frontend/network/translation.h"
#include "session/network/device_memory.h"
#include "session/network/engine_state.h"
#include "session/network/refittable_weights.h"

namespace camshaft {
namespace {

Device find_preferred_device() {
  // Loading the CUDA back end's libraries takes long, and is of no use without a driver.
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) return Device::cpu();
  try {
    create_backend({.device = Device::cuda()});
    return Device::cuda();
  } catch (const Error&) {
    return Device::cpu();
  }
}

/// Tells a monitor of the build's steps, and of its end however that comes.
class BuildPhase {
 public:
  static constexpr int kSteps = 3;

  explicit BuildPhase(const ProgressMonitor& monitor) : monitor_(monitor) {}

  template <class Build>
  std::vector<std::byte> run(Build build) {
    if (monitor_.phase_start) monitor_.phase_start(kName, "", kSteps);
    std::vector<std::byte> bytes;
    try {
      bytes = build();
    } catch (...) {
      finish();
      throw;
    }
    finish();
    return bytes;
  }

  void complete_step() {
    if (monitor_.step_complete && !monitor_.step_complete(kName, step_++))
      fail(Code::kCancelled, "the build was cancelled");
  }

 private:
  static constexpr const char* kName = "Building the engine";

  void finish() const {
    if (monitor_.phase_finish) monitor_.phase_finish(kName);
  }

  const ProgressMonitor& monitor_;
  int step_ = 0;
};

void require_predictable_sizes(const Module& module) {
  for (const Symbol& symbol : module.symbols()) {
    if (symbol.definer == nullptr || symbol.definer->op == Op::kParameter || symbol.definer->op == Op::kReadSizes)
      continue;
    fail(Code::kFailedPrecondition, "runs may not allocate, but a size of {} depends on data",
         describe(symbol.definer->origin));
  }
}

/// A kernel's workspace is the temporary memory that no other kernel touches.
void require_workspace(const Segment& segment, const network::SolvedShapes& largest, size_t limit) {
  std::vector<int64_t> sizes;
  segment.sizes.update(largest.symbols, sizes);
  std::vector<std::set<size_t>> users(segment.buffer_bytes.size());
  for (size_t kernel = 0; kernel < segment.kernels.size(); ++kernel) {
    for (const BufferId buffer : segment.kernels[kernel]->reads) users[buffer].insert(kernel);
    for (const BufferId buffer : segment.kernels[kernel]->writes) users[buffer].insert(kernel);
  }
  std::vector<size_t> needs(segment.kernels.size());
  for (const BufferId buffer : segment.plan.buffers()) {
    if (users[buffer].size() == 1) needs[*users[buffer].begin()] += sizes[segment.buffer_bytes[buffer].index];
  }
  const auto most = std::ranges::max_element(needs);
  if (most == needs.end() || *most <= limit) return;
  const Kernel& kernel = *segment.kernels[most - needs.begin()];
  fail(Code::kResourceExhausted, "the WORKSPACE limit is {} bytes, but {} needs {}", limit,
       kernel.origins.empty() ? kernel.name : describe(kernel.origins[0]), *most);
}

void require_workspace(const Engine& engine, size_t limit) {
  const network::Compiled compiled(engine);
  for (int profile = 0; profile < compiled.profile_count(); ++profile) {
    const network::SolvedShapes largest = compiled.solve_largest(profile);
    for_each_task(engine.program().main, [&](const Task& task) {
      if (task.segment) require_workspace(*task.segment, largest, limit);
    });
  }
}

std::unique_ptr<Module> checked_module(const Network& network, const BuilderConfig& config) {
  std::unique_ptr<Module> module = network::translate(network, config);
  if (config.forbids_run_time_allocation) require_predictable_sizes(*module);
  return module;
}

void compile_kernels(Program& program, const BuilderConfig& config) {
  network::place_program(program, network::checked_allocator(config.allocator, program.options.device),
                         config.streams_weights ? std::optional<size_t>(0) : std::nullopt,
                         config.kernel_cache ? config.kernel_cache->entries() : TargetCache());
  finish_program(program);
}

Engine compile_network(std::unique_ptr<Module> module, const BuilderConfig& config) {
  const std::shared_ptr<Program> program = start_program(std::move(module), {.device = config.device,
                                                                             .threads = config.threads,
                                                                             .precision = config.precision,
                                                                             .optimization = config.optimization,
                                                                             .arch = config.arch,
                                                                             .tune = config.tune});
  compile_kernels(*program, config);
  for (const std::string& arch : config.more_archs) {
    const Options options = {.device = Device::cuda(config.device.index),
                             .threads = config.threads,
                             .precision = config.precision,
                             .optimization = config.optimization,
                             .arch = arch};
    const std::shared_ptr<Program> other = restart_program(*program, options, {});
    compile_kernels(*other, config);
    program->target_cache.merge(other->target_cache);
  }
  if (config.kernel_cache) config.kernel_cache->add(program->target_cache);
  return Engine(program);
}

}  // namespace

Device preferred_device() {
  static const Device device = find_preferred_device();
  return device;
}

void Builder::check(const Network& network, const BuilderConfig& config) const { checked_module(network, config); }

std::vector<std::byte> Builder::build(const Network& network, const BuilderConfig& config) const {
  BuildPhase phase(config.progress);
  return phase.run([&] {
    std::unique_ptr<Module> module = checked_module(network, config);
    if (config.strips_weights) network::strip_weights(*module);
    phase.complete_step();

    const Engine engine = compile_network(std::move(module), config);
    if (config.workspace_limit) require_workspace(engine, *config.workspace_limit);
    phase.complete_step();

    std::vector<std::byte> bytes = engine.serialize();
    if (logger_) {
      logger_(Severity::kInfo,
              format("built '{}' for {}: {} layers became {} steps and {} bytes", network.name(),
                     to_string(config.device), network.layer_count(), engine.steps().size(), bytes.size()));
    }
    phase.complete_step();
    return bytes;
  });
}

}  // namespace camshaft
