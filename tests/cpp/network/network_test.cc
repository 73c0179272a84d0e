// The layers' arithmetic is tested from Python. These cover what only C and C++ callers see.
#include <gmock/gmock.h>

#include <thread>

#include "camshaft/c_api.h"
#include "camshaft/runtime.h"
#include "support/testing.h"

namespace camshaft {
namespace {

using test::EveryBackend;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// y = relu(x times `matrix`), for any number of rows up to 8.
std::vector<std::byte> build_projection(const Tensor& matrix, Device device) {
  const Builder builder;
  const Network network = builder.create_network();
  const NetworkTensor x = network.add_input("x", DType::kF32, {-1, 2});
  const NetworkTensor product = network.add(layers::MatrixMultiply(), {x, network.add_constant(matrix)}).output();
  const NetworkTensor y = network.add(layers::Activation{layers::ActivationType::kRelu}, {product}).output();
  y.set_name("y");
  network.mark_output(y);
  network.set_weights_name(matrix, "matrix");
  return builder.build(network, {.device = device,
                                 .profiles = {{.shapes = {{"x", {{1, 2}, {1, 2}, {8, 2}}}}}},
                                 .refit = BuilderConfig::Refit::kAll});
}

Tensor diagonal(float value) { return Tensor::of<float>({2, 2}, {value, 0, 0, -value}); }

TEST(Network, TypedHandlesEditOptions) {
  const Network network;
  const NetworkTensor x = network.add_input("x", DType::kF32, {1, 1, 8, 8});
  const auto conv = network.add(
      layers::Convolution{.num_output_maps = 2, .kernel_size = {2, 2}, .kernel = Tensor(DType::kF32, {8})}, {x});
  conv.set(&layers::Convolution::stride, {2, 2});
  EXPECT_THAT(conv.output().shape(), ElementsAre(1, 2, 4, 4));
  EXPECT_THAT([&] { conv.set(&layers::Convolution::stride, {0, 1}); }, ThrowsMessage<Error>(HasSubstr("stride")));
  EXPECT_THAT(network.layers()[0].as<layers::Convolution>().options().stride, ElementsAre(2, 2));
  EXPECT_THAT([&] { conv.as<layers::Pooling>(); },
              ThrowsMessage<Error>(HasSubstr("expected Pooling, got Convolution")));
  EXPECT_THAT([&] { Network().mark_output(conv.output()); }, ThrowsMessage<Error>(HasSubstr("another network")));
  EXPECT_THAT([&] { network.add(layers::Recurrence(), {x}); }, ThrowsMessage<Error>(HasSubstr("only a loop")));
}

TEST(Network, WeightsMustHaveTheirLength) {
  const std::byte bytes[3] = {};
  EXPECT_EQ(borrow_weights(DType::kI4, 5, bytes).size(), 5);
  EXPECT_THAT([&] { borrow_weights(DType::kF16, 2, bytes); }, ThrowsMessage<Error>(HasSubstr("expected 4, got 3")));
}

TEST(Network, LoopsAndConditionalsRun) {
  const Network network;
  const NetworkTensor x = network.add_input("x", DType::kF32, {3});
  const NetworkLoop loop = network.add_loop();
  loop.add_trip_limit(network.add_constant(Tensor::scalar(3)), layers::TripLimitKind::kCount);
  const NetworkTensor zero = network.add_constant(Tensor::scalar(0.0f));
  const NetworkTensor term = loop.add_iterator(x).output();
  const Conditional choice = network.add_conditional();
  choice.set_condition(network.add(layers::Elementwise{layers::ElementwiseOperation::kLess}, {term, zero}).output());
  const NetworkTensor kept = choice.add_output(zero, choice.add_input(term).output()).output();
  const auto sum = loop.add_recurrence(zero);
  sum.set_input(1, network.add(layers::Elementwise(), {sum.output(), kept}).output());
  network.mark_output(loop.add_output(sum.output()).output());

  float values[] = {1, -2, 4};
  float total = 0;
  void* const addresses[] = {values, &total};
  Runtime().deserialize(Builder().build(network)).create_context().execute(addresses);
  EXPECT_EQ(total, 5);
}

TEST_P(EveryBackend, EightThreadsShareAnEngineThroughARefit) {
  const LoadedEngine engine =
      Runtime(nullptr, GetParam()).deserialize(build_projection(diagonal(2), GetParam().device));
  std::vector<std::jthread> threads;
  for (int64_t rows = 1; rows <= 8; ++rows) {
    threads.emplace_back([&engine, rows] {
      ExecutionContext context = engine.create_context();
      context.set_input_shape("x", {rows, 2});
      std::vector<float> x(2 * rows, 1);
      std::vector<float> y(2 * rows);
      void* const addresses[] = {x.data(), y.data()};
      do {
        context.execute(addresses);
        ASSERT_EQ(y.back(), 0);
      } while (y.front() == 2);
      EXPECT_EQ(y.front(), 3);
    });
  }
  Refitter refitter(engine);
  refitter.set("matrix", diagonal(3));
  refitter.refit();
}

TEST(CApi, RunsAnEngineAndReportsErrors) {
  const std::vector<std::byte> bytes = build_projection(diagonal(2), Device::cpu());
  camshaft_model* model = nullptr;
  EXPECT_NE(camshaft_model_open("absent.onnx", nullptr, &model), 0);
  EXPECT_THAT(camshaft_last_error(), HasSubstr("absent.onnx"));
  ASSERT_EQ(camshaft_model_from_bytes(bytes.data(), bytes.size(), nullptr, &model), 0);
  camshaft_tensor_info info;
  ASSERT_EQ(camshaft_model_input(model, 0, &info), 0);
  EXPECT_STREQ(info.dtype, "float32");
  EXPECT_THAT(Sizes(info.shape, info.shape + info.rank), ElementsAre(-1, 2));
  EXPECT_NE(camshaft_model_output(model, camshaft_model_output_count(model), &info), 0);

  camshaft_context* context = nullptr;
  ASSERT_EQ(camshaft_context_create(model, &context), 0);
  camshaft_model_free(model);
  EXPECT_NE(camshaft_context_run(context), 0);
  EXPECT_THAT(camshaft_last_error(), HasSubstr("'x'"));
  EXPECT_NE(camshaft_context_bind_input(context, nullptr, nullptr), 0);

  const int64_t shape[] = {1, 2};
  float x[] = {3, -4};
  float y[2] = {};
  camshaft_tensor tensor = {.dtype = "float32", .rank = 2, .shape = shape, .data = x};
  ASSERT_EQ(camshaft_context_bind_input(context, "x", &tensor), 0);
  tensor.data = y;
  ASSERT_EQ(camshaft_context_bind_output(context, "y", &tensor), 0);
  ASSERT_EQ(camshaft_context_run(context), 0);
  EXPECT_THAT(y, ElementsAre(6, 8));
  ASSERT_EQ(camshaft_context_bind_output(context, "y", nullptr), 0);
  ASSERT_EQ(camshaft_context_run(context), 0);
  ASSERT_EQ(camshaft_context_output(context, "y", &tensor), 0);
  EXPECT_EQ(static_cast<const float*>(tensor.data)[1], 8);
  camshaft_context_free(context);
}

}  // namespace
}  // namespace camshaft
