// Quantization with one scale to each block, where blocks may span several axes.
#pragma once

#include "ops/quantization.h"

namespace camshaft::ops {

/// In a block shape: the whole axis.
inline constexpr int64_t kWholeAxis = -1;

/// For `scale` and an optional `zero_point` of x's rank. An empty `block` follows from the two shapes.
Quantization blockwise(Value x, Value scale, Value zero_point, Sizes block);

struct DynamicallyQuantized {
  Value values;
  /// x's shape divided by the block's.
  Value scales;
  /// What turns `values` back into real numbers.
  Quantization quantization;
};

/// Each block's scale is its largest magnitude over that of `target` and over `global_scale`, which may be absent. It
/// is stored as `scale_type`: powers of two round up, and other types to nearest. A scale of zero gives zeros.
DynamicallyQuantized quantize_dynamically(Value x, const Sizes& block, DType target, DType scale_type,
                                          Value global_scale);

}  // namespace camshaft::ops
