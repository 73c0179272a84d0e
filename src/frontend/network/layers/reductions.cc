// Reductions, normalizations and products.
#include <algorithm>
#include <cmath>

#include "frontend/network/layer_call.h"
#include "ops/einsum.h"
#include "ops/emit.h"
#include "ops/inputs.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/normalization.h"

namespace camshaft::network {
namespace {

using namespace layers;

Values lower_reduce(const Reduce& options, const LayerCall& call) {
  const Value x = call.input(0);
  return {reduce_by(options.op, x, axes_in(options.axes, x.rank()), options.keep_dims)};
}

const Registration<Reduce> kReduce({
    .name = "Reduce",
    .fields = {choice<&Reduce::op, ReduceOperation::kAvg>("op"), field<&Reduce::axes>("axes"),
               field<&Reduce::keep_dims>("keep_dims")},
    .lower = lower_reduce,
});

Values lower_cumulative(const Cumulative& options, const LayerCall& call) {
  const int64_t axis =
      options.axis ? *options.axis : ops::static_size(call.module(), to_dim(call.input(1), "the axis"), "its axis");
  return {ops::cumulative(Fn::kAdd, call.input(0), axis, options.exclusive, options.reverse)};
}

const Registration<Cumulative> kCumulative({
    .name = "Cumulative",
    .inputs = 2,
    .shape_inputs = {1},
    .fields = {field<&Cumulative::axis>("axis", 1), field<&Cumulative::exclusive>("exclusive"),
               field<&Cumulative::reverse>("reverse")},
    .lower = lower_cumulative,
});

void check_top_k(const TopK& options) {
  require_single_axis(options.axes);
  require_within(options.k.value_or(0), 0, Module::kMaxSize, "k");
  require_type_among(options.indices_type, {DType::kI32, DType::kI64}, "indices_type");
}

Values lower_top_k(const TopK& options, const LayerCall& call) {
  const Value x = call.input(0);
  const Dim k = options.k ? Dim(*options.k) : to_dim(call.input(1), "k");
  const ops::Ranked best = ops::top_k(x, k, axes_in(options.axes, x.rank())[0], options.op == TopKOperation::kMax);
  return {best.values, ops::cast(best.indices, options.indices_type)};
}

const Registration<TopK> kTopK({
    .name = "TopK",
    .inputs = 2,
    .outputs = 2,
    .shape_inputs = {1},
    .fields = {choice<&TopK::op, TopKOperation::kMin>("op"), field<&TopK::k>("k", 1), field<&TopK::axes>("axes"),
               field<&TopK::indices_type>("indices_type")},
    .check = check_top_k,
    .lower = lower_top_k,
});

void complete_softmax(Softmax& options, const RankQuery& rank) {
  if (!options.axes) options.axes = AxesMask{1} << default_channel_axis(rank());
}

Values lower_softmax(const Softmax& options, const LayerCall& call) {
  return {ops::softmax(call.float_input(0), axes_in(*options.axes, call.input(0).rank())[0])};
}

const Registration<Softmax> kSoftmax({
    .name = "SoftMax",
    .fields = {field<&Softmax::axes>("axes")},
    .check = [](const Softmax& options) { require_single_axis(options.axes.value_or(1)); },
    .complete = complete_softmax,
    .lower = lower_softmax,
});

Values lower_ragged_softmax(const RaggedSoftmax&, const LayerCall& call) {
  const Value x = call.float_input(0);
  const Dim& width = x.dim(-1);
  Shape rows = x.shape();
  rows.back() = 1;
  const Value bounds = ops::require_shape(call.index_input(1), rows, "the bounds");
  const Value counts = ops::less(ops::iota(call.module(), width, bounds.dtype()), bounds);
  const Value weights = ops::softmax(ops::where(counts, x, ops::scalar_like(x, -INFINITY)), -1);
  return {ops::where(counts, weights, ops::scalar_like(x, 0.0))};
}

const Registration<RaggedSoftmax> kRaggedSoftmax({.name = "RaggedSoftMax",
                                                  .required_inputs = 2,
                                                  .lower = lower_ragged_softmax});

/// [1, groups, 1...] as [1, channels, 1...].
Value repeat_per_channel(Value per_group, Value x, int64_t groups) {
  Shape shape(x.rank(), 1);
  shape[1] = groups;
  const Value column = ops::reshape(ops::require_shape(per_group, shape, "a scale or bias per group"), {groups, 1});
  shape[1] = x.dim(1);
  return ops::reshape(ops::broadcast_to(column, {groups, floor_div(x.dim(1), groups)}), shape);
}

Values lower_normalization(const Normalization& options, const LayerCall& call) {
  const Value x = call.float_input(0);
  Value scale = call.float_input(1);
  require_rank(scale, x.rank(), "the scale");
  Value bias = ops::require_shape(call.float_input(2), scale.shape(), "the bias");
  const Sizes axes = axes_in(options.axes, x.rank());
  const int64_t groups = options.num_groups;
  if (groups == 1) return {ops::layer_norm(x, axes, scale, bias, options.epsilon)};

  if (x.rank() < 2 || options.axes != (AxesMask{1} << x.rank()) - 4) {
    reject("with groups, the axes must be all those after axis 1, got {}", to_string(axes));
  }
  ops::require(call.module(), mod(x.dim(1), groups), Relation::kEqual, 0, "channels left over by the groups");
  if (!options.is_per_channel) {
    scale = repeat_per_channel(scale, x, groups);
    bias = repeat_per_channel(bias, x, groups);
  }
  return {ops::group_norm(x, 1, groups, scale, bias, options.epsilon)};
}

void check_normalization(const Normalization& options) {
  require_within(options.epsilon, 0, INFINITY, "epsilon");
  require_within(options.num_groups, 1, Module::kMaxSize, "num_groups");
}

const Registration<Normalization> kNormalization({
    .name = "Normalization",
    .required_inputs = 3,
    .fields = {field<&Normalization::axes>("axes"), field<&Normalization::epsilon>("epsilon"),
               field<&Normalization::num_groups>("num_groups"),
               field<&Normalization::is_per_channel>("is_per_channel")},
    .check = check_normalization,
    .lower = lower_normalization,
});

void check_lrn(const Lrn& options) {
  require_within(options.window_size, 1, 15, "window_size");
  if (options.window_size % 2 == 0) reject("window_size: expected an odd number, got {}", options.window_size);
  require_within(options.alpha, -1e20, 1e20, "alpha");
  require_within(options.beta, 0.01f, 1e5, "beta");
  require_within(options.k, 1e-5f, 1e10, "k");
}

Values lower_lrn(const Lrn& options, const LayerCall& call) {
  const Value x = call.float_input(0);
  const int64_t reach = options.window_size / 2;
  return {ops::local_response_norm(x, default_channel_axis(x.rank()), reach, reach, options.k,
                                   options.alpha / static_cast<double>(options.window_size), options.beta)};
}

const Registration<Lrn> kLrn({
    .name = "LRN",
    .fields = {field<&Lrn::window_size>("window_size"), field<&Lrn::alpha>("alpha"), field<&Lrn::beta>("beta"),
               field<&Lrn::k>("k")},
    .check = check_lrn,
    .lower = lower_lrn,
});

/// A vector becomes a matrix with a size of 1 on `vector_axis`.
Value as_matrices(Value x, MatrixOperation op, int vector_axis) {
  if (op == MatrixOperation::kVector) return ops::unsqueeze(x, {vector_axis});
  if (x.rank() < 2) reject("rank of a matrix operand: expected at least 2, got {}", x.rank());
  return op == MatrixOperation::kTranspose ? ops::swap_axes(x, -1, -2) : x;
}

Values lower_matrix_multiply(const MatrixMultiply& options, const LayerCall& call) {
  const Value a = as_matrices(call.input(0), options.op0, -2);
  const Value b = as_matrices(call.input(1), options.op1, -1);
  if (a.rank() != b.rank()) reject("leading axes of input 1: expected {}, got {}", a.rank() - 2, b.rank() - 2);
  Sizes vector_axes;
  if (options.op0 == MatrixOperation::kVector) vector_axes.push_back(-2);
  if (options.op1 == MatrixOperation::kVector) vector_axes.push_back(-1);
  return {ops::squeeze(ops::matmul(a, b), vector_axes)};
}

const Registration<MatrixMultiply> kMatrixMultiply({
    .name = "MatrixMultiply",
    .required_inputs = 2,
    .fields = {choice<&MatrixMultiply::op0, MatrixOperation::kVector>("op0"),
               choice<&MatrixMultiply::op1, MatrixOperation::kVector>("op1")},
    .lower = lower_matrix_multiply,
});

Values lower_einsum(const Einsum& options, const LayerCall& call) {
  for (size_t i = 0; i < call.inputs().size(); ++i) require_type(call.input(i), call.input(0).dtype(), "an operand");
  return {ops::einsum(options.equation, call.inputs())};
}

const Registration<Einsum> kEinsum({
    .name = "Einsum",
    .inputs = kAnyNumber,
    .fields = {field<&Einsum::equation>("equation")},
    .check = [](const Einsum& options) { ops::check_einsum_syntax(options.equation); },
    .lower = lower_einsum,
});

}  // namespace
}  // namespace camshaft::network
