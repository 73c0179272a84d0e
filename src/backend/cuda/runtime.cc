#include "backend/cuda/runtime.h"

#include <algorithm>

#include "base/format.h"

namespace camshaft::cuda {

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Reported here, so later calls need not see it again.
  fail(status == cudaErrorMemoryAllocation ? Code::kResourceExhausted : Code::kInternal, "cannot {}: {} ({})", action,
       cudaGetErrorString(status), cudaGetErrorName(status));
}

void* driver_function(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, CUDART_VERSION, cudaEnableDefault), "reach the CUDA driver");
  if (function == nullptr) fail(Code::kUnavailable, "the CUDA driver has no function {}", name);
  return function;
}

DeviceScope::DeviceScope(int device) {
  static const auto get_current = reinterpret_cast<decltype(&cuCtxGetCurrent)>(driver_function("cuCtxGetCurrent"));
  get_current(&previous_);
  check(cudaSetDevice(device), "select the GPU");
}

DeviceScope::~DeviceScope() {
  static const auto set_current = reinterpret_cast<decltype(&cuCtxSetCurrent)>(driver_function("cuCtxSetCurrent"));
  if (previous_ != nullptr) set_current(previous_);
}

std::shared_ptr<void> allocate_device(int device, size_t bytes) {
  const DeviceScope scope(device);
  void* address = nullptr;
  check(cudaMalloc(&address, std::max<size_t>(bytes, 1)), format("allocate {} bytes on cuda:{}", bytes, device));
  return {address, cudaFree};
}

std::shared_ptr<void> allocate_pinned(size_t bytes) {
  void* address = nullptr;
  check(cudaHostAlloc(&address, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
        format("allocate {} bytes of pinned host memory", bytes));
  return {address, cudaFreeHost};
}

OwnedStream create_stream(unsigned flags) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, flags), "create a stream");
  return OwnedStream(stream);
}

OwnedEvent create_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return OwnedEvent(event);
}

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "use the stream");
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace camshaft::cuda
