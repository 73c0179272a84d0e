#pragma once

#include "camshaft/plugin.h"
#include "ir/graph.h"

namespace camshaft::ops {

/// Adds a call of an operator, registered or not. An engine file names it, and so opens only where it is registered.
Values call_operator(Module& module, const Operator& definition, Values inputs, const OperatorAttributes& attributes);

}  // namespace camshaft::ops
