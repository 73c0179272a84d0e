// Each rewrite must fire where it should, and leave the results as the reference evaluator has them.
#include <cmath>
#include <limits>

#include "compiler/compiler.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/window.h"
#include "passes/simplify.h"
#include "support/testing.h"

namespace camshaft::test {
namespace {

using namespace ops;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Case {
  std::string_view name;
  /// Takes x [batch, 4, length, 8].
  Value (*build)(Value x);
  /// How often each of these operations is left.
  std::map<std::string_view, int> counts;
};

Value keys_of(Value x) { return swap_axes(sigmoid(x), 2, 3); }

Value causal_mask(Value x) {
  return less_equal(iota_along(x.module(), x.dim(2), 1, 2), iota_along(x.module(), x.dim(2), 0, 2));
}

Value repeat_heads(Value x) {
  return reshape(broadcast_to(unsqueeze(slice(x, 1, 0, 2), {2}), {x.dim(0), 2, 2, x.dim(2), 8}), x.shape());
}

Value padded(Value x, double fill) {
  return pad(x, {0, 1, 1, 0}, {0, 1, 1, 0}, PadMode::kConstant, scalar_like(x, fill));
}

const std::vector<Case>& cases() {
  static const std::vector<Case> all = {
      {"gelu", [](Value x) { return (elementwise(Fn::kErf, {x / std::sqrt(2.0)}) + 1.0) * (0.5 * x); }, {{"gelu", 1}}},
      {"gelu by tanh",
       [](Value x) { return 0.5 * x * (1.0 + tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x))); },
       {{"gelu_tanh", 1}}},
      {"gelu with another constant",
       [](Value x) { return 0.5 * x * (1.0 + elementwise(Fn::kErf, {x / 1.41})); },
       {{"gelu", 0}}},
      {"softmax",
       [](Value x) {
         const Value e = exp(x - reduce_max(x, {3}, kKeepDims));
         return e / reduce_sum(e, {3}, kKeepDims);
       },
       {{"softmax", 1}}},
      {"attention with scaled operands and a guard",
       [](Value x) {
         const Value bias = where(~causal_mask(x), scalar_like(x, 0.0), scalar_like(x, -kInfinity));
         const Value weights = softmax(bias + matmul(x * 0.5, keys_of(x) * 0.5), -1);
         return matmul(where(is_nan(weights), scalar_like(x, 0.0), weights), x);
       },
       {{"attention", 1}, {"matmul", 0}}},
      {"attention over merged heads with a fill",
       [](Value x) {
         const Value merged = reshape(x, {x.dim(0) * 4, x.dim(2), 8});
         const Value scores = matmul(merged, swap_axes(merged, 1, 2)) / 3.0;
         return matmul(softmax(where(causal_mask(x), scores, scalar_like(x, -1e9)), -1), merged);
       },
       {{"attention", 1}, {"matmul", 0}}},
      {"attention with a bias before its scale and its mask",
       [](Value x) {
         const Value scores = (matmul(x, keys_of(x)) + slice(x, 3, 0, 1) * swap_axes(slice(x, 3, 1, 1), 2, 3)) * 0.25;
         return matmul(softmax(where(~causal_mask(x), scalar_like(x, -2.0), scores), -1), x);
       },
       {{"attention", 1}, {"matmul", 0}}},
      {"attention with grouped heads",
       [](Value x) { return matmul(softmax(matmul(x, swap_axes(repeat_heads(x), 2, 3)), -1), repeat_heads(tanh(x))); },
       {{"attention", 1}, {"broadcast", 0}}},
      {"softmax over the queries",
       [](Value x) { return matmul(softmax(matmul(x, keys_of(x)), 2), x); },
       {{"attention", 0}}},
      {"swapped halves", [](Value x) { return concat({-slice(x, 3, 4, 4), slice(x, 3, 0, 4)}, 3); }, {{"concat", 0}}},
      {"swapped neighbours",
       [](Value x) { return reshape(stack({-slice(x, 3, 1, 4, 2), slice(x, 3, 0, 4, 2)}, 4), x.shape()); },
       {{"concat", 0}, {"gather", 1}}},
      {"neighbours in their own order",
       [](Value x) { return stack({-slice(x, 3, 0, 4, 2), slice(x, 3, 1, 4, 2)}, 4); },
       {{"concat", 1}}},
      {"a group norm", [](Value x) { return group_norm(x, 1, 2, {}, {}, 1e-5); }, {{"reduce", 4}}},
      {"a group norm by way of an instance norm",
       [](Value x) {
         const Value groups = reshape(x, {x.dim(0), 2, 16 * x.dim(2)});
         return reshape(layer_norm(groups, {2}, random_weights(x, {2, 1}, 1), random_weights(x, {2, 1}, 2), 1e-5),
                        x.shape());
       },
       {{"reduce", 4}}},
      {"a norm with a scale for each element of a group",
       [](Value x) {
         const Value groups = reshape(x, {x.dim(0), 2, 2, x.dim(2), 8});
         return reshape(layer_norm(groups, {2, 3, 4}, random_weights(x, {8}, 1), {}, 1e-5), x.shape());
       },
       {{"reduce", 2}}},
      {"zeros before a convolution",
       [](Value x) { return conv(padded(x, 0), random_weights(x, {3, 3, 2, 8}, 1), {}, {}); },
       {{"pad", 0}}},
      {"ones before a convolution",
       [](Value x) { return conv(padded(x, 1), random_weights(x, {3, 3, 2, 8}, 1), {}, {}); },
       {{"pad", 1}}},
      {"zeros before a maximum", [](Value x) { return pool(Fn::kMax, padded(x, 0), {2, 2}, {}); }, {{"pad", 1}}},
      {"a bias, a scale and a shift",
       [](Value x) {
         const Value biased = matmul(x, random_weights(x, {8, 8}, 1)) + random_weights(x, {8}, 2);
         return biased * random_weights(x, {8}, 3) + random_weights(x, {8}, 4);
       },
       {{"add", 1}, {"mul", 0}}},
      {"position embeddings",
       [](Value x) { return x + gather(random_weights(x, {16, 8}, 1), iota(x.module(), x.dim(2)), 0); },
       {{"gather", 0}}},
      {"a mask that hides nothing",
       [](Value x) {
         return where(less(iota_along(x.module(), x.dim(2), 0, 2), from_dim(x.module(), x.dim(2))), x, -x);
       },
       {{"select", 0}}},
      {"a lossless cast", [](Value x) { return cast(cast(x, DType::kF64), DType::kF32); }, {{"cast", 0}}},
      {"a lossy cast", [](Value x) { return cast(cast(x * 9.0, DType::kI32), DType::kF32); }, {{"cast", 2}}},
  };
  return all;
}

TEST_P(EveryBackend, RulesFireAndKeepTheResults) {
  for (const Case& c : cases()) {
    SCOPED_TRACE(c.name);
    const Model model = trace({f32("batch", 4, "length", 8)}, [&](const Values& x) { return Values{c.build(x[0])}; });
    const std::unique_ptr<Module> module = model();
    simplify(*module, OptimizationLevel::kAll);
    for (const auto& [operation, expected] : c.counts) {
      const auto count =
          std::ranges::count(module->main.nodes, operation, [](const Node* node) { return operation_name(*node); });
      EXPECT_EQ(count, expected) << operation << " in\n" << to_string(*module);
    }
    expect_matches_reference(
        model, GetParam(),
        {{random_tensor({2, 4, 5, 8}, 1)}, {random_tensor({0, 4, 3, 8}, 2)}, {random_tensor({1, 4, 1, 8}, 3)}});
  }
}

TEST(Attention, NamesTheNodesThatItStandsFor) {
  const Model model = trace({f32(2, 5, 8)}, [](const Values& in) {
    const auto named = [&](std::string name, auto build) {
      return with_origin(in[0].module(), {std::move(name)}, build);
    };
    const Value scores = named("scores", [&] { return matmul(in[0], swap_axes(in[0], 1, 2)); });
    const Value weights = named("weights", [&] { return softmax(scores, -1); });
    return Values{named("result", [&] { return matmul(weights, in[0]); })};
  });
  const Engine engine = compile(model(), {});
  std::vector<std::string> names;
  const StepInfo step = engine.steps().at(0);
  for (const StepInfo::Source& source : step.sources) names.push_back(source.name);
  EXPECT_THAT(names, testing::ElementsAre("scores", "weights", "result"));
}

TEST(SizeEqualities, AreStillChecked) {
  const Model model =
      trace({f32("a", 3), f32("b", 3)}, [](const Values& x) { return Values{concat({x[0], x[1]}, 1) * 2.0}; });
  const Engine engine = compile(model(), {});
  EXPECT_EQ(run(engine, {random_tensor({4, 3}, 1), random_tensor({4, 3}, 2)})[0].shape(), (Sizes{4, 6}));
  EXPECT_THAT(error_of([&] { run(engine, {random_tensor({4, 3}, 1), random_tensor({2, 3}, 2)}); }),
              testing::HasSubstr("expected 4, got 2"));
}

TEST(Partition, AHugeGraphKeepsItsResultsAcrossCuts) {
  const Model model = trace({f32("rows", 4)}, [](const Values& x) {
    Values layers = {x[0]};
    // Each reads its predecessor and one far behind, whichever side of a cut they lie on.
    for (size_t i = 0; i < 15'100; ++i) layers.push_back(maximum(layers[i], layers[i / 2]) + 1.0);
    return Values{layers.back(), layers[7'777]};
  });
  expect_matches_reference(model, {}, {{random_tensor({3, 4}, 1)}});
}

TEST(Fusion, ANormalizedProductTakesTwoSteps) {
  const Model model = trace({f32("rows", 16)}, [](const Values& x) {
    const Value sum = relu(matmul(x[0], random_weights(x[0], {16, 16}, 1)) + random_weights(x[0], {16}, 2)) + x[0];
    return Values{layer_norm(sum, {1}, random_weights(x[0], {16}, 3), {}, 1e-5)};
  });
  EXPECT_EQ(compile(model(), {}).steps().size(), 2);
}

}  // namespace
}  // namespace camshaft::test
