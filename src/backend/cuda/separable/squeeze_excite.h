// The host's side of device/squeeze_excite.cuh.
#pragma once

#include "backend/cuda/kernel_source.h"
#include "backend/cuda/separable/chain.h"

namespace camshaft::cuda {

struct SqueezeExcite {
  /// The mean, the two layers and the loop that uses the gates.
  std::vector<StepId> steps;
  /// Dense [batch, pixels, channels].
  BufferId input = -1;
  Dim batch;
  int64_t pixels = 0;
  int64_t channels = 0;
  /// What the sum over pixels is multiplied by.
  double scale = 1;
  DenseLayer squeeze;
  DenseLayer excite;
  BufferId hidden = -1;
  BufferId gates = -1;
  Loop apply;

  int64_t squeezed() const { return squeeze.weights.shape[0]; }
};

/// The pattern that starts with step `mean`, if there is one.
std::optional<SqueezeExcite> match_squeeze_excite(const Compilation& compilation, StepId mean);

/// Where the first kernel, with this many blocks for each image, leaves its shares of the first layer.
struct Shares {
  Shares(Compilation& compilation, const SqueezeExcite& pattern, int64_t per_image);

  int64_t per_image;
  BufferId buffer;
};

/// "weights, scale, shares": the last arguments of either kind of first kernel.
std::string squeeze_arguments(KernelSource& source, const SqueezeExcite& pattern, const Shares& shares);
Call excite_call(Compilation& compilation, const SqueezeExcite& pattern, const Shares& shares);

Selector select_squeeze_excite;

}  // namespace camshaft::cuda
