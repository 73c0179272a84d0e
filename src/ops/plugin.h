#pragma once

#include "camshaft/plugin.h"
#include "ir/graph.h"

namespace camshaft::ops {

/// Adds a call of a registered operator. An engine file names it, and so opens only where it is registered too.
Values call_operator(Module& module, const Operator& definition, Values inputs, const OperatorAttributes& attributes);

}  // namespace camshaft::ops
