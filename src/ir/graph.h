// The IR: nodes in SSA form, grouped in graphs, owned by a module. ir/primitives.h says what each operation means.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/file.h"
#include "base/format.h"
#include "camshaft/options.h"
#include "ir/dim.h"
#include "ir/primitives.h"
#include "ir/scalar_function.h"

namespace camshaft {

class Module;
class ResourceStore;
struct HostOperation;
struct Node;

struct Type {
  /// In the shape of a sequence, a size that differs between members.
  static constexpr int64_t kVaries = -1;

  DType dtype = DType::kF32;
  /// For a sequence, that of its members.
  Shape shape;
  Datum::Kind kind = Datum::Kind::kTensor;
  bool is_optional = false;
  /// False only for a sequence or optional whose members' rank is not known, such as a new empty sequence.
  bool is_ranked = true;

  bool is_tensor() const { return kind == Datum::Kind::kTensor && !is_optional; }
  bool operator==(const Type&) const = default;
};

/// One result of a node. A default Value is absent, as an optional operand may be.
class Value {
 public:
  Value() = default;
  explicit Value(Node* node, int index = 0) : node_(node), index_(index) {}

  explicit operator bool() const { return node_ != nullptr; }
  Node& node() const { return *node_; }
  int index() const { return index_; }
  /// Unique within the module and below Module::value_count(), to index tables with.
  int id() const;
  Module& module() const;

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end. Throws if there is no such axis.
  const Dim& dim(int64_t axis) const;

  bool is(Op op) const;
  bool is(Fn fn) const;
  /// Input i of the node that makes this value.
  Value input(size_t i) const;

  bool operator==(const Value&) const = default;

 private:
  Node* node_ = nullptr;
  int index_ = 0;
};

using Values = std::vector<Value>;

/// Lists of floats or strings are tensors.
using Attribute = std::variant<int64_t, double, std::string, Sizes, Shape, Tensor>;

class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}

  void set(std::string_view name, Attribute value);
  bool has(std::string_view name) const { return find(name) != nullptr; }

  // Each throws if the attribute is missing or of another kind.
  int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Sizes& integers(std::string_view name) const;
  const Shape& dims(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;

  const std::vector<Entry>& entries() const { return entries_; }
  std::vector<Entry>& entries() { return entries_; }

 private:
  const Attribute* find(std::string_view name) const;
  template <class T>
  const T& get(std::string_view name) const;

  std::vector<Entry> entries_;
};

/// The user's node that an IR node came from.
struct Origin {
  std::string name;
  std::string op_type;
  /// The user's names of its operands, where the front end has them.
  std::vector<std::string> inputs;
};

/// "node 'encoder/fc1' (MatMul)".
std::string describe(const Origin* origin);

/// Nodes in an order in which they can run. A region may read the values of the graphs around it.
struct Graph {
  Values parameters;
  /// Parameters and constants belong to no list.
  std::vector<Node*> nodes;
  Values results;
};

struct Node {
  Op op = Op::kConstant;
  /// For elementwise, reduce, scan and window nodes.
  Fn fn = Fn::kAdd;
  /// Which composite or host operation.
  std::string name;
  Values inputs;
  Attributes attributes;
  std::vector<Graph> regions;
  std::vector<Type> types;
  /// Keeps its place among such nodes, and is neither merged nor dropped.
  bool has_effects = false;
  /// Behind a host node.
  std::shared_ptr<const HostOperation> host;

  // Set by Module::add.
  Module* module = nullptr;
  const Origin* origin = nullptr;
  int first_value_id = 0;

  Value result(int index = 0) const { return Value(const_cast<Node*>(this), index); }
  Values results() const;
};

struct Symbol {
  std::string name;
  /// The node whose run gives it a value: a parameter or result with it as a size, or a kReadSizes.
  const Node* definer = nullptr;
};

struct ModuleInput {
  /// Its dtype and shape are always present here, except for a sequence's or optional's shape.
  TensorInfo info;
  /// The type that callers are held to. Each size is a constant or a symbol.
  Type type;
  /// Used when the caller gives none.
  Tensor default_value;
  /// The program was compiled for this very value.
  Tensor assumed_value;
};

/// A whole program. Values and nodes point into it, so it stays where it is.
class Module {
 public:
  static constexpr size_t kMaxNodes = 5'000'000;
  static constexpr int kMaxNesting = 64;
  static constexpr int64_t kMaxSize = int64_t{1} << 40;

  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  /// Its parameters match `inputs`, and its results `output_names`.
  Graph main;
  std::vector<ModuleInput> inputs;
  std::vector<std::string> output_names;
  std::vector<Profile> profiles;
  std::map<std::string, std::string> metadata;
  /// The files that constants point into.
  std::vector<std::shared_ptr<const Blob>> sources;
  /// State that host operations keep between runs. A front end shares it between recompilations.
  std::shared_ptr<ResourceStore> resources;

  /// Takes a finished node, gives it the current origin and appends it to the current graph. It becomes the definer of
  /// each symbol in its types that has none. ops/emit.h is the usual way here: it also infers types and folds.
  Node& add(Node node);
  Value add_constant(Tensor value);
  Value add_parameter(Graph& graph, Type type);
  void add_output(std::string name, Value value);

  /// A size that only a run can tell. The next node added with it in a type defines it.
  Dim new_symbol(std::string name = "", int64_t lower = 0, int64_t upper = kMaxSize, int64_t hint = 128);
  const std::vector<Symbol>& symbols() const { return symbols_; }
  std::vector<Symbol>& symbols() { return symbols_; }
  /// In the user's axis names.
  std::string describe(const Dim& dim) const;
  std::string describe(const Type& type) const;

  int value_count() const { return value_count_; }
  const Origin* add_origin(Origin origin) { return &origins_.emplace_back(std::move(origin)); }
  const Origin* current_origin() const { return current_origin_; }
  Graph& current_graph() { return *current_graph_; }
  /// Frees what nodes outside the program hold, such as weights that were folded into others.
  void release_unreachable_nodes();

 private:
  friend class GraphScope;
  friend class OriginScope;

  std::deque<Node> nodes_;
  std::deque<Origin> origins_;
  std::vector<Symbol> symbols_;
  Graph* current_graph_ = &main;
  const Origin* current_origin_ = nullptr;
  int nesting_ = 0;
  int value_count_ = 0;
};

/// While it lives, new nodes go to `graph`.
class GraphScope {
 public:
  GraphScope(Module& module, Graph& graph);
  GraphScope(const GraphScope&) = delete;
  GraphScope& operator=(const GraphScope&) = delete;
  ~GraphScope();

 private:
  Module& module_;
  Graph* outer_;
};

/// While it lives, new nodes come from `origin`.
class OriginScope {
 public:
  OriginScope(Module& module, const Origin* origin);
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;
  ~OriginScope();

 private:
  Module& module_;
  const Origin* outer_;
};

/// Rethrows `error` with the node's description in front, unless it already names a node.
[[noreturn]] void rethrow_at(const Origin* origin, const Error& error);

/// Runs `lower` for one of the user's nodes, so that new IR nodes and errors carry its name.
template <class Lower>
auto with_origin(Module& module, Origin origin, Lower lower) {
  const OriginScope scope(module, module.add_origin(std::move(origin)));
  try {
    return lower();
  } catch (const Error& error) {
    rethrow_at(module.current_origin(), error);
  }
}

/// Visits the nodes of `graph` and of the regions within, each node before its regions.
void for_each_node(const Graph& graph, const std::function<void(Node&)>& visit);
/// Visits the inputs of `node`, and every value that its regions read or return.
void for_each_use(const Node& node, const std::function<void(Value)>& visit);
/// Visits the sizes in the types and attributes of `node`, and in the types of its regions' parameters.
void for_each_dim(Node& node, const std::function<void(Dim&)>& visit);

/// "add", "matmul", "attention".
std::string_view operation_name(const Node& node);
/// A listing for people.
std::string to_string(const Module& module);

inline int Value::id() const { return node_->first_value_id + index_; }
inline Module& Value::module() const { return *node_->module; }
inline const Type& Value::type() const { return node_->types[index_]; }
inline bool Value::is(Op op) const { return node_->op == op; }
inline bool Value::is(Fn fn) const { return node_->op == Op::kElementwise && node_->fn == fn; }
inline Value Value::input(size_t i) const { return node_->inputs[i]; }

}  // namespace camshaft
