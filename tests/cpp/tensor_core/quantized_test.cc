#include <cmath>

#include "base/convert.h"
#include "base/memory.h"
#include "compiler/compiler.h"
#include "cuda/gpu.h"
#include "ops/attention.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/quantization.h"
#include "tensor_core/harness.h"

namespace camshaft::test {
namespace {

using namespace ops;
using enum DType;

/// Too many kernels to compile where they cannot run.
class QuantizedSweep : public TensorCores {
 protected:
  void SetUp() override {
    if (!has_gpu()) GTEST_SKIP() << "needs CAMSHAFT_TEST_CUDA";
  }
};

std::vector<Shapes> matrices(const Sizes& row_counts, int64_t terms) {
  std::vector<Shapes> runs;
  for (const int64_t rows : row_counts) runs.push_back({{rows, terms}});
  return runs;
}

Value codes(Value x, DType dtype, const Sizes& shape, uint64_t seed) {
  return constant(x.module(), random_tensor(shape, seed, highest_finite(dtype), dtype));
}

Value positive(Value x, const Sizes& shape, uint64_t seed, double typical) {
  return (constant(x.module(), random_tensor(shape, seed, 0.5)) + 1.0) * typical;
}

/// As MatMulNBits has it.
Value packed_linear(Value x, int64_t columns, int64_t bits, int64_t block_size, uint64_t seed, Value zeros = {}) {
  const int64_t terms = x.dim(-1).value();
  const int64_t blocks = divide_up(terms, block_size);
  return block_matmul({.x = x,
                       .weights = codes(x, kU8, {columns, blocks, block_size * bits / 8}, seed),
                       .scales = positive(x, {columns, blocks}, seed + 1, 4 / std::sqrt(terms) / (1 << bits)),
                       .zero_points = zeros,
                       .bits = bits,
                       .block_size = block_size}) +
         random_weights(x, {columns}, seed + 2);
}

/// As DequantizeLinear has it. A block size of 0 gives a scale to each column.
Value dequantized_linear(Value x, int64_t columns, DType code, int64_t block_size, double magnitude = 1) {
  const int64_t terms = x.dim(-1).value();
  const Sizes shape = block_size > 0 ? Sizes{divide_up(terms, block_size), columns} : Sizes{columns};
  const Quantization quantization = {cast(positive(x, shape, 2, magnitude / highest_finite(code)), x.dtype()),
                                     is_unsigned_integer(code) ? codes(x, code, shape, 3) : Value(),
                                     block_size > 0 ? 0 : 1, block_size};
  return matmul(x, dequantize(codes(x, code, {terms, columns}, 1), quantization, x.dtype()));
}

Value real(Value codes, double scale, double zero = 0) {
  Module& module = codes.module();
  return dequantize(codes, {full(module, kF32, {}, scale), full(module, codes.dtype(), {}, zero)}, kF32);
}

Model decoder_layer() {
  return trace({f32("rows", 192), f32(1, 1, "rows", 16)}, [](const Values& x) {
    const Value h = rms_norm(x[0], {-1}, random_weights(x[0], {192}, 9) + 1.0, 1e-5);
    const Value heads = swap_axes(reshape(packed_linear(h, 96, 4, 32, 10), {1, x[0].dim(0), 3, 32}), 1, 2);
    const Value gate = packed_linear(h, 136, 4, 32, 20);
    return Values{rotary(heads, x[1], reverse(x[1], -1), false),
                  gate * sigmoid(gate) * packed_linear(h, 136, 4, 32, 30)};
  });
}

/// One kernel of each kind.
Model mixed_layers() {
  return trace({f32(2, 80), f32(40, 80), {kU8, {1, 5, 5, 16}}, {kF8E4M3, {40, 80}}}, [](const Values& x) {
    const Value filters = codes(x[0], kI8, {24, 3, 3, 16}, 1);
    return Values{packed_linear(x[0], 40, 4, 32, 1), packed_linear(x[1], 40, 8, 16, 1),
                  integer_conv(x[2], filters, scalar_like(x[2], 7.0), {}, {.before = {1, 1}, .after = {1, 1}}, 1),
                  dequantized_linear(real(x[3], 0.5), 40, kF8E4M3, 0)};
  });
}

TEST_F(TensorCores, QuantizedWeightsStaySmallOnHopperAndAmpere) {
  const Shapes shapes = {{2, 80}, {40, 80}, {1, 5, 5, 16}, {40, 80}};
  check(mixed_layers(), {shapes}, "float8_matmul");
  architecture = "sm_80";
  precision = Precision::kFp32;
  check(mixed_layers(), {shapes}, "minifloat_block_matmul");
}

TEST_F(QuantizedSweep, BlockWeightsServeEachPrecision) {
  const Model model =
      trace({f32("rows", 203)}, [](const Values& x) { return Values{packed_linear(x[0], 77, 4, 32, 1)}; });
  for (const Precision each : {Precision::kFp16, Precision::kBf16, Precision::kTf32, Precision::kFp32}) {
    precision = each;
    check(model, matrices({0, 1, 3, 8, 9, 131, 2500}, 203), "block_matmul");
  }
}

TEST_F(QuantizedSweep, BlocksHaveAnyWidthSizeAndZeroPoints) {
  const Model model = trace({f32("rows", 300)}, [](const Values& x) {
    const Value whole = cast(codes(x[0], kU4, {33, 19}, 4), kF32);
    return Values{packed_linear(x[0], 33, 4, 16, 1, whole),
                  packed_linear(x[0], 33, 4, 16, 2, whole * 0.77),
                  packed_linear(x[0], 50, 8, 128, 3),
                  packed_linear(x[0], 9, 8, 64, 4, cast(codes(x[0], kU8, {9, 5}, 4), kF32)),
                  packed_linear(x[0], 40, 2, 48, 5),
                  packed_linear(x[0], 1, 2, 256, 6, cast(codes(x[0], kU2, {1, 2}, 4), kF32))};
  });
  for (const Precision each : {Precision::kFp16, Precision::kFp32}) {
    precision = each;
    check(model, matrices({1, 5, 70}, 300), "block_matmul");
  }
}

TEST_F(QuantizedSweep, LongAndWideProductsTakeBlocks) {
  for (const auto& [terms, columns] : {std::pair(8300, 70), std::pair(96, 40'003), std::pair(2048, 1100)}) {
    const Model model = trace({f32("rows", terms)}, [columns = columns](const Values& x) {
      return Values{packed_linear(x[0], columns, 4, 32, 1)};
    });
    check(model, matrices({1, 2, 17}, terms), "block_matmul");
  }
}

TEST_F(QuantizedSweep, NormsGatesAndRotationsJoinBlockProducts) {
  for (const Precision each : {Precision::kFp16, Precision::kFp32}) {
    precision = each;
    EXPECT_EQ(
        check(decoder_layer(), {{{1, 192}, {1, 1, 1, 16}}, {{3, 192}, {1, 1, 3, 16}}, {{40, 192}, {1, 1, 40, 16}}}), 1);
  }
}

TEST_F(QuantizedSweep, DequantizedWeightsStayPacked) {
  for (const DType code : {kI4, kU4, kI8, kU8, kF4E2M1, kF8E4M3}) {
    SCOPED_TRACE(to_string(code));
    const Model model = trace({{kF16, {"rows", 333}}}, [=](const Values& x) {
      return Values{dequantized_linear(x[0], 75, code, code == kI8 ? 0 : 16)};
    });
    check(model, matrices({2, 67}, 333), "block_matmul");
  }
}

TEST_F(QuantizedSweep, ScalesBeyondFloat16KeepTheirDigits) {
  const Model model = trace({f32(2, 333)}, [](const Values& x) {
    return Values{dequantized_linear(x[0], 75, kI8, 0, 2e-4), dequantized_linear(x[0], 75, kF4E2M1, 32, 100)};
  });
  check(model, matrices({2}, 333), "block_matmul");
}

TEST_F(QuantizedSweep, IntegerProductsAreExact) {
  for (const DType left : {kU8, kI8}) {
    for (const DType right : {kU8, kI8}) {
      const int terms = left == right ? 77 : 4100;
      const Model model = trace({{left, {"rows", terms}}}, [=](const Values& x) {
        return Values{integer_matmul(x[0], codes(x[0], right, {terms, 45}, 1), scalar_like(x[0], 3.0),
                                     codes(x[0], right, {45}, 2))};
      });
      check(model, matrices({0, 1, 8, 9, 300}, terms), "integer_matmul");
    }
  }
}

TEST_F(QuantizedSweep, RowsAndWeightsMayHaveAnyLayout) {
  const Model model = trace({{kU8, {"batch", "rows", 48}}}, [](const Values& x) {
    const Value weights = reshape(swap_axes(codes(x[0], kI8, {8, 6, 50}, 1), 0, 1), {48, 50});
    return Values{integer_matmul(swap_axes(x[0], 0, 1), weights, {}, {})};
  });
  check(model, {{{2, 3, 48}}, {{50, 400, 48}}}, "integer_matmul");
}

TEST_F(QuantizedSweep, IntegerConvolutionsAreExact) {
  struct Case {
    const char* name;
    int channels;
    Sizes kernel;
    Window window;
    /// Absent for one that is an input.
    std::optional<double> zero;
  };
  const Window padded = {.before = {1, 1}, .after = {1, 1}};
  const Case cases[] = {
      {"padded with zeros", 144, {3, 3}, padded, 0},
      {"padded with a zero point", 64, {3, 3}, padded, 131},
      {"a zero point that varies",
       21,
       {2, 3},
       {.strides = {3, 2}, .dilations = {2, 1}, .before = {0, 2}, .after = {3, 1}}},
      {"a first layer", 3, {7, 7}, {.strides = {2, 2}, .before = {3, 3}, .after = {3, 3}}, 114},
      {"pointwise", 40, {1, 1}, {}, 9},
      {"patches", 3, {3, 3}, {.strides = {3, 3}}, 9},
  };
  for (const Case& c : cases) {
    SCOPED_TRACE(c.name);
    const Model model = trace({{kU8, {"batch", "height", "width", c.channels}}, {kU8, {}}}, [&](const Values& x) {
      const Value filters = codes(x[0], kI8, {37, c.kernel[0], c.kernel[1], c.channels}, 1);
      return Values{integer_conv(x[0], filters, c.zero ? scalar_like(x[0], *c.zero) : x[1], {}, c.window, 1)};
    });
    check(model, {{{1, 3, 3, c.channels}, {}}, {{3, 20, 13, c.channels}, {}}}, "integer_conv");
  }
}

TEST_F(QuantizedSweep, QuantizedLayersAreOneKernelEach) {
  const Model model = trace({{kI8, {"rows", 96}}}, [](const Values& x) {
    const Value hidden = dequantized_linear(real(x[0], 1.0 / 64, 5), 160, kI8, 0);
    const Value rounded = quantize(relu(hidden), {scalar_like(hidden, 0.125)}, kU8);
    return Values{dequantized_linear(real(rounded, 0.125), 40, kI8, 0)};
  });
  EXPECT_EQ(check(model, matrices({1, 77}, 96), "integer_matmul"), 2);
}

TEST_F(QuantizedSweep, QuantizingTreatsEveryValueAsTheReferenceDoes) {
  const Model model = trace({f32("count")}, [](const Values& x) {
    const Value scale = scalar_like(x[0], 0.3);
    return Values{quantize(x[0], {scale}, kI8),
                  quantize(x[0], {scale, cast(scalar_like(x[0], 7.0), kU8)}, kU8),
                  quantize(x[0], {scale}, kF8E4M3),
                  cast(x[0], kF8E4M3),
                  cast(x[0], kI32),
                  x[0] / scale};
  });
  std::vector<float> values = {0, -0.0F, INFINITY, -INFINITY, NAN, 3e38F, -1e20F, 464, 464.1F, -470};
  for (int i = -4000; i < 4000; ++i) values.push_back(0.15F * static_cast<float>(i));
  const std::vector<Tensor> expected = run_reference(model, {Tensor::of(values)});
  const std::vector<Tensor> got = run(compile(model(), gpu_options()), {Tensor::of(values)});
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_THAT(to_doubles(got[i]), testing::Pointwise(testing::NanSensitiveDoubleEq(), to_doubles(expected[i]))) << i;
  }
}

TEST_F(QuantizedSweep, Float8ProductsKeepLongSumsAccurate) {
  for (const int terms : {77, 9000}) {
    const Model model = trace({f32("rows", terms)}, [=](const Values& x) {
      const Value rounded = quantize(abs(x[0]), {scalar_like(x[0], 1.0 / 256)}, kF8E4M3);
      const Value weights = constant(x[0].module(), convert(random_tensor({terms, 45}, 1, 255, kU8), kF8E4M3));
      return Values{matmul(real(rounded, 1.0 / 256), real(weights, 0.01))};
    });
    check(model, matrices({1, 8, 130}, terms), "float8_matmul");
  }
}

}  // namespace
}  // namespace camshaft::test
