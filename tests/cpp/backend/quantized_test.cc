// Networks in quantize-dequantize form. Their scales are powers of two, so that every code is exact, ties included.
#include <limits>

#include "base/convert.h"
#include "compiler/compiler.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "ops/window.h"
#include "support/testing.h"

namespace camshaft::test {
namespace {

using namespace ops;
using enum DType;

/// Layers between tensors of codes.
struct Layers {
  Module& module;
  DType activations;
  DType weights;
  uint64_t seed = 0;

  Quantization steps(double scale, int zero) const {
    return {ops::scalar(module, kF32, scale), ops::scalar(module, activations, activations == kI8 ? zero - 128 : zero)};
  }
  Value codes(Value x, double scale, int zero) const { return quantize(x, steps(scale, zero), activations); }
  Value rounded(Value x, double scale, int zero) const {
    return dequantize(codes(x, scale, zero), steps(scale, zero), kF32);
  }

  /// Unsigned weights have a zero point for each filter.
  Value convolve(Value x, const Sizes& shape, const Window& window = {}) {
    const auto bytes = [&](const Sizes& sizes, DType dtype) {
      return constant(module, random_tensor(sizes, ++seed, highest_finite(dtype), dtype));
    };
    std::vector<double> scales(shape[0], 0x1p-9);
    for (size_t i = 0; i < scales.size(); i += 3) scales[i] /= 2;
    const Quantization quantization{constant(module, from_doubles(kF32, {shape[0]}, scales)),
                                    weights == kU8 ? bytes({shape[0]}, kU8) : Value()};
    const Value filters = dequantize(bytes(shape, weights), quantization, kF32);
    return conv(x, filters, cast(bytes({shape[0]}, kI8), kF32) * 0x1p-5, window, x.dim(3).value() / shape[3]);
  }
};

const Window kPadded{.before = {1, 1}, .after = {1, 1}};
const Window kHalving{.strides = {2, 2}, .before = {1, 1}, .after = {1, 1}};

Model network(DType activations, DType weights) {
  return trace({f32("n", 3, "h", "w")}, [=](const Values& in) -> Values {
    Layers layers{in[0].module(), activations, weights};
    const Value picture = layers.rounded(move_axis(in[0], 1, 3), 0x1p-6, 117);
    const Value stem = layers.rounded(relu(layers.convolve(picture, {24, 3, 3, 3}, kPadded)), 0x1p-5, 0);
    const Value skip = layers.rounded(pool(Fn::kMax, stem, {3, 3}, kHalving), 0x1p-4, 3);
    const Value wide = layers.rounded(clamp(layers.convolve(skip, {70, 1, 1, 24}), 0, 6), 0x1p-5, 9);
    const Value filtered = layers.rounded(layers.convolve(wide, {70, 3, 3, 1}, kPadded), 0x1p-4, 131);
    const Value leaked = layers.rounded(maximum(filtered, filtered * 0.25), 0x1p-4, 40);
    const Value narrow = layers.rounded(layers.convolve(leaked, {24, 1, 1, 70}), 0x1p-3, 128);
    const Value sum = layers.rounded(relu(narrow + skip), 0x1p-3, 1);
    const Window sparse{.strides = {1, 2}, .dilations = {1, 2}, .before = {2, 3}, .after = {2, 4}};
    return {layers.codes(layers.convolve(sum, {24, 5, 4, 1}, sparse), 0x1p-3, 100),
            layers.convolve(sum, {12, 3, 3, 4}, kHalving) + 1.0};
  });
}

TEST_P(EveryBackend, QuantizedNetworksGiveTheirExactCodes) {
  for (const DType activations : {kU8, kI8}) {
    for (const DType weights : {kI8, kU8}) {
      SCOPED_TRACE(format("{} by {}", to_string(activations), to_string(weights)));
      expect_matches_reference(network(activations, weights), GetParam(),
                               {{random_tensor({2, 3, 9, 7}, 1, 2)}, {random_tensor({1, 3, 1, 139}, 2, 2)}});
    }
  }
}

TEST_P(EveryBackend, ANanBesideIntegerSumsBecomesTheCodeZero) {
  for (const DType activations : {kU8, kI8}) {
    const Model model = trace({f32(1, 1, 2, 8), f32(1, 1, 2, 8)}, [=](const Values& in) -> Values {
      Layers layers{in[0].module(), activations, kI8};
      return {layers.codes(layers.convolve(layers.rounded(in[0], 0x1p-6, 128), {8, 1, 1, 8}) + in[1], 0x1p-4, 50)};
    });
    std::vector<double> residual(16, 0.25);
    residual[3] = std::numeric_limits<double>::quiet_NaN();
    residual[4] = std::numeric_limits<double>::infinity();
    residual[12] = -1e30;
    expect_matches_reference(model, GetParam(),
                             {{random_tensor({1, 1, 2, 8}, 1), from_doubles(kF32, {1, 1, 2, 8}, residual)}});
  }
}

TEST_P(EveryBackend, CodesWithSeveralReadersKeepTheirValues) {
  const Model model = trace({f32("n", 4, 4, 8)}, [](const Values& in) -> Values {
    Layers layers{in[0].module(), kU8, kI8};
    const Value sums = layers.convolve(layers.rounded(in[0], 0x1p-6, 128), {20, 1, 1, 8});
    const Value x =
        layers.rounded(layers.rounded(sums, 0x1p-5, 130) + iota(layers.module, 20, kF32) * 0.125, 0x1p-4, 120);
    const Value gate = layers.rounded(reduce_mean(x, {1, 2}, kKeepDims), 0x1p-4, 128);
    return {layers.codes(x * gate, 0x1p-2, 99), move_axis(x, 3, 1) + 1.0, pool(Fn::kAdd, x, {2, 2}, {})};
  });
  expect_matches_reference(model, GetParam(), {{random_tensor({3, 4, 4, 8}, 1)}});
}

TEST(QuantizedProducts, KeepANetworkInIntegers) {
  for (const DType activations : {kU8, kI8}) {
    std::vector<std::string> kernels;
    for (const StepInfo& step : compile(network(activations, kI8)(), {}).steps()) {
      if (step.name != "copy") kernels.push_back(step.name.substr(0, step.name.find(' ')));
    }
    EXPECT_THAT(kernels, testing::ElementsAre("div", "integer_conv", "max", "integer_matmul", "integer_grouped_conv",
                                              "integer_matmul", "integer_grouped_conv", "integer_grouped_conv"));
  }
}

}  // namespace
}  // namespace camshaft::test
