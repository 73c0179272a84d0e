// Walks over a network. None recurses, so a chain of any length is fine.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "frontend/network/definition.h"

namespace camshaft::network {

/// What the output of a loop or conditional waits for.
enum class RegionEdges : uint8_t {
  kOwnInputs,    ///< Enough to tell its type.
  kWholeRegion,  ///< The inputs of every boundary layer.
};

/// The tensors that must come before a layer. A recurrence's next value is not among them.
std::vector<int> prerequisites(const Definition& network, int layer, RegionEdges edges);

/// The layers that lead to `roots` and those themselves, each after its prerequisites. The walk stops at tensors that
/// `is_known`. Throws if there is a cycle.
std::vector<int> layers_before(const Definition& network, const std::vector<int>& roots, RegionEdges edges,
                               const std::function<bool(int tensor)>& is_known);

/// Which loops and conditionals each layer lies in. Answers are kept, so the network must not change.
class Nesting {
 public:
  explicit Nesting(const Definition& network) : network_(network) {}
  const std::set<int>& regions_around(int layer);

 private:
  const Definition& network_;
  std::map<int, std::set<int>> known_;
};

}  // namespace camshaft::network
