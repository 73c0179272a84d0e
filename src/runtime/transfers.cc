// Device memory and copies that belong to no context.
#include "runtime/transfers.h"

#include <cstring>
#include <mutex>

#include "base/memory.h"
#include "camshaft/engine.h"

namespace camshaft {
namespace {

/// One queue per GPU serves the copies that belong to no context.
template <class Use>
void with_transfer_queue(Device device, std::optional<Stream> stream, Use use) {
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
  transfer.queue->use_stream(stream);
  use(*transfer.queue);
  transfer.queue->synchronize();
}

}  // namespace

void with_gpu(Device device, const std::function<void(GpuQueue&)>& use) {
  with_transfer_queue(device, std::nullopt, [&](Queue& queue) { use(*as_gpu(queue)); });
}

Tensor copy_to(const Tensor& tensor, Device device) {
  const Device source = tensor.device();
  if (source.is_cpu() && device.is_cpu()) return tensor.clone();
  if (tensor.dtype() == DType::kString) reject("strings cannot be copied to {}", to_string(device));
  if (!source.is_cpu() && !device.is_cpu() && source != device) return copy_to(copy_to(tensor, Device::cpu()), device);
  Tensor copy;
  with_transfer_queue(device.is_cpu() ? source : device, std::nullopt, [&](Queue& queue) {
    const std::shared_ptr<void> memory =
        device.is_cpu() ? allocate_host(tensor.bytes()) : queue.allocate(tensor.bytes());
    copy = Tensor::borrow(tensor.dtype(), tensor.shape(), memory.get(), device, memory);
    if (tensor.size() > 0) queue.copy(copy.data(), device, tensor.data(), source, tensor.bytes());
  });
  return copy;
}

Tensor allocate_buffer(Device device, size_t bytes) {
  std::shared_ptr<void> memory;
  if (device.is_cpu()) memory = allocate_host(bytes);
  else with_transfer_queue(device, std::nullopt, [&](Queue& queue) { memory = queue.allocate(bytes); });
  return Tensor::borrow(DType::kU8, {static_cast<int64_t>(bytes)}, memory.get(), device, memory);
}

void copy_buffer(const Tensor& target, const Tensor& source, Stream stream) {
  if (!target || !source || target.bytes() != source.bytes() || target.dtype() == DType::kString ||
      source.dtype() == DType::kString) {
    reject("cannot copy the bytes of {} to {}", describe_type(source), describe_type(target));
  }
  if (source.size() == 0) return;
  const Device device = target.device().is_cpu() ? source.device() : target.device();
  if (device.is_cpu()) {
    std::memmove(target.data(), source.data(), source.bytes());
    return;
  }
  with_transfer_queue(device, stream, [&](Queue& queue) {
    queue.copy(target.data(), target.device(), source.data(), source.device(), source.bytes());
  });
}

void synchronize(Device device, Stream stream) {
  if (!device.is_cpu()) with_transfer_queue(device, stream, [](Queue&) {});
}

}  // namespace camshaft
