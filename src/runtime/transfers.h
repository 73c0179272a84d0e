#pragma once

#include <functional>

#include "backend/gpu.h"

namespace camshaft {

/// Lends a queue of that GPU which belongs to no context.
void with_gpu(Device device, const std::function<void(GpuQueue&)>& use);

}  // namespace camshaft
