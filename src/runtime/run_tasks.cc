#include <chrono>
#include <utility>

#include "base/convert.h"
#include "base/progress.h"
#include "ir/bindings.h"
#include "reference/evaluator.h"
#include "runtime/execution.h"

namespace camshaft {
namespace {

int64_t scalar_of(const Tensor& tensor) {
  int64_t value = 0;
  convert(tensor.data(), tensor.dtype(), &value, DType::kI64, 1);
  return value;
}

}  // namespace

void Execution::check_cancellation() const {
  if (cancellation && cancellation->is_cancelled()) fail(Code::kCancelled, "the run was cancelled");
}

void Execution::copy_into(const Tensor& target, const Tensor& source) {
  if (target.data() == source.data() || source.size() == 0) return;
  if (target.device().is_cpu() && source.device().is_cpu()) return copy_elements(source, 0, target, 0, source.size());
  queue->copy(target.data(), target.device(), source.data(), source.device(), source.bytes());
}

Tensor Execution::transferred(const Tensor& tensor, Device device) {
  const bool is_pooled = device == device_ && tensor.dtype() != DType::kString;
  Tensor copy = is_pooled ? pool_.allocate(tensor.dtype(), tensor.shape())
                          : Tensor::uninitialized(tensor.dtype(), tensor.shape());
  copy_into(copy, tensor);
  return copy;
}

Datum Execution::moved_to(Datum value, Device device) {
  for (Datum& item : value.items) item = moved_to(std::move(item), device);
  if (value.tensor && value.tensor.device() != device) value.tensor = transferred(value.tensor, device);
  return value;
}

const Tensor& Execution::on_side(int slot, Device device) {
  Slot& entry = slots_[slot];
  const Tensor& tensor = entry.value.as_tensor();
  if (tensor.device() == device) return tensor;
  if (!entry.mirror) entry.mirror = transferred(tensor, device);
  return entry.mirror;
}

void Execution::observe(const std::string& name, const Tensor& value) {
  if (debug_listener) debug_listener(name, value);
}

void Execution::set(Value value, Datum datum) {
  bind_result(value, datum, symbols_);
  slots_[slot_of(value)] = {.value = std::move(datum)};
}

Datum Execution::take_input(const Task& task, size_t input) {
  Datum& value = slots_[slot_of(task.node->inputs[input])].value;
  return task.is_last_use[input] ? std::exchange(value, {}) : value;
}

void Execution::run(const Block& block) {
  for (const Task& task : block.tasks) {
    check_cancellation();
    if (task.segment) run(*task.segment);
    else run(task);
    for (const int slot : task.releases) slots_[slot] = {};
  }
}

std::vector<Datum> Execution::run_region(const Block& block) {
  run(block);
  std::vector<Datum> results;
  const Values& values = block.graph->results;
  for (size_t i = 0; i < values.size(); ++i) {
    Slot& slot = slots_[slot_of(values[i])];
    results.push_back(block.owns_result[i] ? std::exchange(slot, {}).value : slot.value);
  }
  return results;
}

void Execution::run(const Task& task) {
  const Node& node = *task.node;
  const auto first_on_host = [&]() -> const Tensor& { return on_side(slot_of(node.inputs[0]), Device::cpu()); };
  if (!debug_listener && is_observation(node)) return;
  if (node.op == Op::kCheck) return run_check(node, symbols_);
  if (node.op == Op::kReadSizes) return read_sizes(node, first_on_host(), symbols_);
  if (node.op == Op::kLoop) return run_loop(task);
  if (node.op == Op::kIf) {
    std::vector<Datum> results = run_region(task.regions[scalar_of(first_on_host()) != 0 ? 0 : 1]);
    for (const Value result : node.results()) set(result, std::move(results[result.index()]));
    return;
  }
  const auto start = profiler ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
  try {
    if (node.op == Op::kHost) run_host_operation(task);
    else run_primitive(node);
  } catch (const Error& error) {
    rethrow_at(node.origin, error);
  }
  if (!profiler) return;
  StepTiming step{.step = &task.step,
                  .seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
  for (const Value result : node.results()) step.output_shapes.push_back(slots_[slot_of(result)].value.tensor.shape());
  if (timing == Context::Timing::kDeferred) deferred_.push_back({std::move(step)});
  else profiler(step);
}

void Execution::run_primitive(const Node& node) {
  std::vector<Tensor> inputs;
  for (const Value input : node.inputs) inputs.push_back(on_side(slot_of(input), Device::cpu()));
  slots_[slot_of(node.result())] = {.value = reference::evaluate(node, inputs, symbols_)};
}

void Execution::run_host_operation(const Task& task) {
  const Node& node = *task.node;
  if (ranks && exchange_on_gpu(node)) return;
  std::vector<Datum> inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.host->ignores_elements || device_.is_cpu()) inputs.push_back(take_input(task, i));
    else if (node.inputs[i].type().is_tensor()) inputs.emplace_back(on_side(slot_of(node.inputs[i]), Device::cpu()));
    else inputs.push_back(moved_to(take_input(task, i), Device::cpu()));
  }
  std::vector<Datum> results = node.host->run({node, inputs, *this});
  if (results.size() != node.types.size()) reject("results: expected {}, got {}", node.types.size(), results.size());
  for (const Value result : node.results()) set(result, std::move(results[result.index()]));
}

void Execution::run_loop(const Task& task) {
  const Node& node = *task.node;
  const Values& parameters = node.regions[0].parameters;
  const size_t state_count = parameters.size() - 1;
  const int64_t limit = scalar_of(on_side(slot_of(node.inputs[0]), Device::cpu()));
  // Always the flag to go on, then the state.
  std::vector<Datum> carried;
  for (size_t i = 1; i < node.inputs.size(); ++i) carried.push_back(take_input(task, i));
  const auto goes_on = [&] { return scalar_of(moved_to(carried[0], Device::cpu()).tensor) != 0; };
  std::vector<std::vector<Tensor>> collected(node.types.size() - state_count);
  for (int64_t iteration = 0; iteration < limit && goes_on(); ++iteration) {
    check_cancellation();
    report_progress({});
    carried[0] = Tensor::scalar(iteration);
    for (size_t i = 0; i < parameters.size(); ++i) set(parameters[i], std::move(carried[i]));
    carried = run_region(task.regions[0]);
    for (size_t i = 0; i < collected.size(); ++i)
      collected[i].push_back(std::move(carried[1 + state_count + i].tensor));
  }
  for (size_t i = 0; i < state_count; ++i) set(node.result(static_cast<int>(i)), std::move(carried[1 + i]));
  for (size_t i = 0; i < collected.size(); ++i) {
    const Value result = node.result(static_cast<int>(state_count + i));
    const Sizes shape = stacked_shape(result, collected[i], symbols_);
    const DType dtype = result.dtype();
    const Tensor stacked = dtype == DType::kString ? Tensor(dtype, shape) : pool_.allocate(dtype, shape);
    auto* next = static_cast<std::byte*>(stacked.data());
    for (const Tensor& item : collected[i]) {
      copy_into(Tensor::borrow(dtype, item.shape(), next, stacked.device()), item);
      next += item.bytes();
    }
    set(result, stacked);
  }
}

}  // namespace camshaft
