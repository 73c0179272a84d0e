#include "dlpack_exchange.h"

namespace camshaft::python {
namespace {

// The layouts of DLPack 1.3, which nanobind does not declare. Later minor versions only append to them.
constexpr uint32_t kMajorVersion = 1;

struct ManagedArray {
  uint32_t major_version;
  uint32_t minor_version;
  void* manager;
  void (*release)(ManagedArray* self);
  uint64_t flags;
  nb::dlpack::dltensor array;
};

/// Functions give 0, or set a Python error.
struct Table {
  uint32_t major_version;
  uint32_t minor_version;
  const Table* older;
  void* allocate;
  int (*export_array)(void* object, ManagedArray** result);
  void* import_array;
  void* view_array;
  int (*current_stream)(int32_t device_type, int32_t device_index, void** stream);
};

/// An inherited table does not count, since a subclass may keep its elements elsewhere.
const Table* table_of(nb::handle value) {
  static PyObject* const name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  PyObject* const members = Py_TYPE(value.ptr())->tp_dict;
  PyObject* const capsule = members != nullptr ? PyDict_GetItem(members, name) : nullptr;
  if (PyCapsule_IsValid(capsule, "dlpack_exchange_api") == 0) return nullptr;
  const auto* table = static_cast<const Table*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  return table->major_version == kMajorVersion ? table : nullptr;
}

bool needs_no_wait(const Table& table, nb::dlpack::device device) {
  if (device.device_type == nb::device::cpu::value) return true;
  void* stream = nullptr;
  return device.device_type == nb::device::cuda::value &&
         table.current_stream(device.device_type, device.device_id, &stream) == 0 && stream == nullptr;
}

/// PyTorch's table drops a pending conjugation and the need for gradients, where its `__dlpack__` refuses the tensor.
bool may_lose_meaning(nb::handle value, const nb::dlpack::dltensor& array) {
  return array.dtype.code == static_cast<uint8_t>(nb::dlpack::dtype_code::Complex) ||
         nb::getattr(value, "requires_grad", nb::none()).is(Py_True);
}

void release(ManagedArray* managed) {
  if (const nb::gil_scoped_acquire gil; gil && managed->release != nullptr) managed->release(managed);
}

}  // namespace

std::shared_ptr<const nb::dlpack::dltensor> exchange_array(nb::handle value) {
  const Table* table = table_of(value);
  ManagedArray* managed = nullptr;
  if (table != nullptr && table->export_array(value.ptr(), &managed) == 0) {
    const std::shared_ptr<ManagedArray> owner(managed, release);
    const nb::dlpack::dltensor& array = managed->array;
    if (!may_lose_meaning(value, array) && needs_no_wait(*table, array.device)) return {owner, &array};
  }
  // `__dlpack__` explains a refusal better.
  PyErr_Clear();
  return nullptr;
}

}  // namespace camshaft::python
