#pragma once

#include <memory>

#include "camshaft/engine.h"
#include "ir/graph.h"

namespace camshaft {

/// Simplifies `module` into the portable program that engine files hold, then compiles that for `options.device`.
Engine compile(std::unique_ptr<Module> module, const Options& options);

/// Compiles the program in the bytes of an engine file.
Engine open_engine(const std::shared_ptr<const Blob>& blob, const Options& options);

/// A fresh copy of the portable program of `engine`, which shares its weights.
std::unique_ptr<Module> portable_module(const Engine& engine);

/// Runs `module` as written, on the reference evaluator. Its composites are inlined in place.
std::vector<Datum> run_reference(Module& module, std::span<const Datum> inputs);

}  // namespace camshaft
