// The host's side of device/squeeze_excite.cuh.
#pragma once

#include "backend/cuda/kernel_source.h"
#include "backend/cuda/separable/chain.h"

namespace camshaft::cuda {

struct SqueezeExcite {
  /// Any steps before, then the mean, the two layers, the loop that uses the gates and any projection.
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
  std::optional<DenseLayer> projection;

  int64_t squeezed() const { return squeeze.weights.shape[0]; }
};

/// The pattern that starts with step `mean`, if there is one that can join the steps `before`.
std::optional<SqueezeExcite> match_squeeze_excite(const Compilation& compilation, StepId mean,
                                                  const std::vector<StepId>& before);

/// Where the first kernel, with this many blocks for each image, leaves its shares of the first layer.
struct Shares {
  Shares(Compilation& compilation, const SqueezeExcite& pattern, int64_t per_image);

  int64_t per_image;
  BufferId buffer;
};

/// "weights, scale, shares": the last arguments of either kind of first kernel.
std::string squeeze_arguments(KernelSource& source, const SqueezeExcite& pattern, const Shares& shares);
/// Tiled to be fast for `batch` images.
Call excite_call(Compilation& compilation, const SqueezeExcite& pattern, const Shares& shares, int64_t batch);
double excite_microseconds(const Compilation& compilation, const SqueezeExcite& pattern, int64_t tiled_for,
                           int64_t batch);

Selector select_squeeze_excite;

}  // namespace camshaft::cuda
