#pragma once

#include <memory>

#include "bindings.h"
#include "camshaft/plugin.h"

namespace camshaft::python {

/// Wraps a camshaft.graph.Operator. Any thread may call the result, or drop it, without the GIL.
std::shared_ptr<const Operator> to_operator(nb::handle definition);

}  // namespace camshaft::python
