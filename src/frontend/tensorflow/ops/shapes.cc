#include "frontend/tensorflow/call.h"
#include "ops/reverse_sequence.h"

namespace camshaft::tf {
namespace {

using namespace ops;

Values shapes_of(const Call& call) {
  Values shapes;
  for (const Value x : call.inputs()) shapes.push_back(sizes_tensor(call.module(), x.shape(), call.dtype("out_type")));
  return shapes;
}

Value ensure_shape(const Call& call) {
  const auto shape = call.get<PartialShape>("shape");
  Value x = call.ranked(0, shape.rank().value_or(call[0].rank()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis]) x = require_dim(x, axis, *shape[axis], format("size of axis {}", axis));
  }
  return x;
}

Value ones_like(const Call& call) { return full(call.module(), call[0].dtype(), call[0].shape(), 1); }

Value range(const Call& call) {
  const Value start = call.scalar(0), limit = call.scalar(1), delta = call.scalar(2);
  Dim count;
  if (is_integer(start.dtype())) {
    const Dim step = call.dim(2), distance = call.dim(1) - call.dim(0);
    require(call.module(), max(step, -step), Relation::kAtLeast, 1, "magnitude of the step");
    count = ceil_div(distance, step);
  } else {
    count = to_dims(cast(ceil((limit - start) / delta), DType::kI64))[0];
  }
  require(call.module(), count, Relation::kAtLeast, 0, "number of steps from the start to the limit");
  const Value steps = iota(call.module(), max(count, 0), start.dtype());
  return known_scalar(start) == 0 && known_scalar(delta) == 1 ? steps : start + steps * delta;
}

Value linear_space(const Call& call) {
  const Value start = call.scalar(0);
  const Dim count = call.dim(2);
  const Value steps = iota(call.module(), count, start.dtype()), last = scalar_like(start, max(count - 1, 1));
  return where(equal(steps, last), call.scalar(1), start + steps * ((call.scalar(1) - start) / last));
}

// A convolution over one axis adds a second and drops it again, so these two keep track of blocks.

Value add_axis(const Call& call) {
  const int axis = normalize_axis(call.static_integer(1), call[0].rank() + 1);
  const Value result = unsqueeze(call[0], {axis});
  if (const Blocked* blocked = call.lowering().find_blocks(call[0]); blocked != nullptr && axis > 0) {
    Sizes block = blocked->block;
    block.insert(block.begin() + axis, 1);
    call.lowering().note_blocks(result, {unsqueeze(blocked->whole, {axis}), block});
  }
  return result;
}

Value drop_axes(const Call& call, const Sizes& axes) {
  const Value result = squeeze(call[0], axes);
  const Blocked* blocked = call.lowering().find_blocks(call[0]);
  const int axis = axes.size() == 1 ? normalize_axis(axes[0], call[0].rank()) : 0;
  if (blocked != nullptr && axis > 0 && blocked->block[axis] == 1) {
    Sizes block = blocked->block;
    block.erase(block.begin() + axis);
    call.lowering().note_blocks(result, {squeeze(blocked->whole, axes), block});
  }
  return result;
}

Value squeeze_axes(const Call& call) {
  Sizes axes = call.integers("squeeze_dims");
  if (!axes.empty()) return drop_axes(call, axes);
  for (int64_t axis = 0; const Dim& dim : call[0].shape()) {
    if (dim.lower() <= 1 && static_size(call.module(), dim, "which sizes are 1") == 1) axes.push_back(axis);
    ++axis;
  }
  return squeeze(call[0], axes);
}

Value concatenate(const Call& call) {
  const size_t axis = call.op() == "Concat" ? 0 : call.inputs().size() - 1;
  return concat(call.inputs("values"), call.static_integer(axis));
}

Values unpack_axis(const Call& call) {
  const int64_t axis = call.integer("axis");
  const int count = call.length(call.signature().outputs);
  const Value x = require_dim(call[0], normalize_axis(axis, call[0].rank()), count, "size of the axis to unpack");
  Values parts(count);
  for (const int output : call.used_outputs()) {
    if (output < count) parts[output] = element_at(x, axis, output);
  }
  return parts;
}

Values split_by_sizes(const Call& call) {
  const int64_t axis = call.static_integer(2);
  Shape sizes = call.dims(1);
  Dim rest = call[0].dim(axis);
  for (const Dim& size : sizes) rest = rest - max(size, 0);
  for (Dim& size : sizes) size = select(is_equal(size, -1), rest, size);
  return split(call[0], axis, sizes);
}

Value slice_block(const Call& call) {
  Value x = call[0];
  const Shape begin = call.dims(1), sizes = call.dims(2);
  if (begin.size() != x.rank() || sizes.size() != x.rank()) {
    reject("lengths of 'begin' and 'size': expected {}, got {} and {}", x.rank(), begin.size(), sizes.size());
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    x = slice(x, axis, begin[axis], select(is_equal(sizes[axis], -1), x.dim(axis) - begin[axis], sizes[axis]));
  }
  return x;
}

/// Python's indexing, spelt out in inputs 1 to 3 and five masks.
Value strided_slice_of(const Call& call, Value x) {
  const Shape begin = call.dims(1), end = call.dims(2);
  const Sizes strides = call.static_integers(3);
  const int count = static_cast<int>(strides.size());
  if (begin.size() != count || end.size() != count || count > kMaxRank) {
    reject("'begin', 'end' and 'strides' must have one length up to {}, got {}, {} and {}", kMaxRank, begin.size(),
           end.size(), count);
  }
  const auto has = [&](std::string_view mask, int entry) { return (call.integer(mask) >> entry & 1) != 0; };
  for (int entry = 0, axis = 0; entry < count; ++entry) {
    if (has("ellipsis_mask", entry)) {
      int later_axes = 0;
      for (int later = entry + 1; later < count; ++later) later_axes += !has("new_axis_mask", later);
      axis = std::max(axis, x.rank() - later_axes);
    } else if (has("new_axis_mask", entry)) {
      x = unsqueeze(x, {axis++});
    } else if (has("shrink_axis_mask", entry)) {
      x = element_at(x, axis, begin[entry] + is_less(begin[entry], 0) * x.dim(axis));
    } else {
      const bool ascends = strides[entry] > 0;
      const Dim first = has("begin_mask", entry) ? Dim(ascends ? 0 : Dim::kHighest) : begin[entry];
      const Dim last = has("end_mask", entry) ? Dim(ascends ? Dim::kHighest : Dim::kLowest) : end[entry];
      x = slice_range(x, axis++, first, last, strides[entry]);
    }
  }
  return x;
}

Value update_strided_slice(const Call& call) {
  const Dim size = product(call[0].shape());
  const Value positions = strided_slice_of(call, reshape(iota(call.module(), size), call[0].shape()));
  const Value updates = broadcast_to(call[4], positions.shape());
  return reshape(scatter_nd(reshape(call[0], {size}), unsqueeze(positions, {-1}), updates), call[0].shape());
}

/// The two columns of an [n, 2] input.
std::pair<Shape, Shape> pairs_of(const Call& call, size_t index, size_t count) {
  const Shape amounts = call.dims(index);
  if (amounts.size() != 2 * count)
    reject("size of {}: expected {} pairs, got {} numbers", call.describe_input(index), count, amounts.size());
  std::pair<Shape, Shape> columns;
  for (size_t i = 0; i < amounts.size(); ++i) {
    require(call.module(), amounts[i], Relation::kAtLeast, 0, call.describe_input(index));
    (i % 2 == 0 ? columns.first : columns.second).push_back(max(amounts[i], 0));
  }
  return columns;
}

Value pad_axes(const Call& call) {
  const auto [before, after] = pairs_of(call, 1, call[0].rank());
  if (call.find("mode") == nullptr) {
    return pad(call[0], before, after, PadMode::kConstant,
               call.has_input(2) ? call[2] : zeros(call.module(), call[0].dtype(), {}));
  }
  return pad(call[0], before, after,
             call.choice("mode", {"REFLECT", "SYMMETRIC"}) == 0 ? PadMode::kReflect : PadMode::kSymmetric);
}

Value reverse_axes(const Call& call) {
  Value x = call[0];
  for (int64_t axis = 0; const int64_t entry : call.static_integers(1)) {
    if (call.op() == "ReverseV2") x = reverse(x, entry);
    else if (entry != 0) x = reverse(x, axis);
    ++axis;
  }
  return x;
}

Value roll(const Call& call) {
  Value x = call[0];
  const Shape shifts = call.dims(1);
  const Sizes axes = call.static_integers(2);
  if (shifts.size() != axes.size()) reject("number of shifts: expected {}, got {}", axes.size(), shifts.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim size = x.dim(axes[i]), cut = size - mod(shifts[i], max(size, 1));
    x = concat({slice(x, axes[i], cut, size - cut), slice(x, axes[i], 0, cut)}, axes[i]);
  }
  return x;
}

Sizes block_shape(const Call& call) {
  const Sizes block = call.has_input(2) ? call.static_integers(1) : Sizes(2, call.integer("block_size"));
  if (std::ssize(block) >= call[0].rank() || element_count(block) == 0) {
    reject("blocks of {} do not fit {}", camshaft::to_string(block), call.module().describe(call[0].type()));
  }
  return block;
}

Sizes on_every_axis(Sizes block, int rank) {
  block.insert(block.begin(), 1);
  block.resize(rank, 1);
  return block;
}

/// Takes [N, rows, block rows, columns, block columns..., rest] to [blocks..., N, rows, columns..., rest].
Sizes blocks_first(int64_t spatial, int64_t rank) {
  Sizes order;
  for (int64_t i = 0; i < spatial; ++i) order.push_back(2 * i + 2);
  order.push_back(0);
  for (int64_t i = 0; i < spatial; ++i) order.push_back(2 * i + 1);
  while (std::ssize(order) < rank) order.push_back(std::ssize(order));
  return order;
}

Value space_to_batch(const Call& call) {
  const Sizes block = block_shape(call);
  auto [before, after] = pairs_of(call, call.inputs().size() - 1, block.size());
  for (Shape* amounts : {&before, &after}) {
    amounts->insert(amounts->begin(), 0);
    amounts->resize(call[0].rank(), 0);
  }
  const Value x = pad(call[0], before, after);
  Shape cells{x.dim(0)}, result{x.dim(0) * element_count(block)};
  for (int i = 0; i < std::ssize(block); ++i) {
    result.push_back(floor_div(x.dim(i + 1), block[i]));
    cells.insert(cells.end(), {result.back(), block[i]});
  }
  const Shape rest = sub_shape(x.shape(), std::ssize(block) + 1);
  const Value blocks = reshape(x, joined(cells, rest));
  const Value batched =
      reshape(transpose(blocks, blocks_first(std::ssize(block), blocks.rank())), joined(result, rest));
  call.lowering().note_blocks(batched, {x, on_every_axis(block, x.rank())});
  return batched;
}

Value batch_to_space(const Call& call) {
  const Sizes block = block_shape(call);
  const auto [before, after] = pairs_of(call, call.inputs().size() - 1, block.size());
  Shape result = call[0].shape();
  result[0] = floor_div(result[0], element_count(block));
  Value x = reshape(call[0], joined(to_shape(block), result));
  Sizes order(x.rank());
  for (int64_t next = 0; const int64_t axis : blocks_first(std::ssize(block), x.rank())) order[axis] = next++;
  for (size_t i = 0; i < block.size(); ++i) result[i + 1] = result[i + 1] * block[i];
  const Blocked* blocked = call.lowering().find_blocks(call[0]);
  const bool is_undone = blocked != nullptr && blocked->block == on_every_axis(block, call[0].rank());
  x = is_undone ? blocked->whole : reshape(transpose(x, order), result);
  for (int i = 0; i < std::ssize(block); ++i) x = slice(x, i + 1, before[i], x.dim(i + 1) - before[i] - after[i]);
  return x;
}

Value move_blocks_of_depth(const Call& call) {
  const int channels = call.choice("data_format", {"NHWC", "NCHW"}) == 0 ? 3 : 1;
  const Value x = move_axis(call.ranked(0, 4), channels, 3);
  const Dim block = call.integer("block_size");
  require(call.module(), block, Relation::kAtLeast, 1, "the block size");
  const Dim &batch = x.dim(0), &rows = x.dim(1), &columns = x.dim(2), &depth = x.dim(3);
  Shape cells{batch, floor_div(rows, block), block, floor_div(columns, block), block, depth};
  Shape result{batch, cells[1], cells[3], depth * block * block};
  if (call.op() == "DepthToSpace") {
    cells = {batch, rows, columns, block, block, floor_div(depth, block * block)};
    result = {batch, rows * block, columns * block, cells[5]};
  }
  return move_axis(reshape(swap_axes(reshape(x, cells), 2, 3), result), 3, channels);
}

constexpr Definition kDefinitions[] = {
    {"Const HostConst", "-> output:dtype; value:tensor",
     [](const Call& call) { return constant(call.module(), call.get<Tensor>("value")); }},
    {"Shape", "input:T -> output:out_type; out_type=Int32", shapes_of},
    {"ShapeN", "input:N*T -> output:N*out_type; out_type=Int32", shapes_of},
    {"Rank", "input:T -> output:Int32",
     [](const Call& call) { return size_scalar(call.module(), call[0].rank(), DType::kI32); }},
    {"Size", "input:T -> output:out_type; out_type=Int32",
     [](const Call& call) { return size_scalar(call.module(), product(call[0].shape()), call.dtype("out_type")); }},
    {"EnsureShape", "input:T -> output:T; shape:shape", ensure_shape},
    {"BroadcastArgs", "s0:T s1:T -> r0:T; T=Int32",
     [](const Call& call) {
       return sizes_tensor(call.module(), broadcast_shapes(call.dims(0), call.dims(1)), call[0].dtype());
     }},
    {"Fill", "dims:index_type value:T -> output:T; index_type=Int32",
     [](const Call& call) { return broadcast_to(call.scalar(1), call.dims(0)); }},
    {"Empty", "shape:Int32 -> output:dtype",
     [](const Call& call) { return zeros(call.module(), call.dtype("dtype"), call.dims(0)); }},
    {"ZerosLike", "x:T -> y:T",
     [](const Call& call) { return zeros(call.module(), call[0].dtype(), call[0].shape()); }},
    {"OnesLike", "x:T -> y:T", ones_like},
    {"Range", "start:Tidx limit:Tidx delta:Tidx -> output:Tidx; Tidx=Int32", range},
    {"LinSpace", "start:T stop:T num:Tidx -> output:T; Tidx=Int32", linear_space},
    {"Reshape", "tensor:T shape:Tshape -> output:T; Tshape=Int32",
     [](const Call& call) { return reshape_inferring(call[0], call.dims(1), /*zero_copies=*/false); }},
    {"Squeeze", "input:T -> output:T; squeeze_dims:list(int)=[]", squeeze_axes},
    {"ExpandDims", "input:T dim:Tdim -> output:T; Tdim=Int32", add_axis},
    {"Transpose", "x:T perm:Tperm -> y:T; Tperm=Int32",
     [](const Call& call) { return transpose(call[0], call.static_integers(1)); }},
    {"ConjugateTranspose", "x:T perm:Tperm -> y:T; Tperm=Int32",
     [](const Call& call) { return transpose(call[0], call.static_integers(1)); }},
    {"BroadcastTo", "input:T shape:Tidx -> output:T; Tidx=Int32",
     [](const Call& call) { return broadcast_to(call[0], call.dims(1)); }},
    {"Tile", "input:T multiples:Tmultiples -> output:T; Tmultiples=Int32",
     [](const Call& call) { return tile(call[0], call.dims(1)); }},
    {"Concat", "concat_dim:Int32 values:N*T -> output:T", concatenate},
    {"ConcatV2", "values:N*T axis:Tidx -> output:T; Tidx=Int32", concatenate},
    {"ParallelConcat", "values:N*T -> output:T; shape:shape",
     [](const Call& call) { return concat(call.inputs(), 0); }},
    {"Pack", "values:N*T -> output:T; axis=0",
     [](const Call& call) { return stack(call.inputs(), call.integer("axis")); }},
    {"Unpack", "value:T -> output:num*T; axis=0", unpack_axis},
    {"Split", "split_dim:Int32 value:T -> output:num_split*T",
     [](const Call& call) {
       return split_evenly(call[1], call.static_integer(0), call.length(call.signature().outputs));
     }},
    {"SplitV", "value:T size_splits:Tlen split_dim:Int32 -> output:num_split*T; Tlen=Int64", split_by_sizes},
    {"Slice", "input:T begin:Index size:Index -> output:T", slice_block},
    {"StridedSlice",
     "input:T begin:Index end:Index strides:Index -> output:T; begin_mask=0 end_mask=0 ellipsis_mask=0 new_axis_mask=0 "
     "shrink_axis_mask=0",
     [](const Call& call) { return strided_slice_of(call, call[0]); }},
    {"TensorStridedSliceUpdate",
     "input:T begin:Index end:Index strides:Index value:T -> output:T; begin_mask=0 end_mask=0 ellipsis_mask=0 "
     "new_axis_mask=0 shrink_axis_mask=0",
     update_strided_slice},
    {"Pad", "input:T paddings:Tpaddings -> output:T; Tpaddings=Int32", pad_axes},
    {"PadV2", "input:T paddings:Tpaddings constant_values:T -> output:T; Tpaddings=Int32", pad_axes},
    {"MirrorPad", "input:T paddings:Tpaddings -> output:T; Tpaddings=Int32 mode:string", pad_axes},
    {"Reverse", "tensor:T dims:Bool -> output:T", reverse_axes},
    {"ReverseV2", "tensor:T axis:Tidx -> output:T; Tidx=Int32", reverse_axes},
    {"ReverseSequence", "input:T seq_lengths:Tlen -> output:T; seq_dim:int batch_dim=0 Tlen=Int64",
     [](const Call& call) {
       return reverse_sequence(call[0], call[1], call.integer("batch_dim"), call.integer("seq_dim"));
     }},
    {"Roll", "input:T shift:Tshift axis:Taxis -> output:T", roll},
    {"SpaceToBatch", "input:T paddings:Tpaddings -> output:T; Tpaddings=Int32 block_size:int", space_to_batch},
    {"SpaceToBatchND",
     "input:T block_shape:Tblock_shape paddings:Tpaddings -> output:T; Tblock_shape=Int32 Tpaddings=Int32",
     space_to_batch},
    {"BatchToSpace", "input:T crops:Tidx -> output:T; block_size:int Tidx=Int32", batch_to_space},
    {"BatchToSpaceND", "input:T block_shape:Tblock_shape crops:Tcrops -> output:T; Tblock_shape=Int32 Tcrops=Int32",
     batch_to_space},
    {"SpaceToDepth DepthToSpace", "input:T -> output:T; block_size:int data_format='NHWC'", move_blocks_of_depth},
};
const Registration kRegistration("Shapes and slices", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
