#pragma once

#include "passes/lowering.h"
#include "runtime/program.h"

namespace camshaft {

/// Fills Segment::stored_values, once the segment has its kernels. Each goes by its node's name, and a node's further
/// ones by that and ":1", ":2" and so on.
void note_stored_values(const SegmentSpec& spec, const LoweredSegment& lowered, Segment& segment);

}  // namespace camshaft
