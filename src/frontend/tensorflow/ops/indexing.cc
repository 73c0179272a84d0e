#include "frontend/tensorflow/call.h"
#include "frontend/tensorflow/ops/shared.h"
#include "ops/nonzero.h"
#include "ops/one_hot.h"
#include "ops/unique.h"

namespace camshaft::tf {

using namespace ops;

Value gather_batched(Value data, Value indices, int64_t axis, int64_t batch_axes) {
  const int position = normalize_axis(axis, data.rank());
  const int shared =
      static_cast<int>(std::clamp<int64_t>(batch_axes < 0 ? batch_axes + indices.rank() : batch_axes, -1, kMaxRank));
  if (shared == 0) return gather(data, indices, position, kNoWrap);
  if (shared < 0 || shared > position) reject("'batch_dims': expected 0 to {}, got {}", position, batch_axes);
  const Shape picked = sub_shape(indices.shape(), shared);
  Shape spread = sub_shape(indices.shape(), 0, shared);
  spread.resize(data.rank(), 1);
  spread[position] = product(picked);
  const Value rows = gather_along(data, reshape(indices, spread), position, kNoWrap);
  return reshape(rows,
                 joined(joined(sub_shape(rows.shape(), 0, position), picked), sub_shape(rows.shape(), position + 1)));
}

Value positions_of(Value mask) { return squeeze(nonzero(mask), {0}); }

namespace {

Value gather_slices(const Call& call) {
  return call.op() == "Gather" ? gather(call[0], call[1], 0, kNoWrap)
                               : gather_batched(call[0], call[1], call.static_integer(2), call.integer("batch_dims"));
}

Indexing indexing_of(const Call& call) {
  return {call.text("bad_indices_policy") == "IGNORE" ? IndexPolicy::kIgnore : IndexPolicy::kError, false};
}

/// A vector of indices addresses single positions along axis 0.
Value scatter_into(const Call& call, Value data, size_t first, std::optional<Fn> combine, Value updates) {
  const bool lacks_last_axis = call[first].rank() == 1 && updates.rank() == data.rank();
  return scatter_nd(data, lacks_last_axis ? unsqueeze(call[first], {1}) : call[first], updates, combine,
                    indexing_of(call));
}

template <Fn fn>
Value scatter_combining(const Call& call) {
  return scatter_into(call, call[0], 1, fn, call[2]);
}

Value scatter_into_zeros(const Call& call) {
  const DType dtype = call[1].dtype();
  return scatter_into(call, zeros(call.module(), dtype, call.dims(2)), 0, dtype == DType::kBool ? Fn::kMax : Fn::kAdd,
                      call[1]);
}

/// Slices of x, one for each element of `keys`, in one row each.
Value rows_by(Value keys, Value x) {
  return reshape(x, joined({product(keys.shape())}, sub_shape(x.shape(), keys.rank())));
}

Values partition(const Call& call) {
  const int count = call.length(call.signature().outputs);
  const Value keys = gather(iota(call.module(), count), rows_by(call[1], call[1]), 0, kNoWrap);
  Values parts;
  for (int part = 0; part < count; ++part) {
    parts.push_back(call.uses(part)
                        ? gather(rows_by(call[1], call[0]), positions_of(equal(keys, scalar_like(keys, part))), 0)
                        : Value());
  }
  return parts;
}

Value stitch(const Call& call) {
  Values indices = call.inputs("indices"), data = call.inputs("data");
  for (size_t i = 0; i < indices.size(); ++i) {
    data[i] = rows_by(indices[i], data[i]);
    indices[i] = rows_by(indices[i], indices[i]);
  }
  const Value positions = concat(indices, 0), rows = concat(data, 0);
  const Value blank =
      zeros(call.module(), rows.dtype(), joined({count_segments(positions)}, sub_shape(rows.shape(), 1)));
  return scatter_nd(blank, unsqueeze(positions, {1}), rows, {}, kNoWrap);
}

Value invert_permutation(const Call& call) {
  const Value order = call.ranked(0, 1);
  return scatter_along(order, order, iota(call.module(), order.dim(0), order.dtype()), 0, {}, kNoWrap);
}

Values distinct(const Call& call) {
  const Sizes axis = call.has_input(1) ? call.static_integers(1) : Sizes();
  const Unique found = unique(axis.empty() ? call.ranked(0, 1) : call[0], axis.empty() ? 0 : axis[0], /*sorted=*/false);
  return {found.values, cast(found.inverse, call.dtype("out_idx")), cast(found.counts, call.dtype("out_idx"))};
}

Values list_difference(const Call& call) {
  const Value x = call.ranked(0, 1), y = call.ranked(1, 1);
  const Value kept = positions_of(~reduce_max(equal(unsqueeze(x, {1}), y), {1}, kDropDims));
  return {gather(x, kept, 0), cast(kept, call.dtype("out_idx"))};
}

/// How far above the main diagonal each cell of such a matrix lies.
Value diagonal_offsets(Module& module, const Dim& rows, const Dim& columns) {
  return iota(module, columns) - iota_along(module, rows, 0, 2);
}

Value band_part(const Call& call) {
  const Value offsets = diagonal_offsets(call.module(), call[0].dim(-2), call[0].dim(-1));
  const auto is_within = [&](Value distance, size_t index) {
    const Value limit = cast(call.scalar(index), DType::kI64);
    return less(limit, scalar_like(limit, 0.0)) | less_equal(distance, limit);
  };
  return where(is_within(-offsets, 1) & is_within(offsets, 2), call[0], zeros(call.module(), call[0].dtype(), {}));
}

int64_t diagonal_index(const Call& call, size_t input) {
  const Sizes range = call.has_input(input) ? call.static_integers(input) : Sizes{0};
  if (range.empty() || range.front() != range.back()) fail(Code::kUnimplemented, "'k' must name a single diagonal");
  return range[0];
}

Value with_diagonal(Value diagonal, int64_t index, Value others, const Dim& rows, const Dim& columns) {
  const Value offsets = diagonal_offsets(diagonal.module(), rows, columns);
  // Diagonals from the main one up have an element for each row from the first; those below, for each column.
  Shape after(diagonal.rank(), 0);
  after.back() = (index >= 0 ? rows : columns) - diagonal.dim(-1);
  const Value values = unsqueeze(pad(diagonal, Shape(diagonal.rank(), 0), after), {index >= 0 ? -1 : -2});
  return where(equal(offsets, scalar_like(offsets, Dim(index))), values, others);
}

Value matrix_from_diagonal(const Call& call) {
  const int64_t index = diagonal_index(call, 1);
  const Dim length = call[0].dim(-1);
  if (!call.has_input(4)) return with_diagonal(call[0], 0, zeros(call.module(), call[0].dtype(), {}), length, length);
  const Dim rows = call.dim(2), columns = call.dim(3);
  const Dim square = is_less(max(rows, columns), 0) * (length + std::abs(index));
  return with_diagonal(call[0], index, call.scalar(4), max(max(rows, square), length - std::min<int64_t>(index, 0)),
                       max(max(columns, square), length + std::max<int64_t>(index, 0)));
}

Value diagonal_of(Value x, int64_t index) {
  const Dim& rows = x.dim(-2);
  const Dim& columns = x.dim(-1);
  const Dim first_row = std::max<int64_t>(-index, 0), first_column = std::max<int64_t>(index, 0);
  const Value cells = reshape(x, joined(sub_shape(x.shape(), 0, x.rank() - 2), {rows * columns}));
  return slice(cells, -1, first_row * columns + first_column, min(rows - first_row, columns - first_column),
               columns + 1);
}

Value matrix_diagonal(const Call& call) { return diagonal_of(call[0], diagonal_index(call, 1)); }

Value set_diagonal(const Call& call) {
  const int64_t index = diagonal_index(call, 2);
  const Value diagonal = require_shape(call[1], diagonal_of(call[0], index).shape(), "the diagonal");
  return with_diagonal(diagonal, index, call[0], call[0].dim(-2), call[0].dim(-1));
}

Value tensor_from_diagonal(const Call& call) {
  const Shape& shape = call[0].shape();
  const Dim size = product(shape);
  return reshape(with_diagonal(reshape(call[0], {size}), 0, zeros(call.module(), call[0].dtype(), {}), size, size),
                 joined(shape, shape));
}

Value diagonal_of_tensor(const Call& call) {
  const Shape half = sub_shape(call[0].shape(), 0, call[0].rank() / 2);
  return reshape(
      diagonal_of(flatten_to_matrix(require_shape(call[0], joined(half, half), "the input"), half.size()), 0), half);
}

constexpr Definition kDefinitions[] = {
    {"Gather", "params:Tparams indices:Tindices -> output:Tparams", gather_slices},
    {"GatherV2", "params:Tparams indices:Tindices axis:Taxis -> output:Tparams; batch_dims=0", gather_slices},
    {"GatherNd", "params:Tparams indices:Tindices -> output:Tparams; bad_indices_policy=''",
     [](const Call& call) { return gather_nd(call[0], call[1], 0, indexing_of(call)); }},
    {"ScatterNd", "indices:Tindices updates:T shape:Tindices -> output:T; bad_indices_policy=''", scatter_into_zeros},
    {"TensorScatterUpdate", "tensor:T indices:Tindices updates:T -> output:T; bad_indices_policy=''",
     [](const Call& call) { return scatter_into(call, call[0], 1, {}, call[2]); }},
    {"TensorScatterAdd", "tensor:T indices:Tindices updates:T -> output:T; bad_indices_policy=''",
     scatter_combining<Fn::kAdd>},
    {"TensorScatterSub", "tensor:T indices:Tindices updates:T -> output:T; bad_indices_policy=''",
     [](const Call& call) { return scatter_into(call, call[0], 1, Fn::kAdd, -call[2]); }},
    {"TensorScatterMin", "tensor:T indices:Tindices updates:T -> output:T; bad_indices_policy=''",
     scatter_combining<Fn::kMin>},
    {"TensorScatterMax", "tensor:T indices:Tindices updates:T -> output:T; bad_indices_policy=''",
     scatter_combining<Fn::kMax>},
    {"OneHot", "indices:TI depth:Int32 on_value:T off_value:T -> output:T; axis=-1 TI=Int64",
     [](const Call& call) {
       return one_hot(call[0], call.dim(1), call.integer("axis"), call[2], call[3], /*wraps=*/false);
     }},
    {"Where", "input:T -> index:Int64; T=Bool", [](const Call& call) { return transpose(nonzero(call[0]), {1, 0}); }},
    {"DynamicPartition", "data:T partitions:Int32 -> outputs:num_partitions*T", partition},
    {"DynamicStitch ParallelDynamicStitch", "indices:N*Int32 data:N*T -> merged:T", stitch},
    {"InvertPermutation", "x:T -> y:T; T=Int32", invert_permutation},
    {"Unique", "x:T -> y:T idx:out_idx; out_idx=Int32", distinct},
    {"UniqueV2", "x:T axis:Taxis -> y:T idx:out_idx; Taxis=Int64 out_idx=Int32", distinct},
    {"UniqueWithCounts", "x:T -> y:T idx:out_idx count:out_idx; out_idx=Int32", distinct},
    {"UniqueWithCountsV2", "x:T axis:Taxis -> y:T idx:out_idx count:out_idx; Taxis=Int64 out_idx=Int32", distinct},
    {"ListDiff", "x:T y:T -> out:T idx:out_idx; out_idx=Int32", list_difference},
    {"MatrixBandPart", "input:T num_lower:Tindex num_upper:Tindex -> band:T; Tindex=Int64", band_part},
    {"MatrixDiag", "diagonal:T -> output:T", matrix_from_diagonal},
    {"MatrixDiagV2", "diagonal:T k:Int32 num_rows:Int32 num_cols:Int32 padding_value:T -> output:T",
     matrix_from_diagonal},
    {"MatrixDiagV3", "diagonal:T k:Int32 num_rows:Int32 num_cols:Int32 padding_value:T -> output:T; align='RIGHT_LEFT'",
     matrix_from_diagonal},
    {"MatrixDiagPart", "input:T -> diagonal:T", matrix_diagonal},
    {"MatrixDiagPartV2", "input:T k:Int32 padding_value:T -> diagonal:T", matrix_diagonal},
    {"MatrixDiagPartV3", "input:T k:Int32 padding_value:T -> diagonal:T; align='RIGHT_LEFT'", matrix_diagonal},
    {"MatrixSetDiag", "input:T diagonal:T -> output:T", set_diagonal},
    {"MatrixSetDiagV2", "input:T diagonal:T k:Int32 -> output:T", set_diagonal},
    {"MatrixSetDiagV3", "input:T diagonal:T k:Int32 -> output:T; align='RIGHT_LEFT'", set_diagonal},
    {"Diag", "diagonal:T -> output:T", tensor_from_diagonal},
    {"DiagPart", "input:T -> diagonal:T", diagonal_of_tensor},
    {"ScatterNdNonAliasingAdd", "input:T indices:Tindices updates:T -> output:T; bad_indices_policy=''",
     scatter_combining<Fn::kAdd>},
};
const Registration kRegistration("Indexing", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
