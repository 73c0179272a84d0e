#pragma once

#include <string>
#include <vector>

namespace camshaft::ops {

/// Of all primitives, scalar functions, composites and host operations.
std::vector<std::string> operation_names();

}  // namespace camshaft::ops
