#pragma once

#include <memory>
#include <string>
#include <vector>

#include "camshaft/layers.h"

namespace camshaft::onnx {
class CheckedModel;
struct Node;
}  // namespace camshaft::onnx

namespace camshaft::network {

/// The options of a layer that stands for one node of an ONNX model, which the ONNX front end lowers.
struct OnnxNode {
  static constexpr LayerKind kKind = LayerKind::kOnnxNode;
  std::shared_ptr<const onnx::CheckedModel> model;
  const onnx::Node* node = nullptr;
  std::string op_type;
  /// The model's names for the layer's inputs: the node's own, then what its subgraphs read.
  std::vector<std::string> inputs;
  std::vector<int> shape_inputs;
};

inline bool reads_only_shapes(std::string_view op_type) { return op_type == "Shape" || op_type == "Size"; }

/// The inputs whose values decide a shape, with the weights that do so inside the node's subgraphs or function.
std::vector<int> find_shape_inputs(const OnnxNode& layer);

}  // namespace camshaft::network
