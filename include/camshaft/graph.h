// Graphs of ONNX operators as plain data: build one in code, or load one to look into it or change it.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "camshaft/tensor.h"

namespace camshaft {
class ModelSource;
struct Operator;
}  // namespace camshaft

namespace camshaft::onnx {

/// The newest version of the ai.onnx operator set that Camshaft follows.
inline constexpr int64_t kNewestOpset = 29;

struct Graph;

/// Within a function, stands for the calling node's attribute of that name.
struct AttributeReference {
  std::string name;
};

using Attribute = std::variant<int64_t, double, std::string, Tensor, std::vector<int64_t>, std::vector<double>,
                               std::vector<std::string>, std::shared_ptr<const Graph>, TensorInfo, AttributeReference>;
using AttributeMap = std::map<std::string, Attribute, std::less<>>;

struct Node {
  std::string op_type;
  /// "" skips an optional input or output.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  AttributeMap attributes;
  std::string name;
  /// "" is ai.onnx.
  std::string domain;
  /// Tells apart functions with one name.
  std::string overload;
};

struct Graph {
  /// In any order.
  std::vector<Node> nodes;
  /// Only the names are needed.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// A weight with the name of an input is that input's default.
  std::map<std::string, Tensor, std::less<>> weights;
  std::string name;
};

/// Operator set versions by domain. A domain that is left out is at its newest.
using Opsets = std::map<std::string, int64_t, std::less<>>;

/// An operator that a model defines for itself.
struct Function {
  std::string name;
  std::string domain;
  std::string overload;
  Graph body;
  AttributeMap defaults;
  Opsets opsets;
};

struct Model {
  Graph graph;
  Opsets opsets;
  std::vector<Function> functions;
  /// The producer, the IR version and such, and the model's own pairs.
  std::map<std::string, std::string> metadata;
  /// Operators (camshaft/plugin.h) for this model alone. They go before registered and built-in ones of their name.
  std::vector<std::shared_ptr<const Operator>> operators;
};

/// Maps an ONNX file. Its large weights are read-only, may be unaligned, and are not read until they are used.
Model load_model(const std::filesystem::path& path);
/// The bytes are copied. External data is looked for in `data_folder`.
Model load_model(std::span<const std::byte> bytes, const std::optional<std::filesystem::path>& data_folder = {});

/// What a Session opens: `Session(make_source({.graph = graph}), options)`. It shares the weights, which must not
/// change afterwards. Throws if a graph has a cycle or reads a name that nothing defines.
std::shared_ptr<const ModelSource> make_source(Model model);

/// Positions in `graph.nodes`, each after those that it reads from.
std::vector<size_t> execution_order(const Graph& graph);

/// Counts over a model's graph, subgraphs and functions.
struct Summary {
  int64_t nodes = 0;
  int64_t parameters = 0;
  int64_t weight_bytes = 0;
  std::map<std::string, int64_t> operators;
};
Summary summarize(const Model& model);

/// The graph in Graphviz's DOT language.
std::string to_graphviz(const Graph& graph);

struct OperatorInfo {
  std::string domain;
  std::string name;
  /// Those of every opset. A node with any other is refused.
  std::vector<std::string> attributes;
};
/// The built-in operators, by domain and name.
std::vector<OperatorInfo> supported_operators();

}  // namespace camshaft::onnx
