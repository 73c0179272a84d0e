// What the classifiers and regressors of ai.onnx.ml share.
#pragma once

#include "frontend/onnx/call.h"

namespace camshaft::onnx {

/// Input 0 as [rows, features], in float64 if it is that and else in float32.
Value feature_rows(const Call& call);
/// A list of floats as a vector of the type of `like`, or zero if the node has none of them.
Value float_list(const Call& call, std::initializer_list<std::string_view> names, Value like);

/// Applies `post_transform` to [rows, columns].
Value transform_scores(const Call& call, Value scores);

Tensor class_labels(const Call& call);
/// The label of the best class in each row of `merits`.
Value best_labels(const Call& call, Value merits);
/// A classifier's two outputs. A single score is that of the second of two classes, and its negative the first's.
Values classify(const Call& call, Value scores);

}  // namespace camshaft::onnx
