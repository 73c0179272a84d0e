// Taking a reducing loop apart, for a store that its threads would scatter.
#pragma once

#include "backend/cuda/compilation.h"

namespace camshaft::cuda {

struct RowStatistics {
  /// The reductions, which store what the rest needs once per row.
  Loop gathering;
  /// The rest, which does not reduce.
  Loop applying;
};

/// Present if the loop runs along its rows but stores them across, as a group norm between convolutions does.
std::optional<RowStatistics> separate_statistics(Schedule& schedule, const Loop& loop);

}  // namespace camshaft::cuda
