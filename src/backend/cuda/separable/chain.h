// Recognising steps that pass one tensor down a line, so that a kernel can keep it to itself.
#pragma once

#include <optional>

#include "backend/cuda/compilation.h"

namespace camshaft::cuda {

/// A matmul or 1x1 convolution with constant weights, over evenly spaced rows.
struct DenseLayer {
  StepId step = -1;
  /// [rows, depth].
  View input;
  /// [columns, depth].
  ConstantView weights;
  Loop epilogue;
};
std::optional<DenseLayer> as_dense_layer(const Compilation& compilation, StepId id);

/// Whether index i of `shape`, in row-major order, is element i of the temporary, and there are no others.
bool fills_temporary(const Compilation& compilation, const Access& access, const Shape& shape);
/// The temporary that the loop fills in its own order, if that is its only store.
std::optional<BufferId> sole_result(const Compilation& compilation, const Loop& loop);
/// The one step that reads a buffer with one writer.
std::optional<StepId> sole_reader(const Compilation& compilation, BufferId buffer);
bool reads_from(const Loop& loop, BufferId buffer);
/// The step that alone reads the only result of `loop`.
std::optional<StepId> follower(const Compilation& compilation, const Loop& loop);
/// Each step after the first can run with those before it.
bool can_run_together(const Compilation& compilation, std::span<const StepId> steps);

}  // namespace camshaft::cuda
