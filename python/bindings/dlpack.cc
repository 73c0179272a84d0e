#include "dlpack.h"

#include <nanobind/ndarray.h>

#include <array>

#include "base/convert.h"
#include "base/format.h"
#include "camshaft/engine.h"
#include "dlpack_exchange.h"

namespace camshaft::python {
namespace {

using namespace nb::literals;
using Kind = nb::dlpack::dtype_code;

/// How the DLPack protocol names CUDA's default stream.
constexpr int kDefaultStream = 1;

constexpr std::array<std::pair<DType, Kind>, 20> kKinds = {{
    {DType::kBool, Kind::Bool},
    {DType::kI8, Kind::Int},
    {DType::kI16, Kind::Int},
    {DType::kI32, Kind::Int},
    {DType::kI64, Kind::Int},
    {DType::kU8, Kind::UInt},
    {DType::kU16, Kind::UInt},
    {DType::kU32, Kind::UInt},
    {DType::kU64, Kind::UInt},
    {DType::kF8E4M3, Kind::Float8_E4M3FN},
    {DType::kF8E4M3UZ, Kind::Float8_E4M3FNUZ},
    {DType::kF8E5M2, Kind::Float8_E5M2},
    {DType::kF8E5M2UZ, Kind::Float8_E5M2FNUZ},
    {DType::kE8M0, Kind::Float8_E8M0FNU},
    {DType::kF16, Kind::Float},
    {DType::kBF16, Kind::Bfloat},
    {DType::kF32, Kind::Float},
    {DType::kF64, Kind::Float},
    {DType::kC64, Kind::Complex},
    {DType::kC128, Kind::Complex},
}};

nb::dlpack::dtype dlpack_type(DType dtype) {
  for (const auto& [candidate, kind] : kKinds) {
    if (candidate == dtype) return {static_cast<uint8_t>(kind), static_cast<uint8_t>(bit_width(dtype)), 1};
  }
  reject("DLPack cannot carry {}", to_string(dtype));
}

DType element_type(nb::dlpack::dtype type) {
  for (const auto& [dtype, kind] : kKinds) {
    if (dlpack_type(dtype) == type) return dtype;
  }
  reject("unsupported DLPack type: code {}, {} bits, {} lanes", type.code, type.bits, type.lanes);
}

/// PyTorch gives members of an IntEnum.
int to_int(nb::handle number) { return nb::cast<int>(number.attr("__int__")()); }

Device device_of(nb::handle value) {
  const nb::object pair = value.attr("__dlpack_device__")();
  const int type = to_int(pair[0]);
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return Device::cpu();
  if (type != nb::device::cuda::value && type != nb::device::cuda_managed::value) {
    reject("expected an array on the host or on a CUDA device, got DLPack device type {}", type);
  }
  return Device::cuda(to_int(pair[1]));
}

std::pair<Device, nb::ndarray<nb::ro>> export_array(nb::handle value) {
  try {
    const Device device = device_of(value);
    const nb::object method = value.attr("__dlpack__");
    const nb::object capsule = device.is_cpu() ? method() : method("stream"_a = kDefaultStream);
    return {device, nb::cast<nb::ndarray<nb::ro>>(capsule, false)};
  } catch (const nb::python_error& cause) {
    reject("{} cannot be read through DLPack: {}", class_name(value), nb::str(cause.value()).c_str());
  }
}

struct Strided {
  Tensor tensor;
  Sizes strides;
};

Strided read_strided(nb::handle value) {
  if (const auto array = exchange_array(value)) {
    const bool is_on_host = array->device.device_type == nb::device::cpu::value;
    const Sizes shape(array->shape, array->shape + array->ndim);
    return {Tensor::borrow(element_type(array->dtype), shape, static_cast<std::byte*>(array->data) + array->byte_offset,
                           is_on_host ? Device::cpu() : Device::cuda(array->device.device_id), array),
            Sizes(array->strides, array->strides + array->ndim)};
  }
  auto [device, exported] = export_array(value);
  const auto array = std::make_shared<nb::ndarray<nb::ro>>(std::move(exported));
  const Sizes shape(array->shape_ptr(), array->shape_ptr() + array->ndim());
  return {Tensor::borrow(element_type(array->dtype()), shape, array->data(), device, array),
          Sizes(array->stride_ptr(), array->stride_ptr() + array->ndim())};
}

bool is_dense(const Sizes& shape, const Sizes& strides) {
  const Sizes dense = dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

/// A dense copy of `view`, whose elements really lie `strides` apart.
Tensor make_dense(const Tensor& view, const Sizes& strides) {
  int64_t lowest = 0;
  int64_t highest = 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    (strides[axis] < 0 ? lowest : highest) += strides[axis] * (view.shape()[axis] - 1);
  }
  const std::byte* start = static_cast<std::byte*>(view.data()) + lowest * std::ptrdiff_t(element_size(view.dtype()));
  const Tensor span = Tensor::borrow(view.dtype(), {highest - lowest + 1}, start, view.device());
  if (view.device().is_cpu()) return gather_strided(span, view.shape(), strides, -lowest);
  return copy_to(gather_strided(copy_to(span, Device::cpu()), view.shape(), strides, -lowest), view.device());
}

/// The array's memory is complete when a run returns, so the consumer's stream has nothing to wait for.
nb::object to_capsule(nb::pointer_and_handle<DeviceArray> self, const nb::kwargs& options) {
  const Tensor& tensor = self.p->tensor;
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  nb::ndarray<nb::array_api> array(tensor.data(), shape.size(), shape.data(), self.h, nullptr,
                                   dlpack_type(tensor.dtype()), nb::device::cuda::value, tensor.device().index);
  return array.cast(nb::rv_policy::reference).attr("__dlpack__")(**options);
}

nb::object to_numpy(const DeviceArray& self) { return to_python(copy_to(self.tensor, Device::cpu())); }

nb::tuple shape_of(const DeviceArray& self) {
  nb::list sizes;
  for (const int64_t size : self.tensor.shape()) sizes.append(size);
  return nb::tuple(sizes);
}

const Bindings kBindings([](nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray", "An array on a GPU. `torch.from_dlpack` takes it without a copy.")
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("dtype", [](const DeviceArray& self) { return to_numpy_dtype(self.tensor.dtype()); })
      .def_prop_ro("device", [](const DeviceArray& self) { return nb::str(to_string(self.tensor.device()).c_str()); })
      .def("numpy", to_numpy, "A copy on the host.")
      .def("__array__", [](const DeviceArray& self, const nb::args&, const nb::kwargs&) { return to_numpy(self); })
      .def("__dlpack__", to_capsule)
      .def("__dlpack_device__",
           [](const DeviceArray& self) { return nb::make_tuple(nb::device::cuda::value, self.tensor.device().index); })
      .def("__repr__", [](const DeviceArray& self) {
        return nb::str(
            format("<DeviceArray {} on {}>", describe_type(self.tensor), to_string(self.tensor.device())).c_str());
      });
  module.def(
      "to_device",
      [](nb::handle array, const char* device) { return to_python(copy_to(to_tensor(array), Device::parse(device))); },
      "array"_a, "device"_a, "A copy of an array on a device: a DeviceArray, or for \"cpu\" a NumPy array.");
});

}  // namespace

bool has_dlpack(nb::handle value) { return nb::hasattr(value, "__dlpack__"); }

Tensor from_dlpack(nb::handle value, bool writable) {
  if (nb::isinstance<DeviceArray>(value)) return nb::cast<DeviceArray&>(value).tensor;
  const Strided array = read_strided(value);
  if (array.tensor.size() == 0 || is_dense(array.tensor.shape(), array.strides)) return array.tensor;
  if (writable) reject("expected a contiguous array to write into, got strides {}", to_string(array.strides));
  return make_dense(array.tensor, array.strides);
}

}  // namespace camshaft::python
