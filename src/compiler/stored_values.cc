#include "compiler/stored_values.h"

#include <unordered_set>

namespace camshaft {
namespace {

/// The ids of the values that pass from one of the model's nodes to another, as opposed to the steps within one.
std::unordered_set<int> results_of_model_nodes(const SegmentSpec& spec) {
  std::unordered_set<int> ids;
  for (const Value output : spec.outputs) ids.insert(output.id());
  for (const Node* node : spec.nodes) {
    for (const Value input : node->inputs) {
      if (input.node().origin != node->origin) ids.insert(input.id());
    }
  }
  return ids;
}

/// Such as the channels-last view that a convolution takes of its input.
bool only_rearranges_an_operand(Value value) {
  const Origin* origin = value.node().origin;
  while (value.node().origin == origin && is_view(value.node().op)) value = value.input(0);
  return value.node().origin != origin;
}

}  // namespace

void note_stored_values(const SegmentSpec& spec, const LoweredSegment& lowered, Segment& segment) {
  std::unordered_map<BufferId, size_t> last_writers;
  for (size_t kernel = 0; kernel < segment.kernels.size(); ++kernel) {
    for (const BufferId buffer : segment.kernels[kernel]->writes) last_writers[buffer] = kernel;
  }
  const std::unordered_set<int> wanted = results_of_model_nodes(spec);
  std::unordered_map<const Origin*, int> counts;
  for (const Node* node : spec.nodes) {
    for (const Value value : node->results()) {
      const auto view = lowered.views.find(value.id());
      if (node->origin == nullptr || !wanted.contains(value.id()) || view == lowered.views.end()) continue;
      const auto writer = last_writers.find(view->second.buffer);
      if (writer == last_writers.end() || only_rearranges_an_operand(value)) continue;
      const int earlier = counts[node->origin]++;
      const std::string name = earlier == 0 ? node->origin->name : format("{}:{}", node->origin->name, earlier);
      segment.stored_values.emplace(
          writer->second, Segment::StoredValue{name, lowered.schedule.buffers[writer->first].dtype, view->second});
    }
  }
}

}  // namespace camshaft
