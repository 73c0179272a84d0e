#include "camshaft/session.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "base/format.h"
#include "bindings.h"
#include "frontend/model_source.h"

namespace camshaft::python {
namespace {

using namespace nb::literals;

constexpr std::array kLevelNames = {"none", "basic", "extended", "all"};
constexpr std::array kKindNames = {"none", "tensor", "sequence", "map"};

OptimizationLevel parse_level(const std::string& name) {
  const auto* found = std::ranges::find(kLevelNames, name);
  if (found == kLevelNames.end()) reject("optimization: expected none, basic, extended or all, got '{}'", name);
  return static_cast<OptimizationLevel>(found - kLevelNames.begin());
}

std::filesystem::path to_path(nb::handle path) {
  const std::string text = to_text(nb::module_::import_("os").attr("fsencode")(path), "path");
  if (text.find('\0') != std::string::npos) reject("a path cannot hold a NUL character");
  return text;
}

bool is_path(nb::handle model) { return PyUnicode_Check(model.ptr()) || nb::hasattr(model, "__fspath__"); }

template <class Model>
Session open_without_gil(const Model& model, const Options& options) {
  const nb::gil_scoped_release released;
  return Session(model, options);
}

Session open_session(nb::handle model, const Options& options) {
  if (is_path(model)) return open_without_gil(to_path(model), options);
  if (nb::hasattr(model, "_source")) return open_session(model.attr("_source")(), options);
  if (nb::isinstance<ModelSource>(model)) {
    return open_without_gil(nb::cast<std::shared_ptr<const ModelSource>>(model), options);
  }
  Py_buffer buffer;
  if (PyObject_GetBuffer(model.ptr(), &buffer, PyBUF_SIMPLE) < 0) {
    PyErr_Clear();
    reject("model: expected a path or bytes, got {}", class_name(model));
  }
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> release(&buffer, PyBuffer_Release);
  return open_without_gil(std::span(static_cast<const std::byte*>(buffer.buf), buffer.len), options);
}

void construct(nb::pointer_and_handle<Session> self, nb::handle model, const std::string& device,
               std::optional<int> threads, const std::optional<std::string>& precision, const std::string& optimization,
               bool memory_pool, bool tune) {
  Options options = {.device = Device::parse(device),
                     .threads = threads.value_or(0),
                     .optimization = parse_level(optimization),
                     .tune = tune,
                     .memory_pool = memory_pool};
  if (options.threads < 0) reject("threads: expected a positive number, got {}", options.threads);
  if (precision) options.precision = parse_precision(*precision);
  new (self.p) Session(open_session(model, options));
  // Pickling opens the model again.
  if (is_path(model)) self.h.attr("_model") = nb::module_::import_("os.path").attr("abspath")(model);
  if (PyBytes_Check(model.ptr())) self.h.attr("_model") = model;
}

nb::bytes serialize(const Session& session) {
  std::vector<std::byte> bytes;
  {
    const nb::gil_scoped_release released;
    bytes = session.engine().serialize();
  }
  return nb::bytes(bytes.data(), bytes.size());
}

nb::tuple reduce_for_pickle(nb::pointer_and_handle<Session> self) {
  const Options& options = self.p->options();
  std::optional<std::string> precision;
  if (options.precision) precision = to_string(*options.precision);
  const nb::object model = nb::hasattr(self.h, "_model") ? nb::getattr(self.h, "_model") : serialize(*self.p);
  const nb::object open = nb::module_::import_("functools")
                              .attr("partial")(self.h.type(), "memory_pool"_a = options.memory_pool,
                                               "optimization"_a = kLevelNames[static_cast<int>(options.optimization)],
                                               "tune"_a = options.tune);
  return nb::make_tuple(open, nb::make_tuple(model, to_string(options.device), options.threads, precision));
}

Datum read_input(const Session& session, const std::string& name, nb::handle value) {
  const auto declared = std::ranges::find(session.inputs(), name, &TensorInfo::name);
  try {
    return to_datum(value, declared != session.inputs().end() ? &*declared : nullptr);
  } catch (const Error& error) {
    fail(error.code(), "input '{}': {}", name, error.what());
  }
}

NamedData read_inputs(const Session& session, nb::handle inputs) {
  NamedData named;
  if (PyDict_Check(inputs.ptr())) {
    for (const auto [key, value] : nb::borrow<nb::dict>(inputs)) {
      std::string name = to_text(key, "input name");
      Datum datum = read_input(session, name, value);
      named.emplace(std::move(name), std::move(datum));
    }
    return named;
  }
  if (nb::hasattr(inputs, "keys")) return read_inputs(session, nb::handle(&PyDict_Type)(inputs));
  std::vector<std::string> required;
  for (const TensorInfo& input : session.inputs()) {
    if (!input.has_default) required.push_back(input.name);
  }
  if (required.size() != 1) {
    reject("expected a dict with the inputs {}, got {}", quote_names(required), class_name(inputs));
  }
  named.emplace(required[0], read_input(session, required[0], inputs));
  return named;
}

RunOptions read_run_options(const NamedData& inputs, nb::handle outputs) {
  RunOptions options;
  if (PyUnicode_Check(outputs.ptr())) reject("outputs: expected a list of names, got a str");
  if (!outputs.is_none()) {
    for (const nb::handle name : outputs) options.outputs.push_back(to_text(name, "output name"));
  }
  for (const auto& [name, value] : inputs) options.keep_on_device |= !value.tensor.device().is_cpu();
  return options;
}

/// A dict in the order of the model's outputs, or of those that were asked for.
nb::dict write_outputs(const Session& session, const NamedData& results, const RunOptions& options) {
  nb::dict dict;
  const auto add = [&](const std::string& name) {
    dict[nb::str(name.data(), name.size())] = to_python(results.at(name));
  };
  if (options.outputs.empty()) {
    for (const TensorInfo& output : session.outputs()) add(output.name);
  }
  for (const std::string& name : options.outputs) add(name);
  return dict;
}

nb::dict run(const Session& session, nb::handle inputs, nb::handle outputs) {
  const NamedData named = read_inputs(session, inputs);
  const RunOptions options = read_run_options(named, outputs);
  NamedData results;
  {
    const nb::gil_scoped_release released;
    results = session.run(named, options);
  }
  return write_outputs(session, results, options);
}

void save(const Session& session, nb::handle path) {
  const std::filesystem::path target = to_path(path);
  const nb::gil_scoped_release released;
  session.save(target);
}

nb::object shape_of(const TensorInfo& info) {
  if (!info.shape) return nb::none();
  nb::list axes;
  for (const int64_t size : *info.shape) {
    const size_t axis = axes.size();
    if (size != TensorInfo::kDynamic) {
      axes.append(size);
    } else if (axis < info.axis_names.size() && !info.axis_names[axis].empty()) {
      axes.append(info.axis_names[axis]);
    } else {
      axes.append(nb::none());
    }
  }
  return nb::tuple(axes);
}

void bind_tensor_info(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo", "An input or output as the model declares it.")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro(
          "dtype", [](const TensorInfo& info) { return info.dtype ? to_numpy_dtype(*info.dtype) : nb::none(); },
          nb::for_getter(nb::sig("def dtype(self) -> numpy.dtype[typing.Any] | None")))
      .def_prop_ro("shape", shape_of, nb::for_getter(nb::sig("def shape(self) -> tuple[int | str | None, ...] | None")),
                   "A dynamic axis is its name, or None. The whole is None when even the rank is unknown.")
      .def_prop_ro(
          "kind", [](const TensorInfo& info) { return kKindNames[static_cast<int>(info.kind)]; },
          "\"tensor\", \"sequence\" or \"map\".")
      .def_ro("is_optional", &TensorInfo::is_optional, "None is a legal value.")
      .def_ro("has_default", &TensorInfo::has_default, "A run may leave this input out.")
      .def("__repr__", [](const TensorInfo& info) { return format("<{}: {}>", info.name, describe_type(info)); });
}

const Bindings kBindings([](nb::module_& module) {
  bind_tensor_info(module);
  const nb::class_<ModelSource> model(module, "Model", "A parsed model, which a Session takes in place of a path.");
  nb::class_<Session>(module, "Session", nb::dynamic_attr(), nb::is_weak_referenceable(),
                      "Opens an ONNX file, a GraphDef, a SavedModel or an engine, and runs it from any thread.")
      .def("__init__", construct, "model"_a.none(), "device"_a = "cpu", "threads"_a = nb::none(),
           "precision"_a = nb::none(), nb::kw_only(), "optimization"_a = "all", "memory_pool"_a = true,
           "tune"_a = false)
      .def_prop_ro("inputs", &Session::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Session::outputs, nb::rv_policy::copy)
      .def_prop_ro("metadata", &Session::metadata)
      .def_prop_ro("device", [](const Session& session) { return to_string(session.options().device); })
      .def_prop_ro("compilations", &Session::compilations, "How many times the model was compiled.")
      .def("run", run, "inputs"_a.none(), "outputs"_a = nb::none(),
           nb::sig("def run(self, inputs: typing.Any, outputs: collections.abc.Iterable[str] | None = None)"
                   " -> dict[str, typing.Any]"),
           "Runs on a dict of inputs, or on the only input. Inputs on a GPU give results on that GPU.")
      .def("save", save, "path"_a, "Writes an engine file.")
      .def("serialize", serialize, "The bytes of an engine file.")
      .def("__reduce__", reduce_for_pickle);
});

}  // namespace
}  // namespace camshaft::python
