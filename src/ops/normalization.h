// Statistics are taken in at least float32, and the result has x's type.
#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

/// The composite "softmax", with the attribute `axis`.
Value softmax(Value x, int64_t axis);
Value log_softmax(Value x, int64_t axis);

struct Standardized {
  /// (x - mean) / sqrt(variance + epsilon), widened.
  Value normalized;
  Value mean;
  Value inverse_deviation;
};
Standardized standardize(Value x, const Sizes& axes, double epsilon);

/// `scale` and `bias` broadcast to x and may be absent.
Value layer_norm(Value x, const Sizes& axes, Value scale, Value bias, double epsilon);
Value rms_norm(Value x, const Sizes& axes, Value scale, double epsilon);
/// Statistics span a group of channels and every axis but 0. `scale` and `bias` broadcast to x.
Value group_norm(Value x, int64_t channel_axis, int64_t groups, Value scale, Value bias, double epsilon);
/// With given statistics. The four are vectors along `channel_axis`.
Value batch_norm(Value x, int64_t channel_axis, Value scale, Value bias, Value mean, Value variance, double epsilon);
/// x / (bias + alpha * sum of squares)^beta, summed from `before` channels earlier to `after` channels later.
Value local_response_norm(Value x, int64_t channel_axis, int64_t before, int64_t after, double bias, double alpha,
                          double beta);

/// A vector reshaped to broadcast along `axis` of a tensor of that rank.
Value along_axis(Value vector, int64_t axis, int rank);

}  // namespace camshaft::ops
