#include "compiler/program_builder.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "base/progress.h"
#include "compiler/stored_values.h"
#include "compiler/waves.h"
#include "passes/fusion.h"
#include "passes/partition.h"
#include "passes/size_equalities.h"
#include "runtime/engine_file.h"

namespace camshaft {
namespace {

StepInfo describe_step(std::string name, const std::vector<const Origin*>& origins, int depth) {
  StepInfo step{.name = std::move(name), .depth = depth};
  for (const Origin* origin : origins) {
    if (origin != nullptr) step.sources.push_back({origin->name, origin->op_type});
  }
  return step;
}

TensorInfo describe_output(const Module& module, size_t output) {
  const Type& type = module.main.results[output].type();
  TensorInfo info{
      .name = module.output_names[output], .dtype = type.dtype, .kind = type.kind, .is_optional = type.is_optional};
  if (!type.is_ranked) return info;
  info.shape.emplace();
  for (const Dim& dim : type.shape) {
    const bool is_named = !dim.is_constant() && std::ranges::none_of(dim.symbols(), [&](int id) {
      return module.symbols()[id].name.empty();
    });
    info.shape->push_back(dim.is_constant() ? dim.value() : TensorInfo::kDynamic);
    info.axis_names.push_back(is_named ? module.describe(dim) : "");
  }
  return info;
}

/// Visits the slots that a task reads, those of its regions included, once for each read.
void for_each_read(const Program& program, const Task& task, const std::function<void(int)>& visit) {
  if (task.segment) {
    for (const Segment::Input& input : task.segment->inputs) visit(input.slot);
    return;
  }
  for (const Value input : task.node->inputs) visit(program.slots[input.id()]);
  for (const Block& region : task.regions) {
    for (const Task& inner : region.tasks) for_each_read(program, inner, visit);
    for (const Value result : region.graph->results) visit(program.slots[result.id()]);
  }
}

class ProgramBuilder {
 public:
  explicit ProgramBuilder(Program& program)
      : program_(program),
        module_(*program.module),
        support_([&](const Node& node) { return program.backend->support(node); }) {}

  void run() {
    program_.slots.assign(module_.value_count(), -1);
    for (const Value parameter : module_.main.parameters) slot_of(parameter);
    for (ModuleInput& input : module_.inputs) {
      program_.inputs.push_back(input.info);
      if (input.default_value) input.default_value = input.default_value.clone();
      if (input.assumed_value) input.assumed_value = input.assumed_value.clone();
    }
    for (int i = 0; i < std::ssize(module_.main.results); ++i) {
      program_.outputs.push_back(describe_output(module_, i));
      engine_outputs_.emplace(module_.main.results[i].id(), i);
    }
    std::vector<Part> parts = partition(module_.main);
    std::erase_if(parts, [&](const Part& part) { return take_entry_check(part.node); });
    add_aliases(parts);
    program_.main = build_block(module_.main, parts, 0);
  }

 private:
  bool take_entry_check(const Node* node) {
    if (node == nullptr || !is_entry_check(*node)) return false;
    program_.entry_checks.push_back(node);
    return true;
  }

  void add_aliases(std::vector<Part>& parts) {
    for (const Alias& alias : find_aliases(module_)) {
      const auto home = std::ranges::find_if(
          parts, [&](const Part& part) { return std::ranges::count(part.segment.outputs, alias.output) > 0; });
      // Only the segment that appends to a growing cache knows to address it by its capacity.
      if (home == parts.end() || (alias.axis && parts.size() > 1)) continue;
      home->segment.aliases.push_back(alias);
      program_.aliases.push_back(
          {.input = slot_of(alias.input), .output = *engine_output(alias.output), .growing_axis = alias.axis});
      if (alias.axis)
        program_.capacity_symbols.emplace_back(*alias.input_capacity.as_symbol(), *alias.output_capacity.as_symbol());
    }
  }

  std::optional<int> engine_output(Value value) const {
    const auto found = engine_outputs_.find(value.id());
    return found == engine_outputs_.end() ? std::nullopt : std::optional(found->second);
  }

  /// A run must not depend on a file that may change, or on its alignment.
  Tensor detached(const Tensor& tensor) const {
    const bool is_mapped =
        std::ranges::any_of(module_.sources, [&](const auto& source) { return source->contains(tensor.data()); });
    if (!is_mapped) return tensor;
    Tensor copy = tensor.clone();
    release(tensor);
    return copy;
  }

  void release(const Tensor& tensor) const {
    for (const auto& source : module_.sources)
      source->release_pages({static_cast<const std::byte*>(tensor.data()), tensor.bytes()});
  }

  int slot_of(Value value) {
    int& slot = program_.slots[value.id()];
    if (slot >= 0) return slot;
    slot = program_.slot_count++;
    if (value.is(Op::kConstant))
      program_.constant_slots.emplace_back(slot, detached(value.node().attributes.tensor("value")));
    return slot;
  }

  Block build_block(const Graph& graph, const std::vector<Part>& parts, int depth) {
    Block block{.graph = &graph};
    std::vector<std::vector<int>> defined;
    for (const Part& part : parts) {
      block.tasks.push_back(part.node != nullptr ? node_task(*part.node, depth)
                                                 : Task{.segment = build_segment(part.segment, depth)});
      defined.emplace_back();
      for (const Value value : part.node != nullptr ? part.node->results() : part.segment.outputs)
        defined.back().push_back(slot_of(value));
    }
    // For the block's own slots, the last task that needs each.
    std::unordered_map<int, size_t> last_tasks;
    for (const Value parameter : depth > 0 ? graph.parameters : Values()) last_tasks[slot_of(parameter)] = 0;
    for (size_t i = 0; i < block.tasks.size(); ++i) {
      for (const int slot : defined[i]) last_tasks[slot] = i;
      for_each_read(program_, block.tasks[i], [&](int slot) {
        if (const auto found = last_tasks.find(slot); found != last_tasks.end()) found->second = i;
      });
    }
    std::unordered_map<int, int> result_counts;
    for (const Value result : graph.results) ++result_counts[slot_of(result)];
    for (const Value result : graph.results) {
      block.owns_result.push_back(last_tasks.contains(slot_of(result)) && result_counts[slot_of(result)] == 1);
    }
    for (const auto& [slot, task] : last_tasks) {
      if (!result_counts.contains(slot) && !block.tasks.empty()) block.tasks[task].releases.push_back(slot);
    }
    for (Task& task : block.tasks) mark_last_uses(task);
    return block;
  }

  void mark_last_uses(Task& task) {
    if (task.node == nullptr) return;
    std::unordered_map<int, int> reads;
    for_each_read(program_, task, [&](int slot) { ++reads[slot]; });
    const std::unordered_set<int> released(task.releases.begin(), task.releases.end());
    for (const Value input : task.node->inputs)
      task.is_last_use.push_back(reads[slot_of(input)] == 1 && released.contains(slot_of(input)));
  }

  Task node_task(const Node& node, int depth) {
    Task task{.node = &node, .step = describe_step(std::string(operation_name(node)), {node.origin}, depth)};
    task.step.on_host = true;
    for (auto& [name, attribute] : const_cast<Node&>(node).attributes.entries()) {
      if (auto* tensor = std::get_if<Tensor>(&attribute)) *tensor = detached(*tensor);
    }
    for (const Value input : node.inputs) slot_of(input);
    for (const Graph& region : node.regions) task.regions.push_back(build_block(region, partition(region), depth + 1));
    return task;
  }

  std::unique_ptr<Segment> build_segment(const SegmentSpec& spec, int depth) {
    report_progress({"compiling", static_cast<size_t>(program_.segment_count)});
    LoweredSegment lowered = lower_segment(spec, support_);
    if (!program_.notes_stored_values) lowered.views = {};
    Schedule& schedule = lowered.schedule;
    remove_dead_steps(schedule);
    if (program_.options.optimization >= OptimizationLevel::kExtended) fuse_steps(schedule);
    if (const std::optional<DType> narrow = program_.backend->narrow_type())
      narrow_buffers(schedule, support_, *narrow);

    auto segment = std::make_unique<Segment>();
    segment->index = program_.segment_count++;
    segment->kernels =
        program_.backend->compile({schedule, segment->sizes, [&](const Tensor& tensor) { release(tensor); }});
    for (const Buffer& buffer : schedule.buffers) {
      if (buffer.kind == Buffer::Kind::kConstant) constants_.push_back(buffer.constant);
    }
    const std::vector<int> waves = arrange(segment->kernels, schedule);
    for (const std::unique_ptr<Kernel>& kernel : segment->kernels) {
      segment->all_kernels.push_back(kernel.get());
      segment->steps.push_back(describe_step(kernel->name, kernel->origins, depth));
      segment->traffic.push_back(traffic_of(*kernel, schedule));
    }
    for (const Buffer& buffer : schedule.buffers) segment->buffer_bytes.push_back(segment->sizes.add(bytes_of(buffer)));
    const std::vector<bool> is_touched = place_buffers(schedule, waves, *segment);
    if (program_.notes_stored_values) note_stored_values(spec, lowered, *segment);
    for (const auto& [value, buffer] : lowered.inputs) {
      if (is_touched[buffer]) segment->inputs.push_back({slot_of(value), buffer});
    }
    for (size_t i = 0; i < spec.outputs.size(); ++i) {
      const Value value = spec.outputs[i];
      segment->outputs.push_back(
          {slot_of(value), lowered.outputs[i], value.dtype(), segment->sizes.add(value.shape()), engine_output(value)});
    }
    return segment;
  }

  /// Gives the wave of each kernel. The CPU runs them one at a time.
  std::vector<int> arrange(Kernels& kernels, const Schedule& schedule) {
    std::vector<int> waves(kernels.size());
    std::iota(waves.begin(), waves.end(), 0);
    if (!program_.options.device.is_cpu()) waves = arrange_in_waves(kernels, schedule.buffers.size());
    program_.auxiliary_streams = std::max(program_.auxiliary_streams, widest_wave(waves) - 1);
    return waves;
  }

  static Dim bytes_of(const Buffer& buffer) {
    return buffer.elements * static_cast<int64_t>(element_size(buffer.dtype));
  }

  static Dim traffic_of(const Kernel& kernel, const Schedule& schedule) {
    Dim bytes = 0;
    for (const auto& [buffer, elements] : kernel.touched) {
      const Buffer& whole = schedule.buffers[buffer];
      bytes = bytes + min(elements, whole.elements) * static_cast<int64_t>(element_size(whole.dtype));
    }
    return bytes;
  }

  /// Uploads constants and plans the arena. Tells which buffers any kernel touches.
  std::vector<bool> place_buffers(const Schedule& schedule, std::span<const int> waves, Segment& segment) {
    std::vector<bool> is_touched(schedule.buffers.size());
    std::vector<MemoryPlan::Lifetime> lifetimes(schedule.buffers.size());
    const int last_kernel = static_cast<int>(segment.kernels.size()) - 1;
    for (int i = 0; i <= last_kernel; ++i) {
      for (const auto* buffers : {&segment.kernels[i]->reads, &segment.kernels[i]->writes}) {
        for (const BufferId id : *buffers) {
          if (!is_touched[id]) {
            const Dim bytes = bytes_of(schedule.buffers[id]);
            lifetimes[id] = {.buffer = id, .first = waves[i], .typical_bytes = bytes.hint(), .size = bytes.identity()};
          }
          lifetimes[id].last = program_.options.memory_pool ? waves[i] : last_kernel;
          is_touched[id] = true;
        }
      }
    }
    std::vector<MemoryPlan::Lifetime> temporaries;
    segment.constant_addresses.resize(schedule.buffers.size());
    for (size_t id = 0; id < schedule.buffers.size(); ++id) {
      const Buffer& buffer = schedule.buffers[id];
      if (is_touched[id] && buffer.kind == Buffer::Kind::kTemporary) temporaries.push_back(lifetimes[id]);
      if (is_touched[id] && buffer.kind == Buffer::Kind::kConstant) segment.constant_addresses[id] = upload(buffer);
    }
    segment.plan =
        MemoryPlan(std::move(temporaries), program_.options.device.is_cpu() && program_.options.threads != 1);
    return is_touched;
  }

  /// Most rows of an embedding table are never read. Only engine files are aligned, and replaced rather than rewritten.
  bool can_stay_mapped(const Buffer& buffer) const {
    constexpr size_t kLargeTable = size_t{16} << 20;
    const Tensor& constant = buffer.constant;
    return program_.options.device.is_cpu() && constant.bytes() >= kLargeTable && constant.dtype() == buffer.dtype &&
           module_.sources.size() == 1 && module_.sources[0]->contains(constant.data()) &&
           is_engine_file(module_.sources[0]->bytes());
  }

  void* upload(const Buffer& buffer) {
    const Tensor& constant = buffer.constant;
    if (can_stay_mapped(buffer)) {
      program_.mapped_file = module_.sources[0];
      return constant.data();
    }
    const auto [entry, is_new] =
        uploads_.try_emplace({constant.data(), constant.bytes(), constant.dtype(), buffer.dtype});
    if (!is_new) return entry->second;
    void* address = program_.uploaded_constants.emplace_back(program_.backend->upload(constant, buffer.dtype)).get();
    release(constant);
    entry->second = address;
    return address;
  }

  Program& program_;
  Module& module_;
  const SupportQuery support_;
  /// By value id, the first output that is that value.
  std::unordered_map<int, int> engine_outputs_;
  /// Uploads and packed weights are known by their source's address. Holding each keeps that from being reused.
  std::vector<Tensor> constants_;
  std::map<std::tuple<const void*, size_t, DType, DType>, void*> uploads_;
};

}  // namespace

void build_tasks(Program& program) { ProgramBuilder(program).run(); }

}  // namespace camshaft
