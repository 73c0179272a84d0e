#pragma once

#include "support/testing.h"

namespace camshaft::test {

/// The shapes of a model's inputs in one run.
using Shapes = std::vector<Sizes>;

/// With a GPU (CAMSHAFT_TEST_CUDA), the kernels must agree with the reference evaluator on random inputs of each set of
/// shapes. Without one they must compile for `architecture`.
class TensorCores : public testing::Test {
 protected:
  void SetUp() override;

  /// Gives the number of kernels, of which one must have `kernel` in its name.
  size_t check(const Model& model, const std::vector<Shapes>& runs, const std::string& kernel = "") const;

  Precision precision = Precision::kFp16;
  std::string architecture = "sm_90";
};

/// x times random weights that keep its magnitude, plus a bias.
Value linear(Value x, int64_t columns, uint64_t seed);

}  // namespace camshaft::test
