#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "camshaft/graph.h"
#include "camshaft/network.h"

namespace camshaft {

/// Why a model cannot be added to a network.
struct ParserError {
  Code code = Code::kInvalidArgument;
  std::string message;
  /// The position of the node in the model, or -1 if the fault is not one node's.
  int node = -1;
  std::string node_name;
  std::string op_type;
};

/// Turns an ONNX model into layers: a named Constant for each weight, and a LayerKind::kOnnxNode for each node.
class OnnxParser {
 public:
  /// These throw if the bytes are no model. External data is looked for beside `path`.
  explicit OnnxParser(const std::filesystem::path& path);
  explicit OnnxParser(std::span<const std::byte> bytes, const std::filesystem::path& path = {});

  static bool supports_operator(const std::string& op_type);

  /// Its weights may be replaced before it is added.
  onnx::Model& model() { return model_; }
  const onnx::Model& model() const { return model_; }

  /// Adds the model's inputs, layers and outputs. If that fails, it gives the reasons and leaves the network as it was.
  [[nodiscard]] std::vector<ParserError> add_to(const Network& network) const;

 private:
  onnx::Model model_;
};

}  // namespace camshaft
