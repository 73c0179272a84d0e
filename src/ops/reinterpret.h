// Changes of type that are not arithmetic. They run on the host.
#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

/// The same bytes as another type. A narrower type adds a last axis and a wider one takes it, so complex64 [...] and
/// float32 [..., 2] turn into each other. Types narrower than a byte need one of the same width.
Value bitcast(Value x, DType dtype);

/// Integers in decimal; floats in the shortest form that reads back exactly, or as "NaN", "INF" or "-INF".
Value format_numbers(Value x);
/// Reads decimal and scientific notation, and NaN and infinity in any case. Other text fails the run.
Value parse_numbers(Value strings, DType dtype);

}  // namespace camshaft::ops
