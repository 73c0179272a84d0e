// Small helpers around the CUDA runtime.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

namespace camshaft::cuda {

/// Throws unless `status` is success. `action` completes "cannot ...".
void check(cudaError_t status, std::string_view action);

/// A function of the driver's API, which this library does not link so that it loads where there is no driver.
void* driver_function(const char* name);

/// Makes a GPU current, and afterwards gives the thread back the one that its owner had chosen.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  CUcontext previous_ = nullptr;
};

std::shared_ptr<void> allocate_device(int device, size_t bytes);
/// Host memory that a GPU can read and write directly.
std::shared_ptr<void> allocate_pinned(size_t bytes);

template <auto kDestroy>
struct Destroy {
  template <class T>
  void operator()(T* handle) const {
    kDestroy(handle);
  }
};
/// Owns a handle of the runtime.
template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<kDestroy>>;

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

OwnedStream create_stream(unsigned flags);
OwnedEvent create_event(unsigned flags = cudaEventDisableTiming);
bool is_capturing(cudaStream_t stream);

}  // namespace camshaft::cuda
