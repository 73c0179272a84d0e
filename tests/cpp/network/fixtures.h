// Networks and buffers for the tests of engines and contexts.
#pragma once

#include <cstdlib>

#include "camshaft/runtime.h"
#include "support/testing.h"

namespace camshaft::test {

inline constexpr int64_t kWidth = 512;
inline constexpr int64_t kMostRows = 64;

/// y is the sum of `branches` towers over x [rows, kWidth], each of `depth` products with a tanh. The weights of each
/// take 1 MiB.
inline Network towers(int branches, int depth) {
  const Network network(nullptr);
  const NetworkTensor x = network.add_input("x", DType::kF32, {-1, kWidth});
  std::optional<NetworkTensor> sum;
  for (int branch = 0; branch < branches; ++branch) {
    NetworkTensor top = x;
    for (int level = 0; level < depth; ++level) {
      const Tensor weights = random_tensor({kWidth, kWidth}, branch * depth + level, 0.08);
      const NetworkTensor product =
          network.add(layers::MatrixMultiply(), {top, network.add_constant(weights)}).output();
      top = network.add(layers::Activation{layers::ActivationType::kTanh}, {product}).output();
    }
    sum = sum ? network.add(layers::Elementwise(), {*sum, top}).output() : top;
  }
  sum->set_name("y");
  network.mark_output(*sum);
  return network;
}

inline BuilderConfig config_for(Device device) {
  return {.device = device, .profiles = {{.shapes = {{"x", {{1, kWidth}, {8, kWidth}, {kMostRows, kWidth}}}}}}};
}

/// A context of such a network, with its input and output in the device's memory.
struct BoundContext {
  BoundContext(const LoadedEngine& engine, int64_t rows, const RuntimeConfig& config = {})
      : context(engine.create_context(config)),
        x(copy_to(random_tensor({rows, kWidth}, rows), engine.engine().options().device)),
        y(copy_to(Tensor(DType::kF32, {rows, kWidth}), x.device())) {
    context.set_input_shape("x", x.shape());
    context.set_input_address("x", x.data());
    context.set_output_address("y", y.data());
  }

  /// Waits for it, and leaves zeros for the next run to replace.
  Tensor result() {
    context.synchronize();
    const Tensor values = copy_to(y, Device::cpu());
    copy_buffer(y, Tensor(DType::kF32, y.shape()));
    return values;
  }
  Tensor run(Stream stream = nullptr) {
    context.enqueue(stream);
    return result();
  }

  ExecutionContext context;
  Tensor x;
  Tensor y;
};

/// What the CPU makes of the input that a BoundContext has.
inline Tensor expected_from(const std::vector<std::byte>& plan, int64_t rows) {
  return run(Engine::deserialize(plan), {random_tensor({rows, kWidth}, rows)})[0];
}

class NetworkOnGpu : public testing::Test {
  void SetUp() override {
    if (std::getenv("CAMSHAFT_TEST_CUDA") == nullptr) GTEST_SKIP() << "needs a GPU";
  }
};

}  // namespace camshaft::test
