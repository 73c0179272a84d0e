#pragma once

#include <cstdint>

namespace camshaft {

/// Has this thread, if it is a ThreadPool's worker, bring that memory into its cache while it waits for its next task.
void fetch_when_idle(const void* data, int64_t bytes);

}  // namespace camshaft
