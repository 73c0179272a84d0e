// Formulas that more than one file of operations uses.
#pragma once

#include "frontend/tensorflow/call.h"

namespace camshaft::tf {

/// Elementwise, over string tensors of one shape.
Value join_strings(const Values& parts, const std::string& separator);

/// Throws unless the elements rise from 0 to `count`.
Sizes row_splits(const Tensor& splits, int64_t count);

/// Folds `fn` (add, mul, min or max) over the slices of `data` that have the same id. Negative ids are dropped.
Value reduce_segments(Fn fn, Value data, Value ids, const Dim& count);
/// One more than the largest id, or 0 if there is none.
Dim count_segments(Value ids);
/// Ragged to dense: `values` [count, ...], whose rows ascend, become [rows, width, ...]. A negative width fits them
/// all.
Value pad_rows(Value values, Value row_ids, const Dim& rows, const Dim& wanted_width, Value fill);
/// The positions at which a vector is not zero.
Value positions_of(Value mask);

/// NumPy's take, within each of the leading `batch_axes` that the two share.
Value gather_batched(Value data, Value indices, int64_t axis, int64_t batch_axes);

/// What a variable or table is known by, so that nodes which share a name share it.
std::string resource_name(const Call& call);

}  // namespace camshaft::tf
