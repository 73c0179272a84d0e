// Shared by the C++ tests: tracing a graph, making inputs, and judging a back end by the reference evaluator.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "camshaft/engine.h"
#include "ir/graph.h"

namespace camshaft {

inline void PrintTo(const Options& options, std::ostream* out) { *out << to_string(options.device); }

}  // namespace camshaft

namespace camshaft::test {

/// An input for `trace`. Axes with the same name share a size.
struct Input {
  DType dtype;
  std::vector<std::variant<int, const char*>> axes;
};
template <class... Axes>
Input f32(Axes... axes) {
  return {DType::kF32, {axes...}};
}

/// Builds a fresh module each time it is called, since compiling consumes one.
using Model = std::function<std::unique_ptr<Module>()>;
Model trace(std::vector<Input> inputs, std::function<Values(const Values&)> build);

/// Uniform within ±`magnitude`, or from 0 for unsigned types.
Tensor random_tensor(const Sizes& shape, uint64_t seed, double magnitude = 1, DType dtype = DType::kF32);
/// A random constant beside x, of x's type.
Value random_weights(Value x, const Sizes& shape, uint64_t seed, double magnitude = 1);

/// Runs once, and brings the outputs to the host.
std::vector<Tensor> run(Context& context, const std::vector<Tensor>& inputs);
std::vector<Tensor> run(const Engine& engine, const std::vector<Tensor>& inputs);
std::vector<Tensor> run_reference(const Model& model, const std::vector<Tensor>& inputs);

/// What rounding in that type may cost, relative to a tensor's largest magnitude.
double tolerance_for(DType dtype);
/// Equal type, shape, integers, NaNs and infinities; other floats within `tolerance` (0: tolerance_for their type).
testing::AssertionResult is_close(const Tensor& got, const Tensor& expected, double tolerance = 0,
                                  double least_magnitude = 0);

/// Compiles once, runs each set of inputs in turn, and expects the reference evaluator's results.
void expect_matches_reference(const Model& model, const Options& options,
                              const std::vector<std::vector<Tensor>>& input_sets, double tolerance = 0);

/// The message of the Error that `action` throws, or a text which says that it threw none.
std::string error_of(const std::function<void()>& action);

/// TEST_P(EveryBackend, ...) runs on the CPU, and on a GPU too if CAMSHAFT_TEST_CUDA is set.
class EveryBackend : public testing::TestWithParam<Options> {};

}  // namespace camshaft::test
