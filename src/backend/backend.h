// The whole interface between the compiler and runtime on one side, and a device on the other.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/size_table.h"
#include "base/thread_pool.h"
#include "camshaft/options.h"
#include "passes/schedule.h"

namespace camshaft {

class Queue;

/// What a kernel gets for one run.
struct Frame {
  /// By BufferId.
  void* const* addresses = nullptr;
  const int64_t* sizes = nullptr;
  /// The kernel's own back end made it, so the kernel may cast it down to reach threads or a stream.
  Queue* queue = nullptr;

  int64_t operator[](SizeRef size) const { return sizes[size.index]; }
};

/// One or more steps, compiled. It is immutable, serves every size, and several contexts may run it at once.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Never allocates, compiles or synchronizes.
  virtual void run(const Frame& frame) const = 0;

  /// Adds a step's name, origins, work and buffers to those below.
  void cover(const Step& step);

  std::string name;
  std::vector<const Origin*> origins;
  Dim operations;
  /// The runtime gives an address to these buffers alone. A kernel drops a constant that it has packed and a temporary
  /// that it has fused away, and adds its scratch buffers (Schedule::add_temporary) to `writes`.
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
  /// The shapes of its results, for profiles.
  std::vector<Shape> output_shapes;
  bool is_alias_copy = false;
  /// How many elements of each buffer it must touch, for profiles.
  std::map<BufferId, Dim> touched;
};

using Kernels = std::vector<std::unique_ptr<Kernel>>;

/// One run of a segment.
struct Launch {
  /// The same object for as long as the segment and its choice of kernels are the same.
  const std::vector<const Kernel*>& kernels;
  std::span<void* const> addresses;
  std::span<const int64_t> sizes;
  /// The size of each buffer. Two kernels are independent if neither writes bytes that the other touches.
  std::span<const SizeRef> buffer_bytes;
};

/// The ordered work of one context on its device.
class Queue {
 public:
  virtual ~Queue() = default;

  /// Later work goes to the caller's stream or, with nothing given, to the queue's own.
  virtual void use_stream(std::optional<Stream> stream) = 0;
  /// Device memory, aligned to kAlignment at least. It may outlive the queue.
  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
  /// Each side is on the host or on this device. A host source may be reused on return, and a host target is filled.
  virtual void copy(void* target, Device target_device, const void* source, Device source_device, size_t bytes) = 0;
  virtual void launch(const Launch& launch) = 0;
  /// Waits, then throws the first error that a kernel recorded.
  virtual void synchronize() = 0;
  /// Calls `enqueue(i)` for i below `count`, waits, and gives the seconds that the device spent on each.
  virtual std::vector<double> time(int count, const std::function<void(int)>& enqueue) = 0;
  /// Notes, under a number, the time at which the device gets here. It does not wait.
  virtual void mark_time(size_t mark) = 0;
  /// Waits for the later of two marks.
  virtual double seconds_between(size_t earlier, size_t later) = 0;
  /// Signals an Event (camshaft/engine.h) when the device gets here.
  virtual void signal(void* event) = 0;
  /// The device whose memory holds an address.
  virtual Device locate(const void* address) const = 0;
};

/// What a back end keeps in an engine file, by key: binaries and tuning choices. It may ignore any of it.
using TargetCache = std::map<std::string, std::string>;

/// What the builder lends a back end while it compiles.
struct CompileContext {
  Schedule& schedule;
  SizeTable& sizes;
  /// Call it when done reading a constant, so that a mapped file's pages do not stay in memory beside the packed copy.
  std::function<void(const Tensor&)> release_constant;
};

/// One engine's compiler and device state. It outlives its kernels and queues.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Asked about matmul, conv, window and composite nodes.
  virtual Support support(const Node& node) const = 0;
  /// The type in which float32 operands of such nodes are stored under the chosen precision, if not float32.
  virtual std::optional<DType> narrow_type() const = 0;

  /// Kernels for all the steps of one segment, in an order in which they can run. One kernel may cover several steps.
  /// Segments often share weights: pack those once, keyed by the constant's address and the view.
  virtual Kernels compile(const CompileContext& context) = 0;
  /// A private copy of a constant on the device, converted to `dtype` and aligned. With no device, nothing.
  virtual std::shared_ptr<void> upload(const Tensor& constant, DType dtype) = 0;
  /// Called once after every segment is compiled. Returns what is worth saving.
  virtual TargetCache finish() = 0;

  /// Throws if the device is absent, as it may be when compiling for Options::arch.
  virtual std::unique_ptr<Queue> create_queue() const = 0;
};

/// The back end for `options.device`. That for CUDA lies in libcamshaft_cuda.so, which is loaded on first use.
std::unique_ptr<Backend> create_backend(const Options& options, const TargetCache& cache = {});

/// Each back end's entry point. The CUDA library exports its own as `camshaft_create_cuda_backend`, with C linkage.
using BackendFactory = Backend*(const Options& options, const TargetCache& cache);
BackendFactory create_cpu_backend;

}  // namespace camshaft
