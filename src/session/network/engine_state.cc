#include "session/network/engine_state.h"

#include <algorithm>
#include <limits>
#include <unordered_set>

#include "backend/gpu.h"
#include "base/convert.h"
#include "compiler/compiler.h"
#include "compiler/stages.h"
#include "session/network/device_memory.h"

namespace camshaft::network {
namespace {

std::vector<TensorInfo> inputs_and_outputs(const Engine& engine) {
  std::vector<TensorInfo> infos = engine.inputs();
  infos.insert(infos.end(), engine.outputs().begin(), engine.outputs().end());
  return infos;
}

Manifest manifest_of(const Engine& engine) {
  if (std::optional<Manifest> manifest = Manifest::load(engine.metadata())) return *manifest;
  Manifest plain;
  for (const Profile& profile : engine.options().profiles) plain.profiles.push_back({profile});
  return plain;
}

Values shape_outputs_of(const Module& module, const Manifest& manifest) {
  Values outputs;
  for (size_t i = 0; i < module.output_names.size(); ++i) {
    const auto note = manifest.bindings.find(module.output_names[i]);
    if (note != manifest.bindings.end() && note->second.is_shape_tensor) outputs.push_back(module.main.results[i]);
  }
  return outputs;
}

BindingInfo describe_binding(const TensorInfo& info, bool is_input, const BindingNote& note) {
  if (info.kind != Datum::Kind::kTensor || info.is_optional || info.dtype == DType::kString || !info.shape) {
    fail(Code::kUnimplemented, "'{}' is {}, which has no address: run this engine through a Session", info.name,
         describe_type(info));
  }
  const Sizes shape = note.layout.logical_shape(*info.shape);
  return {.name = info.name,
          .is_input = is_input,
          .dtype = *info.dtype,
          .shape = shape,
          .is_shape_tensor = note.is_shape_tensor,
          .format = note.layout.format,
          .format_description = note.layout.description(),
          .vectorized_axis = note.layout.vector_size() > 1 ? note.layout.channel_axis(shape.size()) : -1,
          .vector_size = note.layout.vector_size(),
          .aliased_input = note.aliased_input};
}

std::shared_ptr<const Compiled> compile_with(const std::shared_ptr<Program>& program, const Allocate& allocate,
                                             size_t weight_budget, const TargetCache& cache = {}) {
  const Manifest manifest = Manifest::load(program->module->metadata).value_or(Manifest());
  program->notes_stored_values = manifest.shows_unfused_tensors;
  place_program(*program, allocate, manifest.streams_weights ? std::optional(weight_budget) : std::nullopt, cache);
  return std::make_shared<const Compiled>(program);
}

}  // namespace

Compiled::Compiled(const Engine& compiled)
    : engine(compiled), manifest(manifest_of(engine)), solver(module(), shape_outputs_of(module(), manifest)) {
  for (const TensorInfo& info : inputs_and_outputs(engine)) {
    const auto note = manifest.bindings.find(info.name);
    notes_.push_back(note == manifest.bindings.end() ? BindingNote() : note->second);
  }
  std::unordered_set<int> read;
  for (const Value result : module().main.results) read.insert(result.id());
  for (const Node* node : module().main.nodes) for_each_use(*node, [&](Value used) { read.insert(used.id()); });
  for (const Value parameter : module().main.parameters) is_input_read_.push_back(read.contains(parameter.id()));

  for_each_task(engine.program().main, [&](const Task& task) {
    for (size_t i = 0; task.segment && i < task.segment->kernels.size(); ++i) {
      kernel_positions_[task.segment->all_kernels[i]] = steps_.size();
      add_step(task.segment->steps[i], task.segment->kernels[i]->output_shapes);
    }
    if (task.segment || task.node->types.empty() || !task.regions.empty()) return;
    std::vector<Shape> shapes;
    for (const Type& type : task.node->types) shapes.push_back(type.shape);
    add_step(task.step, shapes);
  });
}

Compiled::Compiled(const std::shared_ptr<Program>& unfinished) : Compiled(Engine(unfinished)) {
  unfinished_ = unfinished;
}

const Engine& Compiled::finished(KernelCache* cache) const {
  const std::scoped_lock lock(finishing_);
  if (unfinished_) {
    if (GpuBackend* gpu = as_gpu(*unfinished_->backend); gpu != nullptr && cache != nullptr)
      gpu->recall(cache->entries());
    finish_program(*unfinished_);
    unfinished_.reset();
  }
  if (cache != nullptr) cache->add(engine.program().target_cache);
  return engine;
}

KernelCache::Entries Compiled::known_kernels() const {
  const std::scoped_lock lock(finishing_);
  return engine.program().target_cache;
}

void Compiled::add_step(const StepInfo& info, std::vector<Shape> output_shapes) {
  std::string name = join(info.sources, " + ", [](const StepInfo::Source& source) { return source.name; });
  if (name.empty()) name = info.name;
  if (manifest.verbosity == Verbosity::kNone) name = std::to_string(steps_.size());
  step_positions_[&info] = steps_.size();
  std::string description = manifest.verbosity == Verbosity::kDetailed ? format("{}: {}", name, info.name) : "";
  steps_.push_back({&info, std::move(output_shapes), std::move(name), std::move(description)});
}

const Module& Compiled::module() const { return *engine.program().module; }

int Compiled::profile_count() const { return std::max(static_cast<int>(manifest.profiles.size()), 1); }

void Compiled::require_profile(int profile) const {
  if (profile < 0 || profile >= profile_count()) {
    fail(Code::kOutOfRange, "there is no profile {}: the engine has {}", profile, profile_count());
  }
}

ShapeRange Compiled::profile_shapes(int input, int profile) const {
  require_profile(profile);
  const TensorInfo& info = engine.inputs()[input];
  if (!manifest.profiles.empty() && manifest.profiles[profile].shapes.contains(info.name)) {
    return manifest.profiles[profile].shapes.at(info.name);
  }
  const Sizes shape = note(input).layout.logical_shape(*info.shape);
  ShapeRange range{shape, shape, shape};
  std::ranges::replace(range.min, TensorInfo::kDynamic, 0);
  std::ranges::replace(range.opt, TensorInfo::kDynamic, 1);
  std::ranges::replace(range.max, TensorInfo::kDynamic, Module::kMaxSize);
  return range;
}

const ShapeRange* Compiled::profile_values(int input, int profile) const {
  require_profile(profile);
  if (manifest.profiles.empty()) return nullptr;
  const auto range = manifest.profiles[profile].values.find(engine.inputs()[input].name);
  return range == manifest.profiles[profile].values.end() ? nullptr : &range->second;
}

SolvedShapes Compiled::solve_largest(int profile) const {
  std::vector<std::optional<Sizes>> shapes(input_count());
  std::vector<Tensor> values(input_count());
  for (int input = 0; input < input_count(); ++input) {
    const Sizes largest = profile_shapes(input, profile).max;
    if (std::ranges::count(largest, Module::kMaxSize) == 0) shapes[input] = note(input).layout.stored_shape(largest);
    if (const ShapeRange* range = note(input).is_shape_tensor ? profile_values(input, profile) : nullptr) {
      values[input] = convert(Tensor::of<int64_t>(largest, range->max), *engine.inputs()[input].dtype);
    }
  }
  return solver.solve(shapes, values);
}

std::vector<EngineLayer> Compiled::layers(const SolvedShapes& solved) const {
  std::vector<EngineLayer> list;
  for (const Step& step : steps_) {
    EngineLayer& layer = list.emplace_back(EngineLayer{.name = step.name});
    if (manifest.verbosity != Verbosity::kDetailed) continue;
    layer.operation = step.info->name;
    for (const Shape& shape : step.output_shapes) layer.output_shapes.push_back(solved.sizes(shape));
    for (const StepInfo::Source& source : step.info->sources) {
      const LayerNote note = manifest.layers.contains(source.name) ? manifest.layers.at(source.name) : LayerNote();
      layer.sources.push_back({source.name, source.op_type, note.parameters, note.metadata});
    }
  }
  return list;
}

const std::string* Compiled::layer_name(const StepInfo* step) const {
  const auto position = step_positions_.find(step);
  return position == step_positions_.end() ? nullptr : &steps_[position->second].name;
}

const char* Compiled::trace_name(const Kernel& kernel, Verbosity verbosity) const {
  if (verbosity == Verbosity::kNone) return nullptr;
  const Step& step = steps_[kernel_positions_.at(&kernel)];
  return (verbosity == Verbosity::kDetailed ? step.description : step.name).c_str();
}

int Compiled::aux_stream_count() const {
  const int useful = engine.options().device.is_cpu() ? 0 : engine.program().auxiliary_streams;
  return manifest.max_aux_streams < 0 ? useful : std::min(useful, static_cast<int>(manifest.max_aux_streams));
}

EngineState::EngineState(const Engine& engine, Logger log)
    : EngineState(std::make_shared<const Compiled>(engine), std::move(log), nullptr) {}

EngineState::EngineState(const std::shared_ptr<Program>& program, Logger log, const Allocate& allocator)
    : EngineState(compile_with(program, allocator, 0), std::move(log), allocator) {
  if (const GpuBackend* gpu = as_gpu(*program->backend); gpu != nullptr && current_->manifest.streams_weights)
    wanted_budget_ = streamable_bytes = gpu->weight_bytes();
}

EngineState::EngineState(std::shared_ptr<const Compiled> compiled, Logger log, Allocate allocator)
    : logger(std::move(log)),
      device(compiled->engine.options().device),
      allocate(std::move(allocator)),
      current_(std::move(compiled)),
      latest_(current_.get()) {
  debug_tensors = current_->manifest.debug_tensors;
  for (const TensorInfo& info : inputs_and_outputs(current_->engine)) {
    const int index = static_cast<int>(bindings.size());
    bindings.push_back(describe_binding(info, index < current_->input_count(), current_->note(index)));
    if (!binding_indices_.emplace(info.name, index).second) {
      fail(Code::kUnimplemented, "'{}' names two inputs or outputs: run this engine through a Session", info.name);
    }
  }
}

std::shared_ptr<const Compiled> EngineState::current() const {
  const std::scoped_lock lock(mutex_);
  return current_;
}

void EngineState::install(std::shared_ptr<const Compiled> compiled) {
  const std::scoped_lock lock(mutex_);
  current_.swap(compiled);
  latest_.store(current_.get(), std::memory_order_release);
}

void EngineState::refit(const std::function<void(Module&)>& change) {
  const std::scoped_lock one_at_a_time(change_mutex_);
  const std::shared_ptr<const Compiled> old = current();
  std::unique_ptr<Module> module = portable_module(old->engine);
  change(*module);
  const std::shared_ptr<const Compiled> changed =
      compile_with(start_program(std::move(module), old->engine.options()), allocate, limit_for(placed_budget_),
                   old->known_kernels());
  // Runs never compile, while a first context may yet bring a cache.
  if (has_contexts()) changed->finished();
  install(changed);
}

size_t EngineState::limit_for(size_t budget) const {
  return budget >= streamable_bytes ? std::numeric_limits<size_t>::max() : budget;
}

void EngineState::place_weights(size_t budget) {
  budget = std::min(budget, streamable_bytes);
  if (budget == placed_budget_) return;
  // The old weights make room for the new first.
  if (budget > 0) place_weights(0);
  const std::shared_ptr<const Compiled> old = current();
  install(compile_with(restart_program(old->engine.program(), old->engine.options(), old->known_kernels()), allocate,
                       limit_for(budget)));
  placed_budget_ = budget;
}

void EngineState::set_weight_budget(size_t bytes) {
  const std::scoped_lock one_at_a_time(change_mutex_);
  if (!current()->manifest.streams_weights)
    fail(Code::kFailedPrecondition, "the engine was not built for weight streaming");
  if (has_contexts()) fail(Code::kFailedPrecondition, "the weight budget cannot change while the engine has contexts");
  place_weights(bytes);
  wanted_budget_ = bytes;
}

std::shared_ptr<void> EngineState::admit_context() {
  const std::scoped_lock one_at_a_time(change_mutex_);
  place_weights(wanted_budget_);
  return context_ticket_;
}

int EngineState::binding_index(const std::string& name) const {
  if (const auto found = binding_indices_.find(name); found != binding_indices_.end()) return found->second;
  std::vector<std::string> names;
  for (const BindingInfo& binding : bindings) names.push_back(binding.name);
  fail(Code::kNotFound, "the engine has no input or output '{}': it has {}", name, quote_names(names));
}

}  // namespace camshaft::network
