#include "frontend/network/traversal.h"

#include <unordered_map>

#include "base/format.h"

namespace camshaft::network {

std::vector<int> prerequisites(const Definition& network, int layer, RegionEdges edges) {
  const LayerRecord& record = network.layers[layer];
  if (record.kind() == LayerKind::kRecurrence) return {record.inputs[0]};
  std::vector<int> tensors = record.inputs;
  if (record.leaves_region()) {
    for (const int boundary : network.regions[record.region].boundary) {
      const LayerRecord& other = network.layers[boundary];
      if (edges == RegionEdges::kWholeRegion || other.kind() == LayerKind::kCondition) {
        tensors.insert(tensors.end(), other.inputs.begin(), other.inputs.end());
      }
    }
  }
  std::erase(tensors, kNone);
  return tensors;
}

std::vector<int> layers_before(const Definition& network, const std::vector<int>& roots, RegionEdges edges,
                               const std::function<bool(int tensor)>& is_known) {
  struct Visit {
    int layer;
    std::vector<int> tensors;
    size_t next = 0;
  };
  std::vector<int> order;
  std::vector<Visit> path;
  std::unordered_map<int, bool> is_finished;
  const auto enter = [&](int layer) {
    const auto [entry, is_new] = is_finished.emplace(layer, false);
    if (is_new) path.push_back({layer, prerequisites(network, layer, edges)});
    else if (!entry->second) reject("layer '{}' depends on its own output", network.layers[layer].name);
  };
  for (const int root : roots) {
    for (enter(root); !path.empty();) {
      Visit& visit = path.back();
      if (visit.next < visit.tensors.size()) {
        const int tensor = visit.tensors[visit.next++];
        const int producer = network.tensors[tensor].producer;
        if (producer != kNone && !is_known(tensor)) enter(producer);
      } else {
        is_finished[visit.layer] = true;
        order.push_back(visit.layer);
        path.pop_back();
      }
    }
  }
  return order;
}

const std::set<int>& Nesting::regions_around(int layer) {
  if (network_.regions.empty() || known_.contains(layer)) return known_[layer];
  const auto is_known = [&](int tensor) { return known_.contains(network_.tensors[tensor].producer); };
  for (const int next : layers_before(network_, {layer}, RegionEdges::kWholeRegion, is_known)) {
    std::set<int>& regions = known_[next];
    for (const int tensor : prerequisites(network_, next, RegionEdges::kWholeRegion)) {
      const int producer = network_.tensors[tensor].producer;
      if (producer != kNone) regions.insert(known_[producer].begin(), known_[producer].end());
    }
    const LayerRecord& record = network_.layers[next];
    if (record.enters_region()) regions.insert(record.region);
    if (record.leaves_region()) regions.erase(record.region);
  }
  return known_[layer];
}

}  // namespace camshaft::network
