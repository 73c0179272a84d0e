#include "backend/backend.h"

#include <algorithm>

#include "base/optional_library.h"

namespace camshaft {
namespace {

template <class T>
void append_new(std::vector<T>& items, const std::vector<T>& more) {
  for (const T& item : more) {
    if (std::ranges::count(items, item) == 0) items.push_back(item);
  }
}

}  // namespace

void Kernel::cover(const Step& step) {
  name += (name.empty() ? "" : ", ") + step_name(step);
  operations = operations + operation_count(step);
  append_new(origins, step.origins);
  append_new(reads, step.reads());
  append_new(writes, step.writes());
  const auto touch = [&](const Access& access, const Shape& shape, bool is_gather) {
    Dim elements = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      elements = elements * (is_gather || access.strides[axis] != 0 ? shape[axis] : 1);
    touched[access.buffer] = touched[access.buffer] + elements;
  };
  for (const auto* views : {&step.inputs, &step.outputs}) {
    for (const View& view : *views) touch(view, view.shape, false);
  }
  for (const Instruction& instruction : step.loop.code) {
    const bool is_gather = instruction.kind == Instruction::Kind::kGather;
    if (instruction.reads_memory() || instruction.kind == Instruction::Kind::kStore)
      touch(instruction.access, step.loop.sizes, is_gather);
  }
  is_alias_copy = step.is_alias_copy;
  for (const View& output : step.outputs) output_shapes.push_back(output.shape);
  if (step.outputs.empty())
    output_shapes.push_back(step.node != nullptr ? step.node->types[0].shape : step.result_shape);
}

std::unique_ptr<Backend> create_backend(const Options& options, const TargetCache& cache) {
  if (options.device.is_cpu()) return std::unique_ptr<Backend>(create_cpu_backend(options, cache));
  static BackendFactory* const factory = kCudaLibrary.function<BackendFactory>("camshaft_create_cuda_backend");
  return std::unique_ptr<Backend>(factory(options, cache));
}

}  // namespace camshaft
