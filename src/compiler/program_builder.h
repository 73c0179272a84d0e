#pragma once

#include "runtime/program.h"

namespace camshaft {

/// Compiles `program.module` with `program.backend`, and fills in the tasks, slots and signature.
void build_tasks(Program& program);

}  // namespace camshaft
