#pragma once

#include <string_view>

#include "camshaft/options.h"

namespace camshaft {

/// "none", "basic", "extended" or "all".
std::string_view to_string(OptimizationLevel level);
OptimizationLevel parse_optimization_level(std::string_view text);

}  // namespace camshaft
