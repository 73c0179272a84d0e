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

  const std::vector<int>& shape_inputs() const;
  bool reads_only_shapes() const { return op_type == "Shape" || op_type == "Size"; }
};

}  // namespace camshaft::network
