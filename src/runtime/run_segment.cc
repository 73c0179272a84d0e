#include <algorithm>

#include "runtime/execution.h"

namespace camshaft {

void Execution::plan(const Segment& segment, std::span<const int64_t> symbols, SegmentState& state) {
  if (!segment.sizes.update(symbols, state.sizes)) return;
  state.bytes.resize(segment.buffer_bytes.size());
  state.offsets.resize(segment.buffer_bytes.size());
  for (const int buffer : segment.plan.buffers()) state.bytes[buffer] = state.sizes[segment.buffer_bytes[buffer].index];
  state.arena_bytes = segment.plan.place(state.bytes, state.offsets);
  state.arena = nullptr;
  if (state.addresses.empty()) state.addresses = segment.constant_addresses;
}

void* Execution::arena_of(int64_t bytes) {
  if (scratch) {
    if (scratch.device() == device_ && static_cast<size_t>(bytes) <= scratch.bytes()) return scratch.data();
    if (shortfall == Context::Shortfall::kFail)
      reject("scratch memory: expected {} bytes on {}, got {} on {}", bytes, to_string(device_), scratch.bytes(),
             to_string(scratch.device()));
  }
  if (bytes > arena_bytes_) {
    // Sizes that have grown once tend to grow again.
    const int64_t wanted = arena_ ? saturating_add(bytes, bytes / 8) : bytes;
    release_arena();
    arena_ = allocate(wanted);
    arena_bytes_ = wanted;
    ++arena_statistics_.allocations;
    arena_statistics_.peak_bytes = std::max<size_t>(arena_statistics_.peak_bytes, wanted);
  } else if (bytes > 0) {
    ++arena_statistics_.reuses;
  }
  return arena_.get();
}

void Execution::release_arena() {
  arena_bytes_ = 0;
  arena_.reset();
}

void* Execution::output_address(const Segment::Output& output, const SegmentState& state) {
  Slot& slot = slots_[output.slot];
  const Tensor& last = slot.value.tensor;
  const Output* binding = output.engine_output ? &outputs_[*output.engine_output] : nullptr;
  if (slot.mirror) slot.mirror = {};
  if (binding != nullptr && binding->is_cache) return (slot.value = binding->bound).tensor.data();

  const auto size_of = [&](SizeRef size) { return state.sizes[size.index]; };
  if (last && !have_addresses_changed_ && !output_allocator_ &&
      std::ranges::equal(last.shape(), output.shape, {}, {}, size_of)) {
    const bool is_bound = binding != nullptr && binding->bound.data() == last.data();
    if (is_bound || (last.owner().use_count() == 1 && program_.options.memory_pool)) return last.data();
  }
  Sizes shape(output.shape.size());
  std::ranges::transform(output.shape, shape.begin(), size_of);
  slot.value = {};
  Tensor tensor = binding != nullptr ? destination(*output.engine_output, output.dtype, shape) : Tensor();
  if (!tensor || tensor.device() != device_ || overlaps_other_binding(*output.engine_output, tensor)) {
    tensor = pool_.allocate(output.dtype, std::move(shape));
  }
  return (slot.value = std::move(tensor)).tensor.data();
}

const std::vector<const Kernel*>& Execution::kernels_to_run(const Segment& segment, SegmentState& state) {
  const auto is_done = [&](const Kernel* kernel) {
    return kernel->is_alias_copy && state.addresses[kernel->reads[0]] == state.addresses[kernel->writes[0]];
  };
  if (std::ranges::none_of(segment.all_kernels, is_done)) return segment.all_kernels;
  std::vector<bool> skipped;
  for (const Kernel* kernel : segment.all_kernels) skipped.push_back(is_done(kernel));
  const auto [entry, is_new] = state.kernel_lists.try_emplace(std::move(skipped), segment.all_kernels);
  if (is_new) std::erase_if(entry->second, is_done);
  return entry->second;
}

void Execution::run(const Segment& segment) {
  SegmentState& state = segments_[segment.index];
  plan(segment, symbols_, state);
  auto* arena = static_cast<std::byte*>(arena_of(state.arena_bytes));
  if (arena != state.arena) {
    for (const int buffer : segment.plan.buffers()) state.addresses[buffer] = arena + state.offsets[buffer];
    state.arena = arena;
  }
  for (const Segment::Input& input : segment.inputs)
    state.addresses[input.buffer] = on_side(input.slot, device_).data();
  for (const Segment::Output& output : segment.outputs) state.addresses[output.buffer] = output_address(output, state);

  const std::vector<const Kernel*>& kernels =
      program_.aliases.empty() ? segment.all_kernels : kernels_to_run(segment, state);
  const Frame frame{state.addresses.data(), state.sizes.data(), queue.get()};
  if (profiler) return profile(segment, kernels, frame);
  if (!cancellation || !device_.is_cpu())
    return queue->launch({kernels, state.addresses, state.sizes, segment.buffer_bytes});
  for (const Kernel* kernel : kernels) {
    check_cancellation();
    kernel->run(frame);
  }
}

StepTiming Execution::describe_kernel(const Segment& segment, size_t position) const {
  const Kernel& kernel = *segment.all_kernels[position];
  StepTiming step{.step = &segment.steps[position],
                  .operations = static_cast<double>(size(kernel.operations)),
                  .bytes = static_cast<double>(size(segment.traffic[position]))};
  for (const Shape& shape : kernel.output_shapes) step.output_shapes.push_back(evaluate(shape, symbols_));
  return step;
}

void Execution::profile(const Segment& segment, const std::vector<const Kernel*>& kernels, const Frame& frame) {
  const auto launch = [&](size_t i) {
    check_cancellation();
    kernels[i]->run(frame);
  };
  std::vector<double> seconds;
  if (timing == Context::Timing::kDuringRun) seconds = queue->time(static_cast<int>(kernels.size()), launch);
  if (timing == Context::Timing::kDeferred) queue->mark_time(next_mark_++);
  size_t position = 0;
  for (size_t i = 0; i < kernels.size(); ++i) {
    while (segment.all_kernels[position] != kernels[i]) ++position;
    StepTiming step = describe_kernel(segment, position);
    if (timing == Context::Timing::kDeferred) {
      launch(i);
      deferred_.push_back({std::move(step), next_mark_ - 1});
      queue->mark_time(next_mark_++);
      continue;
    }
    step.seconds = seconds.empty() ? queue->time(1, [&](int /*only*/) { launch(i); })[0] : seconds[i];
    profiler(step);
    if (value_listener) show_values(segment, position, frame);
  }
}

void Execution::report_deferred_times() {
  for (auto [step, mark] : deferred_) {
    if (mark) step.seconds = queue->seconds_between(*mark, *mark + 1);
    if (profiler) profiler(step);
  }
}

}  // namespace camshaft
