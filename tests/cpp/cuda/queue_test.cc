#include <filesystem>
#include <fstream>
#include <thread>

#include "compiler/compiler.h"
#include "gpu.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/window.h"
#include "runtime/program.h"

namespace camshaft::test {
namespace {

using testing::HasSubstr;

/// Long enough to be replayed as a CUDA graph.
Model layers() {
  return trace({f32("rows", 300)}, [](const Values& inputs) {
    Value x = inputs[0];
    for (int layer = 0; layer < 3; ++layer) x = ops::softmax(ops::matmul(x, random_weights(x, {300, 300}, layer)), 1);
    return Values{x};
  });
}

class CudaBackend : public testing::Test {
  void SetUp() override {
    if (!has_cuda_backend()) GTEST_SKIP() << "built without CUDA";
  }
};

class OnGpu : public testing::Test {
  void SetUp() override {
    if (!has_gpu()) GTEST_SKIP() << "needs a GPU";
  }
};

TEST_F(CudaBackend, NamesAnAbsentGpu) {
  EXPECT_THAT(error_of([] { compile(layers()(), {.device = Device::cuda(99)}); }),
              HasSubstr("cuda:99: expected an NVIDIA GPU with a driver for CUDA 13, found"));
}

TEST_F(CudaBackend, ListsTheArchitectures) {
  EXPECT_THAT(error_of([] { compile(layers()(), gpu_options(Precision::kFp32, "sm_75")); }),
              testing::AllOf(HasSubstr("sm_80"), HasSubstr("got 'sm_75'")));
}

TEST_F(CudaBackend, BuildsAnEngineThatAlsoRunsOnTheCpu) {
  const std::vector<std::byte> file = compile(layers()(), gpu_options(Precision::kFp32, "sm_90")).serialize();
  const std::vector<Tensor> inputs = {random_tensor({5, 300}, 1)};
  EXPECT_TRUE(is_close(run(Engine::deserialize(file), inputs)[0], run_reference(layers(), inputs)[0]));
}

TEST_F(CudaBackend, CountsTheStreamsThatBranchesCanUse) {
  const auto streams = [](int branches) {
    const Model model = trace({f32(6, 8)}, [=](const Values& x) {
      Values results;
      for (int i = 1; i <= branches; ++i)
        results.push_back(ops::cumulative(Fn::kAdd, ops::cumulative(Fn::kMul, x[0] + i, 1), 1));
      return results;
    });
    return compile(model(), gpu_options(Precision::kFp32, "sm_90")).program().auxiliary_streams;
  };
  EXPECT_EQ(streams(1), 0);
  EXPECT_EQ(streams(2), 1);
  EXPECT_EQ(streams(9), 3);
}

TEST_F(CudaBackend, RecompilesWhatIsDamagedInTheDiskCache) {
  const std::filesystem::path folder =
      std::filesystem::path(testing::TempDir()) / ("kernels-" + std::to_string(getpid()));
  setenv("CAMSHAFT_CACHE_DIR", folder.c_str(), 1);
  const auto build = [] {
    const Model model = trace({f32(8)}, [](const Values& x) { return Values{x[0] + 1.0}; });
    return compile(model(), gpu_options(Precision::kFp32, "sm_90")).serialize();
  };
  const std::vector<std::byte> first = build();
  int files = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    std::fstream(entry.path()).seekp(100) << "damage";
    ++files;
  }
  EXPECT_EQ(files, 1);
  EXPECT_EQ(build(), first);
  unsetenv("CAMSHAFT_CACHE_DIR");
  std::filesystem::remove_all(folder);
}

TEST_F(OnGpu, ReplaysGiveTheSameBitsOnEveryThread) {
  const Engine engine = compile(layers()(), gpu_options());
  const std::vector<Tensor> inputs = {random_tensor({7, 300}, 1)};
  const Tensor first = run(engine, inputs)[0];
  EXPECT_TRUE(is_close(first, run_reference(layers(), inputs)[0]));
  const auto replay = [&] {
    Context context = engine.create_context();
    context.set_input(0, inputs[0]);
    for (int i = 0; i < 100; ++i) {
      context.run();
      ASSERT_TRUE(context.take_output(0, true).tensor.identical_to(first));
    }
  };
  const std::jthread other(replay);
  replay();
}

TEST_F(OnGpu, MovesTensorsLargerThanTheStagingBuffer) {
  expect_matches_reference(trace({{DType::kI64, {"n"}}}, [](const Values& x) { return Values{-x[0]}; }), gpu_options(),
                           {{random_tensor({1'300'001}, 1, 1e9, DType::kI64)}});
}

TEST_F(OnGpu, ReportsABadIndexAndCarriesOn) {
  const Model model =
      trace({f32(4), {DType::kI64, {2}}}, [](const Values& x) { return Values{ops::gather(x[0], x[1], 0)}; });
  Context context = compile(model(), gpu_options()).create_context();
  context.set_input(0, Tensor::of<float>({1, 2, 3, 4}));
  for (const int64_t bad : {41, -42}) {
    context.set_input(1, Tensor::of<int64_t>({0, bad}));
    EXPECT_THAT(error_of([&] { context.run(); }), HasSubstr(std::to_string(bad)));
  }
  context.set_input(1, Tensor::of<int64_t>({0, -1}));
  context.run();
  EXPECT_TRUE(context.take_output(0, true).tensor.identical_to(Tensor::of<float>({1, 4})));
}

TEST_F(OnGpu, KeepsTunedChoicesInTheEngine) {
  const Model model = trace({f32(1, 14, 14, 32)}, [](const Values& x) {
    const Value wide = ops::conv(ops::relu(x[0]), random_weights(x[0], {64, 1, 1, 32}, 1), {}, {});
    return Values{ops::conv(ops::relu(wide), random_weights(wide, {64, 3, 3, 1}, 2), {}, {}, 64)};
  });
  Options options = gpu_options(Precision::kFp16);
  options.tune = true;
  const Engine tuned = compile(model(), options);
  const Engine loaded = Engine::deserialize(tuned.serialize(), {.device = Device::cuda()});
  const std::vector<Tensor> inputs = {random_tensor({1, 14, 14, 32}, 1)};
  EXPECT_TRUE(is_close(run(loaded, inputs)[0], run_reference(model, inputs)[0], 4e-3));
  EXPECT_EQ(loaded.serialize(), tuned.serialize());
}

}  // namespace
}  // namespace camshaft::test
