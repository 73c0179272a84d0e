// Pooling, attention, recurrent layers and quantized products.
#include <limits>

#include "base/convert.h"
#include "compiler/compiler.h"
#include "ops/attention.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "ops/recurrent.h"
#include "ops/window.h"
#include "support/testing.h"

namespace camshaft::test {
namespace {

using namespace ops;
using enum DType;

Value random_constant(Value beside, const Sizes& shape, uint64_t seed, double magnitude, DType dtype) {
  return constant(beside.module(), random_tensor(shape, seed, magnitude, dtype));
}

TEST_P(EveryBackend, PoolingSkipsCellsOutsideTheInput) {
  const Model model = trace({f32("n", "h", "w", "c")}, [](const Values& in) -> Values {
    const Window padded{.strides = {2, 2}, .before = {1, 1}, .after = {1, 1}};
    const Window dilated{.dilations = {2, 3}, .before = {2, 4}, .after = {0, 4}, .rounding = Window::Rounding::kUp};
    return {pool(Fn::kMax, in[0], {3, 3}, padded), move_axis(average_pool(in[0], {3, 3}, padded, false), 3, 1),
            relu(pool(Fn::kAdd, in[0], {2, 2}, dilated))};
  });
  Tensor with_nan = random_tensor({1, 5, 4, 3}, 1);
  static_cast<float*>(with_nan.data())[17] = std::numeric_limits<float>::quiet_NaN();
  expect_matches_reference(model, GetParam(),
                           {{with_nan},
                            {random_tensor({2, 13, 11, 85}, 2)},
                            {random_tensor({1, 2, 301, 40}, 4)},
                            {random_tensor({0, 4, 4, 8}, 3)}});
}

struct AttentionCase {
  std::string_view name;
  int depth;
  /// Adds to the operands, given a float [B, 1, Sq, Sk] to make masks from.
  std::function<void(Attention&, Value noise)> adjust;
};

TEST_P(EveryBackend, AttentionMatchesItsDecomposition) {
  using Causal = Attention::Causal;
  const auto above = [](Value x, double bound) { return greater(x, scalar_like(x, bound)); };
  const auto first_query = [](Value noise) { return slice(noise, 2, 0, 1); };
  const auto lengths = [](Value noise) {
    const Value batch = iota(noise.module(), noise.dim(0), kI32);
    return minimum(batch * 70.0, scalar_like(batch, noise.dim(3)));
  };
  const AttentionCase cases[] = {
      {"plain", 32, [](Attention&, Value) {}},
      {"odd head size", 7, [](Attention& a, Value) { a.causal = Causal::kUpperLeft; }},
      {"causal", 16, [](Attention& a, Value) { a.causal = Causal::kLowerRight; }},
      {"key mask", 16, [&](Attention& a, Value noise) { a.mask = above(first_query(noise), 0.0); }},
      {"key bias", 16, [&](Attention& a, Value noise) { a.bias = first_query(noise); }},
      {"query mask", 16,
       [&](Attention& a, Value noise) {
         a.mask = above(reduce_sum(noise, {3}, kKeepDims), 0.0);
         a.fill = -3;
       }},
      {"bias with its heads last", 16,
       [&](Attention& a, Value noise) {
         a.bias = move_axis(move_axis(noise, 1, 3) * random_weights(noise, {4}, 4), 3, 1);
       }},
      {"mask and bias", 16,
       [&](Attention& a, Value noise) {
         a.mask = above(noise, 0.9);
         a.bias = cast(noise, kF16);
         a.fill = std::numeric_limits<float>::lowest();
       }},
      {"hidden rows", 16,
       [&](Attention& a, Value noise) {
         a.mask = above(noise, 0.97);
         a.zeroes_nan_rows = true;
       }},
      {"key lengths", 16,
       [&](Attention& a, Value noise) {
         a.key_lengths = lengths(noise);
         a.causal = Causal::kLowerRight;
       }},
  };
  for (const AttentionCase& c : cases) {
    SCOPED_TRACE(c.name);
    const Model model = trace({f32("b", "q", 4, c.depth), f32("b", "k", 4, c.depth), f32("b", 1, "q", "k")},
                              [&](const Values& in) -> Values {
                                const Values key_and_value = split_evenly(swap_axes(in[1], 1, 2), 1, 2);
                                Attention operands{swap_axes(in[0], 1, 2), key_and_value[0], key_and_value[1]};
                                operands.scale = 0.7;
                                c.adjust(operands, in[2]);
                                return {swap_axes(attention(operands), 1, 2)};
                              });
    std::vector<std::vector<Tensor>> sets;
    for (const auto [b, q, k] :
         {std::array{1, 1, 1}, {2, 1, 259}, {2, 3, 18}, {1, 21, 9}, {2, 70, 150}, {1, 2, 0}, {1, 9, 0}}) {
      sets.push_back({random_tensor({b, q, 4, c.depth}, 1, 2), random_tensor({b, k, 4, c.depth}, 2, 2),
                      random_tensor({b, 1, q, k}, 3)});
    }
    expect_matches_reference(model, GetParam(), sets);
  }
}

TEST_P(EveryBackend, AttentionTakesAConstantBiasInAnyLayout) {
  const Model model = trace({f32("b", 3, 21, 8)}, [](const Values& in) -> Values {
    Attention operands{in[0], in[0], in[0]};
    operands.bias = move_axis(random_weights(in[0], {21, 21, 3}, 1), 2, 0);
    return {attention(operands)};
  });
  expect_matches_reference(model, GetParam(), {{random_tensor({2, 3, 21, 8}, 2)}, {random_tensor({0, 3, 21, 8}, 3)}});
}

TEST_P(EveryBackend, AttentionSharesOneLongHeadAmongThreads) {
  const Model model = trace({f32(1, 1, "q", 4), f32(1, 1, "k", 4), f32(1, 1, "k", 70)}, [](const Values& in) -> Values {
    return {attention({.query = in[0], .key = in[1], .value = in[2], .causal = Attention::Causal::kLowerRight})};
  });
  expect_matches_reference(
      model, GetParam(),
      {{random_tensor({1, 1, 131, 4}, 1), random_tensor({1, 1, 803, 4}, 2), random_tensor({1, 1, 803, 70}, 3)}});
}

TEST_P(EveryBackend, AttentionStaysCloseUnderBf16Precision) {
  const Model model = trace({f32(2, "n", 6, 18)}, [](const Values& in) -> Values {
    const Values parts = split(swap_axes(in[0], 1, 2), 1, {2, 2, 2});
    Attention causal{parts[0], slice(parts[1], 1, 0, 1), slice(parts[2], 1, 0, 1)};
    causal.causal = Attention::Causal::kUpperLeft;
    return {attention({parts[0], parts[1], parts[2]}), attention(causal)};
  });
  Options options = GetParam();
  options.precision = Precision::kBf16;
  expect_matches_reference(model, options, {{random_tensor({2, 163, 6, 18}, 1)}, {random_tensor({2, 192, 6, 18}, 2)}},
                           tolerance_for(kBF16));
}

TEST_P(EveryBackend, RecurrentLayersMatchTheirDecomposition) {
  struct Case {
    RecurrentOptions options;
    int directions;
    int units;
    bool has_lengths;
  };
  const Case cases[] = {
      {{.cell = Cell::kLstm}, 1, 130, false},
      {{.cell = Cell::kLstm}, 2, 5, true},
      {{.cell = Cell::kGru, .runs_backward = true}, 1, 140, true},
      {{.cell = Cell::kGru, .resets_after_product = true}, 2, 33, false},
      {{.cell = Cell::kRnn}, 2, 16, true},
      {{.cell = Cell::kRnn, .activations = {{GateActivation::Kind::kRelu}}}, 1, 20, false},
  };
  for (const Case& c : cases) {
    SCOPED_TRACE(c.units);
    const int rows = gate_count(c.options.cell) * c.units;
    const Model model = trace({f32("t", "b", 3), f32(c.directions, "b", c.units)}, [&](const Values& in) {
      const Value x = in[0];
      const Value items = iota(x.module(), x.dim(1), kI32);
      const RecurrentResults results =
          recurrent_layer({.x = x,
                           .input_weights = random_weights(x, {c.directions, rows, 3}, 1),
                           .recurrent_weights = random_weights(x, {c.directions, rows, c.units}, 2, 0.2),
                           .recurrent_bias = random_weights(x, {c.directions, rows}, 3),
                           .hidden = in[1],
                           .cell = c.options.cell == Cell::kLstm ? -in[1] : Value(),
                           .lengths = c.has_lengths ? minimum(items + 2.0, scalar_like(items, x.dim(0))) : Value(),
                           .options = c.options});
      return results.cell ? Values{results.outputs, results.hidden, results.cell}
                          : Values{results.outputs, results.hidden};
    });
    std::vector<std::vector<Tensor>> sets;
    for (const auto [t, b] : {std::array{5, 1}, {4, 3}, {3, 13}, {0, 2}}) {
      sets.push_back({random_tensor({t, b, 3}, 4), random_tensor({c.directions, b, c.units}, 5)});
    }
    expect_matches_reference(model, GetParam(), sets);
  }
}

TEST_P(EveryBackend, BlockWeightsMatchTheirExpansion) {
  for (const auto [bits, block_size, depth] : {std::array{4, 32, 288}, {4, 16, 40}, {8, 64, 128}, {2, 32, 70}}) {
    SCOPED_TRACE(depth);
    const int64_t blocks = (depth + block_size - 1) / block_size;
    const Model model =
        trace({f32("b", "m", depth)}, [bits = bits, block_size = block_size, blocks](const Values& in) -> Values {
          BlockMatMul operands{in[0],
                               random_constant(in[0], {150, blocks, block_size * bits / 8}, 1, 255, kU8),
                               random_weights(in[0], {150, blocks}, 2),
                               {},
                               bits,
                               block_size};
          const Value symmetric = block_matmul(operands);
          operands.scales = random_weights(in[0], {150, blocks}, 8);
          const Value gated = sigmoid(symmetric) * block_matmul(operands);
          operands.x = swap_axes(in[0], 0, 1);
          operands.zero_points = random_weights(in[0], {150, blocks}, 3, 3);
          return {symmetric, gated, relu(block_matmul(operands))};
        });
    expect_matches_reference(model, GetParam(),
                             {{random_tensor({1, 1, depth}, 4)},
                              {random_tensor({1, 3, depth}, 5)},
                              {random_tensor({2, 19, depth}, 6)},
                              {random_tensor({0, 1, depth}, 7)}});
  }
}

TEST_P(EveryBackend, CompositesTakeFloat16) {
  const Model model = trace({{kF16, {1, 2, "n", 32}}}, [](const Values& in) -> Values {
    const Value scales = random_constant(in[0], {20, 1}, 2, 0.1, kF32);
    return {attention({in[0], in[0], in[0]}),
            block_matmul({in[0], random_constant(in[0], {20, 1, 16}, 1, 255, kU8), scales})};
  });
  expect_matches_reference(model, GetParam(),
                           {{random_tensor({1, 2, 1, 32}, 3, 1, kF16)}, {random_tensor({1, 2, 19, 32}, 4, 1, kF16)}});
}

TEST_P(EveryBackend, IntegerProductsAreExact) {
  for (const DType left : {kU8, kI8}) {
    for (const DType right : {kU8, kI8}) {
      SCOPED_TRACE(format("{} by {}", to_string(left), to_string(right)));
      const auto random_bytes = [](const Sizes& shape, uint64_t seed, DType dtype) {
        return random_tensor(shape, seed, highest_finite(dtype), dtype);
      };
      const Model model = trace({{left, {"m", 71}}, {right, {71, 5}}}, [&](const Values& in) -> Values {
        const auto bytes = [&](const Sizes& shape, uint64_t seed, DType dtype) {
          return constant(in[0].module(), random_bytes(shape, seed, dtype));
        };
        const Value scaled =
            cast(integer_matmul(in[0], bytes({71, 90}, 1, right), bytes({}, 2, left), bytes({90}, 3, right)), kF32) *
            0.5;
        return {scaled, integer_matmul(in[0], swap_axes(bytes({130, 71}, 4, right), 0, 1), {}, {}),
                integer_matmul(in[0], in[1], {}, {})};
      });
      std::vector<std::vector<Tensor>> sets;
      for (const int rows : {1, 11, 150})
        sets.push_back({random_bytes({rows, 71}, 5, left), random_bytes({71, 5}, 6, right)});
      expect_matches_reference(model, GetParam(), sets);
    }
  }
}

TEST_P(EveryBackend, IntegerConvolutionsPadWithTheZeroPoint) {
  const Model model = trace({{kI8, {"n", "h", "w", 5}}}, [](const Values& in) -> Values {
    const Value weights = random_constant(in[0], {70, 3, 2, 5}, 1, 127, kI8);
    const Value zero = scalar_like(in[0], -9.0);
    return {integer_conv(in[0], weights, zero, {}, {.strides = {2, 1}, .before = {1, 1}, .after = {1, 0}}, 1),
            integer_conv(in[0], weights, {}, {}, {.dilations = {2, 3}, .before = {6, 1}, .after = {0, 5}}, 1)};
  });
  expect_matches_reference(model, GetParam(),
                           {{random_tensor({1, 1, 1, 5}, 2, 127, kI8)}, {random_tensor({2, 9, 11, 5}, 3, 127, kI8)}});
}

TEST_P(EveryBackend, QuantizingAndBackRoundsAndSaturates) {
  const Model model = trace({f32("n")}, [](const Values& in) -> Values {
    const Quantization steps{scalar_like(in[0], 0.5)};
    return {dequantize(quantize(in[0], steps, kI8), steps, kF32), 1.0 / cast(saturating_cast(in[0], kI8), kF32)};
  });
  const std::vector<double> values = {
      0, -0.25, 0.75, 1.25, -1.75, 63.6, -200, 1e30, std::numeric_limits<double>::quiet_NaN()};
  expect_matches_reference(model, GetParam(), {{from_doubles(kF32, {std::ssize(values)}, values)}});
}

TEST_P(EveryBackend, ProductsOfDequantizedOperandsKeepTheirValues) {
  const Model model = trace({{kU8, {1, "h", 6, 48}}, f32("m", 80)}, [](const Values& in) -> Values {
    const auto weights = [&](DType dtype, const Sizes& shape, const Sizes& scales, int axis, int block_size = 0) {
      const auto codes = [&](const Sizes& sizes, int seed) {
        return random_constant(in[0], sizes, seed, highest_finite(dtype), dtype);
      };
      const Value zero = is_unsigned_integer(dtype) ? codes(scales, 2) : Value();
      return dequantize(codes(shape, 1), {random_weights(in[1], scales, 3), zero, axis, block_size}, kF32);
    };
    const Value x = dequantize(in[0], {scalar_like(in[1], 0.02), scalar_like(in[0], 7.0)}, kF32);
    return {conv(x, move_axis(weights(kI8, {20, 48, 3, 3}, {20}, 0), 1, 3), {}, {.before = {1, 1}, .after = {1, 1}}),
            conv(x, move_axis(weights(kU8, {60, 48, 1, 1}, {60}, 0), 1, 3), {}, {}),
            // Scales along the summed axis cannot be moved past the product.
            matmul(x, weights(kI8, {48, 60}, {48}, 0)), matmul(in[1], weights(kI8, {80, 40}, {40}, 1)),
            matmul(in[1], weights(kI4, {80, 40}, {3, 40}, 0, 32)),
            matmul(in[1], swap_axes(weights(kU4, {40, 80}, {40, 5}, 1, 16), 0, 1)),
            matmul(in[1], weights(kI4, {80, 64}, {80, 2}, 1, 32))};
  });
  expect_matches_reference(model, GetParam(), {{random_tensor({1, 5, 6, 48}, 4, 255, kU8), random_tensor({2, 80}, 5)}});
}

TEST(QuantizedProducts, RunOnTheQuantizedOperands) {
  const Model model = trace({{kU8, {1, 9, 9, 3}}}, [](const Values& in) -> Values {
    const auto weights = [&](const Sizes& shape, int axis) {
      const Value scales = random_constant(in[0], {shape[axis]}, 1, 1, kF32);
      return dequantize(random_constant(in[0], shape, 2, 127, kI8), {.scale = scales, .axis = axis}, kF32);
    };
    const Value x = dequantize(in[0], {ops::scalar(in[0].module(), kF32, 0.1), scalar_like(in[0], 7.0)}, kF32);
    return {matmul(conv(x, weights({64, 7, 7, 3}, 0), {}, {}), weights({64, 40}, 1))};
  });
  std::vector<std::string> names;
  for (const StepInfo& step : compile(model(), {}).steps()) names.push_back(step.name);
  std::erase(names, "copy");
  EXPECT_THAT(names, testing::ElementsAre(testing::StartsWith("integer_conv"), testing::StartsWith("block_matmul")));
}

}  // namespace
}  // namespace camshaft::test
