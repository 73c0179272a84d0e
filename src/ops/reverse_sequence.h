#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

/// Reverses the first lengths[b] entries along `sequence_axis` for each b along `batch_axis`, and keeps the rest.
/// A length beyond the axis fails the run.
Value reverse_sequence(Value x, Value lengths, int64_t batch_axis, int64_t sequence_axis);

}  // namespace camshaft::ops
