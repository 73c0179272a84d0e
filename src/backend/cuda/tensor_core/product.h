// A matmul or convolution with constant weights, as the tensor-core kernels see it.
#pragma once

#include "backend/cuda/quantized/block_weights.h"
#include "backend/cuda/window_geometry.h"

namespace camshaft::cuda {

/// The type in which tensor cores may take this node's operands, if any. float32 stands for TF32.
std::optional<DType> operand_type(const Target& target, const Node& node);

/// Whether the kernels can count the positions of this convolution's windows.
bool has_small_windows(const Node& conv);

/// The matrix is made of blocks of rows, and each block has its own choice of weights.
struct Experts {
  /// One int64 for each block.
  View choices;
  int64_t count = 0;
  /// From one expert's weights to the next's.
  int64_t stride = 0;
};

struct Product {
  /// Absent if the tensor-core kernels do not take the step, or it is a composite (see composite_products.h).
  static std::optional<Product> of(const Compilation& compilation, StepId id);
  /// `left` is a matrix or, for weights with taps, an image.
  static Product with(const Compilation& compilation, StepId id, DType operand, const View& left, ConstantView weights);

  StepId id = 0;
  /// In an integer product, the weights may differ from it in sign.
  DType operand = DType::kF16;
  /// The left operand is `matrix`, [rows, terms], unless it is made of `windows`.
  View matrix;
  std::optional<WindowGeometry> windows;
  /// A chunk of what lies outside the windows' image, if not zeros.
  std::optional<Access> fill;
  /// [columns, taps..., channels]. Only a shape, where there are `blocks`.
  ConstantView weights;
  std::shared_ptr<const BlockWeights> blocks;
  /// Then `weights` are the first one's, `rows` counts those of one block, and `blockIdx.y` numbers the blocks.
  std::optional<Experts> experts;
  Dim rows;
  Loop epilogue;

  const View& left() const { return windows ? windows->input : matrix; }
  int64_t columns() const { return weights.shape.front(); }
  int64_t channels() const { return weights.shape.back(); }
  /// The terms in a step of packed weights.
  int64_t packed_terms() const { return blocks ? kBlockStepTerms : step_depth(operand); }
  Dim row_blocks() const { return experts ? experts->choices.shape[0] : 1; }
  /// For experts, it gives a table of addresses.
  PackedWeights pack(Weights& store, int64_t tap_depth) const;
  /// Expressions for the running block's weights, left operand and first row.
  std::string weights_code(KernelSource& source, const PackedWeights& packed) const;
  std::string left_code(KernelSource& source) const;
  std::string first_row_code(KernelSource& source) const;
  /// Declares `Operand` and `Format` for a kernel's configuration.
  std::string type_declarations() const;
  /// Both multiply the same matrix, so they can share a launch.
  bool is_sibling_of(const Product& other) const;
};

/// Runs one of several lists of kernels: the one that `pick` gives for the number of rows.
KernelPtr make_choice(SizeRef rows, std::vector<Kernels> options, std::function<size_t(int64_t)> pick);

}  // namespace camshaft::cuda
