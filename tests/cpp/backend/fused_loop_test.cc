// Elementwise work, data movement, reductions, scans, sorts and scatters.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/convert.h"
#include "compiler/compiler.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "support/testing.h"

namespace camshaft::test {
namespace {

using namespace ops;
using enum DType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Tensor vector_of(DType dtype, const std::vector<double>& values) {
  return from_doubles(dtype, {std::ssize(values)}, values);
}

std::vector<std::vector<Tensor>> one_input_each(const std::vector<Sizes>& shapes, double magnitude = 1,
                                                DType dtype = kF32) {
  std::vector<std::vector<Tensor>> sets;
  for (const Sizes& shape : shapes) sets.push_back({random_tensor(shape, sets.size() + 1, magnitude, dtype)});
  return sets;
}

/// A millionth of the result, but for where the function itself magnifies the rounding of its input.
double allowed_error(Fn fn, double x, double exact) {
  const bool cancels = fn == Fn::kGelu || fn == Fn::kGeluTanh || fn == Fn::kSin || fn == Fn::kCos;
  const double least = cancels ? std::min(std::abs(x), 1.0) * 0.3 : 1e-31;
  const double growth = fn == Fn::kSigmoid ? std::clamp(-x / 10, 1.0, 10.0) : 1;
  return 1e-6 * growth * std::max(std::abs(exact), least);
}

TEST_P(EveryBackend, FloatFunctionsAreAccurateAtEveryMagnitude) {
  const std::vector<Fn> functions = {Fn::kExp,   Fn::kTanh,  Fn::kErf,   Fn::kSigmoid, Fn::kGelu, Fn::kGeluTanh,
                                     Fn::kLog,   Fn::kLog1p, Fn::kExpm1, Fn::kSin,     Fn::kCos,  Fn::kSqrt,
                                     Fn::kFloor, Fn::kCeil,  Fn::kRound, Fn::kSign};
  const Model model = trace({f32("n")}, [&](const Values& in) {
    Values results;
    for (const Fn fn : functions) results.push_back(elementwise(fn, in));
    return results;
  });
  std::vector<double> points = {0,   -0.0, kNan, kInfinity, -kInfinity, 0.5,  1,    1.5,
                                2.5, -1,   -2.5, 88.7,      88.8,       3e38, -3e38};
  for (double x = 1e-30; x < 1e12; x *= x > 1e-3 && x < 100 ? 1.003 : 1.7) points.insert(points.end(), {x, -x});
  const std::vector<Tensor> inputs = {vector_of(kF32, points)};
  const std::vector<Tensor> got = run(compile(model(), GetParam()), inputs);
  const std::vector<Tensor> expected = run_reference(model, inputs);
  for (size_t f = 0; f < functions.size(); ++f) {
    const std::vector<double> values = to_doubles(got[f]);
    const std::vector<double> exact = to_doubles(expected[f]);
    for (size_t i = 0; i < points.size(); ++i) {
      if (values[i] == exact[i] || (std::isnan(values[i]) && std::isnan(exact[i]))) continue;
      ASSERT_NEAR(values[i], exact[i], allowed_error(functions[f], points[i], exact[i]))
          << to_string(functions[f]) << " of " << points[i];
    }
  }
}

TEST_P(EveryBackend, PowersAreAccurateAtEveryMagnitude) {
  const Model model = trace({f32("n"), f32()}, [](const Values& in) { return Values{pow(in[0], in[1])}; });
  const Engine engine = compile(model(), GetParam());
  std::vector<double> bases = {kNan, kInfinity, -kInfinity, 1e-42};
  for (const double sign : {1, -1}) {
    for (double x = 1e-37; x < 3e38; x *= x > 0.1 && x < 10 ? 1.01 : 2.3) bases.push_back(sign * x);
    bases.insert(bases.end() - 99, {sign * 0.0, sign});
  }
  for (const double exponent : {0.0, 0.5, -0.75, 1 / 2.2, 2.4, 4.0, 5.0, -3.0, -7.9, 30.0, kInfinity, kNan}) {
    const std::vector<Tensor> inputs = {vector_of(kF32, bases), from_doubles(kF32, {}, std::array{exponent})};
    const std::vector<double> values = to_doubles(run(engine, inputs)[0]);
    const std::vector<double> exact = to_doubles(run_reference(model, inputs)[0]);
    for (size_t i = 0; i < bases.size(); ++i) {
      SCOPED_TRACE(format("{} ^ {}", bases[i], exponent));
      if (std::isnan(values[i]) && std::isnan(exact[i])) continue;
      ASSERT_EQ(std::signbit(values[i]), std::signbit(exact[i]));
      if (values[i] == exact[i]) continue;
      ASSERT_NEAR(values[i], exact[i], allowed_error(Fn::kPow, bases[i], exact[i]));
    }
  }
}

TEST_P(EveryBackend, BinaryFunctionsMatchInEveryType) {
  const std::vector<double> floats = {0,          -0.0, 1, -1, 2.5, -3, 7,  kNan, kInfinity,
                                      -kInfinity, 0.25, 3, -2, 5,   6,  -7, 9};
  for (const DType dtype : {kF32, kF64, kF16, kBF16, kI8, kU8, kI16, kI32, kU32, kI64, kU64, kBool}) {
    SCOPED_TRACE(to_string(dtype));
    const Model model = trace({{dtype, {"n"}}}, [&](const Values& in) {
      const Value column = unsqueeze(in[0], {1});
      Values results = {where(less(column, in[0]), column, in[0])};
      for (const Fn fn : {Fn::kAdd, Fn::kSub, Fn::kMul, Fn::kDiv, Fn::kMod, Fn::kMin, Fn::kMax, Fn::kXor,
                          Fn::kShiftLeft, Fn::kShiftRight, Fn::kEqual, Fn::kLessEqual}) {
        if (accepts(fn, dtype)) results.push_back(elementwise(fn, {column, in[0]}));
      }
      // What overflowed must have wrapped before it is compared.
      if (is_integer(dtype)) results.push_back(less(column * in[0], column));
      return results;
    });
    const Sizes integers = {0,    1,   -1,    2,         3,         7,         31,        100, 127,
                            -128, 255, 32767, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, 5};
    const Tensor x =
        is_float(dtype) ? vector_of(dtype, floats) : from_integers(dtype, {std::ssize(integers)}, integers);
    expect_matches_reference(model, GetParam(), {{x}});
  }
}

TEST_P(EveryBackend, CastsGiveTheReferencesBits) {
  const std::vector<DType> types = {kBool, kI4,  kI8,     kU8,  kI16,  kU16, kI32, kU32,
                                    kI64,  kU64, kF8E4M3, kF16, kBF16, kF32, kF64};
  const std::vector<double> values = {0,   1,    -1,    0.5,   -1.75,     127,        128,       255,
                                      256, -129, 65519, 65520, 1e-7,      3e9,        1e20,      -3e9,
                                      257, 259,  2049,  kNan,  kInfinity, -kInfinity, 1.00390625};
  for (const DType from : types) {
    SCOPED_TRACE(to_string(from));
    const Model model = trace({{from, {"n"}}}, [&](const Values& in) {
      Values results;
      for (const DType to : types) results.push_back(cast(in[0], to));
      return results;
    });
    expect_matches_reference(model, GetParam(), {{vector_of(from, values)}}, /*tolerance=*/1e-30);
  }
}

TEST_P(EveryBackend, TransposesSlicesAndJoinsMoveEveryElement) {
  for (const DType dtype : {kF32, kU8, kF16, kI64}) {
    SCOPED_TRACE(to_string(dtype));
    const Model model = trace({{dtype, {"a", "b", "c"}}}, [](const Values& in) -> Values {
      const Value x = in[0];
      return {transpose(x, {0, 2, 1}),
              transpose(x, {2, 1, 0}),
              transpose(x, {1, 0, 2}),
              reverse(x, 2),
              concat({x, slice_range(x, 2, 0, Dim::kHighest, 2)}, 2),
              pad(x, {0, 1, 2}, {1, 0, 3}),
              swap_axes(swap_axes(x, 1, 2) + swap_axes(reverse(x, 1), 1, 2), 0, 1)};
    });
    expect_matches_reference(
        model, GetParam(),
        one_input_each({{1, 1, 1}, {2, 3, 70}, {3, 67, 131}, {2, 0, 5}, {1, 900, 3}, {2, 40, 2}, {3, 2, 37}}, 50,
                       dtype));
  }
}

TEST_P(EveryBackend, ConcatsThatExtendOneAnotherKeepTheirOwnValues) {
  const Model model = trace({f32("n", 5)}, [](const Values& in) -> Values {
    const auto next = [](Value x) { return tanh(reduce_sum(x, {1}, kKeepDims)); };
    Values parts = {in[0], -in[0]};
    for (int i = 0; i < 3; ++i) parts.push_back(next(concat(parts, 1)));
    const Value first = concat({parts[0], parts[1], parts[2]}, 1);
    const Value nested = concat({first, exp(first)}, 1);
    const Value sibling = concat({first, abs(first)}, 1);
    return {concat(parts, 1) * 2.0, next(concat({nested, next(nested)}, 1)), next(sibling),
            next(concat({sibling, sibling}, 0))};
  });
  expect_matches_reference(model, GetParam(), one_input_each({{1, 5}, {40, 5}}));
}

TEST_P(EveryBackend, ReductionsMatchAlongAnyAxes) {
  for (const Sizes& axes : std::vector<Sizes>{{2}, {1}, {0}, {0, 2}, {1, 2}, {0, 1, 2}}) {
    SCOPED_TRACE(to_string(axes));
    const Model model = trace({f32("a", "b", "c")}, [&](const Values& in) -> Values {
      const Value x = in[0];
      return {reduce_sum(x + 1.0, axes, kDropDims),        reduce_max(x, axes, kDropDims),
              reduce(Fn::kMin, x, axes, kDropDims),        reduce_sum(cast(x * 100.0, kI8), axes, kDropDims),
              reduce_max(less(x, x * x), axes, kDropDims), layer_norm(x, axes, {}, {}, 1e-2)};
    });
    expect_matches_reference(
        model, GetParam(),
        one_input_each(
            {{1, 1, 1}, {3, 5, 17}, {2, 0, 3}, {2, 3, 0}, {300, 4, 3}, {1, 700, 40}, {2, 1, 17000}, {2, 9, 600}}));
  }
}

TEST_P(EveryBackend, ReductionsKeepNanAndInfinity) {
  const Model model = trace({f32(3, "n")}, [](const Values& in) -> Values {
    return {reduce_max(in[0], {1}, kDropDims),         reduce(Fn::kMin, in[0], {0}, kDropDims),
            reduce_sum(in[0], {1}, kDropDims),         softmax(in[0], 1),
            arg_reduce(Fn::kMax, in[0], 1, kDropDims), reduce(Fn::kMul, in[0], {0}, kDropDims)};
  });
  for (const int64_t length : {5, 37, 9000}) {
    std::vector<double> values = to_doubles(random_tensor({3, length}, 1, 30));
    values[2] = kNan;
    values[2 * length - 1] = -kInfinity;
    expect_matches_reference(model, GetParam(), {{from_doubles(kF32, {3, length}, values)}});
  }
}

TEST_P(EveryBackend, LongSumsStayAccurateAndRepeat) {
  const Model model =
      trace({f32("n", "m")}, [](const Values& in) -> Values { return {reduce_sum(in[0], {0}, kDropDims)}; });
  const Engine engine = compile(model(), GetParam());
  for (const Sizes& shape : {Sizes{1 << 21, 1}, Sizes{1 << 17, 16}}) {
    const Tensor x = from_doubles(kF32, shape, std::vector<double>(element_count(shape), 0.1F));
    const std::vector<double> sums = to_doubles(run(engine, {x})[0]);
    EXPECT_NEAR(sums[0] / static_cast<double>(shape[0]), 0.1F, 1e-6);
    EXPECT_EQ(to_doubles(run(engine, {x})[0]), sums);
  }
}

TEST_P(EveryBackend, GathersAlongRowsTakeNearAndFarIndices) {
  const Model model = trace({f32("n", 3), {kI64, {"m"}}}, [](const Values& in) -> Values {
    return {gather(swap_axes(in[0], 0, 1), in[1], 1, {IndexPolicy::kIgnore}) + 1.0};
  });
  for (const double step : {0.3, 1.0, 1.2}) {
    for (const double start : {-2.0, 0.0, 25.0}) {
      std::vector<double> indices(50);
      for (size_t i = 0; i < indices.size(); ++i) indices[i] = std::floor(start + step * static_cast<double>(i));
      expect_matches_reference(model, GetParam(), {{random_tensor({40, 3}, 1), vector_of(kI64, indices)}});
    }
  }
}

TEST_P(EveryBackend, FoldsOfAFewElements) {
  for (const DType dtype : {kF32, kF16, kI8, kI64}) {
    const Model model = trace({{dtype, {4, 300, 3, 1}}}, [](const Values& in) {
      Values results;
      for (const Fn fn : {Fn::kAdd, Fn::kMul, Fn::kMin, Fn::kMax}) {
        for (const int64_t axis : {0, 2, 3}) results.push_back(reduce(fn, in[0], {axis}, kDropDims));
      }
      return results;
    });
    expect_matches_reference(model, GetParam(), one_input_each({{4, 300, 3, 1}}, 9, dtype));
  }
}

TEST_P(EveryBackend, GathersFollowTheirIndexPolicy) {
  const auto model = [](IndexPolicy policy) {
    return trace({f32(9, "c"), {kI32, {"n"}}}, [=](const Values& in) -> Values {
      return {gather(in[0], in[1], 0, {policy}) * 2.0, gather(swap_axes(in[0], 0, 1), in[1], 1, {policy}),
              gather(cast(in[0] * 99.0, kI8), in[1], 0, {policy})};
    });
  };
  const Tensor good = vector_of(kI32, {0, 8, -1, -9, 3, 3});
  const Tensor bad = vector_of(kI32, {1, 9, -10});
  for (const int64_t columns : {1, 5, 100}) {
    const Tensor data = random_tensor({9, columns}, 1);
    expect_matches_reference(model(IndexPolicy::kIgnore), GetParam(), {{data, good}, {data, bad}});
  }
  const Engine engine = compile(model(IndexPolicy::kError)(), GetParam());
  EXPECT_THAT(error_of([&] { run(engine, {random_tensor({9, 40}, 1), vector_of(kI32, {1, 77})}); }),
              testing::HasSubstr("77"));
}

TEST_P(EveryBackend, ScansRunAlongAnyAxis) {
  for (const DType dtype : {kF32, kI32}) {
    const Model model = trace({{dtype, {"a", "b"}}}, [](const Values& in) -> Values {
      return {cumulative(Fn::kAdd, in[0], 0), cumulative(Fn::kAdd, in[0], 1, true, true),
              cumulative(Fn::kMul, in[0], 0)};
    });
    expect_matches_reference(model, GetParam(), one_input_each({{1, 1}, {3, 700}, {20, 7}, {0, 4}}, 3, dtype));
  }
}

TEST_P(EveryBackend, TopKIsStableAndPutsNanFirst) {
  for (const DType dtype : {kF32, kF16, kI64, kU8}) {
    const Model model = trace({{dtype, {"rows", "n"}}}, [](const Values& in) -> Values {
      return {top_k(in[0], 3, 1, true).indices, top_k(in[0], 1, 1, false).indices,
              top_k(in[0], in[0].dim(1), 1, true).indices};
    });
    std::vector<std::vector<Tensor>> sets = one_input_each({{2, 3}, {3, 1000}, {0, 5}}, 20, dtype);
    sets.push_back({vector_of(dtype, {0, -0.0, kNan, 4, 0, kNan, 4, 1}).reshaped({1, 8})});
    std::vector<double> ties(300, 2);
    ties[150] = kNan;
    ties[200] = 3;
    ties[250] = 1;
    sets.push_back({vector_of(dtype, ties).reshaped({1, 300})});
    expect_matches_reference(model, GetParam(), sets);
  }
}

TEST_P(EveryBackend, ScattersReplaceOrCombine) {
  for (const DType dtype : {kF32, kI8}) {
    const Model model = trace({{dtype, {6, "c"}}, {kI64, {4}}, {dtype, {4, "c"}}}, [](const Values& in) -> Values {
      const Value rows = unsqueeze(in[1], {1});
      const Indexing lenient{IndexPolicy::kIgnore};
      return {
          scatter_along(in[0], rows, in[2], 0, {}, lenient),
          scatter_along(in[0], minimum(rows, scalar_like(rows, 2.0)), in[2], 0, Fn::kAdd),
          scatter_along(swap_axes(in[0], 0, 1), unsqueeze(in[1], {0}), swap_axes(in[2], 0, 1), 1, Fn::kMax, lenient)};
    });
    for (const int64_t columns : {1, 300}) {
      expect_matches_reference(model, GetParam(),
                               {{random_tensor({6, columns}, 1, 99, dtype), vector_of(kI64, {4, -1, 6, 0}),
                                 random_tensor({4, columns}, 2, 99, dtype)}});
    }
  }
}

}  // namespace
}  // namespace camshaft::test
