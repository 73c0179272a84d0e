#include "ops/attention.h"

#include "ops/math.h"
#include "ops/movement.h"
#include "tensor_core/harness.h"

namespace camshaft::test {
namespace {

using namespace ops;

struct Problem {
  int64_t batch;
  int64_t queries;
  int64_t keys;
};

/// Between them they reach each kernel.
const std::vector<Problem> kProblems = {{1, 1, 257},   {7, 1, 600}, {20, 1, 70},  {40, 1, 3},
                                        {1, 128, 128}, {1, 5, 1},   {1, 70, 300}, {24, 67, 70},
                                        {3, 400, 333}, {2, 3, 0},   {2, 1, 0},    {0, 4, 4}};

class FusedAttention : public TensorCores {
 protected:
  /// `adjust` also gets noise of the shape [batch, 1, queries, keys].
  void check_attention(int depth, int value_depth, const std::function<void(Attention&, Value)>& adjust) const {
    const Model model = trace({f32("batch", "queries", 4, depth), f32("batch", 2, "keys", depth),
                               f32("batch", 2, "keys", value_depth), f32("batch", 1, "queries", "keys")},
                              [&](const Values& x) {
                                // One operand is a temporary, which is stored in 16 bits.
                                Attention operands = {swap_axes(x[0], 1, 2), x[1] * 3.0, x[2]};
                                operands.scale = 0.25;
                                adjust(operands, x[3]);
                                return Values{swap_axes(attention(operands), 1, 2) + 0.125};
                              });
    std::vector<Shapes> runs;
    for (const auto& [batch, queries, keys] : kProblems) {
      runs.push_back({{batch, queries, 4, depth},
                      {batch, 2, keys, depth},
                      {batch, 2, keys, value_depth},
                      {batch, 1, queries, keys}});
    }
    check(model, runs);
  }
};

TEST_F(FusedAttention, SharesKeysBetweenHeads) {
  check_attention(64, 64, [](Attention&, Value) {});
}

TEST_F(FusedAttention, TakesAMaskAndABias) {
  check_attention(32, 48, [](Attention& operands, Value noise) {
    operands.mask = less(noise, scalar_like(noise, 0.3));
    operands.fill = std::numeric_limits<float>::lowest();
    operands.bias = noise * iota_along(noise.module(), 4, 1, 4, DType::kF32);
  });
}

TEST_F(FusedAttention, TakesHeadsOfTwoPanels) {
  precision = Precision::kBf16;
  check_attention(80, 128, [](Attention& operands, Value noise) {
    operands.bias = noise;
    operands.causal = Attention::Causal::kUpperLeft;
  });
}

TEST_F(FusedAttention, GivesNanOrZeroForQueriesThatSeeNoKey) {
  for (const bool zeroes : {false, true}) {
    check_attention(20, 6, [&](Attention& operands, Value) {
      operands.causal = Attention::Causal::kLowerRight;
      operands.zeroes_nan_rows = zeroes;
    });
  }
}

TEST_F(FusedAttention, StopsAtKeyLengths) {
  precision = Precision::kBf16;
  architecture = "sm_80";
  check_attention(160, 128, [](Attention& operands, Value noise) {
    const Value batch = iota(noise.module(), noise.dim(0), DType::kI32);
    operands.key_lengths = minimum(batch * 5.0 + 40.0, scalar_like(batch, noise.dim(3)));
    operands.causal = Attention::Causal::kUpperLeft;
  });
}

TEST_F(FusedAttention, TakesTf32) {
  precision = Precision::kTf32;
  check_attention(40, 24, [](Attention&, Value) {});
}

TEST_F(FusedAttention, KeepsFloat32) {
  precision = Precision::kFp32;
  check_attention(64, 64, [](Attention& operands, Value noise) { operands.bias = noise; });
  check_attention(22, 6, [](Attention& operands, Value) { operands.causal = Attention::Causal::kUpperLeft; });
}

TEST_F(FusedAttention, KeepsFloat32ForOneQuery) {
  precision = Precision::kFp32;
  const Model model = trace({f32(2, 3, 1, 256), f32(2, 3, "keys", 256)}, [](const Values& x) {
    return Values{attention({.query = x[0], .key = x[1], .value = x[1], .scale = 0.1})};
  });
  EXPECT_EQ(check(model, {{{2, 3, 1, 256}, {2, 3, 333, 256}}}), 1);
}

}  // namespace
}  // namespace camshaft::test
