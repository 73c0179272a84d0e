// What an operator sees of the node that it lowers, and how it makes itself known.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "camshaft/graph.h"
#include "ir/graph.h"
#include "ops/emit.h"
#include "ops/inputs.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::onnx {

class Scope;

/// One use of an operator. Each accessor throws if what it is asked for is missing or of another kind.
class Call {
 public:
  Call(const Node& node, Values inputs, Scope& scope) : node_(node), inputs_(std::move(inputs)), scope_(scope) {}

  const Node& node() const { return node_; }
  Module& module() const;
  /// The version of the node's domain.
  int64_t opset() const;

  /// A tensor.
  Value input(size_t position) const;
  /// A tensor, or absent.
  Value optional_input(size_t position) const;
  /// A tensor, sequence, map or optional.
  Value any_input(size_t position) const;
  bool has_input(size_t position) const { return position < inputs_.size() && inputs_[position]; }
  size_t input_count() const { return inputs_.size(); }
  /// The tensors from `first` on, of which there is at least one.
  Values inputs(size_t first = 0) const;
  /// A tensor of that rank.
  Value input_of_rank(size_t position, int rank) const;

  size_t output_count() const { return node_.outputs.size(); }
  bool has_output(size_t position) const { return position < output_count() && !node_.outputs[position].empty(); }

  /// Null if the node has none of that name.
  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback) const { return has(name) ? integer(name) : fallback; }
  /// An integer of at least 1.
  int64_t count(std::string_view name) const;
  int64_t count(std::string_view name, int64_t fallback) const { return has(name) ? count(name) : fallback; }
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback) != 0; }
  double real(std::string_view name) const;
  double real(std::string_view name, double fallback) const { return has(name) ? real(name) : fallback; }
  const std::string& text(std::string_view name) const;
  std::string text(std::string_view name, std::string_view fallback) const;
  /// A missing list is empty.
  const Sizes& integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  const std::vector<std::string>& texts(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;
  const Graph& graph(std::string_view name) const;
  const TensorInfo& type(std::string_view name) const;
  DType dtype(std::string_view name) const;
  DType dtype(std::string_view name, DType fallback) const { return flag(name) ? dtype(name) : fallback; }
  /// The attribute "axis" as a position in 0..rank-1.
  int axis(int rank, int64_t fallback) const { return ops::normalize_axis(integer("axis", fallback), rank); }

  /// The position of a text attribute among `options`, of which the first is the default.
  size_t option(std::string_view name, std::span<const std::string_view> options) const;
  /// The value that a text attribute stands for. The first is the default.
  template <class T>
  T choice(std::string_view name, std::initializer_list<std::pair<std::string_view, T>> options) const {
    std::vector<std::string_view> spellings;
    for (const auto& entry : options) spellings.push_back(entry.first);
    return options.begin()[option(name, spellings)].second;
  }

  /// A list that was an attribute in early opsets and an input in later ones, known at build time.
  std::optional<Sizes> static_list(std::string_view name, size_t position) const;
  /// Likewise, but it may be known only at run time.
  std::optional<Shape> size_list(std::string_view name, size_t position) const;
  /// An input with one integer, which may be known only at run time.
  Dim size_input(size_t position) const;

  /// Lowers a subgraph, which may read the values around the node, and gives its outputs.
  Values lower(const Graph& graph, const Values& arguments) const;

  /// "input 1 ('fc1.weight')".
  std::string describe_input(size_t position) const;

 private:
  template <class T>
  const T& get(std::string_view name, std::string_view kind) const;

  const Node& node_;
  Values inputs_;
  Scope& scope_;
};

class BuiltIn {
 public:
  using Single = Value (*)(const Call&);
  using Multiple = Values (*)(const Call&);

  /// `attributes` names, between spaces, all that a node may have in any opset.
  BuiltIn(std::string_view name, std::string_view attributes, Single lower);
  BuiltIn(std::string_view name, std::string_view attributes, Multiple lower);

  std::string_view name() const { return name_; }
  const std::vector<std::string>& attributes() const { return attributes_; }
  /// Refuses an attribute that it does not know, since ignoring it could change the result.
  Values lower(const Call& call) const;

 private:
  std::string_view name_;
  std::vector<std::string> attributes_;
  Single single_ = nullptr;
  Multiple multiple_ = nullptr;
};

inline constexpr std::string_view kStandardDomain = "";
inline constexpr std::string_view kMlDomain = "ai.onnx.ml";
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

/// At namespace scope: `const OperatorTable kOperators(kStandardDomain, {{"Elu", "alpha", elu}});`
struct OperatorTable {
  OperatorTable(std::string_view domain, std::initializer_list<BuiltIn> operators);
};

/// By domain and name.
using OperatorRegistry = std::map<std::pair<std::string_view, std::string_view>, BuiltIn>;
const OperatorRegistry& built_in_operators();

}  // namespace camshaft::onnx
