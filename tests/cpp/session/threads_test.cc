// What threads may do at once beyond running one session. `make test-tsan` runs this under ThreadSanitizer.
#include <thread>

#include "camshaft/graph.h"
#include "camshaft/session.h"
#include "support/testing.h"

namespace camshaft::test {
namespace {

constexpr const char* kDigits = "examples/demo/digits.onnx";

void on_eight_threads(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 8; ++thread) threads.emplace_back(work, thread);
}

Tensor probabilities(Context& context, int64_t rows) {
  context.set_input("image", random_tensor({rows, 1, 8, 8}, rows));
  context.run();
  return copy_to(context.output("probabilities").tensor, Device::cpu());
}

TEST_P(EveryBackend, ContextsCompeteForTheWorkersOfOneEngine) {
  Options options = GetParam();
  options.threads = 3;
  const Engine engine = Session(kDigits, options).engine();
  Context alone = engine.create_context();
  const std::vector<Tensor> expected = {probabilities(alone, 1), probabilities(alone, 200)};
  on_eight_threads([&](int thread) {
    Context context = engine.create_context();
    for (int run = thread; run < thread + 4; ++run) {
      const Tensor& wanted = expected[run % 2];
      EXPECT_TRUE(probabilities(context, wanted.shape()[0]).identical_to(wanted));
    }
  });
}

TEST_P(EveryBackend, ThreadsBuildSaveAndOpenAtOnce) {
  const Engine first = Session(kDigits, GetParam()).engine();
  const std::vector<std::byte> file = first.serialize();
  on_eight_threads([&](int thread) {
    const Engine engine =
        thread % 2 == 0 ? Session(kDigits, GetParam()).engine() : Engine::deserialize(file, GetParam());
    EXPECT_EQ(engine.serialize(), first.serialize());
  });
}

TEST_P(EveryBackend, ThreadsBringNewRanksToAnUntypedModel) {
  const onnx::Graph graph = {.nodes = {{"Neg", {"x"}, {"y"}}}, .inputs = {{"x"}}, .outputs = {{"y"}}};
  const Session session(onnx::make_source({graph}), GetParam());
  on_eight_threads([&](int thread) {
    const Sizes shape(thread % 4, 1);
    const Tensor y = session.run({{"x", Tensor::of<float>(shape, {2})}}).at("y").tensor;
    EXPECT_TRUE(y.identical_to(Tensor::of<float>(shape, {-2})));
  });
  EXPECT_EQ(session.compilations(), 4);
}

}  // namespace
}  // namespace camshaft::test
