// Layers that take or give positions as data, and Fill.
#include "frontend/network/layer_call.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/nms.h"
#include "ops/nonzero.h"
#include "ops/one_hot.h"
#include "ops/random.h"
#include "ops/reverse_sequence.h"

namespace camshaft::network {
namespace {

using namespace layers;

constexpr ops::Indexing kForgiving = {.out_of_range = IndexPolicy::kIgnore};

/// As ops::gather, but each entry on axis 0 has its own indices.
Value gather_per_item(Value data, Value indices, int axis) {
  if (axis == 0) reject("the axis must come after the element-wise axis");
  const Dim items = ops::broadcast_shapes({data.dim(0)}, {indices.dim(0)})[0];
  Shape shape = data.shape();
  shape[0] = items;
  const Shape picks(indices.shape().begin() + 1, indices.shape().end());
  Shape flat(data.rank(), 1);
  flat[0] = indices.dim(0);
  flat[axis] = product(picks);
  indices = ops::reshape(indices, flat);
  flat[0] = items;
  const Value picked =
      ops::gather_along(ops::broadcast_to(data, shape), ops::broadcast_to(indices, flat), axis, kForgiving);
  shape.insert(shape.erase(shape.begin() + axis), picks.begin(), picks.end());
  return ops::reshape(picked, shape);
}

/// Element-wise indices may cover only the leading part of the axes that they do not index.
Value covered_part(Value data, Value indices, int axis) {
  require_rank(indices, data.rank(), "the indices");
  for (int other = 0; other < data.rank(); ++other) {
    if (other != axis) data = ops::slice(data, other, 0, indices.dim(other));
  }
  return data;
}

Values lower_gather(const Gather& options, const LayerCall& call) {
  const Value data = call.input(0);
  const Value indices = call.index_input(1);
  const int64_t batch_axes = options.num_elementwise_dims;
  if (options.mode == GatherMode::kNd) return {ops::gather_nd(data, indices, static_cast<int>(batch_axes), kForgiving)};
  const int axis = ops::normalize_axis(options.axis, data.rank());
  require_within(batch_axes, 0, options.mode == GatherMode::kDefault ? 1 : 0, "num_elementwise_dims in this mode");
  if (options.mode == GatherMode::kElement) {
    return {ops::gather_along(covered_part(data, indices, axis), indices, axis, kForgiving)};
  }
  return {batch_axes == 0 ? ops::gather(data, indices, axis, kForgiving) : gather_per_item(data, indices, axis)};
}

const Registration<Gather> kGather({
    .name = "Gather",
    .required_inputs = 2,
    .fields = {choice<&Gather::mode, GatherMode::kNd>("mode"), field<&Gather::axis>("axis"),
               field<&Gather::num_elementwise_dims>("num_elementwise_dims")},
    .check =
        [](const Gather& options) {
          require_within(options.num_elementwise_dims, 0, kMaxRank, "num_elementwise_dims");
        },
    .lower = lower_gather,
});

Values lower_scatter(const Scatter& options, const LayerCall& call) {
  const Value data = call.input(0);
  const Value indices = call.index_input(1);
  require_type(call.input(2), data.dtype(), "the updates");
  if (options.mode == ScatterMode::kNd) return {ops::scatter_nd(data, indices, call.input(2), {}, kForgiving)};

  // What the indices leave uncovered is padded with positions that are dropped.
  const int axis = ops::normalize_axis(options.axis, data.rank());
  const Shape covered = covered_part(data, indices, axis).shape();
  Shape uncovered;
  for (const Dim& size : covered) uncovered.push_back(data.dim(std::ssize(uncovered)) - size);
  const Shape none(data.rank(), 0);
  const Value dropped = ops::scalar_like(indices, data.dim(axis));
  const Value updates = ops::require_shape(call.input(2), indices.shape(), "the updates");
  return {ops::scatter_along(data, ops::pad(indices, none, uncovered, ops::PadMode::kConstant, dropped),
                             ops::pad(updates, none, uncovered), axis, {}, kForgiving)};
}

const Registration<Scatter> kScatter({
    .name = "Scatter",
    .required_inputs = 3,
    .fields = {choice<&Scatter::mode, ScatterMode::kNd>("mode"), field<&Scatter::axis>("axis")},
    .lower = lower_scatter,
});

Values lower_one_hot(const OneHot& options, const LayerCall& call) {
  const Values off_and_on = ops::split_evenly(ops::require_shape(call.input(1), {2}, "the values"), 0, 2);
  const Dim depth = to_dim(call.input(2), "the depth");
  ops::require(call.module(), depth, Relation::kAtLeast, 1, "the depth");
  return {ops::one_hot(call.index_input(0), depth, options.axis, off_and_on[1], off_and_on[0], /*wraps=*/true)};
}

const Registration<OneHot> kOneHot({
    .name = "OneHot",
    .required_inputs = 3,
    .shape_inputs = {2},
    .fields = {field<&OneHot::axis>("axis")},
    .lower = lower_one_hot,
});

Values lower_reverse_sequence(const ReverseSequence& options, const LayerCall& call) {
  return {ops::reverse_sequence(call.input(0), call.index_input(1), options.batch_axis, options.sequence_axis)};
}

const Registration<ReverseSequence> kReverseSequence({
    .name = "ReverseSequence",
    .required_inputs = 2,
    .fields = {field<&ReverseSequence::batch_axis>("batch_axis"),
               field<&ReverseSequence::sequence_axis>("sequence_axis")},
    .lower = lower_reverse_sequence,
});

template <class Options>
void check_indices_type(const Options& options) {
  require_type_among(options.indices_type, {DType::kI32, DType::kI64}, "indices_type");
}

Values lower_non_zero(const NonZero& options, const LayerCall& call) {
  return {ops::cast(ops::nonzero(call.input(0)), options.indices_type)};
}

const Registration<NonZero> kNonZero({
    .name = "NonZero",
    .fields = {field<&NonZero::indices_type>("indices_type")},
    .check = check_indices_type<NonZero>,
    .lower = lower_non_zero,
});

void check_nms(const Nms& options) {
  check_indices_type(options);
  require_within(options.topk_box_limit, 1, Module::kMaxSize, "topk_box_limit");
}

Values lower_nms(const Nms& options, const LayerCall& call) {
  require_rank(call.input(1), 3, "the scores");
  const Value kept = ops::non_max_suppression({
      .boxes = call.float_input(0),
      .scores = ops::swap_axes(call.float_input(1), 1, 2),
      .max_per_class = call.index_input(2),
      .iou_threshold = call.optional_input(3),
      .score_threshold = call.optional_input(4) ? call.input(4) : ops::scalar(call.module(), DType::kF32, 0),
      .has_centers = options.bounding_box_format == BoxFormat::kCenterSizes,
      .candidate_limit = options.topk_box_limit,
      .orders_by_score = true,
  });
  return {ops::cast(kept, options.indices_type), ops::cast(ops::from_dim(call.module(), kept.dim(0)), DType::kI32)};
}

const Registration<Nms> kNms({
    .name = "NMS",
    .required_inputs = 3,
    .inputs = 5,
    .outputs = 2,
    .fields = {choice<&Nms::bounding_box_format, BoxFormat::kCenterSizes>("bounding_box_format"),
               field<&Nms::topk_box_limit>("topk_box_limit"), field<&Nms::indices_type>("indices_type")},
    .check = check_nms,
    .lower = lower_nms,
});

void check_fill(const Fill& options) {
  if (options.alpha.size() > 1 || options.beta.size() > 1) reject("alpha and beta must have one element each");
}

Value fill_parameter(const LayerCall& call, size_t input, const Tensor& option, double fallback, DType dtype) {
  if (call.optional_input(input)) return ops::cast(call.input(input), dtype);
  return ops::cast(ops::constant(call.module(), option.size() > 0 ? option : Tensor::scalar(fallback)), dtype);
}

Value linspace(const Shape& shape, Value start, Value steps) {
  const int rank = static_cast<int>(shape.size());
  ops::require(start.module(), product(steps.shape()), Relation::kEqual, rank, "elements of beta, one for each axis");
  Value sum = start;
  for (int axis = 0; axis < rank; ++axis) {
    const Value step = ops::slice(ops::reshape(steps, {rank}), 0, axis, 1);
    sum = sum + ops::iota_along(start.module(), shape[axis], axis, rank, start.dtype()) * step;
  }
  return sum;
}

Values lower_fill(const Fill& options, const LayerCall& call) {
  const std::optional<Shape> shape = call.sizes(0, options.shape);
  if (!shape) reject("the shape is given neither as an option nor as input 0");
  for (const Dim& size : *shape) ops::require(call.module(), size, Relation::kAtLeast, 0, "a size of the output");
  const DType dtype = is_float(options.to_type) && options.to_type != DType::kF64 ? DType::kF32 : options.to_type;
  const Value alpha = ops::reshape(fill_parameter(call, 1, options.alpha, 0, dtype), {});
  const Value beta = fill_parameter(call, 2, options.beta, 1, dtype);
  if (options.operation == FillOperation::kLinspace) return {ops::cast(linspace(*shape, alpha, beta), options.to_type)};

  if (!is_float(dtype)) reject("to_type of random values: expected a float, got {}", to_string(dtype));
  const Value key = ops::next_random_key(call.module(), /*seed=*/call.layer().outputs[0]);
  const Value spread = options.operation == FillOperation::kRandomUniform
                           ? ops::random_uniform(key, dtype, *shape) * (ops::reshape(beta, {}) - alpha)
                           : ops::random_normal(key, dtype, *shape) * ops::reshape(beta, {});
  return {ops::cast(spread + alpha, options.to_type)};
}

const Registration<Fill> kFill({
    .name = "Fill",
    .required_inputs = 0,
    .inputs = 3,
    .shape_inputs = {0},
    .fields = {field<&Fill::shape>("shape", 0), choice<&Fill::operation, FillOperation::kRandomNormal>("operation"),
               field<&Fill::to_type>("to_type"), field<&Fill::alpha>("alpha", 1), field<&Fill::beta>("beta", 2)},
    .check = check_fill,
    .lower = lower_fill,
});

}  // namespace
}  // namespace camshaft::network
