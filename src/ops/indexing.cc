// The gathers and scatters of ops/movement.h, all over two primitives that work along one axis.
#include "ops/emit.h"
#include "ops/inputs.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

Attributes index_attributes(int64_t axis, Indexing indexing) {
  return {{"axis", axis},
          {"out_of_range", static_cast<int64_t>(indexing.out_of_range)},
          {"wraps", int64_t{indexing.wraps}}};
}

Shape spliced(const Shape& shape, int64_t first, int64_t count, const Shape& replacement) {
  Shape result(shape.begin(), shape.begin() + first);
  result.insert(result.end(), replacement.begin(), replacement.end());
  result.insert(result.end(), shape.begin() + first + count, shape.end());
  return result;
}

/// An N-d access as one along a single axis.
struct FlatAccess {
  /// The indexed axes have become one, at `batch_axes`.
  Value data;
  /// [batch..., count, 1...].
  Value indices;
  Indexing indexing;
  /// That of the elements addressed, as the caller sees them.
  Shape shape;
};

FlatAccess flatten_access(Value data, Value indices, int batch_axes, Indexing indexing) {
  Module& module = data.module();
  const int64_t depth = static_size(module, indices.dim(-1), "the length of an index");
  if (batch_axes < 0 || batch_axes >= indices.rank() || batch_axes + depth > data.rank()) {
    reject("indices {} with {} batch axes do not fit {}", module.describe(indices.type()), batch_axes,
           module.describe(data.type()));
  }
  for (int axis = 0; axis < batch_axes; ++axis)
    indices = require_dim(indices, axis, data.dim(axis), "batch size of the indices");
  const Shape positions(indices.shape().begin(), indices.shape().end() - 1);
  Value flat = full(module, DType::kI64, positions, 0);
  Value is_valid = scalar(module, DType::kBool, 1);
  for (int64_t i = 0; i < depth; ++i) {
    Value index = cast(squeeze(slice(indices, -1, i, 1), {-1}), DType::kI64);
    const Dim& size = data.dim(batch_axes + i);
    const Value limit = from_dim(module, size);
    if (depth > 1 && indexing.out_of_range == IndexPolicy::kError) {
      // Looking it up in 0, 1, 2... wraps and checks it against its own axis.
      index = gather(iota(module, size), index, 0, indexing);
    } else if (depth > 1) {
      if (indexing.wraps) index = where(less(index, scalar_like(index, 0.0)), index + limit, index);
      is_valid = is_valid & greater_equal(index, scalar_like(index, 0.0)) & less(index, limit);
    }
    flat = i == 0 ? index : flat * limit + index;
  }
  flat = where(is_valid, flat, scalar_like(flat, -1.0));
  if (depth > 1) indexing.wraps = false;
  const Shape merged =
      spliced(data.shape(), batch_axes, depth, {product(std::span(data.shape()).subspan(batch_axes, depth))});
  Shape index_shape(positions.begin(), positions.begin() + batch_axes);
  index_shape.push_back(product(std::span(positions).subspan(batch_axes)));
  index_shape.resize(merged.size(), 1);
  return {.data = reshape(data, merged),
          .indices = reshape(flat, index_shape),
          .indexing = indexing,
          .shape = spliced(data.shape(), 0, batch_axes + depth, positions)};
}

}  // namespace

Value gather_along(Value data, Value indices, int64_t axis, Indexing indexing) {
  axis = normalize_axis(axis, data.rank());
  if (indices.rank() != data.rank()) reject("rank of the indices: expected {}, got {}", data.rank(), indices.rank());
  for (int i = 0; i < data.rank(); ++i) {
    if (i == axis || data.dim(i) == 1 || indices.dim(i) == 1) continue;
    indices = require_dim(indices, i, data.dim(i), format("size of axis {} of the indices", i));
  }
  return emit(data.module(),
              {.op = Op::kGather, .inputs = {data, indices}, .attributes = index_attributes(axis, indexing)});
}

Value gather(Value data, Value indices, int64_t axis, Indexing indexing) {
  axis = normalize_axis(axis, data.rank());
  const Shape result = spliced(data.shape(), axis, 1, indices.shape());
  const Dim count = product(indices.shape());
  const std::optional<Shape> known = count == 1 ? known_dims(indices) : std::nullopt;
  if (known && known->front().is_constant() && indexing.out_of_range == IndexPolicy::kError) {
    const int64_t index = known->front().value();
    const Dim start = index < 0 && indexing.wraps ? data.dim(axis) + index : index;
    if (index > -Module::kMaxSize && index < Module::kMaxSize && start.upper() >= 0 &&
        start.lower() < data.dim(axis).upper()) {
      return reshape(slice(data, axis, start, 1), result);
    }
  }
  // The indices keep their axes, so that no view of them has to be copied, and the data gets size 1 along all but one.
  const Shape index_axes = indices.rank() == 0 ? Shape{1} : indices.shape();
  const auto extra = std::ssize(index_axes) - 1;
  const Value spread = reshape(indices, spliced(Shape(data.rank(), 1), axis, 1, index_axes));
  return reshape(
      gather_along(reshape(data, spliced(data.shape(), axis, 0, Shape(extra, 1))), spread, axis + extra, indexing),
      result);
}

Value gather_nd(Value data, Value indices, int batch_axes, Indexing indexing) {
  const FlatAccess access = flatten_access(data, indices, batch_axes, indexing);
  return reshape(gather_along(access.data, access.indices, batch_axes, access.indexing), access.shape);
}

Value scatter_along(Value data, Value indices, Value updates, int64_t axis, std::optional<Fn> combine,
                    Indexing indexing) {
  axis = normalize_axis(axis, data.rank());
  updates = require_shape(updates, spliced(data.shape(), axis, 1, {updates.dim(axis)}), "updates");
  Attributes attributes = index_attributes(axis, indexing);
  attributes.set("combines", int64_t{combine.has_value()});
  return emit(data.module(), {.op = Op::kScatter,
                              .fn = combine.value_or(Fn::kAdd),
                              .inputs = {data, broadcast_to(indices, updates.shape()), updates},
                              .attributes = std::move(attributes)});
}

Value scatter_nd(Value data, Value indices, Value updates, std::optional<Fn> combine, Indexing indexing) {
  const FlatAccess access = flatten_access(data, indices, 0, indexing);
  updates = reshape(require_shape(updates, access.shape, "updates"),
                    spliced(access.data.shape(), 0, 1, {access.indices.dim(0)}));
  return reshape(scatter_along(access.data, access.indices, updates, 0, combine, access.indexing), data.shape());
}

}  // namespace camshaft::ops
