// A kernel that fuses several layers saves launches but repeats work, so it wins only while the images are few.
#pragma once

#include <functional>

#include "backend/cuda/window_geometry.h"

namespace camshaft::cuda {

/// One way to run a group of steps.
struct BatchOption {
  std::function<double(int64_t batch)> microseconds;
  /// It is given the smallest batch at which it will run.
  std::function<KernelPtr(int64_t fewest)> make;
};

/// Runs the option that is expected to be fastest for the batch. Those that never are, are never made.
KernelPtr choose_by_batch(Compilation& compilation, const Dim& batch, const std::vector<BatchOption>& options);

/// A kernel for each step. With `first_windows`, the first is a convolution that gathers its patches from there.
BatchOption separate_steps(Compilation& compilation, std::vector<StepId> steps, const Dim& batch,
                           std::optional<WindowGeometry> first_windows = std::nullopt);

}  // namespace camshaft::cuda
