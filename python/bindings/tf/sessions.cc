#include <nanobind/stl/shared_ptr.h>

#include "base/format.h"
#include "camshaft/plugin.h"
#include "camshaft/tf/expression.h"
#include "camshaft/tf/record.h"
#include "camshaft/tf/saved_model.h"
#include "camshaft/tf/session.h"
#include "casters.h"
#include "frontend/model_source.h"

namespace camshaft::python {
namespace {

using namespace nb::literals;
using tf::Expression;
using tf::Output;
using tf::SessionOptions;

Output find_output(const tf::Graph& graph, nb::handle key) {
  if (nb::isinstance<Output>(key) || nb::isinstance<tf::Operation>(key)) return nb::cast<Output>(key);
  return graph.output(to_text(key, "an Output, an Operation or a name"));
}

nb::object run(const tf::Session& session, nb::handle fetches, const nb::dict& feeds, const nb::iterable& targets) {
  const tf::Graph graph = session.graph();
  const bool is_list = nb::isinstance<nb::list>(fetches) || nb::isinstance<nb::tuple>(fetches);
  std::vector<Output> outputs;
  for (const nb::handle fetch : is_list ? nb::borrow(fetches) : nb::make_tuple(fetches))
    outputs.push_back(find_output(graph, fetch));
  tf::Session::Feeds values;
  for (const auto [key, value] : feeds) {
    const Output output = find_output(graph, key);
    values.emplace_back(output, to_tensor(value, tf::find_dtype(output.type())));
  }
  std::vector<tf::Operation> operations;
  for (const nb::handle target : targets) {
    operations.push_back(nb::isinstance<nb::str>(target) ? graph.at(nb::cast<std::string>(target))
                                                         : find_output(graph, target).operation);
  }
  std::vector<Tensor> results;
  {
    const WithoutGil released;
    results = session.run(values, outputs, operations);
  }
  nb::list arrays;
  for (const Tensor& result : results) arrays.append(to_python(result, Strings::kBytes));
  return is_list ? nb::object(arrays) : arrays[0];
}

void make_options(SessionOptions* self, const std::string& target, const nb::bytes& config, const std::string& device,
                  int threads, const std::optional<std::string>& precision) {
  SessionOptions options{.target = target, .engine = {.device = Device::parse(device), .threads = threads}};
  if (precision) options.engine.precision = parse_precision(*precision);
  options.set_config(bytes_of(config));
  new (self) SessionOptions(std::move(options));
}

void bind_sessions(nb::module_& module) {
  nb::class_<SessionOptions>(module, "SessionOptions")
      .def("__init__", make_options, "target"_a = "", "config"_a = nb::bytes(""), "device"_a = "cpu", "threads"_a = 0,
           "precision"_a = nb::none())
      .def_rw("target", &SessionOptions::target)
      .def_rw("allow_soft_placement", &SessionOptions::allow_soft_placement)
      .def_rw("log_device_placement", &SessionOptions::log_device_placement)
      .def_prop_ro("device", [](const SessionOptions& options) { return to_string(options.engine.device); })
      .def_prop_ro("threads", [](const SessionOptions& options) { return options.engine.threads; })
      .def(
          "set_config", [](SessionOptions& options, const nb::bytes& config) { options.set_config(bytes_of(config)); },
          "Takes a serialized ConfigProto.");
  nb::class_<tf::DeviceInfo>(module, "DeviceInfo")
      .def_ro("name", &tf::DeviceInfo::name)
      .def_ro("type", &tf::DeviceInfo::type)
      .def_ro("memory_bytes", &tf::DeviceInfo::memory_bytes)
      .def_ro("incarnation", &tf::DeviceInfo::incarnation);
  nb::class_<tf::Session>(module, "Session", "Runs parts of a graph, and holds its variables.")
      .def(nb::init<const tf::Graph&, const SessionOptions&>(), "graph"_a, "options"_a = SessionOptions())
      .def("run", run, "fetches"_a = nb::tuple(), "feeds"_a = nb::dict(), "targets"_a = nb::tuple(),
           "Tensors are Outputs, Operations or names. One fetch gives one array, and a list gives a list.")
      .def_prop_ro("graph", &tf::Session::graph)
      .def_prop_ro("devices", &tf::Session::devices)
      .def("close", &tf::Session::close)
      .def("__enter__", [](nb::handle_t<tf::Session> self) { return self; })
      .def("__exit__", [](tf::Session& session, const nb::args&) { session.close(); });

  using Bundle = tf::SavedModelBundle;
  nb::class_<Bundle::SignatureDef>(module, "SignatureDef")
      .def_ro("method_name", &Bundle::SignatureDef::method_name)
      .def_ro("inputs", &Bundle::SignatureDef::inputs)
      .def_ro("outputs", &Bundle::SignatureDef::outputs);
  nb::class_<Bundle>(module, "SavedModelBundle", "A SavedModel with its variables restored and its initializer run.")
      .def_static(
          "load",
          [](nb::handle folder, const std::vector<std::string>& tags, const SessionOptions& options) {
            return Bundle::load(to_path(folder), tags, options);
          },
          "folder"_a, "tags"_a = nb::tuple(), "options"_a = SessionOptions())
      .def_ro("graph", &Bundle::graph)
      .def_ro("session", &Bundle::session)
      .def_ro("signatures", &Bundle::signatures)
      .def_prop_ro("meta_graph_def", [](const Bundle& bundle) { return to_bytes(bundle.meta_graph_def); });
  module.def(
      "open_saved_model",
      [](nb::handle folder, const std::string& signature, const std::vector<std::string>& tags) {
        return tf::open_saved_model(to_path(folder), signature, tags);
      },
      "folder"_a, "signature"_a = "", "tags"_a = nb::tuple(), "One signature of a SavedModel, for camshaft.Session.");
}

/// A number takes the type of the other operand.
Expression operand(nb::handle value, const Expression& other) {
  return nb::isinstance<Expression>(value) ? nb::cast<Expression>(value)
                                           : Expression::constant(to_tensor(value, tf::to_dtype(other.type())));
}

Expression custom_expression(tf::DataType type, const std::vector<Expression>& children, const std::string& text,
                             nb::handle add_to, nb::handle derivative) {
  Expression::Node node{.type = type, .children = children, .text = [text] { return text; }};
  node.add_to = [function = keep_alive(add_to)](const tf::Graph& graph, const std::vector<Output>& operands) {
    return nb::cast<Output>(nb::handle(function.get())(graph, operands));
  };
  if (!derivative.is_none()) {
    node.derivative = [function = keep_alive(derivative)](const std::string& by) {
      return nb::cast<Expression>(nb::handle(function.get())(by));
    };
  }
  return Expression(std::move(node));
}

void bind_expressions(nb::module_& module) {
  nb::class_<Expression> expression(module, "Expression",
                                    "A formula that prints, differentiates and compiles into a graph.");
  expression.def_static("scalar", &Expression::scalar, "type"_a, "value"_a)
      .def_static("constant", [](nb::handle value) { return Expression::constant(to_tensor(value)); })
      .def_static("placeholder", &Expression::placeholder, "type"_a, "shape"_a, "name"_a)
      .def_static("variable", &Expression::variable, "type"_a, "shape"_a, "name"_a)
      .def_static(
          "custom", custom_expression, "type"_a, "children"_a, "text"_a, "add_to"_a, "derivative"_a = nb::none(),
          "A node of your own. `add_to` gets a graph and the children's outputs, and `derivative` a variable's name.")
      .def_prop_ro("type", &Expression::type)
      .def(
          "assign",
          [](const Expression& self, nb::handle value) {
            return nb::isinstance<Expression>(value) ? self.assign(nb::cast<Expression>(value))
                                                     : self.assign_values(to_tensor(value, tf::to_dtype(self.type())));
          },
          "Takes an expression, or the values that fill the variable.")
      .def("derivative", &Expression::derivative, "variable"_a)
      .def("__neg__", [](const Expression& self) { return -self; })
      .def("__repr__", [](const Expression& self) { return to_string(self); });
  using Binary = Expression (*)(const Expression&, const Expression&);
  const std::pair<const char*, Binary> operators[] = {
      {"add", tf::operator+ },
       {"sub", tf::operator- },
        {"mul", tf::operator* }, {"truediv", tf::operator/ }, {"mod", tf::operator% }, {"floordiv", tf::truncate_div}};
  for (const auto& entry : operators) {
    const Binary apply = entry.second;
    expression.def(format("__{}__", entry.first).c_str(),
                   [apply](const Expression& a, nb::handle b) { return apply(a, operand(b, a)); });
    expression.def(format("__r{}__", entry.first).c_str(),
                   [apply](const Expression& b, nb::handle a) { return apply(operand(a, b), b); });
  }
  nb::class_<tf::ExpressionCompiler>(module, "ExpressionCompiler",
                                     "Adds expressions to a graph, each shared subtree once.")
      .def(nb::init<tf::Graph>())
      .def("compile", &tf::ExpressionCompiler::compile);
}

void bind_records(nb::module_& module) {
  nb::class_<tf::RecordWriter>(module, "RecordWriter", "Writes a TFRecord file.")
      .def("__init__", [](tf::RecordWriter* self, nb::handle path) { new (self) tf::RecordWriter(to_path(path)); })
      .def("write", [](tf::RecordWriter& writer, const nb::bytes& data) { writer.write(bytes_of(data)); })
      .def("close", &tf::RecordWriter::close)
      .def("__enter__", [](nb::handle_t<tf::RecordWriter> self) { return self; })
      .def("__exit__", [](tf::RecordWriter& writer, const nb::args&) { writer.close(); });
  nb::class_<tf::RecordReader>(module, "RecordReader",
                               "Iterates over a TFRecord file. After Code.DataLoss it can go on.")
      .def("__init__", [](tf::RecordReader* self, nb::handle path) { new (self) tf::RecordReader(to_path(path)); })
      .def("next_size", &tf::RecordReader::next_size)
      .def("__iter__", [](nb::handle_t<tf::RecordReader> self) { return self; })
      .def("__next__", [](tf::RecordReader& reader) {
        const std::optional<std::string> record = reader.next();
        if (!record) throw nb::stop_iteration();
        return to_bytes(*record);
      });
}

const Bindings kBindings([](nb::module_& parent) {
  parent.def(
      "load_plugin", [](nb::handle path) { return load_plugin(to_path(path)); }, "path"_a,
      "Loads a shared library of operators, and gives the names that it added.");
  nb::module_ module = parent.def_submodule("tf");
  bind_tf_graphs(module);
  bind_sessions(module);
  bind_expressions(module);
  bind_records(module);
  module.def("format_tensor", [](nb::handle value) { return tf::to_string(to_tensor(value)); });
  module.def(
      "list_kernels", [](const std::optional<std::string>& type) { return to_bytes(tf::list_kernels(type)); },
      "type"_a = nb::none(), "A serialized KernelList.");
  module.def("operation_families", tf::operation_families, "The built-in operation types, by family.");
});

}  // namespace
}  // namespace camshaft::python
