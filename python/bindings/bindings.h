// What every file of the Python extension shares. Each function needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <filesystem>
#include <memory>
#include <string>

#include "base/progress.h"
#include "camshaft/tensor.h"

namespace camshaft::python {

namespace nb = nanobind;

/// One static instance per file adds that file's classes to `camshaft._core`, or to a submodule of it.
struct Bindings {
  using Bind = void (*)(nb::module_&);
  explicit Bindings(Bind bind);
};

/// Reads a NumPy array, anything with DLPack, or whatever `numpy.asarray` takes. Contiguous data is not copied: the
/// tensor keeps the object alive. Python's own numbers and lists take `preferred` as their type if they fit it.
Tensor to_tensor(nb::handle value, std::optional<DType> preferred = std::nullopt);
/// The same for memory that will be written. Throws where a copy would be needed, or the memory is read-only.
Tensor to_writable_tensor(nb::handle value);
/// Also reads None, a dict as a map and a list of arrays as a sequence. `declared` settles what a list means.
Datum to_datum(nb::handle value, const TensorInfo* declared = nullptr);

bool is_numpy_array(nb::handle value);

/// How strings come out. Those that are not UTF-8 are always `bytes`.
enum class Strings : uint8_t { kText, kBytes };

/// A writable NumPy array, or a DeviceArray, that shares the tensor's memory. An empty handle gives None.
nb::object to_python(const Tensor& tensor, Strings strings = Strings::kText);
nb::object to_python(const Datum& datum, Strings strings = Strings::kText);

/// Reads whatever `numpy.dtype` takes, and every name that `to_string(DType)` gives.
DType to_dtype(nb::handle dtype);
nb::object to_numpy_dtype(DType dtype);

/// Reads `str` or `bytes`. `what` starts the error for anything else.
std::string to_text(nb::handle text, std::string_view what);
/// Reads `str`, `bytes` or a path object.
std::filesystem::path to_path(nb::handle path);
/// The name of the object's type, for errors.
std::string class_name(nb::handle object);
/// A reference that any thread may copy and drop without the GIL. It points to the PyObject.
std::shared_ptr<PyObject> keep_alive(nb::handle object);

/// Lets other Python threads run during long work, which shows its progress and stops on Ctrl-C.
class WithoutGil {
 public:
  WithoutGil();

 private:
  ProgressScope progress_;
  nb::gil_scoped_release release_;
};

}  // namespace camshaft::python
