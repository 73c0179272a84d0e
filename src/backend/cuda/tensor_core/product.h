// A matmul or convolution with constant weights, as the tensor-core kernels see it.
#pragma once

#include "backend/cuda/tensor_core/packed_weights.h"
#include "backend/cuda/window_geometry.h"

namespace camshaft::cuda {

/// The type in which tensor cores may take this node's operands, if any. float32 stands for TF32.
std::optional<DType> operand_type(const Target& target, const Node& node);

struct Product {
  /// Absent if the tensor-core kernels do not take the step.
  static std::optional<Product> of(const Compilation& compilation, StepId id);

  StepId id = 0;
  DType operand = DType::kF16;
  /// The left operand is `matrix`, [rows, terms], unless it is made of `windows`.
  View matrix;
  std::optional<WindowGeometry> windows;
  /// [columns, taps..., channels].
  ConstantView weights;
  Dim rows;
  Loop epilogue;

  const View& left() const { return windows ? windows->input : matrix; }
  int64_t columns() const { return weights.shape.front(); }
  int64_t channels() const { return weights.shape.back(); }
  /// Both multiply the same matrix, so they can share a launch.
  bool is_sibling_of(const Product& other) const;
};

/// Runs one of several lists of kernels: the one that `pick` gives for the number of rows.
KernelPtr make_choice(SizeRef rows, std::vector<Kernels> options, std::function<size_t(int64_t)> pick);

}  // namespace camshaft::cuda
