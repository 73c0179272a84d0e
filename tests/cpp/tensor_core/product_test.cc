#include <cmath>

#include "ops/attention.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/window.h"
#include "tensor_core/harness.h"

namespace camshaft::test {
namespace {

using namespace ops;

std::vector<Shapes> with_rows(const Sizes& counts, int64_t columns) {
  std::vector<Shapes> runs;
  for (const int64_t rows : counts) runs.push_back({{1, rows, columns}});
  return runs;
}

Value filtered(Value image, int64_t filters, const Sizes& kernel, const Window& window) {
  const int64_t channels = image.dim(3).value();
  const double magnitude = std::sqrt(3.0 / (channels * kernel[0] * kernel[1]));
  return conv(image, random_weights(image, {filters, kernel[0], kernel[1], channels}, 5, magnitude),
              random_weights(image, {filters}, 6), window);
}

Value normalized(Value x, uint64_t seed) {
  const Sizes shape = {x.dim(-1).value()};
  return layer_norm(x, {-1}, random_weights(x, shape, seed, 0.5) + 1.0, random_weights(x, shape, seed + 1), 1e-5);
}

Model dense_layer(int terms, int columns, DType dtype = DType::kF32) {
  return trace({{dtype, {"batch", "rows", terms}}},
               [=](const Values& x) { return Values{relu(linear(x[0], columns, 1))}; });
}

TEST_F(TensorCores, ProductsServeAnyNumberOfRows) {
  check(dense_layer(128, 288), with_rows({0, 1, 3, 8, 9, 64, 129, 700, 3000, 9001}, 128));
}

TEST_F(TensorCores, LongSumsAreSplitOverACluster) {
  check(dense_layer(2500, 96), with_rows({1, 5, 49, 130, 520}, 2500));
}

TEST_F(TensorCores, ProductsTakeOddSizes) {
  check(dense_layer(77, 21), with_rows({1, 7, 67}, 77));
  check(dense_layer(1, 1), with_rows({2, 65}, 1));
}

TEST_F(TensorCores, WideProductsOfOneRowTakeSeveralTilesPerBlock) {
  check(dense_layer(72, 40'003), with_rows({1, 6}, 72));
}

TEST_F(TensorCores, ProductsTakeEachOperandType) {
  check(dense_layer(96, 40, DType::kF16), with_rows({2, 100}, 96));
  const Model model = trace({f32(2, 11, 11, 3)}, [](const Values& x) {
    const Value features = filtered(filtered(filtered(x[0], 10, {3, 3}, {}), 42, {3, 3}, {}), 50, {3, 3}, {});
    return Values{features, linear(reduce_sum(linear(features, 70, 1), {1, 2}, kDropDims), 10, 2)};
  });
  for (const Precision other : {Precision::kBf16, Precision::kTf32}) {
    precision = other;
    check(model, {{{2, 11, 11, 3}}});
  }
}

TEST_F(TensorCores, SiblingProductsShareAKernel) {
  const Model model = trace({f32("batch", "rows", 192)}, [](const Values& x) {
    return Values{linear(x[0], 200, 1), relu(linear(x[0], 64, 2)), sigmoid(linear(x[0], 36, 3))};
  });
  EXPECT_EQ(check(model, with_rows({1, 4, 128, 6000}, 192)), 1);
}

TEST_F(TensorCores, ANormAndAGatedLayerAreOneKernel) {
  const Model model = trace({f32("batch", 1, 576)}, [](const Values& x) {
    const Value h = rms_norm(x[0], {-1}, random_weights(x[0], {576}, 9) + 1.0, 1e-5);
    const Value gate = linear(h, 136, 1);
    return Values{gate * sigmoid(gate) * linear(h, 136, 2)};
  });
  EXPECT_EQ(check(model, {{{1, 1, 576}}, {{4, 1, 576}}, {{5, 1, 576}}, {{70, 1, 576}}}), 1);
}

TEST_F(TensorCores, RotationsJoinTheirProducts) {
  for (const bool interleaved : {false, true}) {
    const Model model = trace({f32("batch", "rows", 128), f32("batch", 1, "rows", 24)}, [=](const Values& x) {
      const auto turned = [&](int64_t heads, uint64_t seed) {
        const Value split = reshape(linear(x[0], heads * 48, seed), {x[0].dim(0), x[0].dim(1), heads, 48});
        return rotary(swap_axes(split, 1, 2), x[1], reverse(x[1], -1), interleaved);
      };
      return Values{turned(4, 1), turned(2, 2), linear(x[0], 96, 3)};
    });
    EXPECT_EQ(
        check(model, {{{1, 1, 128}, {1, 1, 1, 24}}, {{2, 3, 128}, {2, 1, 3, 24}}, {{2, 40, 128}, {2, 1, 40, 24}}}), 1);
  }
}

TEST_F(TensorCores, NormsAfterResidualsFoldIntoProducts) {
  const Model model = trace({f32("batch", "rows", 160)}, [](const Values& x) {
    const Value first = normalized(linear(x[0], 160, 1) + 2.0, 10);
    const Value second = normalized(linear(relu(linear(first, 1024, 2)), 160, 3) + first, 20);
    return Values{linear(second, 72, 4), linear(second, 40, 5)};
  });
  EXPECT_EQ(check(model, with_rows({1, 37, 128, 700}, 160)), 4);
}

TEST_F(TensorCores, NormsBesideResidualsFoldIntoProducts) {
  const Model model = trace({f32("batch", "rows", 64)}, [](const Values& x) {
    const Value stream = linear(x[0], 128, 1);
    // Some layers number their rows in another order.
    const Value swapped = linear(relu(linear(swap_axes(normalized(stream, 10), 0, 1), 96, 2)), 128, 3);
    return Values{linear(normalized(stream + swap_axes(swapped, 0, 1), 20), 32, 4)};
  });
  EXPECT_EQ(check(model, {{{1, 2, 64}}, {{3, 197, 64}}, {{90, 100, 64}}}), 4);
}

/// Each row is scaled and shifted by its own pair of these.
Value with_extreme_rows(Value x, Value choices) {
  const auto pick = [&](std::initializer_list<float> values) {
    const Value index = cast(abs(choices) * (static_cast<double>(values.size()) - 0.01), DType::kI64);
    return gather(constant(x.module(), Tensor::of<float>(values)), index, 0);
  };
  return x * pick({1, 1e6, 1, 1e-4, 1e12, 1e4, 0, 1}) + pick({0, 0, 3000, 0, -1e14, 6e4, 0, 5});
}

TEST_F(TensorCores, FoldedNormsTakeRowsOfAnyMagnitudeAndMean) {
  struct Case {
    Precision precision;
    int rows;
    int width;
  };
  const Case cases[] = {{Precision::kFp16, 70, 1280},
                        {Precision::kFp16, 20'000, 96},
                        {Precision::kBf16, 70, 96},
                        {Precision::kTf32, 70, 96}};
  for (const Case& c : cases) {
    const Model model = trace({f32(c.rows, 64), f32(c.rows, 1)}, [&](const Values& x) {
      const Value first = normalized(with_extreme_rows(linear(x[0], c.width, 1), x[1]), 10);
      const Value stream = with_extreme_rows(linear(relu(linear(first, 72, 2)), c.width, 3) + first, x[1]);
      const Value second = normalized(stream, 20);
      return Values{linear(second, c.width, 4) + second, stream};
    });
    precision = c.precision;
    // One kernel picks the scales and shifts, and the rest are products.
    EXPECT_EQ(check(model, {{{c.rows, 64}, {c.rows, 1}}}), 5);
  }
}

TEST_F(TensorCores, FoldedNormsTakeOneHugeColumn) {
  const Model model = trace({f32("batch", "rows", 64)}, [](const Values& x) {
    const Value columns = iota(x[0].module(), 128, DType::kF32);
    const Value stream =
        linear(x[0], 128, 1) * 3e4 + cast(equal(columns, scalar_like(columns, 70.0)), DType::kF32) * 5e5;
    return Values{linear(normalized(stream, 10), 48, 2)};
  });
  EXPECT_EQ(check(model, with_rows({9, 9000}, 64)), 2);
}

TEST_F(TensorCores, NormsWithTinyScalesKeepTheirAccuracy) {
  const Model model = trace({f32("batch", "rows", 64)}, [](const Values& x) {
    const Value stream = linear(x[0], 128, 1);
    const Value small = layer_norm(stream, {-1}, (random_weights(stream, {128}, 2, 0.5) + 1.0) * 5e-4, {}, 1e-5);
    return Values{matmul(small, random_weights(small, {128, 48}, 3, 2e-3))};
  });
  check(model, with_rows({70}, 64));
}

TEST_F(TensorCores, InfinitiesStayInTheirGroup) {
  const Model model = trace({f32("batch", 7, 9, 48)}, [](const Values& x) {
    const Value zero = scalar_like(x[0], 0.0);
    const Value spoilt = where(less(abs(x[0]), scalar_like(x[0], 0.004)), x[0] / zero, x[0]);
    const Window window = {.before = {1, 1}, .after = {1, 1}};
    return Values{conv(spoilt, random_weights(spoilt, {72, 3, 3, 4}, 1, 0.2), {}, window, 12)};
  });
  check(model, {{{1, 7, 9, 48}}, {{3, 7, 9, 48}}});
}

TEST_F(TensorCores, NormsFoldBesideDepthwiseConvolutions) {
  const Model model = trace({f32("batch", 6, 6, 32)}, [](const Values& x) {
    const Value wide = linear(normalized(linear(x[0], 64, 1), 10), 128, 2);
    const Value mixed =
        conv(wide, random_weights(wide, {128, 3, 3, 1}, 3, 0.5), {}, {.before = {1, 1}, .after = {1, 1}}, 128);
    return Values{linear(normalized(linear(relu(mixed), 64, 4), 20), 32, 5)};
  });
  check(model, {{{1, 6, 6, 32}}, {{5, 6, 6, 32}}});
}

TEST_F(TensorCores, OperandsBeyondFloat16StayFinite) {
  const Model model = trace({f32("batch", "rows", 64)}, [](const Values& x) {
    const Value huge = (abs(x[0]) + 1.0) * 1e6;
    return Values{
        sigmoid(matmul(huge, abs(random_weights(huge, {64, 32}, 1)) * (iota(huge.module(), 32, DType::kF32) - 16.0)))};
  });
  check(model, with_rows({1, 70}, 64));
}

TEST_F(TensorCores, ValuesInsideADepthwiseBlockStayFinite) {
  const Model model = trace({f32(1, 8, 8, 16)}, [](const Values& x) {
    const Value huge = (abs(filtered(relu(x[0]), 32, {1, 1}, {})) + 1.0) * 1e6;
    const Value mixed = conv(huge, abs(random_weights(huge, {32, 3, 3, 1}, 1)) + 1.0, {}, {}, 32);
    const Value signs = iota(huge.module(), 24, DType::kF32) - 12.0;
    return Values{sigmoid(matmul(mixed, abs(random_weights(mixed, {32, 24}, 2)) * signs))};
  });
  EXPECT_EQ(check(model, {{{1, 8, 8, 16}}}), 2);
}

TEST_F(TensorCores, ConvolutionsMatchTheReference) {
  struct Case {
    const char* name;
    int channels;
    int filters;
    Sizes kernel;
    Window window;
  };
  const Case cases[] = {
      {"padded", 64, 64, {3, 3}, {.before = {1, 1}, .after = {1, 1}}},
      {"strided pointwise", 136, 40, {1, 1}, {.strides = {2, 2}}},
      {"uneven in every way",
       44,
       21,
       {2, 3},
       {.strides = {3, 2}, .dilations = {2, 1}, .before = {0, 2}, .after = {3, 1}}},
      {"same padding", 24, 32, {3, 3}, {.strides = {2, 2}, .padding = Window::Padding::kSameUpper}},
      {"few channels", 12, 48, {3, 3}, {.before = {1, 1}, .after = {1, 1}}},
      {"wide strides", 32, 16, {2, 2}, {.strides = {9, 9}}},
  };
  for (const Case& c : cases) {
    SCOPED_TRACE(c.name);
    const Model model = trace({f32("batch", "height", "width", c.channels)}, [&](const Values& x) {
      return Values{relu(filtered(x[0], c.filters, c.kernel, c.window))};
    });
    check(model, {{{1, 7, 7, c.channels}}, {{3, 20, 13, c.channels}}, {{1, 3, 3, c.channels}}});
  }
}

TEST_F(TensorCores, ProductsOfTwoVariablesTakeEitherLayout) {
  const Model model = trace({f32("batch", 3, "rows", 72), f32("batch", 1, "keys", 72)}, [](const Values& x) {
    const Value keys = x[1] * 0.5;
    const Value scores = tanh(matmul(x[0], swap_axes(keys, 2, 3)));
    return Values{scores, matmul(scores, keys) + 1.0};
  });
  check(model, {{{6, 3, 128, 72}, {6, 1, 256, 72}}, {{1, 3, 67, 72}, {1, 1, 301, 72}}, {{1, 3, 1, 72}, {1, 1, 0, 72}}});
}

TEST_F(TensorCores, ConvolutionsTakeWideGroupsAndVariableFilters) {
  const Model model = trace({f32("batch", 5, "width", 132), f32(24, 1, 2, 72)}, [](const Values& x) {
    const Window window = {.before = {0, 6}, .after = {0, 6}};
    const Value grouped = conv(relu(x[0]), random_weights(x[0], {72, 1, 13, 44}, 1, 0.1), {}, window, 3);
    return Values{grouped, conv(grouped, x[1], {}, {.strides = {2, 2}})};
  });
  check(model, {{{1, 5, 9, 132}, {24, 1, 2, 72}}, {{9, 5, 71, 132}, {24, 1, 2, 72}}});
}

TEST_F(TensorCores, AFirstConvolutionReadsChannelsFirstInput) {
  const std::pair<int64_t, Window> layers[] = {{7, {.strides = {2, 2}, .before = {3, 3}, .after = {3, 3}}},
                                               {16, {.strides = {16, 16}}}};
  for (const auto& layer : layers) {
    const Model model = trace({f32("batch", 3, 48, 64)}, [&](const Values& x) {
      return Values{filtered(move_axis(x[0], 1, 3), 40, {layer.first, layer.first}, layer.second)};
    });
    EXPECT_EQ(check(model, {{{1, 3, 48, 64}}, {{37, 3, 48, 64}}}), 1);
  }
}

TEST_F(TensorCores, ProductsCompileForAmpere) {
  architecture = "sm_80";
  const Model model = trace({f32(2, 9, 9, 20)}, [](const Values& x) {
    const Value features = linear(filtered(x[0], 72, {3, 3}, {}), 50, 1);
    return Values{linear(reduce_mean(features, {1, 2}, kDropDims), 10, 2)};
  });
  check(model, {{{2, 9, 9, 20}}});
}

}  // namespace
}  // namespace camshaft::test
