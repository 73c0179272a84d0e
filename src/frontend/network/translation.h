#pragma once

#include <memory>

#include "camshaft/builder.h"
#include "ir/graph.h"

namespace camshaft::network {

/// A snapshot of the network as a module, with its Manifest in the metadata.
std::unique_ptr<Module> translate(const Network& network, const BuilderConfig& config);

}  // namespace camshaft::network
