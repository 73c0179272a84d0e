// Converts between the dataclasses of camshaft/graph.py and the structs of camshaft/graph.h.
#include "camshaft/graph.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <array>

#include "base/format.h"
#include "bindings.h"
#include "frontend/model_source.h"
#include "python_operator.h"

namespace camshaft::python {
namespace {

using namespace nb::literals;

constexpr std::array kKindNames = {"none", "tensor", "sequence", "map"};
constexpr int kMaxNesting = 64;

nb::object python_class(const char* name) { return nb::module_::import_("camshaft.graph").attr(name); }
bool is_a(nb::handle value, const char* name) { return nb::isinstance(value, python_class(name)); }
bool is_text(nb::handle value) { return PyUnicode_Check(value.ptr()) || PyBytes_Check(value.ptr()); }

void require_class(nb::handle value, const char* name) {
  if (!is_a(value, name)) reject("expected a camshaft.graph.{}, got {}", name, class_name(value));
}

int64_t read_integer(nb::handle value) {
  const int64_t number = PyLong_AsLongLong(value.ptr());
  if (PyErr_Occurred() == nullptr) return number;
  PyErr_Clear();
  reject("expected a 64-bit integer, got {}", nb::repr(value).c_str());
}

double read_real(nb::handle value) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (PyErr_Occurred() == nullptr) return number;
  PyErr_Clear();
  reject("expected a number, got {}", class_name(value));
}

std::string read_text(nb::handle value) { return to_text(value, "name"); }

template <class Read>
auto read_list(nb::handle list, Read read) {
  if (is_text(list) || !nb::hasattr(list, "__iter__")) reject("expected a list, got {}", class_name(list));
  std::vector<decltype(read(list))> items;
  for (const nb::handle item : list) items.push_back(read(item));
  return items;
}

template <class Map, class Read>
void read_dict(nb::handle dict, Map& map, Read read) {
  if (!PyDict_Check(dict.ptr())) reject("expected a dict, got {}", class_name(dict));
  for (const auto [key, value] : nb::borrow<nb::dict>(dict)) {
    const std::string name = read_text(key);
    try {
      map[name] = read(value);
    } catch (const Error& error) {
      fail(error.code(), "'{}': {}", name, error.what());
    }
  }
}

/// The caller could change a writable array while a session still reads it.
Tensor read_weight(nb::handle value) {
  const bool is_frozen = nb::hasattr(value, "flags") && value.attr("flags").attr("writeable").is(nb::bool_(false));
  return is_frozen ? to_tensor(value) : to_tensor(value, DType::kF32).clone();
}

TensorInfo read_value(nb::handle value) {
  if (is_text(value)) return {.name = read_text(value)};
  require_class(value, "Value");
  const std::string kind = read_text(value.attr("kind"));
  const auto* known = std::find(kKindNames.begin() + 1, kKindNames.end(), kind);
  if (known == kKindNames.end()) reject("kind: expected tensor, sequence or map, got '{}'", kind);
  TensorInfo info = {.name = read_text(value.attr("name")),
                     .kind = static_cast<Datum::Kind>(known - kKindNames.begin()),
                     .is_optional = read_integer(value.attr("is_optional")) != 0};
  if (!value.attr("dtype").is_none()) info.dtype = to_dtype(value.attr("dtype"));
  if (value.attr("shape").is_none()) return info;
  info.shape = read_list(value.attr("shape"), [&](nb::handle axis) {
    info.axis_names.push_back(is_text(axis) ? read_text(axis) : "");
    return is_text(axis) || axis.is_none() ? TensorInfo::kDynamic : std::max(read_integer(axis), TensorInfo::kDynamic);
  });
  return info;
}

onnx::Graph read_graph(nb::handle graph, int depth);

onnx::Attribute read_attribute(nb::handle value, int depth) {
  if (is_text(value)) return read_text(value);
  if (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr())) {
    if (nb::len(value) > 0 && is_text(value[0])) return read_list(value, read_text);
    for (const nb::handle item : value) {
      if (PyIndex_Check(item.ptr()) == 0) return read_list(value, read_real);
    }
    return read_list(value, read_integer);
  }
  if (nb::hasattr(value, "__dlpack__")) return read_weight(value);
  if (PyIndex_Check(value.ptr()) != 0) return read_integer(value);
  if (is_a(value, "Graph")) return std::make_shared<const onnx::Graph>(read_graph(value, depth + 1));
  if (is_a(value, "Value")) return read_value(value);
  if (is_a(value, "Reference")) return onnx::AttributeReference{read_text(value.attr("name"))};
  return read_real(value);
}

onnx::Graph read_graph(nb::handle graph, int depth) {
  if (depth > kMaxNesting) reject("graphs nest more than {} deep", kMaxNesting);
  require_class(graph, "Graph");
  const auto read_node = [&](nb::handle node) {
    require_class(node, "Node");
    onnx::Node result = {.op_type = read_text(node.attr("op_type")),
                         .inputs = read_list(node.attr("inputs"), read_text),
                         .outputs = read_list(node.attr("outputs"), read_text),
                         .name = read_text(node.attr("name")),
                         .domain = read_text(node.attr("domain")),
                         .overload = read_text(node.attr("overload"))};
    read_dict(node.attr("attributes"), result.attributes,
              [&](nb::handle value) { return read_attribute(value, depth); });
    return result;
  };
  onnx::Graph result = {.nodes = read_list(graph.attr("nodes"), read_node),
                        .inputs = read_list(graph.attr("inputs"), read_value),
                        .outputs = read_list(graph.attr("outputs"), read_value),
                        .name = read_text(graph.attr("name"))};
  read_dict(graph.attr("weights"), result.weights, read_weight);
  return result;
}

onnx::Function read_function(nb::handle function) {
  require_class(function, "Function");
  onnx::Function result = {.name = read_text(function.attr("name")),
                           .domain = read_text(function.attr("domain")),
                           .overload = read_text(function.attr("overload")),
                           .body = read_graph(function.attr("body"), 0)};
  read_dict(function.attr("defaults"), result.defaults, [](nb::handle value) { return read_attribute(value, 0); });
  read_dict(function.attr("opsets"), result.opsets, read_integer);
  return result;
}

onnx::Model read_model(nb::handle model) {
  onnx::Model result = {.graph = read_graph(model.attr("graph"), 0),
                        .functions = read_list(model.attr("functions"), read_function),
                        .operators = read_list(model.attr("operators"), [](nb::handle definition) {
                          require_class(definition, "Operator");
                          return to_operator(definition);
                        })};
  read_dict(model.attr("opsets"), result.opsets, read_integer);
  read_dict(model.attr("metadata"), result.metadata, read_text);
  return result;
}

nb::object write(int64_t number) { return nb::int_(number); }
nb::object write(double number) { return nb::float_(number); }
nb::object write(const std::string& text) { return to_python(Tensor::scalar(text)).attr("item")(); }
nb::object write(const onnx::AttributeReference& reference) { return python_class("Reference")(write(reference.name)); }
nb::object write(const onnx::Graph& graph);
nb::object write(const std::shared_ptr<const onnx::Graph>& graph) { return write(*graph); }
nb::object write(const onnx::Attribute& attribute);
nb::object write(const onnx::Node& node);
nb::object write(const onnx::Function& function);

nb::object write(const Tensor& tensor) {
  nb::object array = to_python(tensor);
  array.attr("setflags")("write"_a = false);
  return array;
}

nb::object write(const TensorInfo& info) {
  const nb::object declared = nb::cast(info, nb::rv_policy::copy);
  return python_class("Value")(write(info.name), declared.attr("dtype"), declared.attr("shape"), declared.attr("kind"),
                               info.is_optional);
}

template <class T>
nb::object write(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(write(item));
  return list;
}

template <class T, class Order>
nb::object write(const std::map<std::string, T, Order>& map) {
  nb::dict dict;
  for (const auto& [name, value] : map) dict[write(name)] = write(value);
  return dict;
}

nb::object write(const onnx::Attribute& attribute) {
  return std::visit([](const auto& value) { return write(value); }, attribute);
}

nb::object write(const onnx::Node& node) {
  return python_class("Node")(write(node.op_type), write(node.inputs), write(node.outputs), write(node.attributes),
                              write(node.name), write(node.domain), write(node.overload));
}

nb::object write(const onnx::Graph& graph) {
  return python_class("Graph")(write(graph.nodes), write(graph.inputs), write(graph.outputs), write(graph.weights),
                               write(graph.name));
}

nb::object write(const onnx::Function& function) {
  return python_class("Function")(write(function.name), write(function.domain), write(function.body),
                                  write(function.defaults), write(function.opsets), write(function.overload));
}

nb::object write(const onnx::Model& model) {
  return python_class("Model")(write(model.graph), write(model.opsets), write(model.functions), write(model.metadata));
}

nb::list execution_order(nb::handle graph) {
  nb::list positions;
  for (const size_t position : onnx::execution_order(read_graph(graph, 0))) positions.append(position);
  return positions;
}

nb::tuple summarize(nb::handle model) {
  const onnx::Summary summary = onnx::summarize(read_model(model));
  return nb::make_tuple(summary.nodes, summary.parameters, summary.weight_bytes, write(summary.operators));
}

nb::list supported_operators() {
  nb::list entries;
  for (const onnx::OperatorInfo& info : onnx::supported_operators())
    entries.append(nb::make_tuple(info.domain, info.name, write(info.attributes)));
  return entries;
}

nb::object load_bytes(const nb::bytes& bytes, const std::optional<std::filesystem::path>& data_folder) {
  return write(onnx::load_model({static_cast<const std::byte*>(bytes.data()), bytes.size()}, data_folder));
}

const Bindings kBindings([](nb::module_& module) {
  module.def(
      "onnx_load_file", [](const std::filesystem::path& path) { return write(onnx::load_model(path)); },
      nb::sig("def onnx_load_file(path: str | os.PathLike[str], /) -> typing.Any"));
  module.def("onnx_load_bytes", load_bytes, "data"_a, "folder"_a.none(),
             nb::sig("def onnx_load_bytes(data: bytes, folder: str | os.PathLike[str] | None) -> typing.Any"));
  module.def("onnx_make_source", [](nb::handle model) { return onnx::make_source(read_model(model)); });
  module.def("onnx_execution_order", execution_order);
  module.def("onnx_to_graphviz", [](nb::handle graph) { return onnx::to_graphviz(read_graph(graph, 0)); });
  module.def("onnx_summarize", summarize);
  module.def("onnx_supported_operators", supported_operators);
});

}  // namespace
}  // namespace camshaft::python
