// DLPack's table of C functions, which reads an array in a fraction of the time that its Python methods take.
#pragma once

#include <nanobind/ndarray.h>

#include "bindings.h"

namespace camshaft::python {

/// The description also keeps the elements alive. Null where only `__dlpack__` reads the array correctly: its type has
/// no table, say, or its producer is working on another stream than CUDA's default one.
std::shared_ptr<const nb::dlpack::dltensor> exchange_array(nb::handle value);

}  // namespace camshaft::python
