// What the files behind camshaft.tf share.
#pragma once

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "../bindings.h"
#include "base/file.h"
#include "camshaft/tf/graph.h"

namespace camshaft::python {

inline nb::object data_type_class() { return nb::module_::import_("camshaft.tf._data_type").attr("DataType"); }
inline Bytes bytes_of(const nb::bytes& bytes) { return as_bytes({bytes.c_str(), bytes.size()}); }
inline nb::bytes to_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

void bind_tf_graphs(nb::module_& module);

}  // namespace camshaft::python

/// A Python enum of its own, because it must hold numbers that have no name.
template <>
struct nanobind::detail::type_caster<camshaft::tf::DataType> {
  NB_TYPE_CASTER(camshaft::tf::DataType, const_name("int"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    int32_t number = 0;
    if (!try_cast(source, number)) return false;
    value = static_cast<camshaft::tf::DataType>(number);
    return true;
  }

  static handle from_cpp(camshaft::tf::DataType type, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return camshaft::python::data_type_class()(static_cast<int32_t>(type)).release();
  }
};
