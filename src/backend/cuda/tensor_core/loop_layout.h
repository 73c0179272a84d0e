// Comparing and rearranging fused loops, for kernels that cover several steps.
#pragma once

#include <optional>

#include "passes/schedule.h"

namespace camshaft::cuda {

/// With neighbours on the last axis `unit` apart.
Shape row_major_strides(std::span<const Dim> shape, const Dim& unit = 1);

/// The access walks the start of its buffer in the loop's own order.
bool is_row_major(const Loop& loop, const Access& access);

Loop copy_loop(const View& source, const Access& target, DType dtype = DType::kF32);

/// The instructions of that kind which touch `buffer`, by position.
std::vector<int> accesses_to(const Loop& loop, Instruction::Kind kind, BufferId buffer);

/// The same loop, with its axes such that instruction `leader` walks a dense matrix of `columns` columns as an epilogue
/// walks a result. Absent if that instruction does not visit each element of such a matrix once.
std::optional<Loop> as_epilogue(Loop loop, int leader, int64_t columns);

/// Where the elements of `view` were before `copy` moved them, if it is a loop that does nothing else.
std::optional<View> source_of_copy(const Loop& copy, const View& view);

}  // namespace camshaft::cuda
