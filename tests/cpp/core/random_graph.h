// Seeded random graphs: views, broadcasts, shared values, dynamic and zero sizes, products and control flow.
#pragma once

#include "support/testing.h"

namespace camshaft::test {

struct RandomGraph {
  Model model;
  /// Several sizes for the one engine, an empty one among them.
  std::vector<std::vector<Tensor>> input_sets;
};

RandomGraph random_graph(uint64_t seed);

}  // namespace camshaft::test
