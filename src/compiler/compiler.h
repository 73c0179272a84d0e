#pragma once

#include <memory>

#include "camshaft/engine.h"
#include "ir/graph.h"

namespace camshaft {

/// Simplifies `module` into the portable program that engine files hold, then compiles that for `options.device`.
Engine compile(std::unique_ptr<Module> module, const Options& options);

/// Runs `module` as written, on the reference evaluator. Its composites are inlined in place.
std::vector<Datum> run_reference(Module& module, std::span<const Datum> inputs);

}  // namespace camshaft
