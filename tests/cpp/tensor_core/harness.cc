#include "tensor_core/harness.h"

#include <cmath>
#include <cstdlib>

#include "base/convert.h"
#include "compiler/compiler.h"
#include "ops/math.h"

namespace camshaft::test {
namespace {

Options gpu_options(Precision precision, const std::string& architecture) {
  return {
      .device = Device::cuda(), .precision = precision, .arch = std::getenv("CAMSHAFT_TEST_CUDA") ? "" : architecture};
}

}  // namespace

void TensorCores::SetUp() {
  const Model identity = trace({f32(1)}, [](const Values& x) { return x; });
  const std::string error = error_of([&] { compile(identity(), gpu_options(precision, architecture)); });
  if (error.find("libcamshaft_cuda") != std::string::npos) GTEST_SKIP() << error;
}

size_t TensorCores::check(const Model& model, const std::vector<Shapes>& runs, const std::string& kernel) const {
  const Options options = gpu_options(precision, architecture);
  const Engine engine = compile(model(), options);
  EXPECT_THAT(engine.steps(), testing::Contains(testing::Field(&StepInfo::name, testing::HasSubstr(kernel))));
  if (!options.arch.empty()) return engine.steps().size();

  const double tolerance = precision == Precision::kBf16 ? 2e-2 : precision == Precision::kFp32 ? 1e-5 : 3e-3;
  for (const Shapes& shapes : runs) {
    SCOPED_TRACE(join(shapes, " ", [](const Sizes& shape) { return to_string(shape); }));
    std::vector<Tensor> inputs;
    for (const Sizes& shape : shapes) {
      const DType dtype = *engine.inputs()[inputs.size()].dtype;
      inputs.push_back(random_tensor(shape, inputs.size() + 1, is_integer(dtype) ? highest_finite(dtype) : 1, dtype));
    }
    const std::vector<Tensor> expected = run_reference(model, inputs);
    const std::vector<Tensor> got = run(engine, inputs);
    const std::vector<Tensor> again = run(engine, inputs);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(is_close(got[i], expected[i], tolerance)) << "output " << i;
      EXPECT_TRUE(got[i].identical_to(again[i])) << "output " << i;
    }
  }
  return engine.steps().size();
}

Value linear(Value x, int64_t columns, uint64_t seed) {
  const int64_t terms = x.dim(-1).value();
  return ops::matmul(x, random_weights(x, {terms, columns}, seed, std::sqrt(3.0 / terms))) +
         random_weights(x, {columns}, seed + 1000);
}

}  // namespace camshaft::test
