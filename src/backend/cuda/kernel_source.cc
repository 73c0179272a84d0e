#include "backend/cuda/kernel_source.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "backend/cuda/library.h"
#include "backend/cuda/queue.h"
#include "base/format.h"
#include "base/memory.h"

namespace camshaft::cuda {
namespace {

/// The driver's limit.
constexpr size_t kMaxArgumentBytes = 32'764;

template <class Compute>
std::string add_argument(KernelSource& source, const std::string& type, Compute compute) {
  using Value = decltype(compute(Frame()));
  return source.argument(type, sizeof(Value), alignof(Value), [compute](const Frame& frame, void* target) {
    const Value value = compute(frame);
    std::memcpy(target, &value, sizeof(Value));
  });
}

void add_once(std::vector<BufferId>& list, BufferId buffer) {
  if (std::ranges::find(list, buffer) == list.end()) list.push_back(buffer);
}

class GeneratedKernel final : public Kernel {
 public:
  explicit GeneratedKernel(std::vector<Call> calls) : calls_(std::move(calls)) {
    for (const Call& call : calls_) {
      for (const BufferId buffer : call.reads) add_once(reads, buffer);
      for (const BufferId buffer : call.writes) add_once(writes, buffer);
    }
  }

  void run(const Frame& frame) const override {
    for (const Call& call : calls_) call.launch(frame);
  }

 private:
  std::vector<Call> calls_;
};

}  // namespace

void Call::launch(const Frame& frame) const {
  const std::array blocks = {frame[grid_[0]], frame[grid_[1]], frame[grid_[2]]};
  if (std::ranges::min(blocks) <= 0) return;
  if (std::ranges::any_of(conditions_, [&](SizeRef condition) { return frame[condition] == 0; })) return;
  if (blocks[0] > std::numeric_limits<int>::max() ||
      std::max(blocks[1], blocks[2]) > std::numeric_limits<uint16_t>::max()) {
    fail(Code::kResourceExhausted, "kernel '{}': a grid of {} blocks is too large for a GPU", function_->name,
         to_string(blocks));
  }
  alignas(128) std::array<std::byte, kMaxArgumentBytes> bytes;
  for (const Argument& argument : arguments_) argument.write(frame, bytes.data() + argument.offset);

  const CudaQueue& queue = queue_of(frame);
  std::array<cudaLaunchAttribute, 3> attributes = {};
  cudaLaunchConfig_t config = {.gridDim = dim3(blocks[0], blocks[1], blocks[2]),
                               .blockDim = dim3(threads_),
                               .dynamicSmemBytes = static_cast<size_t>(function_->shared_bytes),
                               .stream = queue.launch_stream(),
                               .attrs = attributes.data()};
  if (queue.overlaps_kernels()) {
    cudaLaunchAttribute& overlap = attributes[config.numAttrs++];
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
  }
  if (function_->cluster_blocks() > 1) {
    cudaLaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim.x = function_->cluster[0];
    cluster.val.clusterDim.y = function_->cluster[1];
    cluster.val.clusterDim.z = function_->cluster[2];
  }
  if (const cudaAccessPolicyWindow& window = queue.cached_window(); window.num_bytes > 0) {
    cudaLaunchAttribute& cached = attributes[config.numAttrs++];
    cached.id = cudaLaunchAttributeAccessPolicyWindow;
    cached.val.accessPolicyWindow = window;
  }
  void* parameter = bytes.data();
  if (const cudaError_t status = cudaLaunchKernelExC(&config, function_->handle, &parameter); status != cudaSuccess) {
    check(status, format("launch the kernel '{}'", function_->name));
  }
}

KernelPtr make_kernel(std::vector<Call> calls) { return std::make_unique<GeneratedKernel>(std::move(calls)); }

KernelPtr make_kernel(Call call) { return make_kernel(std::vector<Call>{std::move(call)}); }

std::vector<Call> either(Compilation& compilation, const Dim& condition, const std::function<Call(bool)>& make) {
  std::vector<Call> calls;
  for (const bool holds : {false, true}) {
    const Dim is_wanted = holds ? condition : 1 - condition;
    if (is_wanted.upper() > 0) calls.emplace_back(make(holds)).require(compilation.sizes.add(is_wanted));
  }
  return calls;
}

std::string storage_type(DType dtype) {
  switch (dtype) {
    case DType::kF16:
      return "f16";
    case DType::kBF16:
      return "bf16";
    case DType::kF32:
      return "float";
    case DType::kF64:
      return "double";
    case DType::kC64:
      return "Vector<float, 2>";
    case DType::kC128:
      return "Vector<double, 2>";
    case DType::kString:
      fail(Code::kUnimplemented, "strings cannot be stored on a GPU");
    default:
      return format("{}{}", is_signed_integer(dtype) ? 'i' : 'u', 8 * element_size(dtype));
  }
}

std::string KernelSource::buffer_argument(BufferId buffer) {
  std::string& name = buffers_[buffer];
  if (name.empty()) {
    name = add_argument(*this, storage_type(compilation_.buffer(buffer).dtype) + "*",
                        [buffer](const Frame& frame) { return frame.addresses[buffer]; });
  }
  return name;
}

std::string KernelSource::read(BufferId buffer) {
  add_once(call_.reads, buffer);
  return buffer_argument(buffer);
}

std::string KernelSource::write(BufferId buffer) {
  add_once(call_.writes, buffer);
  return buffer_argument(buffer);
}

std::string KernelSource::offset_argument(const Access& access) {
  if (access.offset == Dim(0)) return buffer_argument(access.buffer);
  // The host adds the offset, so that kernels which differ in nothing else share their code.
  std::string& name = offset_buffers_[{access.buffer, access.offset.identity()}];
  if (name.empty()) {
    const DType dtype = compilation_.buffer(access.buffer).dtype;
    const SizeRef bytes = compilation_.sizes.add(access.offset * static_cast<int64_t>(element_size(dtype)));
    name = add_argument(*this, storage_type(dtype) + "*", [buffer = access.buffer, bytes](const Frame& frame) {
      return reinterpret_cast<intptr_t>(frame.addresses[buffer]) + frame[bytes];
    });
  }
  return name;
}

std::string KernelSource::read(const Access& access) {
  add_once(call_.reads, access.buffer);
  return offset_argument(access);
}

std::string KernelSource::write(const Access& access) {
  add_once(call_.writes, access.buffer);
  return offset_argument(access);
}

std::string KernelSource::weights(const void* address, DType dtype) {
  return add_argument(*this, format("const {}*", storage_type(dtype)), [address](const Frame&) { return address; });
}

std::string KernelSource::size(const Dim& dim) {
  const bool is_small = dim.lower() >= -kSmallSize && dim.upper() <= kSmallSize;
  if (dim.is_constant()) {
    if (is_small) return dim.value() < 0 ? format("({})", dim.value()) : std::to_string(dim.value());
    return format("i64({}ull)", static_cast<uint64_t>(dim.value()));
  }
  std::string& name = sizes_[dim.identity()];
  if (name.empty()) {
    const SizeRef size = compilation_.sizes.add(dim);
    name = is_small ? add_argument(*this, "int", [size](const Frame& frame) { return static_cast<int>(frame[size]); })
                    : add_argument(*this, "i64", [size](const Frame& frame) { return frame[size]; });
  }
  return name;
}

std::string KernelSource::counters(int count) {
  const int first = compilation_.library.reserve_counters(count);
  return add_argument(*this, "u32*", [first](const Frame& frame) { return queue_of(frame).counters() + first; });
}

std::string KernelSource::faults(const Origin* origin) {
  return add_argument(*this, "Faults", [origin](const Frame& frame) {
    return std::array<const void*, 3>{queue_of(frame).counters(), queue_of(frame).fault_record(), origin};
  });
}

std::string KernelSource::argument(const std::string& type, size_t bytes, size_t alignment, ArgumentWriter write) {
  const size_t offset = round_up(argument_bytes_, alignment);
  argument_bytes_ = offset + bytes;
  if (argument_bytes_ > kMaxArgumentBytes) fail(Code::kResourceExhausted, "a fused kernel has too many arguments");
  const std::string name = format("p{}", call_.arguments_.size());
  members_ += format("  alignas({}) {} {};\n", alignment, type, name);
  call_.arguments_.push_back({offset, std::move(write)});
  return "a." + name;
}

void KernelSource::include(const std::string& file) {
  const std::string line = format("#include \"{}\"\n", file);
  if (includes_.find(line) == std::string::npos) includes_ += line;
}

std::string KernelSource::fresh_name(std::string_view stem) { return format("{}{}", stem, names_++); }

Call KernelSource::finish(std::string_view name, const std::string& body, const LaunchShape& shape) {
  const std::string entry = format("camshaft_{}", name);
  const std::string bounds = shape.resident_blocks > 0 ? format("{}, {}", shape.threads, shape.resident_blocks)
                                                       : std::to_string(shape.threads);
  std::string text = format(
      "#include \"prelude.cuh\"\n{}struct Args {{\n{}}};\n{}"
      "extern \"C\" __global__ void __launch_bounds__({}) {}(const __grid_constant__ Args a) {{\n{}}}\n",
      includes_, members_, definitions_, bounds, entry, body);
  call_.function_ = compilation_.library.add(entry, std::move(text), shape);
  for (size_t axis = 0; axis < shape.grid.size(); ++axis) call_.grid_[axis] = compilation_.sizes.add(shape.grid[axis]);
  call_.threads_ = shape.threads;
  return std::move(call_);
}

}  // namespace camshaft::cuda
