// TensorFlow graphs: building, querying, importing and exporting them. Graphs only grow, and threads may share them.
#pragma once

#include "camshaft/tf/attr_value.h"

namespace camshaft::tf {

struct FunctionDef;
struct GraphDef;
struct NodeDef;
struct Input;
struct Output;

/// A node of a graph, which it keeps alive.
class Operation {
 public:
  Operation(std::shared_ptr<GraphDef> graph, const NodeDef& node) : graph_(std::move(graph)), node_(&node) {}

  const std::string& name() const;
  const std::string& type() const;
  const std::string& device() const;

  int input_count() const;
  int output_count() const;
  /// The producer of an input, which also tells its type.
  Output input(int index) const;
  Output output(int index = 0) const;
  /// How many tensors the argument of that name stands for.
  int input_list_length(std::string_view argument) const;
  int output_list_length(std::string_view argument) const;
  std::vector<Operation> control_inputs() const;
  std::vector<Operation> control_outputs() const;

  /// Defaults count too. Throws Code::kNotFound if there is none.
  AttrValue attr(std::string_view name) const;
  std::vector<std::string> attr_names() const;

  const std::shared_ptr<GraphDef>& graph() const { return graph_; }
  const NodeDef& node() const { return *node_; }
  bool operator==(const Operation& other) const { return node_ == other.node_; }

 private:
  std::shared_ptr<GraphDef> graph_;
  const NodeDef* node_;
};

struct Output {
  /// An operation stands for its first output.
  // NOLINTNEXTLINE(google-explicit-constructor)
  Output(Operation operation, int index = 0) : operation(std::move(operation)), index(index) {}

  Operation operation;
  int index;

  /// "node:0".
  std::string name() const;
  DataType type() const;
  /// As far as it follows from the graph.
  PartialShape shape() const;
  /// The value, unless it hangs on a feed, a variable or random numbers.
  std::optional<Tensor> evaluate() const;
  std::vector<Input> consumers() const;
  bool operator==(const Output&) const = default;
};

struct Input {
  Operation operation;
  int index = 0;
};

/// Describes an operation, which joins the graph at `finish`.
class OperationBuilder {
 public:
  OperationBuilder& add_input(Output input);
  OperationBuilder& add_input_list(std::vector<Output> inputs);
  OperationBuilder& add_control_input(Operation operation);
  OperationBuilder& set_device(std::string device);
  OperationBuilder& set_attr(const std::string& name, AttrValue value);
  /// Infers type and length attributes from the inputs, fills in defaults, and checks the rest.
  Operation finish() const;

 private:
  friend class Graph;
  OperationBuilder(std::shared_ptr<GraphDef> graph, std::string type, std::string name)
      : graph_(std::move(graph)), type_(std::move(type)), name_(std::move(name)) {}

  std::shared_ptr<GraphDef> graph_;
  std::string type_;
  std::string name_;
  std::string device_;
  /// One entry per argument.
  std::vector<std::vector<Output>> inputs_;
  std::vector<Operation> controls_;
  Attrs attrs_;
};

/// A piece of a graph that other graphs can call, as an operation of that name.
class Function {
 public:
  explicit Function(std::shared_ptr<const FunctionDef> definition) : definition_(std::move(definition)) {}
  /// The body is `operations` or, if absent, all that lie between the inputs and the outputs. With no `output_names`
  /// they are "output_0" and so on.
  static Function from_graph(const std::string& name, const std::vector<Output>& inputs,
                             const std::vector<Output>& outputs, const std::vector<std::string>& output_names = {},
                             const std::optional<std::vector<Operation>>& operations = std::nullopt);
  /// From and to a serialized FunctionDef.
  static Function parse(std::span<const std::byte> bytes);
  std::string serialize() const;

  const std::string& name() const;
  AttrValue attr(std::string_view name) const;
  /// Graphs that hold the function already keep it as it was.
  void set_attr(const std::string& name, const AttrValue& value);

  const std::shared_ptr<const FunctionDef>& definition() const { return definition_; }

 private:
  std::shared_ptr<const FunctionDef> definition_;
};

/// Names are those in the imported GraphDef.
struct ImportOptions {
  /// Goes in front of each name, with a slash.
  std::string prefix;
  /// Add a number to a name or prefix that is taken, rather than fail.
  bool uniquify_names = false;
  bool uniquify_prefix = false;
  /// Readers of these tensors, and of these control inputs, get existing ones instead.
  std::map<std::string, Output> input_map;
  std::map<std::string, Operation> control_map;
  /// Every imported operation runs after these.
  std::vector<Operation> control_dependencies;
  std::string default_device;
  std::vector<std::string> return_outputs;
  std::vector<std::string> return_operations;
};

struct ImportResults {
  std::vector<Output> outputs;
  std::vector<Operation> operations;
  /// The keys of the two maps that name nothing in the GraphDef.
  std::vector<std::string> unmatched_mappings;
};

/// Copies share one graph.
class Graph {
 public:
  struct Versions {
    int producer = 0;
    int min_consumer = 0;
  };
  /// Each gets a graph of its own to build in, and the loop's variables in that graph.
  using LoopCondition = std::function<Output(Graph&, const std::vector<Output>&)>;
  using LoopBody = std::function<std::vector<Output>(Graph&, const std::vector<Output>&)>;

  Graph();
  explicit Graph(std::shared_ptr<GraphDef> definition) : definition_(std::move(definition)) {}

  OperationBuilder new_operation(std::string type, std::string name);
  /// Shorthands. An empty name becomes one that is free, made from the type.
  Operation add(const std::string& type, const std::vector<Output>& inputs, const Attrs& attrs = {},
                const std::string& name = "");
  Operation constant(const AttrValue& tensor, const std::string& name = "");
  Operation placeholder(DataType type, const PartialShape& shape = {}, const std::string& name = "");
  /// Gives the last values of the variables. An empty name becomes "while_loop_0", "while_loop_1" and so on.
  std::vector<Output> while_loop(const std::vector<Output>& initial, const LoopCondition& condition,
                                 const LoopBody& body, const std::string& name = "");
  /// The first of "`stem`_0", "`stem`_1"... that names neither an operation nor a function.
  std::string unique_name(const std::string& stem) const;

  std::optional<Operation> find(std::string_view name) const;
  /// Throws Code::kNotFound if there is none.
  Operation at(std::string_view name) const;
  /// By "node:1", or "node" for the first.
  Output output(std::string_view name) const;
  /// In the order in which they were added.
  std::vector<Operation> operations() const;
  Versions versions() const;
  /// The serialized OpDef of an operation type or function.
  std::string op_def(const std::string& type) const;

  /// Adding an equal function again does nothing.
  void add_function(const Function& function, const std::optional<Function>& gradient = std::nullopt);
  std::vector<Function> functions() const;

  /// Adds the nodes and functions of a serialized GraphDef. A failure changes nothing. An unknown operation type is
  /// an error only for a run that needs it.
  ImportResults import_graph_def(std::span<const std::byte> bytes, const ImportOptions& options = {});
  std::string to_graph_def() const;

  const std::shared_ptr<GraphDef>& definition() const { return definition_; }

 private:
  std::shared_ptr<GraphDef> definition_;
};

/// A serialized KernelList of every built-in and plugin operation, or of one: empty for an unknown name.
std::string list_kernels(const std::optional<std::string>& type = std::nullopt);
/// The built-in operation types, ascending, by family.
std::map<std::string, std::vector<std::string>> operation_families();

}  // namespace camshaft::tf
