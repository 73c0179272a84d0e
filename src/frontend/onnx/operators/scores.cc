#include "frontend/onnx/operators/scores.h"

#include <array>
#include <numbers>

#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/lookup.h"
#include "ops/normalization.h"

namespace camshaft::onnx {

using namespace ops;

namespace {

/// The inverse of the normal distribution, by Winitzki's approximation, which other runtimes use too.
Value probit(Value chance) {
  constexpr double kShape = 0.147;
  const Value x = chance * 2.0 - 1.0;
  const Value logarithm = log((1.0 - x) * (1.0 + x));
  const Value middle = 2 / (std::numbers::pi * kShape) + 0.5 * logarithm;
  return std::numbers::sqrt2 * elementwise(Fn::kSign, {x}) * sqrt(sqrt(middle * middle - logarithm / kShape) - middle);
}

Value softmax_of_nonzeros(Value scores) {
  const Value counts = greater(abs(scores), scalar_like(scores, 1e-7));
  const Value powers = keep_where(counts, exp(scores - reduce_max(scores, {1}, kKeepDims)));
  return keep_where(counts, powers / reduce_sum(powers, {1}, kKeepDims));
}

}  // namespace

Value feature_rows(const Call& call) {
  const Value x = call.input(0);
  if (x.rank() > 2) reject("rank of the input: expected 1 or 2, got {}", x.rank());
  return cast(raise_rank(x, 2), x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
}

Value float_list(const Call& call, std::initializer_list<std::string_view> names, Value like) {
  const Tensor list = first_list(call, names);
  return list ? cast(constant(call.module(), list), like.dtype()) : scalar_like(like, 0.0);
}

Value transform_scores(const Call& call, Value scores) {
  static constexpr std::array<std::string_view, 5> kNames = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  const auto* number = std::get_if<int64_t>(call.find("post_transform"));
  // clang-format off
  switch (number != nullptr ? *number : static_cast<int64_t>(call.option("post_transform", kNames))) {
    case 0: return scores;
    case 1: return softmax(scores, 1);
    case 2: return sigmoid(scores);
    case 3: return softmax_of_nonzeros(scores);
    case 4: return probit(scores);
    default: reject("attribute 'post_transform': expected 0 to 4, got {}", *number);
  }
  // clang-format on
}

Tensor class_labels(const Call& call) {
  return required_list(call, {"classlabels_strings", "classlabels_ints", "classlabels_int64s"});
}

Value best_labels(const Call& call, Value merits) {
  const Tensor labels = class_labels(call);
  const Value best = arg_reduce(Fn::kMax, require_dim(merits, 1, labels.size(), "scores to a row"), 1, kDropDims);
  return gather(constant(call.module(), labels), best, 0);
}

Values classify(const Call& call, Value scores) {
  if (scores.dim(1) == 1 && class_labels(call).size() == 2) scores = concat({-scores, scores}, 1);
  return {best_labels(call, scores), cast(transform_scores(call, scores), DType::kF32)};
}

}  // namespace camshaft::onnx
