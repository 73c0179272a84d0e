#include "camshaft/graph.h"

#include <gmock/gmock.h>

#include "camshaft/plugin.h"
#include "camshaft/session.h"

namespace camshaft {
namespace {

using testing::ElementsAre;

onnx::Graph shifted_then(const std::string& op_type, const onnx::AttributeMap& attributes) {
  return {.nodes = {{op_type, {"sum"}, {"y"}, attributes}, {"Add", {"x", "w"}, {"sum"}}},
          .inputs = {{"x"}},
          .outputs = {{"y"}},
          .weights = {{"w", Tensor::of<float>({1, 2, 3})}}};
}

std::vector<float> run(const Session& session) {
  const Tensor y = session.run({{"x", Tensor::of<float>({-5, 0, 5})}}).at("y").tensor;
  return {y.values<float>().begin(), y.values<float>().end()};
}

TEST(GraphInCode, RunsWithNoDeclaredTypes) {
  const onnx::Graph graph = shifted_then("LeakyRelu", {{"alpha", 0.5}});
  EXPECT_THAT(onnx::execution_order(graph), ElementsAre(1, 0));
  EXPECT_THAT(run(Session(onnx::make_source({graph}), {})), ElementsAre(-2, 2, 8));
}

TEST(GraphInCode, RegisteredOperatorServesASavedEngine) {
  register_operator({.name = "com.example.Offset",
                     .inputs = {"x"},
                     .outputs = {"y"},
                     .infer = [](auto inputs, const auto&) { return std::vector{inputs[0]}; },
                     .run =
                         [](auto inputs, const OperatorAttributes& attributes) {
                           const Tensor y = inputs[0].clone();
                           for (float& element : y.values<float>()) element += std::get<double>(attributes.at("by"));
                           return std::vector{y};
                         }});
  onnx::Graph graph = shifted_then("Offset", {{"by", 10.0}});
  graph.nodes[0].domain = "com.example";
  graph.inputs = {{"x", DType::kF32, Sizes{3}}};
  const std::vector<std::byte> file = Session(onnx::make_source({graph}), {}).engine().serialize();
  EXPECT_THAT(run(Session(std::span(file))), ElementsAre(6, 12, 18));
}

}  // namespace
}  // namespace camshaft
