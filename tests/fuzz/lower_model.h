#pragma once

#include "frontend/model_source.h"

namespace camshaft {

/// Takes a parsed model through its front end.
inline void lower_model(const ModelSource& source) {
  source.metadata();
  source.operator_counts();
  source.unsupported_operators();
  LoweringRequest request;
  for (const TensorInfo& output : source.outputs()) request.outputs.push_back(output.name);
  try {
    source.lower(request);
  } catch (const MissingFacts&) {
    // A session would wait for its inputs.
  }
}

}  // namespace camshaft
