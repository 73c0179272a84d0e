// Inputs and outputs that are not row-major. The engine sees such a tensor in its stored shape, and converts inside.
#pragma once

#include "frontend/network/definition.h"
#include "ir/graph.h"

namespace camshaft::network {

/// How one tensor is stored.
struct Layout {
  TensorFormat format = TensorFormat::kLinear;
  /// Before padding. Unused for kLinear.
  int64_t channels = 0;

  /// The lowest allowed format that suits `shape`.
  static Layout choose(const TensorRecord& tensor, const Shape& shape);

  /// Channels are padded to a multiple of this.
  int vector_size() const;
  int channel_axis(size_t rank) const;
  std::string description() const;

  /// Both keep TensorInfo::kDynamic as it is.
  Sizes stored_shape(Sizes logical) const;
  Sizes logical_shape(Sizes stored) const;
  std::vector<std::string> stored_axis_names(std::vector<std::string> logical) const;
  /// For each logical axis, in vectors.
  Sizes strides(const Sizes& logical) const;

  Value load(Value stored) const;
  Value store(Value logical) const;
};

}  // namespace camshaft::network
