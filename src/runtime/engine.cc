#include <algorithm>
#include <mutex>

#include "base/memory.h"
#include "runtime/engine_file.h"

namespace camshaft {
namespace {

int index_of(const std::vector<TensorInfo>& infos, std::string_view role, std::string_view name) {
  const auto found = std::ranges::find(infos, name, &TensorInfo::name);
  if (found != infos.end()) return static_cast<int>(found - infos.begin());
  std::vector<std::string> names;
  for (const TensorInfo& info : infos) names.push_back(info.name);
  reject("{} name: expected {}{}, got '{}'", role, names.size() > 1 ? "one of " : "", quote_names(names), name);
}

void list_steps(const Block& block, std::vector<StepInfo>& steps) {
  for (const Task& task : block.tasks) {
    if (task.segment) steps.insert(steps.end(), task.segment->steps.begin(), task.segment->steps.end());
    else if (task.node->op != Op::kCheck) steps.push_back(task.step);
    for (const Block& region : task.regions) list_steps(region, steps);
  }
}

/// One queue per GPU serves the copies that belong to no context.
template <class Use>
void with_transfer_queue(Device device, Use use) {
  struct Transfer {
    std::unique_ptr<Backend> backend;
    std::unique_ptr<Queue> queue;
  };
  static std::mutex mutex;
  // Never destroyed, since the CUDA runtime may be gone by then.
  static auto& transfers = *new std::map<int, Transfer>;
  const std::scoped_lock lock(mutex);
  Transfer& transfer = transfers[device.index];
  if (!transfer.backend) transfer.backend = create_backend({.device = device});
  if (!transfer.queue) transfer.queue = transfer.backend->create_queue();
  use(*transfer.queue);
  transfer.queue->synchronize();
}

}  // namespace

void Engine::save(const std::filesystem::path& path) const {
  write_file_atomically(path, [&](const ByteSink& sink) { write_engine_file(*program_, sink); });
}

std::vector<std::byte> Engine::serialize() const {
  std::vector<std::byte> bytes;
  bytes.reserve(weight_bytes() + program_->portable.encoded.size() + (1 << 16));
  write_engine_file(*program_, [&](Bytes piece) { bytes.insert(bytes.end(), piece.begin(), piece.end()); });
  return bytes;
}

const std::vector<TensorInfo>& Engine::inputs() const { return program_->inputs; }
const std::vector<TensorInfo>& Engine::outputs() const { return program_->outputs; }
int Engine::input_index(std::string_view name) const { return index_of(inputs(), "input", name); }
int Engine::output_index(std::string_view name) const { return index_of(outputs(), "output", name); }
const std::vector<CacheAlias>& Engine::aliases() const { return program_->aliases; }
const Options& Engine::options() const { return program_->options; }
const std::map<std::string, std::string>& Engine::metadata() const { return program_->module->metadata; }
size_t Engine::weight_bytes() const { return program_->weight_bytes; }
Context Engine::create_context() const { return Context(*this); }

std::vector<StepInfo> Engine::steps() const {
  std::vector<StepInfo> steps;
  list_steps(program_->main, steps);
  return steps;
}

Tensor copy_to(const Tensor& tensor, Device device) {
  const Device source = tensor.device();
  if (source.is_cpu() && device.is_cpu()) return tensor.clone();
  if (tensor.dtype() == DType::kString) reject("strings cannot be copied to {}", to_string(device));
  if (!source.is_cpu() && !device.is_cpu() && source != device) return copy_to(copy_to(tensor, Device::cpu()), device);
  Tensor copy;
  with_transfer_queue(device.is_cpu() ? source : device, [&](Queue& queue) {
    const std::shared_ptr<void> memory =
        device.is_cpu() ? allocate_host(tensor.bytes()) : queue.allocate(tensor.bytes());
    copy = Tensor::borrow(tensor.dtype(), tensor.shape(), memory.get(), device, memory);
    if (tensor.size() > 0) queue.copy(copy.data(), device, tensor.data(), source, tensor.bytes());
  });
  return copy;
}

}  // namespace camshaft
