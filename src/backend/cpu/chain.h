// Cheap operations in a row, each on the result of the last, which stays in registers. One at a time they would be
// bound by storing and reloading it.
#pragma once

#include <span>

#include "backend/cpu/tile_primitives.h"

namespace camshaft::cpu {

/// What is done to the running value. Each but the first three takes the next operand.
enum class Link : uint8_t {
  kRound,
  kIntegerToFloat,
  kTruncate,  ///< What a cast to an integer and back gives, for a value within range.
  kStart,     ///< Implied before the first link.
  kAdd,
  kSubtract,
  kSubtractFrom,
  kMultiply,
  kDivide,
  kAtLeast,  ///< The operand is not NaN.
  kAtMost,
  kAddIntegers,
  kSubtractIntegers,
};

/// Blocks are as in a MapCall, with four-byte elements. The result overlaps no operand.
struct ChainCall {
  int64_t rows;
  int64_t columns;
  Block result;
  /// The first is where the value starts from.
  const Block* operands;
  std::span<const Link> links;
};

using ChainFunction = void (*)(const ChainCall& call);
ChainFunction find_chain();

}  // namespace camshaft::cpu
