// Segment reductions, and the sparse and ragged tensors that embeddings and text layers are built from.
#include "base/convert.h"
#include "frontend/tensorflow/call.h"
#include "frontend/tensorflow/ops/shared.h"
#include "ops/control_flow.h"
#include "ops/normalization.h"
#include "reference/evaluator.h"

namespace camshaft::tf {

using namespace ops;

Value reduce_segments(Fn fn, Value data, Value ids, const Dim& count) {
  Module& module = data.module();
  const Shape slice_shape = sub_shape(data.shape(), ids.rank());
  const Value neutral = constant(module, reference::identity_of(fn, data.dtype()));
  const Value flat = reshape(ids, {product(ids.shape()), 1}), first = scalar_like(ids, 0.0);
  const Value rows = where(less(flat, first), neutral, reshape(data, {flat.dim(0), product(slice_shape)}));
  const Value folded =
      scatter_along(broadcast_to(neutral, {count, rows.dim(1)}), maximum(flat, first), rows, 0, fn, kNoWrap);
  return reshape(folded, joined({count}, slice_shape));
}

Dim count_segments(Value ids) {
  return max(to_dims(maximum(reduce_max(ids, all_axes(ids.rank()), kDropDims), scalar_like(ids, -1.0)))[0], -1) + 1;
}

namespace {

Value count_members(Value ids, const Dim& count, DType dtype) {
  return reduce_segments(Fn::kAdd, full(ids.module(), dtype, ids.shape(), 1), ids, count);
}

}  // namespace

Value pad_rows(Value values, Value row_ids, const Dim& rows, const Dim& wanted_width, Value fill) {
  const Value lengths = count_members(row_ids, rows, DType::kI64);
  const Dim width = select(is_less(wanted_width, 0), max(count_segments(lengths) - 1, 0), wanted_width);
  const Value columns =
      iota(values.module(), values.dim(0)) - gather(cumulative(Fn::kAdd, lengths, 0, /*exclusive=*/true), row_ids, 0);
  const Value blank = broadcast_to(fill, joined({rows, width}, sub_shape(values.shape(), 1)));
  return scatter_nd(blank, stack({cast(row_ids, DType::kI64), columns}, 1), values, {}, {IndexPolicy::kIgnore, false});
}

namespace {

/// The number of members of each segment, shaped to broadcast to `folded`.
Value members_beside(Value folded, Value ids) {
  return along_axis(count_members(ids, folded.dim(0), folded.dtype()), 0, folded.rank());
}

/// An empty segment gives the extreme finite value.
template <Fn fn>
Value unsorted_segments(const Call& call) {
  const Value folded = reduce_segments(fn, call[0], call[1], call.dim(2));
  if (!is_float(folded.dtype()) || fn == Fn::kAdd || fn == Fn::kMul) return folded;
  const double extreme = fn == Fn::kMin ? highest_finite(folded.dtype()) : lowest_finite(folded.dtype());
  return elementwise(fn, {folded, scalar_like(folded, extreme)});
}

template <Fn fn>
Value sorted_segments(const Call& call) {
  const Value folded = reduce_segments(fn, call[0], call.ranked(1, 1), count_segments(call[1]));
  if (fn == Fn::kAdd || fn == Fn::kMul) return folded;
  const Value zero = scalar_like(folded, 0.0);
  return where(equal(members_beside(folded, call[1]), zero), zero, folded);
}

/// The sum, the mean, or the sum over the root of the count, as the operation's name says.
Value combine_segments(const Call& call, Value data, Value ids, const Dim& count) {
  const Value sums = reduce_segments(Fn::kAdd, data, ids, count);
  if (call.op().find("Sum") != std::string::npos) return sums;
  const Value members = maximum(members_beside(sums, ids), scalar_like(sums, 1.0));
  return sums / (call.op().find("Mean") != std::string::npos ? members : sqrt(members));
}

Value sparse_segments(const Call& call) {
  const Value rows = gather(call[0], call.ranked(1, 1), 0, kNoWrap);
  return combine_segments(call, rows, call.ranked(2, 1), call.has_input(3) ? call.dim(3) : count_segments(call[2]));
}

/// The row that each of `count` values belongs to.
Value rows_from_splits(Value splits, const Dim& count) {
  const Value starts = slice(splits, 0, 1, splits.dim(0) - 1);
  return slice(cumulative(Fn::kAdd, count_members(starts, count + 1, DType::kI64), 0), 0, 0, count);
}

Value count_bins(const Call& call) {
  Module& module = call.module();
  const bool is_ragged = call.op() == "RaggedBincount";
  const Dim size = call.dim(1 + is_ragged);
  const Value given_weights = call[2 + is_ragged];
  Value bins = cast(call[is_ragged], DType::kI64);
  assert_that(greater_equal(bins, scalar_like(bins, 0.0)), "the values to count must not be negative");
  const Value is_counted = less(bins, scalar_like(bins, size));
  const bool has_rows = is_ragged || (call.op() == "DenseBincount" && bins.rank() == 2);
  const Dim rows = has_rows ? call[0].dim(0) - is_ragged : 1;
  if (has_rows)
    bins = bins + (is_ragged ? rows_from_splits(call[0], bins.dim(0)) : iota_along(module, rows, 0, 2)) *
                      scalar_like(bins, size);
  const bool has_weights = static_size(module, min(product(given_weights.shape()), 1), "whether there are weights") > 0;
  const Value weights =
      has_weights ? reshape(given_weights, bins.shape()) : full(module, given_weights.dtype(), bins.shape(), 1);
  // The last bin takes what is out of range.
  Value counts = slice(
      reduce_segments(Fn::kAdd, weights, where(is_counted, bins, scalar_like(bins, rows * size)), rows * size + 1), 0,
      0, rows * size);
  if (call.flag("binary_output")) counts = cast(cast(counts, DType::kBool), counts.dtype());
  return has_rows ? reshape(counts, {rows, size}) : counts;
}

Value sparse_to_dense(const Call& call) {
  const Shape shape = call.dims(1);
  const Value indices = call[0].rank() == 2 ? call[0] : reshape(call[0], {product(call[0].shape()), 1});
  return scatter_nd(broadcast_to(call.scalar(3), shape), indices, broadcast_to(call[2], {indices.dim(0)}), {}, kNoWrap);
}

Value strides_of(Module& module, const Shape& shape) {
  Shape strides;
  for (int axis = 0; axis < std::ssize(shape); ++axis) strides.push_back(max(product(sub_shape(shape, axis + 1)), 1));
  return from_dims(module, strides);
}

Values reshape_sparse(const Call& call) {
  Module& module = call.module();
  const Shape old_shape = call.dims(1);
  const Shape shape =
      reshape_inferring(zeros(module, DType::kBool, old_shape), call.dims(2), /*zero_copies=*/false).shape();
  const Value positions = reduce_sum(call.ranked(0, 2) * strides_of(module, old_shape), {1}, kKeepDims);
  const Value sizes = from_dims(module, shape);
  return {elementwise(Fn::kRem, {positions / strides_of(module, shape), sizes}), sizes};
}

Values fill_empty_rows(const Call& call) {
  Module& module = call.module();
  const Value indices = call.ranked(0, 2);
  const Value members =
      count_members(element_at(indices, 1, 0), to_dims(slice(call.ranked(2, 1), 0, 0, 1))[0], DType::kI64);
  const Value is_empty = equal(members, scalar_like(members, 0.0));
  const Value added = pad(unsqueeze(positions_of(is_empty), {1}), {0, 0}, {0, indices.dim(1) - 1});
  const Value all_indices = concat({indices, added}, 0);
  const Value all_values = concat({call.ranked(1, 1), broadcast_to(call.scalar(3), {added.dim(0)})}, 0);
  const Dim& count = all_indices.dim(0);
  const Value order = top_k(element_at(all_indices, 1, 0), count, 0, /*largest=*/false).indices;
  const Value destinations = slice(scatter_along(order, order, iota(module, count), 0), 0, 0, indices.dim(0));
  return {gather(all_indices, order, 0), gather(all_values, order, 0), is_empty, destinations};
}

Value sparse_times_dense(const Call& call) {
  const int row = call.flag("adjoint_a") ? 1 : 0;
  const Value indices = call.ranked(0, 2);
  const Value dense = call.flag("adjoint_b") ? swap_axes(call.ranked(3, 2), 0, 1) : call.ranked(3, 2);
  const Value terms = gather(dense, element_at(indices, 1, 1 - row), 0, kNoWrap) * unsqueeze(call.ranked(1, 1), {1});
  return reduce_segments(Fn::kAdd, terms, element_at(indices, 1, row), to_dims(slice(call[2], 0, row, 1))[0]);
}

Value ragged_to_dense(const Call& call) {
  const std::vector<std::string> kinds = call.list<std::string>("row_partition_types");
  const Values partitions = call.inputs("row_partition_tensors");
  const int first = !kinds.empty() && kinds[0] == "FIRST_DIM_SIZE" ? 1 : 0;
  const int levels = static_cast<int>(kinds.size()) - first;
  if (levels < 1 || kinds.size() != partitions.size())
    reject("expected one tensor for each of at least one row partition");
  Shape wanted = call[0].rank() == 0 ? Shape() : call.dims(0);
  wanted.resize(levels + 1, -1);
  Value dense = call[1];
  for (int level = levels - 1; level >= 0; --level) {
    const Value partition = partitions[first + level];
    if (kinds[first + level] == "ROW_SPLITS") {
      dense =
          pad_rows(dense, rows_from_splits(partition, dense.dim(0)), partition.dim(0) - 1, wanted[level + 1], call[2]);
    } else if (kinds[first + level] == "VALUE_ROWIDS" && first == 1) {
      dense = pad_rows(dense, partition, level == 0 ? to_dims(partitions[0]).at(0) : partitions[level].dim(0),
                       wanted[level + 1], call[2]);
    } else {
      fail(Code::kUnimplemented, "the row partition '{}' is not supported in that place", kinds[first + level]);
    }
  }
  if (wanted[0] == -1) return dense;
  const Dim rows = select(is_less(wanted[0], 0), dense.dim(0), wanted[0]);
  const Value blank = broadcast_to(call[2], joined({max(rows - dense.dim(0), 0)}, sub_shape(dense.shape(), 1)));
  return slice(concat({dense, blank}, 0), 0, 0, rows);
}

/// Rows of these lengths: their splits, and each value's row and place in it.
struct RaggedRows {
  Value splits;
  Value rows;
  Value columns;

  static RaggedRows of(Value lengths) {
    const Value splits = pad(cumulative(Fn::kAdd, cast(lengths, DType::kI64), 0), {1}, {0});
    const Dim count = max(to_dims(element_at(splits, 0, lengths.dim(0)))[0], 0);
    const Value rows = rows_from_splits(splits, count);
    return {splits, rows, iota(lengths.module(), count) - gather(splits, rows, 0)};
  }
};

Value lengths_from_splits(Value splits) {
  return slice(splits, 0, 1, splits.dim(0) - 1) - slice(splits, 0, 0, splits.dim(0) - 1);
}

Values ragged_range(const Call& call) {
  const Shape shape =
      broadcast_shapes(broadcast_shapes(call[0].shape(), {1}), broadcast_shapes(call[1].shape(), call[2].shape()));
  const Value starts = broadcast_to(call[0], shape), deltas = broadcast_to(call[2], shape);
  assert_that(~equal(deltas, scalar_like(deltas, 0.0)), "a range's step must not be 0");
  const RaggedRows ranges = RaggedRows::of(relu(ceil(cast(call[1] - starts, DType::kF64) / cast(deltas, DType::kF64))));
  return {cast(ranges.splits, call.dtype("Tsplits")),
          gather(starts, ranges.rows, 0) + cast(ranges.columns, starts.dtype()) * gather(deltas, ranges.rows, 0)};
}

Values ragged_gather(const Call& call) {
  Value picked = call.inputs("indices")[0];
  if (picked.rank() != 1) fail(Code::kUnimplemented, "rank of the indices: expected 1, got {}", picked.rank());
  Values results;
  for (const Value splits : call.inputs("params_nested_splits")) {
    const RaggedRows level = RaggedRows::of(gather(lengths_from_splits(splits), picked, 0, kNoWrap));
    results.push_back(cast(level.splits, splits.dtype()));
    picked = cast(gather(gather(splits, picked, 0), level.rows, 0), DType::kI64) + level.columns;
  }
  results.push_back(gather(call.inputs("params_dense_values")[0], picked, 0, kNoWrap));
  return results;
}

Values ragged_to_sparse(const Call& call) {
  const Values nested = call.inputs("rt_nested_splits");
  Shape shape{call[0].dim(0) - 1};
  Value indices = unsqueeze(iota(call.module(), shape[0]), {1});
  for (const Value splits : nested) {
    const RaggedRows level = RaggedRows::of(lengths_from_splits(splits));
    indices = concat({gather(indices, level.rows, 0), unsqueeze(level.columns, {1})}, 1);
    shape.push_back(count_segments(level.columns));
  }
  const Value values = call.ranked(nested.size(), 1);
  return {require_dim(indices, 0, values.dim(0), "number of values"), values, from_dims(call.module(), shape)};
}

Value unravel_index(const Call& call) {
  const Shape shape = call.dims(1);
  const Value flat = cast(call[0], DType::kI64);
  assert_that(greater_equal(flat, scalar_like(flat, 0.0)) & less(flat, scalar_like(flat, product(shape))),
              "an index lies outside the shape");
  const Value indices = elementwise(
      Fn::kRem, {unsqueeze(flat, {-1}) / strides_of(call.module(), shape), from_dims(call.module(), shape)});
  return cast(move_axis(indices, -1, 0), call[0].dtype());
}

constexpr Definition kDefinitions[] = {
    {"SegmentSum", "data:T segment_ids:Tindices -> output:T", sorted_segments<Fn::kAdd>},
    {"SegmentProd", "data:T segment_ids:Tindices -> output:T", sorted_segments<Fn::kMul>},
    {"SegmentMin", "data:T segment_ids:Tindices -> output:T", sorted_segments<Fn::kMin>},
    {"SegmentMax", "data:T segment_ids:Tindices -> output:T", sorted_segments<Fn::kMax>},
    {"SegmentMean", "data:T segment_ids:Tindices -> output:T",
     [](const Call& call) { return combine_segments(call, call[0], call.ranked(1, 1), count_segments(call[1])); }},
    {"UnsortedSegmentSum SegmentSumV2",
     "data:T segment_ids:Tindices num_segments:Tnumsegments -> output:T; Tnumsegments=Int32",
     unsorted_segments<Fn::kAdd>},
    {"UnsortedSegmentProd SegmentProdV2",
     "data:T segment_ids:Tindices num_segments:Tnumsegments -> output:T; Tnumsegments=Int32",
     unsorted_segments<Fn::kMul>},
    {"UnsortedSegmentMin SegmentMinV2",
     "data:T segment_ids:Tindices num_segments:Tnumsegments -> output:T; Tnumsegments=Int32",
     unsorted_segments<Fn::kMin>},
    {"UnsortedSegmentMax SegmentMaxV2",
     "data:T segment_ids:Tindices num_segments:Tnumsegments -> output:T; Tnumsegments=Int32",
     unsorted_segments<Fn::kMax>},
    {"SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN",
     "data:T indices:Tidx segment_ids:Tsegmentids -> output:T; Tidx=Int32 Tsegmentids=Int32", sparse_segments},
    {"SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments",
     "data:T indices:Tidx segment_ids:Tsegmentids num_segments:Tnumsegments -> output:T; Tidx=Int32 Tnumsegments=Int32 "
     "Tsegmentids=Int32",
     sparse_segments},
    {"Bincount", "arr:Int32 size:Int32 weights:T -> bins:T", count_bins},
    {"DenseBincount", "input:Tidx size:Tidx weights:T -> output:T; binary_output=false", count_bins},
    {"SparseToDense", "sparse_indices:Tindices output_shape:Tindices sparse_values:T default_value:T -> dense:T",
     sparse_to_dense},
    {"SparseReshape",
     "input_indices:Int64 input_shape:Int64 new_shape:Int64 -> output_indices:Int64 output_shape:Int64",
     reshape_sparse},
    {"SparseFillEmptyRows",
     "indices:Int64 values:T dense_shape:Int64 default_value:T -> output_indices:Int64 output_values:T "
     "empty_row_indicator:Bool reverse_index_map:Int64",
     fill_empty_rows},
    {"SparseTensorDenseMatMul",
     "a_indices:Tindices a_values:T a_shape:Int64 b:T -> product:T; Tindices=Int64 adjoint_a=false adjoint_b=false",
     sparse_times_dense},
    {"RaggedTensorToTensor",
     "shape:Tshape values:T default_value:T row_partition_tensors:num_row_partition_tensors*Tindex -> result:T; "
     "row_partition_types:list(string)",
     ragged_to_dense},
    {"RaggedBincount", "splits:Int64 values:Tidx size:Tidx weights:T -> output:T; binary_output=false", count_bins},
    {"RaggedRange", "starts:T limits:T deltas:T -> rt_nested_splits:Tsplits rt_dense_values:T; T=Int32 Tsplits=Int64",
     ragged_range},
    {"RaggedGather",
     "params_nested_splits:PARAMS_RAGGED_RANK*Tsplits params_dense_values:Tvalues indices:Tindices -> "
     "output_nested_splits:OUTPUT_RAGGED_RANK*Tsplits output_dense_values:Tvalues; Tsplits=Int64",
     ragged_gather},
    {"RaggedTensorToSparse",
     "rt_nested_splits:RAGGED_RANK*Tsplits rt_dense_values:T -> sparse_indices:Int64 sparse_values:T "
     "sparse_dense_shape:Int64; Tsplits=Int64",
     ragged_to_sparse},
    {"UnravelIndex", "indices:Tidx dims:Tidx -> output:Tidx; Tidx=Int32", unravel_index},
};
const Registration kRegistration("Segments, sparse and ragged tensors", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
