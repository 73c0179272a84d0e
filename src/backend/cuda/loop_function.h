// Printing a fused loop as device code that another kernel calls: its epilogue, or the prologue of an operand.
#pragma once

#include <string>
#include <vector>

#include "backend/cuda/kernel_source.h"

namespace camshaft::cuda {

struct LoopFunctionOptions {
  /// Consecutive columns per call: 1, 2, 4, 8 or 16.
  int width = 1;
  /// The value stored to this buffer is also handed back in `out`, unrounded.
  BufferId returned = -1;
  /// It is saturated there as for that store, since the caller will round it.
  bool saturates_returned = false;
  /// Stores to these buffers are left out.
  std::vector<BufferId> unstored;
  /// Loads from these buffers are left out: the caller sets `given[k][lane]` for the k-th of them before `finish`.
  std::vector<BufferId> given;
  /// The caller knows so, though the sizes' bounds may not say it.
  bool rows_fit_32_bits = false;
  /// Threads 2k and 2k + 1 make each call together, for the two halves of 2 * `width` columns of one row.
  bool is_paired = false;
  /// If not empty, an expression that is added to each row.
  std::string first_row;
};

/// Defines a struct for `loop` and gives its name. Rows are indices of the loop's outer axes and columns those of its
/// `inner_axes`; the loop must not reduce. With W the width and T the type of kResult (float for floats up to 32 bits):
///
///     struct Name {
///       static constexpr int kWidth = W;
///       float given[K][W], out[W];
///       void load_constants(const Args& a, u64 row, u64 column);  // Allowed before await_inputs().
///       void load(const Args& a, u64 row, u64 column);            // Every other load.
///       void finish(const Args& a, u64 row, u64 column, const T* result = nullptr);  // Computes and stores.
///       static void run(const Args& a, u64 row, u64 column, const T* result = nullptr);  // All three.
///     };
///
/// `row` and `column` must lie inside the loop, and `column` be a multiple of W. Lanes past the last column are masked.
/// A kResult whose `integer` is j reads `result[j * W + lane]`, so one loop can combine several products.
/// Pass positions as `unsigned` where they fit: the arithmetic then narrows to 32 bits.
std::string define_loop_function(KernelSource& source, const Loop& loop, const LoopFunctionOptions& options);

struct RowFunctionOptions {
  /// Consecutive threads that share a row: a power of two.
  int threads = 32;
  /// Of the whole block. If a row takes more than a warp, all of them must make each call together.
  int block_threads = 32;
  /// What the loop stores to this buffer goes to `target[column]`, as elements of `target_type`.
  BufferId redirected = -1;
  DType target_type = DType::kF32;
  /// The function calls take_turn() itself, once it has loaded its constants.
  bool awaits_inputs = false;
};

/// The same for a loop that may reduce, a whole row at a time. Gives the name of
///
///     void name(const Args& a, u64 row, int member, bool stores, T* target = nullptr);
///
/// `member` numbers the row's threads. `row` must lie inside the loop, and `target` be aligned to 16 bytes. With
/// `stores` false only `target` is written. Whole warps must make the call.
std::string define_row_function(KernelSource& source, const Loop& loop, const RowFunctionOptions& options);

/// The step's epilogue or, if it has none, a loop that stores its result to its first output.
Loop epilogue_of(const Compilation& compilation, const Step& step);

}  // namespace camshaft::cuda
