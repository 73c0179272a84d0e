// From the nodes of one segment to its schedule. Layout is decided here: each result keeps the memory order of its
// operands, so a network stays channels-last from its first convolution on, and is transposed only at its edges.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "passes/schedule.h"

namespace camshaft {

/// An output that is an input with more elements appended (a concat) or some replaced (a scatter).
struct Alias {
  Value input;
  Value output;
  /// For a concat. Both buffers then have room for more along `axis` than their shapes say.
  std::optional<int> axis;
  Dim input_capacity;
  Dim output_capacity;
};

struct SegmentSpec {
  std::vector<const Node*> nodes;
  Values outputs;
  std::vector<Alias> aliases;
};

struct LoweredSegment {
  Schedule schedule;
  std::vector<std::pair<Value, BufferId>> inputs;
  /// One for each of the spec's outputs, row-major.
  std::vector<BufferId> outputs;
  /// By value id, where each lies until fusion.
  std::unordered_map<int, View> views;
};

using SupportQuery = std::function<Support(const Node&)>;

LoweredSegment lower_segment(const SegmentSpec& spec, const SupportQuery& support);

/// Every segment that needs this value works it out for itself at no cost: it is a view of a constant or of sizes.
bool is_free_to_recompute(Value value);

/// Stores in `narrow` the float32 buffers that the back end multiplies in that type.
void narrow_buffers(Schedule& schedule, const SupportQuery& support, DType narrow);

}  // namespace camshaft
