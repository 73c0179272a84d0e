#include <cmath>

#include "cuda/gpu.h"
#include "ops/math.h"
#include "ops/moe.h"
#include "ops/movement.h"
#include "tensor_core/harness.h"

namespace camshaft::test {
namespace {

using namespace ops;

/// Each token takes two of five experts, or chooses one that is not there.
Model mixture(Input tokens) {
  return trace({std::move(tokens)}, [](const Values& x) {
    const ExpertRouting routing(cast(slice(x[0], 1, 0, 2) * 3.5 + 2.5, DType::kI64), 5);
    const auto project = [&](Value blocks, int64_t columns, uint64_t seed) {
      const int64_t terms = blocks.dim(2).value();
      return routing.project(blocks,
                             swap_axes(random_weights(blocks, {5, columns, terms}, seed, std::sqrt(3.0 / terms)), 1, 2),
                             random_weights(blocks, {5, columns}, seed + 10));
    };
    const Value blocks = routing.to_blocks(x[0]);
    const Value gate = relu(project(blocks, 300, 1));
    return Values{routing.to_pairs(project(gate * project(blocks, 300, 2), 45, 3))};
  });
}

TEST_F(TensorCores, ExpertsWeightsAreReadInPlace) {
  check(mixture(f32(1, 77)), {{{1, 77}}}, "expert_matmul");
  if (!has_gpu()) return;
  for (const Precision each : {Precision::kFp16, Precision::kFp32}) {
    precision = each;
    check(mixture(f32("tokens", 77)), {{{0, 77}}, {{1, 77}}, {{13, 77}}, {{30, 77}}, {{500, 77}}}, "expert_matmul");
  }
}

}  // namespace
}  // namespace camshaft::test
