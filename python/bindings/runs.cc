#include "runs.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/format.h"
#include "runtime/find_tensor.h"

namespace camshaft::python {
namespace {

using namespace nb::literals;

Datum read_input(const Session& session, const std::string& name, nb::handle value) {
  try {
    if (is_numpy_array(value)) return to_tensor(value);
    return to_datum(value, find_tensor(session.inputs(), name));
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

RunOptions read_run_options(const NamedData& inputs, nb::handle outputs, const CancellationToken* cancellation) {
  RunOptions options;
  if (PyUnicode_Check(outputs.ptr())) reject("outputs: expected a list of names, got a str");
  if (!outputs.is_none()) {
    for (const nb::handle name : outputs) options.outputs.push_back(to_text(name, "output name"));
  }
  if (cancellation != nullptr) options.cancellation = *cancellation;
  for (const auto& [name, value] : inputs) options.keep_on_device |= !value.tensor.device().is_cpu();
  // DLPack has ordered the producers' work before the default stream.
  if (options.keep_on_device) options.stream = Stream{};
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

nb::dict run(const Session& session, nb::handle inputs, nb::handle outputs, const CancellationToken* cancellation) {
  const NamedData named = read_inputs(session, inputs);
  const RunOptions options = read_run_options(named, outputs, cancellation);
  NamedData results;
  {
    const WithoutGil released;
    results = session.run(named, options);
  }
  return write_outputs(session, results, options);
}

nb::object run_async(nb::handle self, nb::handle inputs, nb::handle outputs, const CancellationToken* cancellation) {
  // The caller may refill its dict for the next run at once.
  const nb::object snapshot = PyDict_Check(inputs.ptr()) ? inputs.attr("copy")() : nb::borrow(inputs);
  return nb::module_::import_("camshaft._futures").attr("start")(self.attr("run"), snapshot, outputs, cancellation);
}

void run_with_binding(const Session& session, IoBinding& binding, nb::handle outputs,
                      const CancellationToken* cancellation, std::optional<bool> keep_on_device) {
  RunOptions options = read_run_options(binding.inputs(), outputs, cancellation);
  options.keep_on_device = keep_on_device.value_or(options.keep_on_device);
  // Other threads may reach the binding once the GIL is released.
  IoBinding running = binding;
  {
    const WithoutGil released;
    session.run(running, options);
  }
  binding = std::move(running);
}

std::vector<std::string> names_of(const NamedData& values) {
  std::vector<std::string> names;
  for (const auto& [name, value] : values) names.push_back(name);
  return names;
}

void bind_io_binding(nb::module_& module) {
  nb::class_<IoBinding>(module, "IoBinding", "Inputs and output buffers by name, for any session.")
      .def(nb::init<>())
      .def(
          "bind_input",
          [](IoBinding& self, const std::string& name, nb::handle value) { self.bind_input(name, to_datum(value)); },
          "name"_a, "value"_a.none())
      .def(
          "bind_output",
          [](IoBinding& self, const std::string& name, nb::handle buffer) {
            self.bind_output(name, to_writable_tensor(buffer));
          },
          "name"_a, "buffer"_a)
      .def(
          "output",
          [](const IoBinding& self, const std::string& name) { return to_python(self.output(name).value_or(Datum())); },
          "name"_a, "The output itself, not a copy; or None.")
      .def(
          "take_output",
          [](IoBinding& self, const std::string& name) { return to_python(self.take_output(name).value_or(Datum())); },
          "name"_a, "Removes the output and gives it; or None.")
      .def_prop_ro("input_names", [](const IoBinding& self) { return names_of(self.inputs()); })
      .def_prop_ro("output_names", [](const IoBinding& self) { return names_of(self.outputs()); })
      .def("clear_inputs", &IoBinding::clear_inputs)
      .def("clear", &IoBinding::clear);
}

void bind_reports(nb::module_& module) {
  nb::class_<ProfileRecord>(module, "ProfileRecord", "One node in one run.")
      .def_ro("node_name", &ProfileRecord::node_name)
      .def_ro("op_type", &ProfileRecord::op_type)
      .def_ro("seconds", &ProfileRecord::seconds)
      .def_ro("output_shapes", &ProfileRecord::output_shapes);
  nb::class_<MemoryStatistics>(module, "MemoryStatistics", "Working memory, apart from weights, inputs and results.")
      .def_ro("allocations", &MemoryStatistics::allocations)
      .def_ro("reuses", &MemoryStatistics::reuses)
      .def_ro("current_bytes", &MemoryStatistics::current_bytes)
      .def_ro("peak_bytes", &MemoryStatistics::peak_bytes);
}

}  // namespace

void bind_runs(nb::module_& module, nb::class_<Session>& session) {
  nb::class_<CancellationToken>(module, "CancellationToken", "Stops the runs that were given it, at their next step.")
      .def(nb::init<>())
      .def("cancel", &CancellationToken::cancel)
      .def("reset", &CancellationToken::reset)
      .def_prop_ro("is_cancelled", &CancellationToken::is_cancelled);
  bind_io_binding(module);
  bind_reports(module);
  session
      .def("run", run, "inputs"_a.none(), "outputs"_a = nb::none(), "cancellation"_a = nb::none(),
           nb::sig("def run(self, inputs: typing.Any, outputs: collections.abc.Iterable[str] | None = None, "
                   "cancellation: CancellationToken | None = None) -> dict[str, typing.Any]"),
           "Runs on a dict of inputs, or on the only input. Inputs on a GPU give results on that GPU.")
      .def(
          "run_async", run_async, "inputs"_a.none(), "outputs"_a = nb::none(), "cancellation"_a = nb::none(),
          nb::sig("def run_async(self, inputs: typing.Any, outputs: collections.abc.Iterable[str] | None = None, "
                  "cancellation: CancellationToken | None = None) -> concurrent.futures.Future[dict[str, typing.Any]]"))
      .def("run_with_binding", run_with_binding, "binding"_a, "outputs"_a = nb::none(), "cancellation"_a = nb::none(),
           "keep_on_device"_a = nb::none(), "Fills the bound outputs that fit, replaces the others, and adds the rest.")
      .def_prop_ro("cancellation", &Session::cancellation, nb::rv_policy::copy, "Stops every run of this session.")
      .def_prop_ro("profile", &Session::profile, "The records so far, or None if profiling is off.")
      .def("clear_profile", &Session::clear_profile)
      .def_prop_ro("memory_statistics", &Session::memory_statistics, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace camshaft::python
