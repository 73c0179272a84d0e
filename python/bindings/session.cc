#include "camshaft/session.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "base/format.h"
#include "base/option_names.h"
#include "bindings.h"
#include "camshaft/calibration.h"
#include "camshaft/tf/saved_model.h"
#include "frontend/model_source.h"
#include "runs.h"

namespace camshaft::python {
namespace {

using namespace nb::literals;

constexpr std::array kKindNames = {"none", "tensor", "sequence", "map"};

bool is_path(nb::handle model) { return PyUnicode_Check(model.ptr()) || nb::hasattr(model, "__fspath__"); }

template <class Model>
Session open_without_gil(const Model& model, const Options& options) {
  const WithoutGil released;
  return Session(model, options);
}

Session open_session(nb::handle model, const std::optional<std::string>& signature, const Options& options) {
  if (signature) {
    if (!is_path(model)) reject("model: expected a SavedModel's folder for a signature, got {}", class_name(model));
    return open_without_gil(tf::open_saved_model(to_path(model), *signature), options);
  }
  if (is_path(model)) return open_without_gil(to_path(model), options);
  if (nb::hasattr(model, "_source")) return open_session(model.attr("_source")(), signature, options);
  if (nb::isinstance<ModelSource>(model)) {
    return open_without_gil(nb::cast<std::shared_ptr<const ModelSource>>(model), options);
  }
  if (nb::hasattr(model, "SerializeToString"))
    return open_session(model.attr("SerializeToString")(), signature, options);
  Py_buffer buffer;
  if (PyObject_GetBuffer(model.ptr(), &buffer, PyBUF_SIMPLE) < 0) {
    PyErr_Clear();
    reject("model: expected a path, bytes or a protobuf message, got {}", class_name(model));
  }
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> release(&buffer, PyBuffer_Release);
  return open_without_gil(std::span(static_cast<const std::byte*>(buffer.buf), buffer.len), options);
}

/// `samples` are arrays by name, or the path of an .npz file. What was chosen is kept on `self`.
Session calibrated(const Session& session, nb::handle samples, std::optional<double> tolerance, nb::handle self) {
  const nb::object arrays =
      is_path(samples) ? nb::module_::import_("numpy").attr("load")(samples) : nb::borrow(samples);
  if (!nb::hasattr(arrays, "items")) reject("calibration: expected arrays by input name, got {}", class_name(arrays));
  Calibration calibration{.tolerance = tolerance};
  for (const nb::handle item : arrays.attr("items")())
    calibration.samples[to_text(item[0], "input name")] = to_tensor(item[1]);
  const CalibratedEngine result = [&] {
    const WithoutGil released;
    return calibrate(session.engine(), calibration);
  }();
  nb::list layers;
  for (const LayerPrecision& layer : result.layers) layers.append(nb::make_tuple(layer.node, layer.precision));
  self.attr("_calibration") =
      nb::module_::import_("camshaft._calibration").attr("CalibrationReport")(layers, result.error);
  return Session(result.engine);
}

void construct(nb::pointer_and_handle<Session> self, nb::handle model, const std::string& device,
               std::optional<int> threads, const std::optional<std::string>& precision,
               const std::optional<std::string>& signature, const std::string& optimization, bool memory_pool,
               bool profiling, bool tune, nb::handle calibration, std::optional<double> tolerance) {
  Options options = {.device = Device::parse(device),
                     .threads = threads.value_or(0),
                     .optimization = parse_optimization_level(optimization),
                     .tune = tune,
                     .memory_pool = memory_pool};
  if (options.threads < 0) reject("threads: expected a positive number, got {}", options.threads);
  const bool calibrates = precision == "int8" || tolerance;
  if (calibrates == calibration.is_none() || (tolerance && precision.value_or("int8") != "int8")) {
    reject(
        "calibration samples go with precision=\"int8\" or a tolerance: expected both or neither, and no other "
        "precision");
  }
  if (precision && !calibrates) options.precision = parse_precision(*precision);
  const Session opened = open_session(model, signature, options);
  new (self.p) Session(calibrates ? calibrated(opened, calibration, tolerance, self.h) : opened);
  self.p->set_profiling(profiling);
  if (calibrates) return;
  // Pickling opens the model again.
  self.h.attr("_signature") = signature;
  if (is_path(model)) self.h.attr("_model") = nb::module_::import_("os.path").attr("abspath")(model);
  if (PyBytes_Check(model.ptr())) self.h.attr("_model") = model;
}

nb::bytes serialize(const Session& session) {
  std::vector<std::byte> bytes;
  {
    const WithoutGil released;
    bytes = session.engine().serialize();
  }
  return nb::bytes(bytes.data(), bytes.size());
}

nb::tuple reduce_for_pickle(nb::pointer_and_handle<Session> self) {
  const Options& options = self.p->options();
  std::optional<std::string> precision;
  if (options.precision) precision = to_string(*options.precision);
  const nb::object model = nb::hasattr(self.h, "_model") ? nb::getattr(self.h, "_model") : serialize(*self.p);
  const nb::object open =
      nb::module_::import_("functools")
          .attr("partial")(self.h.type(), "signature"_a = nb::getattr(self.h, "_signature", nb::none()),
                           "memory_pool"_a = options.memory_pool,
                           "optimization"_a = std::string(to_string(options.optimization)),
                           "profiling"_a = self.p->profile().has_value(), "tune"_a = options.tune);
  return nb::make_tuple(open, nb::make_tuple(model, to_string(options.device), options.threads, precision));
}

void save(const Session& session, nb::handle path) {
  const std::filesystem::path target = to_path(path);
  const WithoutGil released;
  session.save(target);
}

std::string describe(const Session& session) {
  const auto list = [](const std::vector<TensorInfo>& infos) {
    return join(infos, ", ", [](const TensorInfo& info) { return info.name + ": " + describe_type(info); });
  };
  return format("<Session on {}: ({}) -> ({})>", to_string(session.options().device), list(session.inputs()),
                list(session.outputs()));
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
  auto session =
      nb::class_<Session>(module, "Session", nb::dynamic_attr(), nb::is_weak_referenceable(),
                          "Opens an ONNX file, a GraphDef, a SavedModel or an engine, and runs it from any thread.")
          .def("__init__", construct, "model"_a.none(), "device"_a = "cpu", "threads"_a = nb::none(),
               "precision"_a = nb::none(), nb::kw_only(), "signature"_a = nb::none(), "optimization"_a = "all",
               "memory_pool"_a = true, "profiling"_a = false, "tune"_a = false, "calibration"_a = nb::none(),
               "tolerance"_a = nb::none())
          .def_prop_ro(
              "calibration", [](nb::handle_t<Session> self) { return nb::getattr(self, "_calibration", nb::none()); },
              nb::for_getter(nb::sig("def calibration(self) -> camshaft._calibration.CalibrationReport | None")),
              "What calibration chose, if this session did one.")
          .def_prop_ro("inputs", &Session::inputs, nb::rv_policy::copy)
          .def_prop_ro("outputs", &Session::outputs, nb::rv_policy::copy)
          .def_prop_ro("metadata", &Session::metadata)
          .def_prop_ro("device", [](const Session& session) { return to_string(session.options().device); })
          .def_prop_ro("compilations", &Session::compilations, "How many times the model was compiled.")
          .def("save", save, "path"_a, "Writes an engine file.")
          .def("serialize", serialize, "The bytes of an engine file.")
          .def("__repr__", describe)
          .def("__reduce__", reduce_for_pickle);
  bind_runs(module, session);
});

}  // namespace
}  // namespace camshaft::python
