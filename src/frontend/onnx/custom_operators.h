#pragma once

#include <memory>

#include "camshaft/plugin.h"
#include "frontend/onnx/call.h"

namespace camshaft::onnx {

/// The model's own or a registered operator that is named "domain.Type" or "Type", or null.
std::shared_ptr<const Operator> find_custom_operator(const Model& model, const Node& node);

Values lower_custom_operator(const Call& call, const Operator& definition);

}  // namespace camshaft::onnx
