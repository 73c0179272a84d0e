// What compiler.h does in one call, for callers that act between the stages.
#pragma once

#include <memory>

#include "runtime/program.h"

namespace camshaft {

// First, a portable program and a back end that has compiled nothing yet.
std::shared_ptr<Program> start_program(std::unique_ptr<Module> module, const Options& options);
std::shared_ptr<Program> read_program(const std::shared_ptr<const Blob>& blob, const Options& options);
/// It shares the original's portable weights, and starts from `cache`.
std::shared_ptr<Program> restart_program(const Program& original, const Options& options, TargetCache cache);

/// Second, its tasks and weights. It can then be inspected.
void choose_kernels(Program& program);
/// Last, machine code for the kernels. It can then run, and be saved.
void finish_program(Program& program);

}  // namespace camshaft
