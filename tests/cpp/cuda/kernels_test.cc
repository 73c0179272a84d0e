// Graphs that reach each kind of generated kernel. They compile anywhere, and run where there is a GPU.
#include <cmath>

#include "compiler/compiler.h"
#include "gpu.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/recurrent.h"
#include "ops/window.h"

namespace camshaft::test {
namespace {

using namespace ops;

struct Case {
  std::string name;
  std::vector<Input> inputs;
  std::function<Values(const Values&)> build;
  /// For each run, the size of every named axis.
  std::vector<std::map<std::string, int64_t>> runs = {{}};
  Precision precision = Precision::kFp32;
  /// How many kernels the engine must have, if that is the point.
  size_t kernels = 0;

  std::vector<Tensor> make_inputs(const std::map<std::string, int64_t>& sizes) const {
    std::vector<Tensor> tensors;
    for (const Input& input : inputs) {
      Sizes shape;
      for (const auto& axis : input.axes) {
        shape.push_back(axis.index() == 0 ? std::get<int>(axis) : sizes.at(std::get<const char*>(axis)));
      }
      tensors.push_back(random_tensor(shape, tensors.size() + 1, is_float(input.dtype) ? 1 : 7, input.dtype));
    }
    return tensors;
  }
};

void PrintTo(const Case& c, std::ostream* out) { *out << c.name; }

Value convolve(Value x, int64_t filters, int64_t side, int64_t stride = 1, int64_t groups = 1, int64_t dilation = 1) {
  const int64_t channels = x.dim(-1).value() / groups;
  const Dim margin = side / 2 * dilation;
  const Window window = {{stride, stride}, {dilation, dilation}, {margin, margin}, {margin, margin}};
  const Value weights =
      random_weights(x, {filters, side, side, channels}, filters + side, 2 / std::sqrt(side * side * channels));
  return conv(x, weights, random_weights(x, {filters}, filters, 0.5), window, groups);
}

Value swish(Value x) { return x * sigmoid(x); }

Value excite(Value x, int64_t squeezed) {
  return x * sigmoid(convolve(swish(convolve(reduce_mean(x, {1, 2}, kKeepDims), squeezed, 1)), x.dim(-1).value(), 1));
}

Value inverted_residual(Value x, int64_t hidden, int64_t side, int64_t stride, int64_t squeezed = 0) {
  const Value y = swish(convolve(swish(convolve(x, hidden, 1)), hidden, side, stride, hidden));
  const Value z = convolve(squeezed > 0 ? excite(y, squeezed) : y, x.dim(-1).value(), 1);
  return stride == 1 ? x + z : z;
}

Values two_inception_blocks(const Values& inputs) {
  Value x = relu(inputs[0]);
  for (int block = 0; block < 2; ++block) {
    const Value pooled = pool(Fn::kMax, x, {3, 3}, {.before = {1, 1}, .after = {1, 1}});
    x = relu(concat({convolve(x, 16, 1), convolve(relu(convolve(x, 24, 1)), 32, 3),
                     convolve(relu(convolve(x, 8, 1)), 8, 5), convolve(pooled, 40, 1)},
                    3));
  }
  return {convolve(convolve(x, 24, 1), 48, 3, 2) + convolve(x, 48, 1, 2)};
}

Values recur(Value x, const RecurrentOptions& options, int64_t directions, int64_t units) {
  const int64_t rows = gate_count(options.cell) * units;
  const RecurrentResults results =
      recurrent_layer({.x = x,
                       .input_weights = random_weights(x, {directions, rows, 4}, 1),
                       .recurrent_weights = random_weights(x, {directions, rows, units}, 2, 0.1),
                       .options = options});
  return {results.outputs, results.hidden};
}

Value from_planes(Value x) { return move_axis(x, 1, -1); }

std::vector<Case> loop_cases() {
  return {
      {"Broadcasts",
       {f32("a", "b"), f32("b")},
       [](const Values& x) { return Values{elementwise(Fn::kGelu, {x[0] * x[1] + 2.0}), tanh(x[1])}; },
       {{{"a", 3}, {"b", 17}}, {{"a", 0}, {"b", 4}}, {{"a", 300}, {"b", 64}}}},
      {"Transposes",
       {f32("a", 45, "b")},
       [](const Values& x) { return Values{swap_axes(x[0], 1, 2), cast(reverse(x[0], 2), DType::kF16)}; },
       {{{"a", 2}, {"b", 70}}, {{"a", 1}, {"b", 1}}}},
      {"NarrowTypes",
       {f32(37), {DType::kI4, {37}}},
       [](const Values& x) {
         return Values{cast(x[0], DType::kF8E4M3), cast(x[0] * 300.0, DType::kU8), x[1] * x[1],
                       less(x[0], cast(x[1], DType::kF32)), cast(cast(x[0], DType::kF64), DType::kBF16)};
       }},
      {"GathersAndPads",
       {f32(9, 24), {DType::kI64, {"a"}}},
       [](const Values& x) { return Values{gather(x[0], x[1], 0), gather(x[0], x[1], 1), pad(x[0], {1, 2}, {3, 0})}; },
       {{{"a", 5}}, {{"a", 130}}}},
      {"NormInRegisters",
       {f32("a", 776)},
       [](const Values& x) { return Values{layer_norm(x[0], {1}, random_weights(x[0], {776}, 1), {}, 1e-5)}; },
       {{{"a", 1}}, {{"a", 133}}}},
      {"RowsStoredAcross",
       {f32("a", 96, "b")},
       [](const Values& x) {
         const Value rows = reshape(x[0], {x[0].dim(0), 3, x[0].dim(2) * 32});
         const Value normalized = reshape(layer_norm(rows, {2}, {}, {}, 1e-5), x[0].shape());
         return Values{swap_axes(relu(normalized), 1, 2), swap_axes(softmax(x[0], 2), 1, 2)};
       },
       {{{"a", 2}, {"b", 400}}, {{"a", 1}, {"b", 3}}, {{"a", 1}, {"b", 0}}}},
      {"SoftmaxOfAnyLength",
       {f32("a", "b")},
       [](const Values& x) { return Values{softmax(x[0] * 1e30, 1)}; },
       {{{"a", 5}, {"b", 3}}, {{"a", 70}, {"b", 1031}}, {{"a", 2}, {"b", 0}}, {{"a", 3}, {"b", 50'001}}}},
      {"ColumnReductions",
       {f32("a", "b", 40)},
       [](const Values& x) { return Values{softmax(x[0], 1), arg_reduce(Fn::kMax, x[0], 1, kDropDims)}; },
       {{{"a", 3}, {"b", 50}}, {{"a", 1}, {"b", 1}}}},
      {"RowsSharedByBlocks", {f32(3, 200'003)}, [](const Values& x) { return Values{softmax(x[0], 1)}; }},
      {"ColumnsSharedByBlocks",
       {f32(20'001, 12)},
       [](const Values& x) { return Values{reduce_max(x[0], {0}, kDropDims)}; }},
      {"Scans",
       {{DType::kI32, {"a", "b", 3}}},
       [](const Values& x) { return Values{cumulative(Fn::kAdd, x[0], 1), cumulative(Fn::kMul, x[0], 2)}; },
       {{{"a", 2}, {"b", 2500}}, {{"a", 3}, {"b", 1}}}},
      {"Sorts",
       {{DType::kF16, {2, "a"}}},
       [](const Values& x) {
         return Values{top_k(x[0], 3, 1, true).indices, top_k(x[0], x[0].dim(1), 1, false).indices};
       },
       {{{"a", 3}}, {{"a", 2049}}, {{"a", 70'000}}}},
      {"Scatters",
       {f32(8, 5), {DType::kI64, {"a", 5}}, f32("a", 5), {DType::kI32, {6, 5}}, f32(6, 5)},
       [](const Values& x) {
         return Values{scatter_along(x[0], x[1], x[2], 0, Fn::kAdd), scatter_along(x[0], x[3], x[4], 0)};
       },
       {{{"a", 3}}, {{"a", 2100}}}},
  };
}

std::vector<Case> product_cases() {
  const auto dense = [](const Values& x) { return Values{relu(matmul(x[0], random_weights(x[0], {1030, 131}, 1)))}; };
  const auto convolutions = [](const Values& x) {
    return Values{convolve(convolve(from_planes(x[0]), 80, 3, 2), 70, 3, 1, 2, 2)};
  };
  const std::vector<std::map<std::string, int64_t>> rows = {{{"a", 1}}, {{"a", 70}}, {{"a", 0}}};
  const std::vector<std::map<std::string, int64_t>> batches = {{{"n", 1}}, {{"n", 5}}};
  // Enough for a fused block to give way to separate kernels.
  const std::vector<std::map<std::string, int64_t>> large_batches = {{{"n", 1}}, {{"n", 5}}, {{"n", 17}}};
  return {
      {"Dense", {f32("a", 1030)}, dense, rows},
      {"DenseInTf32", {f32("a", 1030)}, dense, rows, Precision::kTf32},
      {"TilesOf96Columns",
       {f32("a", 300)},
       [](const Values& x) { return Values{relu(matmul(x[0], random_weights(x[0], {300, 1531}, 1)))}; },
       {{{"a", 128}}, {{"a", 33}}, {{"a", 300}}}},
      {"LargeTiles", {f32(2200, 20), f32(20, 2100)}, [](const Values& x) { return Values{matmul(x[0], x[1])}; }},
      {"VendorProduct",
       {f32(16, "a", 256)},
       [](const Values& x) { return Values{relu(matmul(relu(x[0]), random_weights(x[0], {256, 2052}, 1)))}; },
       {{{"a", 1}}, {{"a", 3}}}},
      {"BatchedProducts",
       {f32(2, 3, "a", 19), f32(3, 19, "a")},
       [](const Values& x) { return Values{matmul(x[0], x[1])}; },
       rows},
      {"Convolutions", {f32("n", 3, 17, 19)}, convolutions, batches},
      {"Stencils",
       {f32("n", 13, "w", 24)},
       [](const Values& x) {
         const Window window = {.strides = {2, 2}, .before = {1, 1}, .after = {1, 1}};
         return Values{convolve(x[0], 24, 3, 1, 24), convolve(x[0], 36, 3, 2, 3), pool(Fn::kMax, x[0], {3, 3}, window)};
       },
       {{{"n", 2}, {"w", 9}}, {{"n", 1}, {"w", 1}}}},
      {"GroupsOnTensorCores",
       {f32("n", 9, 11, 120)},
       [](const Values& x) { return Values{convolve(convolve(relu(x[0]), 120, 3, 1, 30), 90, 3, 2, 3)}; },
       batches,
       Precision::kFp16},
      {"Branches", {f32("n", 14, 13, 40)}, two_inception_blocks, batches, Precision::kFp16},
      {"BranchesInFloat32", {f32("n", 14, 13, 40)}, two_inception_blocks, batches},
      {"DepthwiseInTiles",
       {f32("n", 29, 27, 96)},
       [](const Values& x) {
         return Values{convolve(x[0], 96, 3, 1, 96), convolve(x[0], 96, 5, 1, 96, 3) + x[0],
                       convolve(x[0], 96, 5, 2, 96)};
       },
       {{{"n", 1}}, {{"n", 11}}}},
      {"LargeDepthwiseFilters",
       {f32("n", 10, 11, 7)},
       [](const Values& x) { return Values{convolve(x[0], 7, 7, 1, 7), convolve(x[0], 7, 9, 2, 7)}; },
       batches},
      {"WideLstm",
       {f32(6, "n", 4)},
       [](const Values& x) { return recur(x[0], {.cell = Cell::kLstm}, 1, 410); },
       batches},
      {"TwoWayGru",
       {f32(6, "n", 4)},
       [](const Values& x) { return recur(x[0], {.cell = Cell::kGru}, 2, 90); },
       batches},
      {"SqueezeExcite",
       {f32("n", 30, 29, 40)},
       [](const Values& x) { return Values{excite(convolve(x[0], 40, 1), 10)}; },
       batches,
       Precision::kFp32,
       2},
      {"InvertedResidual",
       {f32("n", 29, 30, 24)},
       [](const Values& x) { return Values{inverted_residual(relu(x[0]), 72, 3, 2)}; },
       large_batches,
       Precision::kFp16,
       2},
      {"WideInvertedResidual",
       {f32("n", 7, 7, 72)},
       [](const Values& x) { return Values{inverted_residual(relu(x[0]), 440, 3, 1)}; },
       large_batches,
       Precision::kFp16},
      {"GatedInvertedResidual",
       {f32("n", 7, 7, 112)},
       [](const Values& x) { return Values{inverted_residual(relu(x[0]), 680, 5, 1, 170)}; },
       large_batches,
       Precision::kBf16,
       3},
      {"ProjectedExcitation",
       {f32("n", 9, 7, 40)},
       [](const Values& x) { return Values{inverted_residual(relu(x[0]), 200, 3, 1, 10)}; },
       batches,
       Precision::kFp16},
      {"GatedDepthwise",
       {f32("n", 20, 21, 40)},
       [](const Values& x) { return Values{excite(convolve(relu(x[0]), 40, 3, 1, 40), 6)}; },
       batches,
       Precision::kFp16,
       2},
      {"AttentionOverABoundedNumberOfHeads",
       {f32(2, "n", 40, 16)},
       [](const Values& x) {
         const Value heads = slice(x[0], 1, 0, min(x[0].dim(1), 8));
         return Values{matmul(softmax(matmul(heads, swap_axes(heads, 2, 3)), 3), heads)};
       },
       batches},
      {"SeparableStem",
       {f32("n", 3, 60, 62)},
       [](const Values& x) { return Values{convolve(relu(convolve(from_planes(x[0]), 32, 3, 2)), 32, 3, 1, 32)}; },
       large_batches,
       Precision::kFp16,
       1},
  };
}

double tolerance_of(Precision precision) {
  return precision == Precision::kFp32 ? 0 : precision == Precision::kBf16 ? 3e-2 : 4e-3;
}

class GeneratedKernels : public testing::TestWithParam<Case> {};

TEST_P(GeneratedKernels, CompileWithoutAGpu) {
  if (!has_cuda_backend()) GTEST_SKIP() << "built without CUDA";
  const Case& c = GetParam();
  for (const char* arch : {"sm_80", "sm_90"}) {
    const size_t kernels = compile(trace(c.inputs, c.build)(), gpu_options(c.precision, arch)).steps().size();
    EXPECT_GT(kernels, 0);
    EXPECT_TRUE(c.kernels == 0 || kernels == c.kernels) << kernels << " kernels for " << arch;
  }
}

TEST_P(GeneratedKernels, MatchTheReference) {
  if (!has_gpu()) GTEST_SKIP() << "needs a GPU";
  const Case& c = GetParam();
  std::vector<std::vector<Tensor>> input_sets;
  for (const auto& sizes : c.runs) input_sets.push_back(c.make_inputs(sizes));
  expect_matches_reference(trace(c.inputs, c.build), gpu_options(c.precision), input_sets, tolerance_of(c.precision));
}

INSTANTIATE_TEST_SUITE_P(Loops, GeneratedKernels, testing::ValuesIn(loop_cases()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Products, GeneratedKernels, testing::ValuesIn(product_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace camshaft::test
