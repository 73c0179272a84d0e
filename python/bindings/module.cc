#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "base/format.h"
#include "bindings.h"
#include "ops/operation_names.h"

namespace camshaft::python {
namespace {

std::vector<Bindings::Bind>& registered_bindings() {
  static std::vector<Bindings::Bind> all;
  return all;
}

void set_error(void* error_type, Code code, std::string_view message) {
  // A message may quote names from a file, which need not be UTF-8.
  const nb::object text = nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
  const nb::handle type(static_cast<PyObject*>(error_type));
  PyErr_SetObject(type.ptr(), type(static_cast<int>(code), text).ptr());
}

void translate_exception(const std::exception_ptr& exception, void* error_type) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    set_error(error_type, error.code(), error.what());
  } catch (const std::bad_alloc&) {
    set_error(error_type, Code::kResourceExhausted, "out of memory");
  }
}

void raise_pending_signal() {
  const nb::gil_scoped_acquire gil;
  if (gil && PyErr_CheckSignals() < 0) throw nb::python_error();
}

}  // namespace

WithoutGil::WithoutGil() : progress_(raise_pending_signal) {}

std::filesystem::path to_path(nb::handle path) {
  const std::string text = to_text(nb::module_::import_("os").attr("fsencode")(path), "path");
  if (text.find('\0') != std::string::npos) reject("a path cannot hold a NUL character");
  return text;
}

Bindings::Bindings(Bind bind) { registered_bindings().push_back(bind); }

std::string class_name(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

std::shared_ptr<PyObject> keep_alive(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (const nb::gil_scoped_acquire gil; gil) Py_DECREF(held);
          }};
}

}  // namespace camshaft::python

NB_MODULE(_core, module) {
  using namespace camshaft::python;
  // Objects that are still alive at exit are the program's business.
  nb::set_leak_warnings(false);
  nb::object error_type = nb::module_::import_("camshaft._errors").attr("Error");
  nb::register_exception_translator(translate_exception, error_type.release().ptr());
  module.attr("version") = std::string(camshaft::version()).c_str();
  module.def("operation_names", camshaft::ops::operation_names, "Of everything that a program may hold.");
  for (const Bindings::Bind bind : registered_bindings()) bind(module);
}
