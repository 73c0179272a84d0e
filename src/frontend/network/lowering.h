#pragma once

#include "frontend/network/layer_call.h"

namespace camshaft::network {

/// Lowers the layers that the outputs, assertions and debug tensors need. Takes a value for each of the network's
/// inputs, and gives one for each of its outputs.
Values lower_network(Module& module, const Definition& network, const Values& inputs, const RefitNamer& refit_name);

}  // namespace camshaft::network
