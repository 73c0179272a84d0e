#include "backend/cpu/queue.h"

#include <atomic>
#include <cstring>

namespace camshaft::cpu {

void CpuQueue::copy(void* target, Device target_device, const void* source, Device source_device, size_t bytes) {
  for (const Device device : {target_device, source_device}) {
    if (!device.is_cpu()) reject("this engine runs on the CPU, but got a tensor on {}", to_string(device));
  }
  if (bytes > 0) std::memmove(target, source, bytes);
}

void CpuQueue::launch(const Launch& launch) {
  const Frame frame{.addresses = launch.addresses.data(), .sizes = launch.sizes.data(), .queue = this};
  for (const Kernel* kernel : launch.kernels) kernel->run(frame);
}

std::vector<double> CpuQueue::time(int count, const std::function<void(int)>& enqueue) {
  std::vector<double> seconds(count);
  for (int i = 0; i < count; ++i) {
    const auto start = std::chrono::steady_clock::now();
    enqueue(i);
    seconds[i] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  return seconds;
}

void CpuQueue::mark_time(size_t mark) {
  if (mark >= marks_.size()) marks_.resize(mark + 1);
  marks_[mark] = std::chrono::steady_clock::now();
}

double CpuQueue::seconds_between(size_t earlier, size_t later) {
  return std::chrono::duration<double>(marks_.at(later) - marks_.at(earlier)).count();
}

void CpuQueue::signal(void* event) {
  auto& flag = *static_cast<std::atomic<bool>*>(event);
  flag = true;
  flag.notify_all();
}

void CpuQueue::grow_scratch(size_t bytes_per_thread) {
  // Whole pages keep one core's prefetchers out of another's memory.
  constexpr size_t kPage = 4096;
  const size_t bytes = round_up(bytes_per_thread, kPage);
  scratch_memory_ = allocate_host(bytes * pool_->size());
  scratch_ = {static_cast<std::byte*>(scratch_memory_.get()), bytes};
}

}  // namespace camshaft::cpu
