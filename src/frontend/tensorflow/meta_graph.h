// What saved_model.pb says about a graph.
#pragma once

#include "frontend/tensorflow/source.h"

namespace camshaft::tf {

struct MetaGraph {
  /// Absolute.
  std::filesystem::path folder;
  std::vector<std::string> tags;
  std::shared_ptr<GraphDef> graph;
  /// By name, apart from those for TensorFlow's own use.
  std::map<std::string, Interface> signatures;
  /// The paths of the assets, by the tensors that take them.
  std::map<std::string, Tensor> assets;
  /// The node that reads the variables, if there are any, and the tensor that takes their path.
  std::string restorer;
  std::string restorer_input;
  std::vector<std::string> initializers;
  /// The MetaGraphDef, which lives as long as `graph`.
  Bytes serialized;

  /// Reads the one with exactly these tags. With none, that tagged "serve" or else the only one.
  static MetaGraph read(const std::filesystem::path& folder, std::vector<std::string> tags);
  /// With an empty name: "serving_default", or else the only one, or else a guess as for a frozen graph.
  Interface interface(const std::string& signature) const;
};

}  // namespace camshaft::tf
