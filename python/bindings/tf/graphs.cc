#include "base/format.h"
#include "casters.h"

namespace camshaft::python {
namespace {

using namespace nb::literals;
using tf::AttrValue;
using tf::Operation;
using tf::Output;
using Kind = AttrValue::Kind;
using Outputs = std::vector<Output>;

Kind kind_of(nb::handle value) {
  if (nb::isinstance<nb::bool_>(value)) return Kind::kBool;
  if (nb::isinstance(value, data_type_class())) return Kind::kType;
  if (nb::isinstance<nb::int_>(value)) return Kind::kInt;
  if (PyFloat_CheckExact(value.ptr())) return Kind::kFloat;
  if (nb::isinstance<nb::str>(value) || nb::isinstance<nb::bytes>(value)) return Kind::kString;
  if (nb::isinstance<tf::PartialShape>(value)) return Kind::kShape;
  return nb::isinstance<tf::Function>(value) ? Kind::kFunction : Kind::kTensor;
}

/// Calls `use` with a value of the C++ type that stands for the kind.
template <class Use>
auto with_type(Kind kind, Use use) {
  switch (kind) {
    case Kind::kString:
      return use(std::string());
    case Kind::kFloat:
      return use(float());
    case Kind::kBool:
      return use(bool());
    case Kind::kType:
      return use(tf::DataType());
    case Kind::kShape:
      return use(tf::PartialShape());
    case Kind::kTensor:
      return use(Tensor());
    case Kind::kFunction:
      return use(tf::FunctionName());
    default:
      return use(int64_t());
  }
}

template <class T>
T from_object(nb::handle value) {
  if constexpr (std::is_same_v<T, std::string>) return to_text(value, "an attribute");
  else if constexpr (std::is_same_v<T, Tensor>) return to_tensor(value);
  else if constexpr (std::is_same_v<T, tf::FunctionName>) return {nb::cast<const tf::Function&>(value).name()};
  else return nb::cast<T>(value);
}

template <class T>
nb::object to_object(const T& value) {
  if constexpr (std::is_same_v<T, std::string>) return to_bytes(value);
  else if constexpr (std::is_same_v<T, Tensor>) return to_python(value.clone(), Strings::kBytes);
  else if constexpr (std::is_same_v<T, tf::FunctionName>) return nb::cast(value.name);
  else return nb::cast(value);
}

AttrValue to_attr(nb::handle value) {
  if (nb::isinstance<AttrValue>(value)) return nb::cast<AttrValue>(value);
  if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value)) {
    return with_type(kind_of(value), [&]<class T>(const T&) { return AttrValue(from_object<T>(value)); });
  }
  Kind kind = Kind::kNone;
  for (const nb::handle member : value) {
    const Kind own = kind_of(member);
    const bool are_numbers = std::min(kind, own) == Kind::kInt && std::max(kind, own) == Kind::kFloat;
    if (kind != Kind::kNone && own != kind && !are_numbers)
      reject("a list attribute cannot mix {} and {}", to_string(kind), to_string(own));
    kind = std::max(kind, own);
  }
  return with_type(kind, [&]<class T>(const T&) {
    std::vector<T> members;
    for (const nb::handle member : value) members.push_back(from_object<T>(member));
    return AttrValue(members);
  });
}

nb::object value_of(const AttrValue& attr) {
  return with_type(attr.metadata().kind, [&]<class T>(const T&) -> nb::object {
    if (!attr.metadata().list_size) return to_object(attr.as<T>());
    nb::list members;
    for (const T& member : attr.as_list<T>()) members.append(to_object(member));
    return members;
  });
}

void bind_values(nb::module_& module) {
  using tf::PartialShape;
  nb::class_<PartialShape>(module, "PartialShape", "A shape whose rank (None) or sizes (None or -1) may be unknown.")
      .def(
          "__init__",
          [](PartialShape* self, const std::optional<std::vector<std::optional<int64_t>>>& sizes) {
            Sizes known;
            for (size_t i = 0; sizes && i < sizes->size(); ++i)
              known.push_back((*sizes)[i].value_or(PartialShape::kUnknown));
            new (self) PartialShape(sizes ? std::optional(known) : std::nullopt);
          },
          "sizes"_a = nb::none())
      .def_static("parse", [](const nb::bytes& bytes) { return PartialShape::parse(bytes_of(bytes)); })
      .def("serialize", [](const PartialShape& shape) { return to_bytes(shape.serialize()); })
      .def_prop_ro("rank", &PartialShape::rank)
      .def_prop_ro("sizes", &PartialShape::sizes, "A list with -1 for each unknown size, or None.")
      .def("size", &PartialShape::operator[], "axis"_a, "None unless that size is known.")
      .def(
          "__eq__", [](const PartialShape& a, const PartialShape& b) { return a == b; }, nb::is_operator())
      .def(
          "__lt__", [](const PartialShape& a, const PartialShape& b) { return a < b; }, nb::is_operator())
      .def("__hash__", [](const PartialShape& shape) { return std::hash<PartialShape>()(shape); })
      .def("__repr__", [](const PartialShape& shape) { return to_string(shape); });

  nb::class_<AttrValue>(module, "AttrValue", "An attribute. Wherever one is taken, its plain value is too.")
      .def("__init__", [](AttrValue* self, nb::handle value) { new (self) AttrValue(to_attr(value)); })
      .def_static(
          "tensor",
          [](nb::handle value, std::optional<tf::DataType> type) {
            const Tensor tensor = to_tensor(value, type ? std::optional(tf::to_dtype(*type)) : std::nullopt);
            return AttrValue(tensor, type ? *type : tf::to_data_type(tensor.dtype()));
          },
          "value"_a, "type"_a = nb::none())
      .def_static("parse", [](const nb::bytes& bytes) { return AttrValue::parse(bytes_of(bytes)); })
      .def("serialize", [](const AttrValue& attr) { return to_bytes(as_text(attr.serialized())); })
      .def_prop_ro("value", value_of)
      .def_prop_ro("kind", [](const AttrValue& attr) { return std::string(to_string(attr.metadata().kind)); })
      .def_prop_ro("list_size", [](const AttrValue& attr) { return attr.metadata().list_size; })
      .def_prop_ro("total_size", [](const AttrValue& attr) { return attr.metadata().total_size; });
}

void bind_operations(nb::module_& module) {
  nb::class_<Operation> operation(module, "Operation", "A node of a graph. It stands for its first output.");
  nb::class_<Output> output(module, "Output");
  nb::class_<tf::Input>(module, "Input").def_ro("operation", &tf::Input::operation).def_ro("index", &tf::Input::index);
  operation.def_prop_ro("name", &Operation::name)
      .def_prop_ro("type", &Operation::type)
      .def_prop_ro("device", &Operation::device)
      .def_prop_ro("input_count", &Operation::input_count)
      .def_prop_ro("output_count", &Operation::output_count)
      .def_prop_ro("control_inputs", &Operation::control_inputs)
      .def_prop_ro("control_outputs", &Operation::control_outputs)
      .def_prop_ro("attr_names", &Operation::attr_names)
      .def("input", &Operation::input, "index"_a)
      .def("output", &Operation::output, "index"_a = 0)
      .def("input_list_length",
           [](const Operation& self, const std::string& name) { return self.input_list_length(name); })
      .def("output_list_length",
           [](const Operation& self, const std::string& name) { return self.output_list_length(name); })
      .def("attr", [](const Operation& self, const std::string& name) { return self.attr(name); })
      .def("__eq__", &Operation::operator==, nb::is_operator())
      .def("__hash__", [](const Operation& self) { return std::hash<std::string>()(self.name()); })
      .def("__repr__", [](const Operation& self) { return format("<{} '{}'>", self.type(), self.name()); });
  output.def(nb::init_implicit<Operation>())
      .def_ro("operation", &Output::operation)
      .def_ro("index", &Output::index)
      .def_prop_ro("name", &Output::name)
      .def_prop_ro("type", &Output::type)
      .def_prop_ro("shape", &Output::shape)
      .def_prop_ro("consumers", &Output::consumers)
      .def(
          "evaluate", [](const Output& self) { return to_python(self.evaluate().value_or(Tensor()), Strings::kBytes); },
          "The value, or None if it hangs on a feed, a variable or random numbers.")
      .def("__eq__", &Output::operator==, nb::is_operator())
      .def("__hash__", [](const Output& self) { return std::hash<std::string>()(self.name()); })
      .def("__repr__", [](const Output& self) { return format("<Output '{}'>", self.name()); });

  nb::class_<tf::Function>(module, "Function", "A piece of a graph that other graphs can call by its name.")
      .def_static("from_graph", &tf::Function::from_graph, "name"_a, "inputs"_a, "outputs"_a,
                  "output_names"_a = std::vector<std::string>(), "operations"_a = nb::none())
      .def_static("parse", [](const nb::bytes& bytes) { return tf::Function::parse(bytes_of(bytes)); })
      .def("serialize", [](const tf::Function& self) { return to_bytes(self.serialize()); })
      .def_prop_ro("name", &tf::Function::name)
      .def("attr", [](const tf::Function& self, const std::string& name) { return self.attr(name); })
      .def("set_attr",
           [](tf::Function& self, const std::string& name, nb::handle value) { self.set_attr(name, to_attr(value)); });
}

Operation add_operation(tf::Graph& graph, const std::string& type, const nb::args& inputs, const std::string& name,
                        const std::string& device, const std::vector<Operation>& control_inputs,
                        const nb::kwargs& attrs) {
  tf::OperationBuilder builder = graph.new_operation(type, name.empty() ? graph.unique_name(type) : name);
  for (const nb::handle input : inputs) {
    Outputs tensors;
    if (!nb::try_cast(input, tensors) && !nb::try_cast(nb::make_tuple(input), tensors)) {
      reject("an input of {}: expected an Operation, an Output or a list of them, got {}", type, class_name(input));
    }
    builder.add_input_list(tensors);
  }
  for (const Operation& control : control_inputs) builder.add_control_input(control);
  for (const auto [attr, value] : attrs) builder.set_attr(to_text(attr, "the name of an attribute"), to_attr(value));
  return builder.set_device(device).finish();
}

Outputs add_loop(tf::Graph& graph, const Outputs& initial, const nb::callable& condition, const nb::callable& body,
                 const std::string& name) {
  return graph.while_loop(
      initial,
      [&](const tf::Graph& inner, const Outputs& variables) { return nb::cast<Output>(condition(inner, variables)); },
      [&](const tf::Graph& inner, const Outputs& variables) { return nb::cast<Outputs>(body(inner, variables)); },
      name);
}

tf::ImportResults import_graph(tf::Graph& graph, const nb::bytes& bytes, const std::string& prefix, bool uniquify_names,
                               bool uniquify_prefix, const std::map<std::string, Output>& input_map,
                               const std::map<std::string, Operation>& control_map,
                               const std::vector<Operation>& control_dependencies, const std::string& default_device,
                               const std::vector<std::string>& return_outputs,
                               const std::vector<std::string>& return_operations) {
  return graph.import_graph_def(bytes_of(bytes),
                                {prefix, uniquify_names, uniquify_prefix, input_map, control_map, control_dependencies,
                                 default_device, return_outputs, return_operations});
}

void bind_graph(nb::module_& module) {
  using tf::Graph;
  nb::class_<tf::ImportResults>(module, "ImportResults")
      .def_ro("outputs", &tf::ImportResults::outputs)
      .def_ro("operations", &tf::ImportResults::operations)
      .def_ro("unmatched_mappings", &tf::ImportResults::unmatched_mappings);
  nb::class_<Graph>(module, "Graph", "A TensorFlow graph. It only grows, also while sessions use it.")
      .def(nb::init())
      .def("add", add_operation, "type"_a, "inputs"_a, "name"_a = "", "device"_a = "", "control_inputs"_a = nb::tuple(),
           "attrs"_a,
           "Adds an operation. Each input is a tensor or a list of them, and further keywords are attributes.")
      .def(
          "constant",
          [](Graph& graph, nb::handle value, std::optional<tf::DataType> type, const std::string& name) {
            return graph.constant(nb::cast<AttrValue>(nb::type<AttrValue>().attr("tensor")(value, type)), name);
          },
          "value"_a, "type"_a = nb::none(), "name"_a = "")
      .def("placeholder", &Graph::placeholder, "type"_a, "shape"_a = tf::PartialShape(), "name"_a = "")
      .def("while_loop", add_loop, "initial"_a, "condition"_a, "body"_a, "name"_a = "",
           "Both callbacks get a graph of their own and the loop's variables in it.")
      .def("find", [](const Graph& graph, const std::string& name) { return graph.find(name); })
      .def("__getitem__", [](const Graph& graph, const std::string& name) { return graph.at(name); })
      .def("output", [](const Graph& graph, const std::string& name) { return graph.output(name); })
      .def("__iter__", [](const Graph& graph) { return nb::iter(nb::cast(graph.operations())); })
      .def_prop_ro("operations", &Graph::operations)
      .def_prop_ro("producer", [](const Graph& graph) { return graph.versions().producer; })
      .def_prop_ro("min_consumer", [](const Graph& graph) { return graph.versions().min_consumer; })
      .def("op_def", [](const Graph& graph, const std::string& type) { return to_bytes(graph.op_def(type)); })
      .def("add_function", &Graph::add_function, "function"_a, "gradient"_a = nb::none())
      .def_prop_ro("functions", &Graph::functions)
      .def("import_graph_def", import_graph, "graph_def"_a, nb::kw_only(), "prefix"_a = "", "uniquify_names"_a = false,
           "uniquify_prefix"_a = false, "input_map"_a = nb::dict(), "control_map"_a = nb::dict(),
           "control_dependencies"_a = nb::tuple(), "default_device"_a = "", "return_outputs"_a = nb::tuple(),
           "return_operations"_a = nb::tuple())
      .def("to_graph_def", [](const Graph& graph) { return to_bytes(graph.to_graph_def()); });
}

}  // namespace

void bind_tf_graphs(nb::module_& module) {
  bind_values(module);
  bind_operations(module);
  bind_graph(module);
}

}  // namespace camshaft::python
