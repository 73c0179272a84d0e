#include <functional>

#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "ops/nonzero.h"
#include "ops/normalization.h"
#include "ops/one_hot.h"
#include "ops/reverse_sequence.h"
#include "ops/unique.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

Value gather_elements(const Call& call) {
  Value data = call.input(0);
  const Value indices = call.input_of_rank(1, data.rank());
  const int axis = call.axis(data.rank(), 0);
  for (int other = 0; other < data.rank(); ++other) {
    if (other != axis) data = slice(data, other, 0, indices.dim(other));
  }
  return gather_along(data, indices, axis);
}

Value gather_slices(const Call& call) {
  const Value indices = call.input(1);
  const int64_t batch_axes = call.integer("batch_dims", 0);
  if (batch_axes < 0 || batch_axes >= indices.rank()) {
    reject("attribute 'batch_dims': expected 0 to {}, got {}", indices.rank() - 1, batch_axes);
  }
  return gather_nd(call.input(0), indices, static_cast<int>(batch_axes));
}

using Scatter = std::function<Value(Value data, Value updates, std::optional<Fn> combine)>;

/// The mean of each old element and its updates.
Value scatter_mean(Value data, Value updates, const Scatter& scatter) {
  const bool is_whole = is_integer(data.dtype());
  const DType wide = is_whole ? (is_signed_integer(data.dtype()) ? DType::kI64 : DType::kU64) : DType::kF64;
  const auto ones_like = [&](Value x) { return full(x.module(), wide, x.shape(), 1); };
  const Value sums = scatter(cast(data, wide), cast(updates, wide), Fn::kAdd);
  const Value counts = scatter(ones_like(data), ones_like(updates), Fn::kAdd);
  return cast(elementwise(is_whole ? Fn::kFloorDiv : Fn::kDiv, {sums, counts}), data.dtype());
}

Value scatter_reducing(const Call& call, const Scatter& scatter) {
  using enum Fn;
  const auto combine = call.choice<std::optional<Fn>>(
      "reduction",
      {{"none", std::nullopt}, {"add", kAdd}, {"mul", kMul}, {"max", kMax}, {"min", kMin}, {"mean", kDiv}});
  return combine == kDiv ? scatter_mean(call.input(0), call.input(2), scatter)
                         : scatter(call.input(0), call.input(2), combine);
}

Value scatter_elements(const Call& call) {
  const int rank = call.input(0).rank();
  const Value indices = call.input_of_rank(1, rank);
  const int axis = call.axis(rank, 0);
  return scatter_reducing(call, [&](Value data, Value updates, std::optional<Fn> combine) {
    Shape spanning = data.shape();
    spanning[axis] = indices.dim(axis);
    updates = require_shape(updates, indices.shape(), call.describe_input(2));
    if (spanning == indices.shape()) return scatter_along(data, indices, updates, axis, combine);
    Values coordinates;
    for (int other = 0; other < rank; ++other) {
      const Value own =
          other == axis ? cast(indices, DType::kI64) : iota_along(call.module(), indices.dim(other), other, rank);
      coordinates.push_back(broadcast_to(own, indices.shape()));
    }
    return scatter_nd(data, stack(coordinates, -1), updates, combine);
  });
}

Value scatter_slices(const Call& call) {
  return scatter_reducing(call, [&](Value data, Value updates, std::optional<Fn> combine) {
    return scatter_nd(data, call.input(1), updates, combine);
  });
}

Value update_cache(const Call& call) {
  const Value cache = call.input(0);
  const Value update = call.input_of_rank(1, cache.rank());
  const int axis = call.axis(cache.rank(), -2);
  if (axis == 0) reject("attribute 'axis': expected an axis after the batch, got 0");
  Value positions = iota_along(call.module(), update.dim(axis), axis, cache.rank());
  if (call.has_input(2)) positions = positions + along_axis(call.input_of_rank(2, 1), 0, cache.rank());
  if (call.choice<bool>("mode", {{"linear", false}, {"circular", true}})) {
    positions = fold_index(positions, cache.dim(axis), PadMode::kWrap);
  }
  return scatter_along(cache, positions, update, axis, {}, {.wraps = false});
}

/// Input 0, flattened unless the node names an axis.
Value along_optional_axis(const Call& call) { return call.has("axis") ? call.input(0) : flatten(call.input(0)); }

Value compress(const Call& call) {
  return gather(along_optional_axis(call), take(nonzero(call.input_of_rank(1, 1)), 0, 0), call.integer("axis", 0));
}

Values distinct(const Call& call) {
  const Unique found = unique(along_optional_axis(call), call.integer("axis", 0), call.flag("sorted", true));
  return {found.values, found.first_indices, found.inverse, found.counts};
}

Value mark_positions(const Call& call) {
  const Value values = require_shape(flatten(call.input(2)), {2}, call.describe_input(2));
  return one_hot(cast(call.input(0), DType::kI64), call.size_input(1), call.integer("axis", -1), take(values, 0, 1),
                 take(values, 0, 0), /*wraps=*/call.opset() >= 11);
}

Value reverse_prefixes(const Call& call) {
  return reverse_sequence(call.input(0), call.input(1), call.integer("batch_axis", 1), call.integer("time_axis", 0));
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"Compress", "axis", compress},
    {"Gather", "axis", [](const Call& call) { return gather(call.input(0), call.input(1), call.integer("axis", 0)); }},
    {"GatherElements", "axis", gather_elements},
    {"GatherND", "batch_dims", gather_slices},
    {"NonZero", "", [](const Call& call) { return nonzero(call.input(0)); }},
    {"OneHot", "axis", mark_positions},
    {"ReverseSequence", "batch_axis time_axis", reverse_prefixes},
    {"Scatter", "axis", scatter_elements},
    {"ScatterElements", "axis reduction", scatter_elements},
    {"ScatterND", "reduction", scatter_slices},
    {"TensorScatter", "axis mode", update_cache},
    {"Unique", "axis sorted", distinct},
});
const OperatorTable kMicrosoftOperators(kMicrosoftDomain, {
    {"GatherND", "", gather_slices},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
