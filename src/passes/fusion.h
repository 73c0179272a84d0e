#pragma once

#include "passes/schedule.h"

namespace camshaft {

/// Joins each loop with the loops and epilogues that feed it, where that stores and computes nothing twice.
void fuse_steps(Schedule& schedule);

/// Drops the stores and steps whose results nothing reads.
void remove_dead_steps(Schedule& schedule);

}  // namespace camshaft
