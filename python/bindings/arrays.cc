// Conversions between Python's values and tensors. Only this file uses NumPy's C API.
#include "bindings.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <array>

#include "base/format.h"
#include "dlpack.h"

namespace camshaft::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>);

constexpr size_t kTypeCount = static_cast<size_t>(DType::kString) + 1;

/// Takes a new reference from the C API, or throws the error that it set.
nb::object checked(void* reference) {
  if (reference == nullptr) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(reference));
}

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

/// A new reference, since NumPy's functions steal it.
PyArray_Descr* new_descriptor(DType dtype) {
  return reinterpret_cast<PyArray_Descr*>(to_numpy_dtype(dtype).release().ptr());
}

DType dtype_of_descriptor(PyArray_Descr* descriptor) {
  static std::array<std::optional<DType>, NPY_NTYPES_LEGACY> builtin;
  const int number = descriptor->type_num;
  const bool is_builtin = number >= 0 && number < NPY_NTYPES_LEGACY;
  if (is_builtin && builtin[number]) return *builtin[number];

  const nb::str name(nb::handle(reinterpret_cast<PyObject*>(descriptor)).attr("name"));
  const bool is_string = std::string_view("OSUT").find(descriptor->kind) != std::string_view::npos;
  const std::optional<DType> dtype = is_string ? DType::kString : dtype_from_name(name.c_str());
  if (!dtype) reject("expected an array of numbers or strings, got one of {}", name.c_str());
  if (is_builtin) builtin[number] = dtype;
  return *dtype;
}

Sizes shape_of(PyArrayObject* array) { return {PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array)}; }

Tensor read_strings(PyArrayObject* array) {
  const nb::object objects =
      checked(PyArray_FromArray(array, new_descriptor(DType::kString), NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST));
  auto* const* item = static_cast<PyObject* const*>(PyArray_DATA(as_array(objects)));
  Tensor tensor(DType::kString, shape_of(array));
  for (std::string& text : tensor.values<std::string>()) {
    text = to_text(*item != nullptr ? *item : Py_None, "element of an object array");
    ++item;
  }
  return tensor;
}

Tensor read_array(nb::handle value) {
  PyArrayObject* array = as_array(value);
  const DType dtype = dtype_of_descriptor(PyArray_DESCR(array));
  if (dtype == DType::kString) return read_strings(array);
  // Dense, aligned and in this machine's byte order.
  if (!PyArray_ISCARRAY_RO(array)) {
    return read_array(checked(PyArray_FromArray(array, new_descriptor(dtype), NPY_ARRAY_CARRAY_RO)));
  }
  return Tensor::borrow(dtype, shape_of(array), PyArray_DATA(array), Device::cpu(), keep_alive(value));
}

bool is_list(nb::handle value) { return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()); }

/// Whether `value` brings no element type of its own.
bool is_untyped(nb::handle value) {
  return is_list(value) || PyLong_CheckExact(value.ptr()) || PyFloat_CheckExact(value.ptr());
}

Tensor read_array_like(nb::handle value, std::optional<DType> dtype) {
  PyObject* array = PyArray_FromAny(value.ptr(), dtype ? new_descriptor(*dtype) : nullptr, 0, 0, 0, nullptr);
  if (array == nullptr) {
    const nb::python_error cause;
    reject("expected an array, got a {} that is none: {}", class_name(value), nb::str(cause.value()).c_str());
  }
  const nb::object owned = nb::steal(array);
  if (!dtype && PyArray_ISOBJECT(as_array(owned)) && PyArray_NDIM(as_array(owned)) == 0) {
    reject("expected an array, got {}", class_name(value));
  }
  return read_array(owned);
}

bool fits(const Tensor& tensor, DType wanted) {
  if (tensor.size() == 0) return true;
  if (is_integer(tensor.dtype())) return is_integer(wanted) || is_float(wanted) || is_complex(wanted);
  return is_float(tensor.dtype()) && (is_float(wanted) || is_complex(wanted));
}

bool is_sequence(nb::handle list, const TensorInfo* declared) {
  if (declared != nullptr && declared->kind == Datum::Kind::kSequence) return true;
  if (declared != nullptr && declared->dtype) return false;
  if (nb::len(list) == 0) return true;
  const nb::object first = list[0];
  return PyDict_Check(first.ptr()) || has_dlpack(first);
}

nb::object string_to_python(const std::string& text, Strings strings) {
  if (strings == Strings::kText) {
    if (PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), nullptr)) return nb::steal(decoded);
    PyErr_Clear();
  }
  return nb::bytes(text.data(), text.size());
}

nb::object new_array(const Tensor& tensor, void* data) {
  return checked(PyArray_NewFromDescr(&PyArray_Type, new_descriptor(tensor.dtype()), tensor.rank(),
                                      tensor.shape().data(), nullptr, data, data ? NPY_ARRAY_CARRAY : 0, nullptr));
}

nb::object strings_to_python(const Tensor& tensor, Strings strings) {
  nb::object array = new_array(tensor, nullptr);
  auto** item = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (const std::string& text : tensor.values<std::string>()) {
    *item++ = string_to_python(text, strings).release().ptr();
  }
  return array;
}

nb::object map_to_python(const Datum& map, Strings strings) {
  const nb::list keys(to_python(map.items[0], strings).attr("tolist")());
  const nb::list values(to_python(map.items[1], strings).attr("tolist")());
  nb::dict result;
  for (size_t i = 0; i < keys.size(); ++i) result[keys[i]] = values[i];
  return result;
}

const Bindings kBindings([](nb::module_&) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
});

}  // namespace

std::string to_text(nb::handle text, std::string_view what) {
  if (PyBytes_Check(text.ptr())) return {PyBytes_AS_STRING(text.ptr()), nb::len(text)};
  if (!PyUnicode_Check(text.ptr())) reject("{}: expected str or bytes, got {}", what, class_name(text));
  Py_ssize_t size = 0;
  const char* characters = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (characters == nullptr) {
    PyErr_Clear();
    reject("{}: expected Unicode text, got a lone surrogate", what);
  }
  return {characters, static_cast<size_t>(size)};
}

DType to_dtype(nb::handle dtype) {
  if (PyUnicode_Check(dtype.ptr())) {
    if (const std::optional<DType> named = dtype_from_name(to_text(dtype, "dtype"))) return *named;
  }
  PyArray_Descr* descriptor = nullptr;
  if (dtype.is_none() || PyArray_DescrConverter(dtype.ptr(), &descriptor) == 0) {
    PyErr_Clear();
    reject("expected an element type, got {}", nb::repr(dtype).c_str());
  }
  const nb::object owned = checked(descriptor);
  return dtype_of_descriptor(descriptor);
}

nb::object to_numpy_dtype(DType dtype) {
  static std::array<nb::handle, kTypeCount> known;
  nb::handle& descriptor = known[static_cast<size_t>(dtype)];
  if (!descriptor) {
    // ml_dtypes teaches NumPy these names. It is imported late because few models need it.
    if (bit_width(dtype) < 8 || (is_float(dtype) && dtype < DType::kF16) || dtype == DType::kBF16) {
      nb::module_::import_("ml_dtypes");
    }
    const std::string name(dtype == DType::kString ? "object" : to_string(dtype));
    descriptor = nb::module_::import_("numpy").attr("dtype")(name.c_str()).release();
  }
  return nb::borrow(descriptor);
}

bool is_numpy_array(nb::handle value) { return PyArray_Check(value.ptr()); }

Tensor to_tensor(nb::handle value, std::optional<DType> preferred) {
  if (PyArray_Check(value.ptr())) return read_array(value);
  if (has_dlpack(value)) return from_dlpack(value, /*writable=*/false);
  Tensor tensor = read_array_like(value, std::nullopt);
  // NumPy's own string types drop trailing zero bytes.
  if (tensor.dtype() == DType::kString) return read_array_like(value, DType::kString);
  if (preferred && is_untyped(value) && fits(tensor, *preferred)) return read_array_like(value, preferred);
  return tensor;
}

Tensor to_writable_tensor(nb::handle value) {
  if (!PyArray_Check(value.ptr())) {
    if (!has_dlpack(value)) reject("expected an array to write into, got {}", class_name(value));
    return from_dlpack(value, /*writable=*/true);
  }
  PyArrayObject* array = as_array(value);
  if (!PyArray_ISWRITEABLE(array)) reject("expected an array to write into, got a read-only one");
  if (!PyArray_ISCARRAY(array) || dtype_of_descriptor(PyArray_DESCR(array)) == DType::kString) {
    reject("expected a C-contiguous array of numbers to write into, got one that would have to be copied");
  }
  return read_array(value);
}

Datum to_datum(nb::handle value, const TensorInfo* declared) {
  if (value.is_none()) return {};
  const std::optional<DType> dtype = declared != nullptr ? declared->dtype : std::nullopt;
  if (PyDict_Check(value.ptr())) {
    const auto map = nb::borrow<nb::dict>(value);
    return Datum::map(to_tensor(map.keys(), DType::kI64), to_tensor(map.values(), dtype));
  }
  if (!is_list(value) || !is_sequence(value, declared)) return to_tensor(value, dtype);
  const TensorInfo member_type = {.dtype = dtype};
  std::vector<Datum> members;
  for (const nb::handle member : value) {
    members.push_back(is_list(member) ? to_tensor(member, dtype) : to_datum(member, &member_type));
  }
  return Datum::sequence(std::move(members));
}

nb::object to_python(const Tensor& tensor, Strings strings) {
  if (!tensor) return nb::none();
  if (!tensor.device().is_cpu()) return nb::cast(DeviceArray{tensor});
  if (tensor.dtype() == DType::kString) return strings_to_python(tensor, strings);
  if (!tensor.owner()) return to_python(tensor.clone());
  using Owner = std::shared_ptr<const void>;
  nb::capsule owner(new Owner(tensor.owner()), [](void* held) noexcept { delete static_cast<Owner*>(held); });
  nb::object array = new_array(tensor, tensor.data());
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

nb::object to_python(const Datum& datum, Strings strings) {
  if (datum.kind == Datum::Kind::kMap) return map_to_python(datum, strings);
  if (datum.kind != Datum::Kind::kSequence) return to_python(datum.tensor, strings);
  nb::list members;
  for (const Datum& member : datum.items) members.append(to_python(member, strings));
  return members;
}

}  // namespace camshaft::python
