#pragma once

#include <vector>

#include "frontend/network/type_queries.h"

namespace camshaft::network {

/// What each tensor's values are needed for. A tensor may have both roles, or neither.
struct TensorRoles {
  /// They decide a shape. Such a tensor is small, of a fixed shape, and follows from the host's values alone.
  std::vector<bool> is_shape;
  /// A run computes with them.
  std::vector<bool> is_execution;
};

TensorRoles find_roles(const Definition& network, TypeQueries& types);

}  // namespace camshaft::network
