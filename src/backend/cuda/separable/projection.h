// The host's side of device/projection.cuh.
#pragma once

#include "backend/cuda/separable/chain.h"
#include "backend/cuda/separable/tiling.h"

namespace camshaft::cuda {

/// The dense layer in 16 bits that alone reads the result of `loop`, in rows of `channels`, and can join `steps`.
std::optional<DenseLayer> match_projection(const Compilation& compilation, const Loop& loop, const Dim& channels,
                                           std::vector<StepId> steps);

/// The members that a tile needs in its `Sizes`. `image` is the result's height, width and channels.
std::string tile_sizes(DType operands, const std::array<int64_t, 3>& image, const Tiling& tiling, int threads);

/// Declares `tail`, for the kernel's `tile`.
std::string declare_projection(KernelSource& source, const std::optional<DenseLayer>& layer, const Tiling& tiling);

}  // namespace camshaft::cuda
