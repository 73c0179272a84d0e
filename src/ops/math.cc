#include "ops/math.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/convert.h"
#include "ops/emit.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

Value drop_axes(Value x, const Sizes& axes, bool keep_dims) { return keep_dims ? x : squeeze(x, axes); }

}  // namespace

Value constant(Module& module, Tensor value) { return module.add_constant(std::move(value)); }

Value scalar(Module& module, DType dtype, double value) {
  return constant(module, from_doubles(dtype, {}, std::array{value}));
}

Value integer_scalar(Module& module, DType dtype, int64_t value) {
  return constant(module, from_integers(dtype, {}, std::array{value}));
}

Value scalar_like(Value x, double value) { return scalar(x.module(), x.dtype(), value); }

Value scalar_like(Value x, const Dim& value) { return cast(from_dim(x.module(), value), x.dtype()); }

Value full(Module& module, DType dtype, const Shape& shape, double value) {
  return broadcast_to(value == 0 ? constant(module, Tensor(dtype, {})) : scalar(module, dtype, value), shape);
}

Value iota(Module& module, const Dim& count, DType dtype) {
  require(module, count, Relation::kAtLeast, 0, "length of a range");
  return cast(emit(module, {.op = Op::kIota, .types = {{.dtype = DType::kI64, .shape = {count}}}}), dtype);
}

Value iota_along(Module& module, const Dim& count, int axis, int rank, DType dtype) {
  Shape shape(rank, 1);
  shape[normalize_axis(axis, rank)] = count;
  return reshape(iota(module, count, dtype), std::move(shape));
}

Value elementwise(Fn fn, Values operands) {
  Shape shape;
  for (const Value operand : operands) {
    if (!operand) reject("{} lacks an operand", to_string(fn));
    shape = broadcast_shapes(shape, operand.shape());
  }
  for (Value& operand : operands) operand = broadcast_to(operand, shape);
  Module& module = operands.at(0).module();
  return emit(module, {.op = Op::kElementwise, .fn = fn, .inputs = std::move(operands)});
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return emit(x.module(), {.op = Op::kCast, .inputs = {x}, .types = {{.dtype = dtype}}});
}

Value widen(Value x) { return is_float(x.dtype()) && x.dtype() < DType::kF32 ? cast(x, DType::kF32) : x; }

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) reject("axis: expected {} to {} for rank {}, got {}", -rank, rank - 1, rank, axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Sizes normalize_axes(const Sizes& axes, int rank) {
  Sizes normalized;
  for (const int64_t axis : axes) normalized.push_back(normalize_axis(axis, rank));
  std::ranges::sort(normalized);
  if (std::ranges::adjacent_find(normalized) != normalized.end())
    reject("axes {} name one axis twice", to_string(axes));
  return normalized;
}

Sizes all_axes(int rank) {
  Sizes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Value reduce(Fn fn, Value x, const Sizes& axes, bool keep_dims) {
  const Sizes reduced = normalize_axes(axes, x.rank());
  return drop_axes(emit(x.module(), {.op = Op::kReduce, .fn = fn, .inputs = {x}, .attributes = {{"axes", reduced}}}),
                   reduced, keep_dims);
}

Value reduce_mean(Value x, const Sizes& axes, bool keep_dims) {
  Dim count = 1;
  for (const int64_t axis : normalize_axes(axes, x.rank())) count = count * x.dim(axis);
  const Value wide = is_signed_integer(x.dtype()) || (is_integer(x.dtype()) && x.dtype() != DType::kU64)
                         ? cast(x, DType::kI64)
                         : widen(x);
  const Value sum = reduce_sum(wide, axes, kKeepDims);
  return drop_axes(cast(sum / scalar_like(sum, count), x.dtype()), axes, keep_dims);
}

Value arg_reduce(Fn fn, Value x, int64_t axis, bool keep_dims, bool last_of_ties) {
  Module& module = x.module();
  require(module, x.dim(axis), Relation::kAtLeast, 1, "size of the axis to search");
  Value is_best = equal(x, reduce(fn, x, {axis}, kKeepDims));
  if (is_float(x.dtype())) is_best = is_best | is_nan(x);
  // Where float32 holds every position, it is searched several times as fast as int64.
  constexpr int64_t kExactFloats = 1 << 24;
  const bool fits_floats = x.dim(axis).upper() <= kExactFloats;
  const DType dtype = fits_floats ? DType::kF32 : DType::kI64;
  const Value positions = cast(iota_along(module, x.dim(axis), static_cast<int>(axis), x.rank()), dtype);
  const Value loser = integer_scalar(module, dtype, last_of_ties ? -1 : fits_floats ? kExactFloats : Dim::kHighest);
  return cast(reduce(last_of_ties ? Fn::kMax : Fn::kMin, where(is_best, positions, loser), {axis}, keep_dims),
              DType::kI64);
}

Value cumulative(Fn fn, Value x, int64_t axis, bool exclusive, bool reverse) {
  axis = normalize_axis(axis, x.rank());
  if (reverse) return ops::reverse(cumulative(fn, ops::reverse(x, axis), axis, exclusive), axis);
  if (exclusive) {
    Shape before(x.rank(), 0);
    before[axis] = 1;
    const Value identity = scalar_like(x, fn == Fn::kMul ? 1.0 : 0.0);
    x = slice(pad(x, before, Shape(x.rank(), 0), PadMode::kConstant, identity), axis, 0, x.dim(axis));
  }
  return emit(x.module(), {.op = Op::kScan, .fn = fn, .inputs = {x}, .attributes = {{"axis", axis}}});
}

Value matmul(Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0) reject("a matrix product takes no scalars");
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, {1})), {-1});
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, {0}), b), {-2});
  constexpr std::string_view kSubject = "inner size of a matrix product";
  if (b.dim(-2).is_constant() && !a.dim(-1).is_constant()) a = require_dim(a, -1, b.dim(-2), kSubject);
  b = require_dim(b, -2, a.dim(-1), kSubject);
  const auto leading = [](Value x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  const auto stretch = [](Value x, Shape batch) {
    batch.insert(batch.end(), x.shape().end() - 2, x.shape().end());
    return broadcast_to(x, batch);
  };
  const Shape batch = broadcast_shapes(leading(a), leading(b));
  b = product(leading(b)) == 1 ? reshape(b, {b.dim(-2), b.dim(-1)}) : stretch(b, batch);
  return emit(a.module(), {.op = Op::kMatMul, .inputs = {stretch(a, batch), b}});
}

Ranked top_k(Value x, const Dim& k, int64_t axis, bool largest) {
  require(x.module(), k, Relation::kAtLeast, 0, "k");
  require(x.module(), k, Relation::kAtMost, x.dim(axis), "k");
  const Value rows = move_axis(x, axis, -1);
  const Value order = emit(
      x.module(),
      {.op = Op::kSort, .inputs = {rows}, .attributes = {{"descending", int64_t{largest}}}, .types = {{.shape = {k}}}});
  return {.values = move_axis(gather_along(rows, order, -1), -1, axis), .indices = move_axis(order, -1, axis)};
}

}  // namespace camshaft::ops
