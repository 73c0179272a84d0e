#include "core/random_graph.h"

#include <cstdlib>

#include "compiler/compiler.h"

namespace camshaft::test {
namespace {

uint64_t setting(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoull(text);
}

// CAMSHAFT_RANDOM_GRAPHS=10000 runs a longer series, from the seed CAMSHAFT_RANDOM_SEED on.
TEST_P(EveryBackend, RandomGraphsMatchTheReference) {
  const uint64_t first = setting("CAMSHAFT_RANDOM_SEED", 0);
  const uint64_t count = setting("CAMSHAFT_RANDOM_GRAPHS", GetParam().device.is_cpu() ? 500 : 20);
  for (uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(format("seed {}", seed));
    const RandomGraph graph = random_graph(seed);
    Options options = GetParam();
    options.optimization = seed % 8 < 4 ? static_cast<OptimizationLevel>(seed % 8) : OptimizationLevel::kAll;
    try {
      Engine engine = compile(graph.model(), options);
      if (seed % 3 == 0) engine = Engine::deserialize(engine.serialize(), options);
      Context context = engine.create_context();
      for (const std::vector<Tensor>& inputs : graph.input_sets) {
        const std::vector<Tensor> expected = run_reference(graph.model, inputs);
        const std::vector<Tensor> got = run(context, inputs);
        // The graphs' values are of the order of 1, which is the scale of rounding even where a result cancels.
        for (size_t i = 0; i < got.size(); ++i)
          EXPECT_TRUE(is_close(got[i], expected[i], 0, /*least_magnitude=*/1)) << "output " << i;
      }
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
    if (HasFailure() && count == 1) ADD_FAILURE() << to_string(*graph.model());
  }
}

}  // namespace
}  // namespace camshaft::test
