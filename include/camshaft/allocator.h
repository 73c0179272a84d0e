#pragma once

#include <cstddef>
#include <functional>

namespace camshaft {

/// Supplies device memory in place of the device's own allocator. Any thread may call it. Without functions, it is
/// not used.
struct DeviceAllocator {
  /// Null means that there is no memory. On a GPU, it must be usable once the default stream's work is done.
  std::function<void*(size_t bytes, size_t alignment)> allocate;
  /// Called when the device has finished with the memory. It must not throw.
  std::function<void(void* memory)> release;
};

}  // namespace camshaft
