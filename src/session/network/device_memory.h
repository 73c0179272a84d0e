// Where the memory of engines and contexts comes from.
#pragma once

#include <optional>

#include "backend/allocate.h"
#include "camshaft/allocator.h"
#include "runtime/program.h"

namespace camshaft::network {

inline constexpr size_t kGpuAlignment = 256;

/// Checks what `allocator` gives.
Allocate checked_allocator(const DeviceAllocator& allocator, Device device);

/// Does the second stage of compiler/stages.h. The rest concerns only a GPU: see GpuBackend.
void place_program(Program& program, const Allocate& allocate, std::optional<size_t> weight_budget,
                   const TargetCache& cache = {});

}  // namespace camshaft::network
