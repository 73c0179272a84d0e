#include "support/testing.h"

#include <cmath>
#include <cstdlib>
#include <random>

#include "base/convert.h"
#include "compiler/compiler.h"
#include "ops/inputs.h"
#include "ops/math.h"

namespace camshaft::test {
namespace {

std::vector<Options> every_backend() {
  std::vector<Options> backends = {{.threads = 2}};
  if (std::getenv("CAMSHAFT_TEST_CUDA") != nullptr) backends.push_back({.device = Device::cuda()});
  return backends;
}

}  // namespace

Model trace(std::vector<Input> inputs, std::function<Values(const Values&)> build) {
  std::vector<TensorInfo> declared;
  for (const Input& input : inputs) {
    TensorInfo& info = declared.emplace_back(
        TensorInfo{.name = format("x{}", declared.size()), .dtype = input.dtype, .shape = Sizes()});
    for (const auto& axis : input.axes) {
      const int* size = std::get_if<int>(&axis);
      info.shape->push_back(size != nullptr ? *size : TensorInfo::kDynamic);
      info.axis_names.emplace_back(size != nullptr ? "" : std::get<const char*>(axis));
    }
  }
  return [declared, build = std::move(build)] {
    auto module = std::make_unique<Module>();
    for (const Value output : build(ops::declare_inputs(*module, declared, {}))) {
      module->add_output(format("y{}", module->output_names.size()), output);
    }
    return module;
  };
}

Tensor random_tensor(const Sizes& shape, uint64_t seed, double magnitude, DType dtype) {
  std::mt19937_64 generator(seed);
  std::uniform_real_distribution<double> uniform(is_unsigned_integer(dtype) ? 0 : -magnitude, magnitude);
  std::vector<double> values(element_count(shape));
  for (double& value : values) {
    value = uniform(generator);
    if (!is_float(dtype)) value = dtype == DType::kBool ? double{value > 0 ? 1.0 : 0.0} : std::rint(value);
  }
  return from_doubles(dtype, shape, values);
}

Value random_weights(Value x, const Sizes& shape, uint64_t seed, double magnitude) {
  return ops::constant(x.module(), random_tensor(shape, seed, magnitude, x.dtype()));
}

std::vector<Tensor> run(Context& context, const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) context.set_input(static_cast<int>(i), inputs[i]);
  context.run();
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < context.engine().outputs().size(); ++i) {
    outputs.push_back(context.take_output(static_cast<int>(i), /*to_host=*/true).as_tensor());
  }
  return outputs;
}

std::vector<Tensor> run(const Engine& engine, const std::vector<Tensor>& inputs) {
  Context context = engine.create_context();
  return run(context, inputs);
}

std::vector<Tensor> run_reference(const Model& model, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs;
  for (const Datum& output : camshaft::run_reference(*model(), std::vector<Datum>(inputs.begin(), inputs.end()))) {
    outputs.push_back(output.as_tensor());
  }
  return outputs;
}

double tolerance_for(DType dtype) {
  if (dtype == DType::kF64) return 1e-12;
  if (dtype == DType::kF32) return 2e-5;
  if (dtype == DType::kF16) return 4e-3;
  return dtype == DType::kBF16 ? 3e-2 : 0;
}

testing::AssertionResult is_close(const Tensor& got, const Tensor& expected, double tolerance, double least_magnitude) {
  if (got.dtype() != expected.dtype() || got.shape() != expected.shape()) {
    return testing::AssertionFailure() << "expected " << describe_type(expected) << ", got " << describe_type(got);
  }
  if (got.identical_to(expected)) return testing::AssertionSuccess();
  if (got.dtype() > DType::kF64) return testing::AssertionFailure() << "the elements differ";
  const std::vector<double> a = to_doubles(got);
  const std::vector<double> b = to_doubles(expected);
  double largest = least_magnitude;
  for (const double value : b) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  const double limit = is_float(got.dtype()) ? largest * (tolerance > 0 ? tolerance : tolerance_for(got.dtype())) : 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || std::abs(a[i] - b[i]) <= limit || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    return testing::AssertionFailure() << "element " << i << " of " << describe_type(got) << ": expected " << b[i]
                                       << " within " << limit << ", got " << a[i];
  }
  if (is_float(got.dtype())) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the integers differ in their lowest bits";
}

void expect_matches_reference(const Model& model, const Options& options,
                              const std::vector<std::vector<Tensor>>& input_sets, double tolerance) {
  Context context = compile(model(), options).create_context();
  for (const std::vector<Tensor>& inputs : input_sets) {
    SCOPED_TRACE("inputs " + join(inputs, ", ", [](const Tensor& input) { return describe_type(input); }));
    const std::vector<Tensor> expected = run_reference(model, inputs);
    const std::vector<Tensor> got = run(context, inputs);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(is_close(got[i], expected[i], tolerance)) << "output " << i;
  }
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error was thrown)";
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(EveryBackend);
INSTANTIATE_TEST_SUITE_P(On, EveryBackend, testing::ValuesIn(every_backend()),
                         [](const auto& backend) { return backend.param.device.is_cpu() ? "cpu" : "cuda"; });

}  // namespace camshaft::test
