#include "backend/cuda/queue.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>

#include "base/format.h"
#include "base/memory.h"
#include "reference/evaluator.h"

namespace camshaft::cuda {
namespace {

constexpr size_t kStagingHalf = size_t{4} << 20;
/// Short enough that the host's copy of one piece overlaps the transfer of the last.
constexpr size_t kStagingPiece = size_t{256} << 10;
constexpr size_t kMaxGraphs = 64;
/// Launching a graph costs about as much as launching this many kernels.
constexpr size_t kFewKernels = 2;
/// Timed runs that are queued behind one gate.
constexpr int kTimingBatch = 16;

bool is_turned_off(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "0";
}

Fingerprint key_of(const Launch& launch) {
  const std::array parts = {fingerprint(std::as_bytes(std::span(launch.kernels))),
                            fingerprint(std::as_bytes(launch.addresses)), fingerprint(std::as_bytes(launch.sizes))};
  return fingerprint(std::as_bytes(std::span(parts)));
}

/// Holds a stream back while work is queued behind it, so that the device then runs without waiting for the host. It
/// also opens by itself, because that work may wait for the stream.
class Gate {
 public:
  explicit Gate(cudaStream_t stream) {
    auto held = std::make_unique<Flag>(is_open_);
    check(cudaLaunchHostFunc(stream, wait, held.get()), "time a run");
    std::ignore = held.release();
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { *is_open_ = true; }

 private:
  using Flag = std::shared_ptr<std::atomic<bool>>;

  static void wait(void* held) {
    using namespace std::chrono;
    const std::unique_ptr<Flag> is_open(static_cast<Flag*>(held));
    const auto deadline = steady_clock::now() + milliseconds(5);
    while (!**is_open && steady_clock::now() < deadline) std::this_thread::yield();
  }

  Flag is_open_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace

std::byte* Staging::reserve(size_t bytes, cudaStream_t stream) {
  if (!memory_) {
    drained_ = {create_event(), create_event()};
    memory_ = allocate_pinned(2 * kStagingHalf);
  }
  if (used_ + bytes > kStagingHalf) {
    check(cudaEventRecord(drained_[half_].get(), stream), "copy data");
    half_ = 1 - half_;
    used_ = 0;
    check(cudaEventSynchronize(drained_[half_].get()), "copy data");
  }
  const size_t start = std::exchange(used_, used_ + round_up(bytes, kAlignment));
  return static_cast<std::byte*>(memory_.get()) + half_ * kStagingHalf + start;
}

void Staging::to_device(std::byte* target, const std::byte* source, size_t bytes, cudaStream_t stream) {
  for (size_t done = 0; done < bytes; done += kStagingPiece) {
    const size_t count = std::min(kStagingPiece, bytes - done);
    std::byte* pinned = reserve(count, stream);
    std::memcpy(pinned, source + done, count);
    check(cudaMemcpyAsync(target + done, pinned, count, cudaMemcpyHostToDevice, stream), "copy data to the GPU");
  }
}

void Staging::to_host(std::byte* target, const std::byte* source, size_t bytes, cudaStream_t stream) {
  for (size_t done = 0; done < bytes; done += kStagingHalf) {
    const size_t count = std::min(kStagingHalf, bytes - done);
    std::byte* pinned = reserve(count, stream);
    check(cudaMemcpyAsync(pinned, source + done, count, cudaMemcpyDeviceToHost, stream), "copy data from the GPU");
    check(cudaStreamSynchronize(stream), "finish the GPU's work");
    std::memcpy(target + done, pinned, count);
  }
}

CudaQueue::CudaQueue(const Target& target, int counter_count, Allocate allocator)
    : device_(*target.device),
      allocate_(std::move(allocator)),
      overlaps_kernels_(target.architecture >= 90 && !is_turned_off("CAMSHAFT_CUDA_OVERLAP")) {
  const DeviceScope scope(device_);
  // A blocking stream is ordered with the default one, where other libraries leave their work.
  own_stream_ = create_stream(cudaStreamDefault);
  capture_stream_ = create_stream(cudaStreamNonBlocking);
  progress_ = create_event();
  stream_ = own_stream_.get();
  fault_record_ = allocate_pinned(sizeof(FaultRecord));
  *fault_record() = {};
  counters_ = allocate(counter_count * sizeof(uint32_t));
  check(cudaMemsetAsync(counters(), 0, counter_count * sizeof(uint32_t), stream_), "prepare a queue");
  check(cudaStreamSynchronize(stream_), "prepare a queue");
}

CudaQueue::~CudaQueue() {
  cudaEventSynchronize(progress_.get());
  cudaStreamSynchronize(own_stream_.get());
}

void CudaQueue::use_stream(std::optional<Stream> stream) {
  const cudaStream_t next = stream ? static_cast<cudaStream_t>(*stream) : own_stream_.get();
  if (next == stream_) return;
  const DeviceScope scope(device_);
  // Runs share working memory, so they stay in order across streams. A caller who captures takes over that duty.
  if (!is_capturing(next)) {
    if (stream_ == own_stream_.get()) check(cudaEventRecord(progress_.get(), stream_), "change streams");
    check(cudaStreamWaitEvent(next, progress_.get()), "change streams");
  }
  stream_ = next;
}

void CudaQueue::mark_progress() {
  if (stream_ == own_stream_.get() || is_capturing(stream_)) return;
  check(cudaEventRecord(progress_.get(), stream_), "use the stream");
}

void CudaQueue::copy(void* target, Device target_device, const void* source, Device source_device, size_t bytes) {
  if (bytes == 0) return;
  if (target_device.is_cpu() && source_device.is_cpu()) {
    std::memmove(target, source, bytes);
    return;
  }
  const DeviceScope scope(device_);
  auto* const to = static_cast<std::byte*>(target);
  const auto* const from = static_cast<const std::byte*>(source);
  if (!target_device.is_cpu() && !source_device.is_cpu()) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "copy data on the GPU");
  } else if (is_capturing(stream_)) {
    fail(Code::kFailedPrecondition,
         "a run that is being captured in a CUDA graph cannot move data to or from the host");
  } else if (source_device.is_cpu()) {
    staging_.to_device(to, from, bytes, stream_);
  } else {
    staging_.to_host(to, from, bytes, stream_);
  }
  mark_progress();
}

void CudaQueue::launch(const Launch& launch) {
  const DeviceScope scope(device_);
  // A graph would run its branches on streams of the driver's choice.
  const bool wants_graph = replays_graphs_ && launch.kernels.size() > kFewKernels && !launcher_.has_given_streams() &&
                           !is_capturing(stream_);
  if (const cudaGraphExec_t graph = wants_graph ? find_graph(launch) : nullptr) {
    check(cudaGraphLaunch(graph, stream_), "launch a CUDA graph");
  } else if (wants_graph) {
    // The host sets the pace of a first run, so forking would only slow it.
    for (const Kernel* kernel : launch.kernels) kernel->run(frame_of(launch));
  } else {
    launcher_.run(launch, frame_of(launch), stream_);
  }
  mark_progress();
}

void CudaQueue::use_auxiliary_streams(int count, std::span<const Stream> given) {
  const DeviceScope scope(device_);
  const int before = launcher_.auxiliary_streams();
  launcher_.use_auxiliary_streams(count, given);
  if (launcher_.auxiliary_streams() != before) forget_graphs();
}

void CudaQueue::keep_in_cache(void* address, size_t bytes) {
  int most = 0;
  if (bytes > 0) check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxAccessPolicyWindowSize, device_), "query the GPU");
  bytes = std::min<size_t>(bytes, most);
  if (bytes == cached_window_.num_bytes && (bytes == 0 || address == cached_window_.base_ptr)) return;
  cached_window_ = {address, bytes, 1.0F, cudaAccessPropertyPersisting, cudaAccessPropertyNormal};
  forget_graphs();
}

void CudaQueue::forget_graphs() {
  graph_positions_.clear();
  graphs_.clear();
}

Frame CudaQueue::frame_of(const Launch& launch) {
  return {.addresses = launch.addresses.data(), .sizes = launch.sizes.data(), .queue = this};
}

cudaGraphExec_t CudaQueue::find_graph(const Launch& launch) {
  const Fingerprint key = key_of(launch);
  if (const auto known = graph_positions_.find(key); known != graph_positions_.end()) {
    graphs_.splice(graphs_.begin(), graphs_, known->second);
    Executable& executable = graphs_.front().executable;
    if (!executable) executable = capture(launch);
    return executable.get();
  }
  if (graphs_.size() == kMaxGraphs) {
    graph_positions_.erase(graphs_.back().key);
    graphs_.pop_back();
  }
  graphs_.push_front({.key = key});
  graph_positions_[key] = graphs_.begin();
  return nullptr;
}

CudaQueue::Executable CudaQueue::capture(const Launch& launch) {
  const cudaStream_t stream = capture_stream_.get();
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "capture a CUDA graph");
  try {
    launcher_.run(launch, frame_of(launch), stream);
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "capture a CUDA graph");
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(graph);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph), "instantiate a CUDA graph");
  return Executable(executable);
}

void CudaQueue::synchronize() {
  const DeviceScope scope(device_);
  if (is_capturing(stream_)) fail(Code::kFailedPrecondition, "cannot wait for a stream that is being captured");
  check(cudaStreamSynchronize(stream_), "finish the GPU's work");
  if (fault_record()->is_set == 0) return;
  const FaultRecord fault = std::exchange(*fault_record(), {});
  check(cudaMemsetAsync(counters(), 0, sizeof(uint32_t), stream_), "clear a fault");
  mark_progress();
  reference::fail_index(fault.origin, fault.index, fault.size);
}

std::vector<double> CudaQueue::time(int count, const std::function<void(int)>& enqueue) {
  const DeviceScope scope(device_);
  std::vector<OwnedEvent> marks;
  for (int i = 0; i <= std::min(count, kTimingBatch); ++i) marks.push_back(create_event(cudaEventDefault));
  std::vector<double> seconds;
  for (int first = 0; first < count; first += kTimingBatch) {
    const int batch = std::min(kTimingBatch, count - first);
    {
      const Gate gate(stream_);
      for (int i = 0; i <= batch; ++i) {
        check(cudaEventRecord(marks[i].get(), stream_), "time a run");
        if (i < batch) enqueue(first + i);
      }
    }
    synchronize();
    for (int i = 0; i < batch; ++i) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, marks[i].get(), marks[i + 1].get()), "time a run");
      seconds.push_back(milliseconds * 1e-3);
    }
  }
  return seconds;
}

void CudaQueue::mark_time(size_t mark) {
  const DeviceScope scope(device_);
  while (mark >= marks_.size()) marks_.push_back(create_event(cudaEventDefault));
  signal(marks_[mark].get());
}

double CudaQueue::seconds_between(size_t earlier, size_t later) {
  const DeviceScope scope(device_);
  if (is_capturing(stream_)) fail(Code::kFailedPrecondition, "cannot read times while the stream is being captured");
  float milliseconds = 0;
  check(cudaEventSynchronize(marks_.at(later).get()), "time a run");
  check(cudaEventElapsedTime(&milliseconds, marks_.at(earlier).get(), marks_[later].get()), "time a run");
  return milliseconds * 1e-3;
}

void CudaQueue::signal(void* event) {
  const DeviceScope scope(device_);
  // Only an external record is repeated, for the host to see, when a captured graph is launched.
  const unsigned flags = is_capturing(stream_) ? cudaEventRecordExternal : cudaEventRecordDefault;
  check(cudaEventRecordWithFlags(static_cast<cudaEvent_t>(event), stream_, flags), "record an event");
  mark_progress();
}

void CudaQueue::clear(void* target, size_t bytes) {
  lend_stream([&](Stream /*stream*/) { check(cudaMemsetAsync(target, 0, bytes, stream_), "clear memory"); });
}

void CudaQueue::lend_stream(const std::function<void(Stream)>& enqueue) {
  const DeviceScope scope(device_);
  enqueue(stream_);
  mark_progress();
}

Device CudaQueue::locate(const void* address) const {
  const DeviceScope scope(device_);
  cudaPointerAttributes attributes;
  check(cudaPointerGetAttributes(&attributes, address), "look up an address");
  if (attributes.type == cudaMemoryTypeManaged) return Device::cuda(device_);
  return attributes.type == cudaMemoryTypeDevice ? Device::cuda(attributes.device) : Device::cpu();
}

// cudaFree waits by itself. Waiting for the whole device here would break the graphs that other threads are capturing.
Allocate CudaQueue::outlasting_work(Allocate allocator) const {
  return [allocator = std::move(allocator), progress = progress_](size_t bytes) {
    const std::shared_ptr<void> block = allocator(bytes);
    return std::shared_ptr<void>(block.get(), [block, progress](void*) { cudaEventSynchronize(progress.get()); });
  };
}

size_t CudaQueue::free_bytes() const {
  const DeviceScope scope(device_);
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "query the GPU");
  return free;
}

}  // namespace camshaft::cuda
