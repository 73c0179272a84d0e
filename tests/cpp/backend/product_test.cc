// Matrix products and convolutions, at sizes that end within a tile, a panel and a vector.
#include <cmath>
#include <limits>

#include "base/convert.h"
#include "compiler/compiler.h"
#include "ops/activation.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/window.h"
#include "support/testing.h"

namespace camshaft::test {
namespace {

using namespace ops;
using enum DType;
using InputSets = std::vector<std::vector<Tensor>>;

InputSets one_input_each(const std::vector<Sizes>& shapes, DType dtype = kF32) {
  InputSets sets;
  for (const Sizes& shape : shapes) sets.push_back({random_tensor(shape, sets.size(), 1, dtype)});
  return sets;
}

Value dense_layer(Value x, int64_t columns, uint64_t seed) {
  const int64_t depth = x.dim(-1).value();
  return matmul(x, random_weights(x, {depth, columns}, seed, 2 / std::sqrt(depth + 1))) +
         random_weights(x, {columns}, seed + 1);
}

struct Filter {
  int64_t outputs;
  Sizes taps = {3, 3};
  Window window = {.before = {1, 1}, .after = {1, 1}};
  int64_t groups = 1;
};

/// The filters lie channels-first, as ONNX has them.
Value convolve(Value x, const Filter& filter, uint64_t seed = 1) {
  const Sizes shape = {filter.outputs, x.dim(3).value() / filter.groups, filter.taps[0], filter.taps[1]};
  const Value weights = random_weights(x, shape, seed, 2 / std::sqrt(shape[1] * shape[2] * shape[3]));
  return conv(x, move_axis(weights, 1, 3), random_weights(x, {filter.outputs}, seed + 1), filter.window, filter.groups);
}

Window padded(int64_t padding, int64_t stride = 1, int64_t dilation = 1) {
  return {{stride, stride}, {dilation, dilation}, {padding, padding}, {padding, padding}};
}

/// What may follow a product: forms that kernels apply in registers, just after them, or through a fused loop.
Values with_each_epilogue(const std::function<Value(uint64_t seed)>& layer) {
  const Value other = layer(10);
  const Value gated = layer(20);
  const Value scale = random_weights(other, {other.dim(-1).value()}, 3);
  return {other,
          clamp(layer(30) + other, -0.25, 0.5),
          gated * sigmoid(gated),
          leaky_relu(layer(70), 0.1),
          elementwise(Fn::kGelu, {layer(40)}) + other,
          relu(layer(50)) * scale + tanh(other),
          move_axis(layer(60), -1, 0)};
}

TEST_P(EveryBackend, ProductWithConstantWeightsTakesAnyRows) {
  for (const auto& [depth, columns] : {std::pair{1, 1}, {7, 3}, {16, 17}, {33, 40}, {20, 150}, {801, 21}, {0, 5}}) {
    SCOPED_TRACE(format("{} x {}", depth, columns));
    const Model model = trace({f32("rows", depth)}, [columns = columns](const Values& in) -> Values {
      const Value by_rows = random_weights(in[0], {columns, in[0].dim(1).value()}, 5);
      return {dense_layer(in[0], columns, 1), matmul(in[0], swap_axes(by_rows, 0, 1))};
    });
    std::vector<Sizes> shapes;
    for (const int rows : {0, 1, 2, 3, 4, 5, 6, 7, 8, 13, 49, 257}) shapes.push_back({rows, depth});
    expect_matches_reference(model, GetParam(), one_input_each(shapes));
  }
}

TEST_P(EveryBackend, ProductAppliesEachEpilogue) {
  for (const auto& [depth, columns] : {std::pair{24, 83}, {790, 18}}) {
    const Model model = trace({f32("rows", depth)}, [columns = columns](const Values& in) {
      Values results = with_each_epilogue([&](uint64_t seed) { return dense_layer(in[0], columns, seed); });
      const Value sums = matmul(in[0], random_weights(in[0], {in[0].dim(1).value(), columns}, 7));
      results.push_back(relu(sums * reduce_sum(results[0], {0}, kDropDims) + results[0]));
      return results;
    });
    expect_matches_reference(model, GetParam(), one_input_each({{1, depth}, {11, depth}, {131, depth}}));
  }
}

TEST_P(EveryBackend, WideProductsTakeEveryDepthAndEpilogue) {
  for (const auto& [depth, columns] : {std::pair{64, 96}, {71, 103}, {100, 150}, {787, 97}}) {
    SCOPED_TRACE(format("{} x {}", depth, columns));
    const Model model = trace({f32("rows", depth)}, [columns = columns](const Values& in) {
      const auto layer = [&](uint64_t seed) { return dense_layer(in[0], columns, seed); };
      return in[0].dim(1) == 71 ? with_each_epilogue(layer) : Values{tanh(layer(1)), relu(layer(2))};
    });
    expect_matches_reference(model, GetParam(),
                             one_input_each({{12, depth}, {17, depth}, {depth > 99 ? 23 : 250, depth}}));
  }
}

/// Judges each row by its own size.
void expect_each_row_close(const Model& model, const Options& options, const Tensor& x) {
  const Tensor got = run(compile(model(), options), {x})[0];
  const Tensor expected = run_reference(model, {x})[0];
  const int64_t columns = expected.shape()[1];
  for (int64_t row = 0; row < expected.shape()[0]; ++row) {
    const auto row_of = [&](const Tensor& matrix) { return gather_strided(matrix, {columns}, {1}, row * columns); };
    EXPECT_TRUE(is_close(row_of(got), row_of(expected))) << "row " << row;
  }
}

TEST_P(EveryBackend, ProductKeepsRowsOfAnySizeAccurate) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Model model =
      trace({f32(13, 64)}, [](const Values& in) { return Values{matmul(in[0], random_weights(in[0], {64, 96}, 1))}; });
  for (const float factor : {0.0F, 1e-30F, 1e-7F, 1e7F, 1e30F, kInfinity, std::numeric_limits<float>::quiet_NaN()}) {
    SCOPED_TRACE(factor);
    const Tensor x = random_tensor({13, 64}, 2);
    for (float& value : x.values<float>().subspan(5 * 64, factor == kInfinity ? 1 : 64)) value *= factor;
    expect_each_row_close(model, GetParam(), x);
  }
}

TEST_P(EveryBackend, ProductKeepsUnevenWeightsAccurate) {
  const Tensor x = random_tensor({13, 64}, 1);
  for (int64_t row = 0; row < 13; ++row) x.values<float>()[row * 64 + 7] *= 1e6F;
  const Model silences_an_input = trace({f32(13, 64)}, [](const Values& in) {
    const Tensor weights = random_tensor({64, 128}, 2);
    for (float& weight : weights.values<float>().subspan(7 * 128, 128)) weight *= 1e-6F;
    return Values{matmul(in[0], constant(in[0].module(), weights))};
  });
  expect_each_row_close(silences_an_input, GetParam(), x);
}

TEST_P(EveryBackend, ProductIsExactOnWholeNumbersAndZeros) {
  const Model model = trace({f32(13, 256)}, [](const Values& in) -> Values {
    const Value bits = cast(greater(in[0], scalar_like(in[0], 0.0)), kF32);
    const Value counts = elementwise(Fn::kFloor, {random_weights(in[0], {256, 96}, 1, 5000)}) * 2.0 + 1.0;
    // Every fourth column has weights only where the inputs are zero.
    const Tensor blocks = random_tensor({256, 96}, 2);
    for (int64_t i = 0; i < 100 * 96; i += 4) blocks.values<float>()[i] = 0;
    const Value sums = matmul(pad(slice(in[0], 1, 0, 100), {0, 0}, {0, 156}), constant(in[0].module(), blocks));
    return {cast(matmul(bits, counts), kI32), equal(sums, scalar_like(sums, 0.0))};
  });
  expect_matches_reference(model, GetParam(), one_input_each({{13, 256}}));
}

/// Multiplies the last axis of constant weights by zero, by tiny factors and by huge ones.
Value with_uneven_columns(Value beside, const Sizes& shape, uint64_t seed) {
  constexpr std::array kFactors = {1.0F, 1e-6F, 0.0F, 3e4F, 0.1F};
  const Tensor weights = random_tensor(shape, seed);
  for (int64_t i = 0; i < weights.size(); ++i)
    weights.values<float>()[i] *= kFactors[i % shape.back() % kFactors.size()];
  return constant(beside.module(), weights);
}

TEST_P(EveryBackend, ProductKeepsColumnsOfAnySizeAccurate) {
  for (const int depth : {64, 1603}) {
    const Model model = trace({f32("rows", depth)}, [&](const Values& in) {
      const Value sums =
          matmul(in[0], with_uneven_columns(in[0], {depth, 100}, 1)) + with_uneven_columns(in[0], {100}, 2);
      return split_evenly(reshape(sums, {in[0].dim(0), 20, 5}), 2, 5);
    });
    expect_matches_reference(model, GetParam(), one_input_each({{1, depth}, {9, depth}, {13, depth}}));
  }
}

TEST_P(EveryBackend, DepthwiseBlockKeepsChannelsOfAnySizeAccurate) {
  const Model model = trace({f32(1, "h", 30, 32)}, [](const Values& in) {
    const Value wide = conv(in[0], move_axis(with_uneven_columns(in[0], {1, 1, 32, 160}, 1), 3, 0), {}, {});
    const Value filtered = conv(wide, random_weights(in[0], {160, 3, 3, 1}, 2), {}, padded(1), 160);
    return split_evenly(reshape(filtered, {in[0].dim(1) * 30, 32, 5}), 2, 5);
  });
  expect_matches_reference(model, GetParam(), one_input_each({{1, 1, 30, 32}, {1, 40, 30, 32}}));
}

TEST_P(EveryBackend, WideConvolutionJoinsItsTaps) {
  const Model model = trace({f32(1, "h", 9, 21)}, [](const Values& in) -> Values {
    return {convolve(in[0], {100, {3, 3}, padded(1, 2)}), convolve(in[0], {96, {7, 7}, padded(3, 2)})};
  });
  expect_matches_reference(model, GetParam(), one_input_each({{1, 7, 9, 21}}));
}

TEST_P(EveryBackend, ProductKeepsNanThroughAClamp) {
  const Model model =
      trace({f32(3, 8)}, [](const Values& in) { return Values{clamp(dense_layer(in[0], 40, 1), 0, 6)}; });
  const Tensor x = random_tensor({3, 8}, 1);
  x.values<float>()[9] = std::numeric_limits<float>::quiet_NaN();
  expect_matches_reference(model, GetParam(), {{x}});
}

TEST_P(EveryBackend, BatchedProductTakesBothOperandsAtRunTime) {
  const Model model =
      trace({f32("batch", 3, "m", "k"), f32("batch", 1, "k", "n"), f32("n", "k")}, [](const Values& in) -> Values {
        return {matmul(in[0], in[1]), relu(matmul(in[0], swap_axes(in[2], 0, 1))),
                matmul(in[2], swap_axes(in[0], 2, 3))};
      });
  InputSets sets;
  for (const auto& [batch, m, k, n] : {std::array<int64_t, 4>{1, 1, 1, 1},
                                       {2, 1, 37, 64},
                                       {2, 19, 16, 32},
                                       {1, 70, 45, 99},
                                       {1, 7, 800, 5},
                                       {2, 3, 0, 4},
                                       {0, 3, 2, 4},
                                       {1, 3, 2, 0}}) {
    sets.push_back({random_tensor({batch, 3, m, k}, 1), random_tensor({batch, 1, k, n}, 2), random_tensor({n, k}, 3)});
  }
  expect_matches_reference(model, GetParam(), sets);
}

TEST_P(EveryBackend, ProductsInFloat64) {
  const Model model = trace({{DType::kF64, {"n", "m", 37}}, {DType::kF64, {"n", 45, 37}}}, [](const Values& in) {
    return Values{relu(dense_layer(dense_layer(in[0] * 2.0, 70, 1), 3, 3)), matmul(in[0], swap_axes(in[1], 1, 2))};
  });
  std::vector<std::vector<Tensor>> sets;
  for (const auto& [n, m] : {std::pair{1, 1}, {3, 71}, {2, 0}})
    sets.push_back({random_tensor({n, m, 37}, 1, 1, DType::kF64), random_tensor({n, 45, 37}, 2, 1, DType::kF64)});
  expect_matches_reference(model, GetParam(), sets, 1e-13);
}

struct ConvCase {
  std::string_view name;
  int channels;
  Filter filter;
};

TEST_P(EveryBackend, ConvolutionTakesAnyImageSize) {
  const ConvCase cases[] = {
      {"stem", 3, {20, {7, 7}, padded(3, 2)}},
      {"grey stem", 1, {16, {3, 2}, {.strides = {2, 1}, .before = {0, 3}, .after = {4, 0}}}},
      {"patches", 3, {33, {4, 4}, padded(0, 4)}},
      {"strided", 35, {17, {3, 3}, padded(1, 2)}},
      {"dilated", 5, {9, {3, 2}, padded(4, 1, 3)}},
      {"pointwise and strided", 40, {70, {1, 1}, padded(0, 2)}},
      {"deep", 260, {5, {2, 2}, padded(1, 3)}},
      {"padding beyond the taps", 2, {4, {1, 3}, {.before = {2, 5}, .after = {0, 4}}}},
      {"Winograd", 19, {21}},
      {"Winograd without padding", 16, {16, {3, 3}, {}}},
      {"Winograd over a long depth", 70, {35}},
      {"Winograd, dilated", 17, {18, {3, 3}, padded(3, 1, 3)}},
      {"Winograd, dilated downwards", 16, {16, {3, 3}, {.dilations = {2, 1}, .before = {2, 1}, .after = {2, 1}}}},
      {"narrow groups", 32, {32, {3, 3}, padded(1), 8}},
      {"narrow groups, strided", 24, {24, {3, 3}, padded(1, 2), 3}},
      {"narrow groups with more outputs", 32, {64, {3, 3}, padded(1), 8}},
      {"groups of 16", 32, {32, {3, 3}, padded(1), 2}},
      {"groups of 16, strided", 48, {48, {3, 3}, padded(1, 2), 3}},
      {"groups of 16, dilated", 32, {32, {2, 2}, padded(1, 1, 2), 2}},
      {"odd groups", 15, {9, {3, 3}, padded(1, 2), 3}},
      {"wide groups", 36, {40, {3, 3}, padded(1), 2}},
      {"depth multiplier", 10, {20, {3, 3}, padded(1), 10}},
      {"depthwise with few channels", 3, {3, {3, 3}, padded(1), 3}},
      {"depthwise 3x3", 37, {37, {3, 3}, padded(1), 37}},
      {"depthwise 3x3 strided", 16, {16, {3, 3}, {.strides = {2, 2}, .before = {0, 0}, .after = {1, 1}}, 16}},
      {"depthwise 5x5", 20, {20, {5, 5}, padded(2), 20}},
      {"depthwise 5x5 strided", 20, {20, {5, 5}, padded(2, 2), 20}},
      {"depthwise 7x7", 17, {17, {7, 7}, padded(3), 17}},
      {"depthwise dilated", 18, {18, {2, 4}, padded(5, 3, 2), 18}},
  };
  for (const ConvCase& c : cases) {
    SCOPED_TRACE(c.name);
    const Model model = trace({f32("n", "h", "w", c.channels)},
                              [&](const Values& in) { return Values{relu(convolve(in[0], c.filter))}; });
    expect_matches_reference(
        model, GetParam(),
        one_input_each({{1, 4, 4, c.channels}, {3, 9, 7, c.channels}, {1, 23, 30, c.channels}, {0, 5, 5, c.channels}}));
  }
}

TEST_P(EveryBackend, ConvolutionWithFewOutputs) {
  const ConvCase cases[] = {
      {"one", 20, {1}},
      {"two, dilated and strided", 9, {2, {4, 3}, padded(3, 2, 3)}},
      {"three", 70, {3, {5, 5}, padded(2)}},
      {"seven", 8, {7, {3, 9}, padded(4)}},
      {"a long filter", 1, {1, {1, 70}, {.strides = {1, 2}, .before = {0, 80}, .after = {0, 35}}}},
      {"groups", 4, {4, {33, 1}, {.before = {16, 0}, .after = {16, 0}}, 4}},
  };
  for (const ConvCase& c : cases) {
    SCOPED_TRACE(c.name);
    const Model model = trace({f32("n", "h", "w", c.channels)}, [&](const Values& in) {
      return Values{move_axis(relu(convolve(in[0], c.filter)), 3, 1), convolve(in[0], c.filter, 3)};
    });
    expect_matches_reference(
        model, GetParam(),
        one_input_each(
            {{2, 4, 5, c.channels}, {1, 21, 14, c.channels}, {1, 4, 290, c.channels}, {0, 5, 5, c.channels}}));
  }
}

TEST_P(EveryBackend, ConvolutionOfSmallFixedImagesTakesAnyBatch) {
  for (const auto& [side, channels, groups] : {std::array{7, 38, 1}, {14, 38, 2}, {11, 134, 1}}) {
    const Model model = trace({f32("n", side, side, channels)}, [groups = groups](const Values& in) {
      return Values{convolve(in[0], {.outputs = 42, .groups = groups})};
    });
    expect_matches_reference(model, GetParam(), one_input_each({{1, side, side, channels}, {7, side, side, channels}}));
  }
}

TEST_P(EveryBackend, FirstConvolutionReadsPlanesOfChannels) {
  for (const Filter& filter : {Filter{32, {3, 3}, padded(1, 2)}, {13, {5, 5}, padded(2)}, {64, {7, 7}, padded(3, 2)}}) {
    const Model model = trace({f32("n", 3, "h", "w")},
                              [&](const Values& in) { return Values{relu(convolve(move_axis(in[0], 1, 3), filter))}; });
    expect_matches_reference(model, GetParam(), one_input_each({{1, 3, 1, 1}, {3, 3, 9, 7}, {1, 3, 23, 61}}));
  }
  const Model model = trace({f32("n", "h", 31, 3)}, [](const Values& in) {
    return with_each_epilogue([&](uint64_t seed) { return convolve(in[0], {32}, seed); });
  });
  expect_matches_reference(model, GetParam(), one_input_each({{2, 5, 31, 3}}));
}

TEST_P(EveryBackend, FirstConvolutionFeedsADepthwiseOne) {
  for (const int64_t stride : {1, 2}) {
    const Model model = trace({f32("n", 3, "h", "w")}, [&](const Values& in) {
      const Value first = relu(convolve(move_axis(in[0], 1, 3), {24, {3, 3}, padded(1, 2)}));
      const Value mixed = relu(convolve(first, {24, {3, 3}, padded(1, stride), 24}, 3));
      return Values{stride == 1 ? dense_layer(mixed, 16, 5) : reduce_mean(mixed, {1, 2}, kDropDims)};
    });
    expect_matches_reference(model, GetParam(),
                             one_input_each({{1, 3, 1, 1}, {3, 3, 9, 7}, {1, 3, 77, 131}, {0, 3, 4, 4}}));
  }
}

TEST_P(EveryBackend, ConvolutionTakesTapsThatLieMostlyOutside) {
  const ConvCase cases[] = {
      {"some taps inside", 35, {70, {3, 3}, padded(12, 1, 12)}},
      {"only the middle inside", 520, {9, {3, 3}, padded(24, 1, 24)}},
      {"strided and grouped", 64, {34, {2, 3}, padded(14, 2, 11), 2}},
  };
  for (const ConvCase& c : cases) {
    SCOPED_TRACE(c.name);
    const Model model = trace({f32("n", 17, 19, c.channels)},
                              [&](const Values& in) { return Values{relu(convolve(in[0], c.filter))}; });
    expect_matches_reference(model, GetParam(), one_input_each({{2, 17, 19, c.channels}}));
  }
}

TEST(CpuConvolution, KeepsExtremeValuesWithinTheirWindowsAndGroups) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const ConvCase cases[] = {
      {"Winograd", 19, {37}},
      {"Winograd, dilated", 16, {16, {3, 3}, padded(2, 1, 2)}},
      {"Winograd in groups", 36, {40, {3, 3}, padded(1), 2}},
      {"merged groups", 15, {9, {3, 3}, padded(1, 2), 3}},
      {"merged groups, Winograd", 32, {16, {3, 3}, padded(1), 4}},
      {"depth multiplier", 10, {20, {3, 3}, padded(1), 10}},
      {"depthwise with few channels", 3, {3, {3, 3}, padded(1), 3}},
      {"groups within a vector", 32, {32, {3, 3}, padded(1), 8}},
      {"stem", 3, {20, {3, 3}, padded(1, 2)}},
  };
  for (const ConvCase& c : cases) {
    for (const int side : {11, 26}) {
      SCOPED_TRACE(format("{}, {} pixels wide", c.name, side));
      const Model model = trace({f32(1, side, side, c.channels)}, [&](const Values& in) {
        return Values{clamp(convolve(in[0], c.filter), -2, 2), tanh(convolve(in[0], c.filter, 3))};
      });
      InputSets sets;
      for (const float extreme : {std::nanf(""), kInfinity, -kInfinity, 3e38F, -1e25F}) {
        const Tensor x = random_tensor({1, side, side, c.channels}, 1);
        x.values<float>()[(4 * side + 5) * c.channels + 1] = x.values<float>().back() = extreme;
        sets.push_back({x});
      }
      expect_matches_reference(model, {}, sets);
    }
  }
}

TEST(CpuConvolution, MultipliesPaddingByInfiniteWeights) {
  for (const int groups : {1, 16}) {
    const Model model = trace({f32(1, 9, 9, 16)}, [&](const Values& in) {
      const Tensor weights = random_tensor({16, 3, 3, 16 / groups}, 1);
      weights.values<float>()[0] = std::numeric_limits<float>::infinity();
      return Values{conv(in[0], constant(in[0].module(), weights), {}, padded(1), groups)};
    });
    expect_matches_reference(model, {}, one_input_each({{1, 9, 9, 16}}));
  }
}

TEST_P(EveryBackend, ConvolutionAppliesEachEpilogue) {
  for (const Filter& filter :
       {Filter{18}, {18, {3, 3}, padded(2, 1, 2)}, {18, {2, 2}}, {.outputs = 18, .groups = 18}}) {
    const Model model = trace({f32("n", 7, "w", 18)}, [&](const Values& in) {
      return with_each_epilogue([&](uint64_t seed) { return convolve(in[0], filter, seed); });
    });
    expect_matches_reference(model, GetParam(), one_input_each({{2, 7, 5, 18}, {1, 7, 117, 18}}));
  }
}

TEST_P(EveryBackend, ConvolutionTakesRunTimeFiltersAndPartOfTheChannels) {
  const Model model = trace({f32("n", 6, 9, 20), f32(10, 3, 2, 6)}, [](const Values& in) -> Values {
    const Value part = slice(in[0], 3, 2, 16);
    return {conv(slice(in[0], 3, 5, 12), in[1], {}, padded(1), 2), conv(slice(in[0], 3, 1, 6), in[1], {}, padded(2, 2)),
            convolve(part, {16}), convolve(part, {.outputs = 16, .groups = 16})};
  });
  expect_matches_reference(model, GetParam(), {{random_tensor({2, 6, 9, 20}, 1), random_tensor({10, 3, 2, 6}, 2)}});
}

Value inverted_residual(Value x, int64_t wide, int64_t taps, const Window& window) {
  const Value expanded = clamp(dense_layer(x, wide, 1), 0, 6);
  const Value mixed = convolve(expanded, {wide, {taps, taps}, window, wide}, 3);
  const Value active = mixed * sigmoid(mixed);
  const Value gate = sigmoid(dense_layer(reduce_mean(active, {1, 2}, kKeepDims), wide, 5));
  return dense_layer(active * gate, 12, 7);
}

TEST_P(EveryBackend, DepthwiseBlockTakesAnyImageSize) {
  const Model model = trace({f32("n", "h", "w", 40)}, [](const Values& in) -> Values {
    const auto mix = [](Value x, const Window& window, int64_t group_size) {
      const int64_t channels = x.dim(3).value();
      return relu(convolve(x, {channels, {3, 3}, window, channels / group_size}));
    };
    return {dense_layer(mix(relu(dense_layer(in[0], 150, 1)), padded(1), 1), 40, 3) + in[0],
            dense_layer(mix(dense_layer(in[0], 96, 11), padded(1, 2), 1), 85, 13),
            tanh(dense_layer(mix(dense_layer(in[0], 32, 5), padded(3, 2, 2), 4), 70, 7)),
            dense_layer(mix(in[0], padded(1), 1), 9, 9), reduce_mean(mix(in[0], padded(1, 2), 2), {1, 2}, kDropDims)};
  });
  const InputSets inputs = one_input_each({{1, 1, 1, 40}, {3, 5, 6, 40}, {1, 29, 19, 40}, {0, 3, 3, 40}});
  for (const int threads : {1, 2, 3}) {
    Options options = GetParam();
    options.threads = threads;
    expect_matches_reference(model, options, inputs);
  }
}

TEST_P(EveryBackend, ProductReadsScaledAndClampedRows) {
  const Model model = trace({f32("n", "pixels", 50), f32("n", 1, 37)}, [](const Values& in) -> Values {
    const Value part = slice(in[0], 2, 3, 37);
    const Value normalized = relu(part * random_weights(part, {37}, 1) + random_weights(part, {37}, 2));
    return {dense_layer(normalized, 170, 3), dense_layer(slice(in[0], 2, 1, 37) * in[1], 5, 5),
            dense_layer(slice(in[0], 2, 0, 37) + in[1], 5, 7)};
  });
  expect_matches_reference(model, GetParam(),
                           {{random_tensor({1, 1, 50}, 1), random_tensor({1, 1, 37}, 2)},
                            {random_tensor({5, 61, 50}, 3), random_tensor({5, 1, 37}, 4)}});
}

TEST_P(EveryBackend, InvertedResidualTakesAnyImageSize) {
  const Model model = trace({f32("n", "h", "w", 8)}, [](const Values& in) -> Values {
    return {inverted_residual(in[0], 72, 3, padded(1)), inverted_residual(in[0], 32, 5, padded(2, 2)),
            inverted_residual(in[0], 100, 2, padded(4, 4, 2))};
  });
  expect_matches_reference(model, GetParam(),
                           one_input_each({{1, 1, 1, 8}, {3, 7, 7, 8}, {1, 45, 31, 8}, {1, 6, 120, 8}}));
}

Values mixed_products(const Values& in) {
  const Value rows = reshape(in[0], {in[0].dim(0), 42, 64});
  return {dense_layer(in[0], 37, 1),
          matmul(rows, swap_axes(rows, 1, 2)),
          convolve(in[0], {20, {3, 3}, padded(1, 2)}),
          convolve(in[0], {.outputs = 34, .groups = 2}),
          dense_layer(convolve(dense_layer(in[0], 48, 3), {.outputs = 48, .groups = 48}), 21, 5),
          dense_layer(relu(in[0]), 19, 7)};
}

TEST_P(EveryBackend, ProductsTakeNarrowFloats) {
  for (const DType dtype : {kF16, kBF16}) {
    const Model model = trace({{dtype, {"n", 14, 3, 64}}}, mixed_products);
    expect_matches_reference(model, GetParam(), one_input_each({{2, 14, 3, 64}}, dtype));
  }
}

TEST_P(EveryBackend, Bf16PrecisionRoundsOperandsButNotSums) {
  Options options = GetParam();
  options.precision = Precision::kBf16;
  expect_matches_reference(trace({f32("n", 14, 3, 64)}, mixed_products), options, one_input_each({{2, 14, 3, 64}}),
                           tolerance_for(kBF16));
}

}  // namespace
}  // namespace camshaft::test
