// Shorter code for the arithmetic of quantizing, which would otherwise take longer than the product before it.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "passes/schedule.h"

namespace camshaft::cuda {

/// An expression for `op`, if it divides by a number or makes a byte of a clamped value. `value` prints an earlier
/// instruction of the loop.
std::optional<std::string> shortcut(const Loop& loop, const Instruction& op,
                                    const std::function<std::string(int)>& value);

}  // namespace camshaft::cuda
