#pragma once

#include "bindings.h"
#include "camshaft/communicator.h"

namespace camshaft::python {

/// Reads a native communicator, an object with `rank`, `size` and `exchange`, or a capsule that holds an `ncclComm_t`.
std::shared_ptr<Communicator> to_communicator(nb::handle object);

void bind_communicators(nb::module_& module);

}  // namespace camshaft::python
