#pragma once

#include "bindings.h"
#include "camshaft/session.h"

namespace camshaft::python {

/// Adds the ways to run a session, and what they take and report.
void bind_runs(nb::module_& module, nb::class_<Session>& session);

}  // namespace camshaft::python
