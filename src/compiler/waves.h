// Orders kernels so that a GPU can run independent branches side by side.
#pragma once

#include "backend/backend.h"

namespace camshaft {

/// Reorders the kernels into waves, and gives the ascending wave of each. No kernel depends on another of its wave, so
/// a wave can run all at once if its buffers do not share memory. With few branches, each kernel is a wave.
std::vector<int> arrange_in_waves(Kernels& kernels, size_t buffer_count);

/// The most kernels that one wave has.
int widest_wave(std::span<const int> waves);

}  // namespace camshaft
