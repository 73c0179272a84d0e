#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace camshaft {

/// A caller's source of device memory, aligned as the device's own is. It throws if it has none. Empty: the device's.
using Allocate = std::function<std::shared_ptr<void>(size_t bytes)>;

}  // namespace camshaft
