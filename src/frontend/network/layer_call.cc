#include "frontend/network/layer_call.h"

#include <algorithm>
#include <bit>

#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::network {

Value LayerCall::input(size_t index) const {
  const Value x = optional_input(index);
  if (!x) reject("input {} is not set", index);
  return x;
}

Value LayerCall::float_input(size_t index) const {
  require_type_among(input(index).dtype(), {DType::kF32, DType::kF16, DType::kBF16, DType::kF64},
                     format("type of input {}", index));
  return input(index);
}

Value LayerCall::index_input(size_t index) const {
  require_type_among(input(index).dtype(), {DType::kI32, DType::kI64}, format("type of input {}", index));
  return input(index);
}

Value LayerCall::bool_input(size_t index) const {
  require_type(input(index), DType::kBool, format("input {}", index));
  return input(index);
}

std::optional<Shape> LayerCall::sizes(size_t index, const std::optional<Sizes>& option) const {
  if (!optional_input(index)) return option ? std::optional(to_shape(*option)) : std::nullopt;
  require_rank(input(index), 1, format("input {}", index));
  return ops::to_dims(index_input(index));
}

Value LayerCall::weights(std::string_view role, const Tensor& weights, const Sizes& shape) const {
  if (weights.size() <= 0) return {};
  if (weights.size() != element_count(shape)) {
    reject("number of {} weights: expected {} for the shape {}, got {}", role, element_count(shape), to_string(shape),
           weights.size());
  }
  const Value constant = module_.add_constant(weights.reshaped(shape));
  if (const std::optional<std::string> name = refit_name_ ? refit_name_(layer_, role, weights) : std::nullopt) {
    constant.node().attributes.set("refit_name", *name);
  }
  return constant;
}

Origin origin_of(const Definition& network, const LayerRecord& layer) {
  Origin origin{.name = layer.name, .op_type = std::string(to_string(layer.kind()))};
  for (const int tensor : layer.inputs) origin.inputs.push_back(tensor == kNone ? "" : network.tensors[tensor].name);
  return origin;
}

Values lower_layer(Module& module, const Definition& network, const LayerRecord& layer, Values inputs,
                   const RefitNamer& refit_name) {
  return with_origin(module, origin_of(network, layer), [&] {
    const LayerType& type = type_of(layer.kind());
    const LayerCall call(module, layer, std::move(inputs), refit_name);
    return type.lower(type.completed(layer.options, [&] { return call.input(0).rank(); }), call);
  });
}

void require_rank(Value x, int rank, std::string_view subject) {
  if (x.rank() != rank) reject("rank of {}: expected {}, got {}", subject, rank, x.rank());
}

void require_type(Value x, DType dtype, std::string_view subject) {
  if (x.dtype() != dtype) reject("type of {}: expected {}, got {}", subject, to_string(dtype), to_string(x.dtype()));
}

void require_type_among(DType dtype, std::initializer_list<DType> allowed, std::string_view subject) {
  if (std::ranges::find(allowed, dtype) != allowed.end()) return;
  reject("{}: expected {}, got {}", subject, join(allowed, " or ", [](DType one) { return to_string(one); }),
         to_string(dtype));
}

void require_within(double value, double lowest, double highest, std::string_view subject) {
  if (!(value >= lowest && value <= highest)) reject("{}: expected {} to {}, got {}", subject, lowest, highest, value);
}

void require_alike(const Values& operands) {
  for (const Value operand : operands) {
    if (!operand) reject("an input is not set");
    require_rank(operand, operands[0].rank(), "a later operand");
    require_type(operand, operands[0].dtype(), "a later operand");
  }
}

Dim to_dim(Value x, std::string_view subject) {
  require_type_among(x.dtype(), {DType::kI32, DType::kI64}, format("type of {}", subject));
  ops::require(x.module(), product(x.shape()), Relation::kEqual, 1, format("number of elements of {}", subject));
  return ops::to_dims(ops::reshape(x, {1}))[0];
}

Value reduce_by(layers::ReduceOperation op, Value x, const Sizes& axes, bool keep_dims) {
  if (x.dtype() == DType::kBool) reject("type of input 0: expected a number, got bool");
  if (op == layers::ReduceOperation::kAvg) return ops::reduce_mean(x, axes, keep_dims);
  constexpr Fn kFunctions[] = {Fn::kAdd, Fn::kMul, Fn::kMax, Fn::kMin};
  return ops::reduce(kFunctions[static_cast<int>(op)], x, axes, keep_dims);
}

Sizes axes_in(layers::AxesMask mask, int rank) {
  if (mask < 0 || mask >> rank != 0) reject("the axes mask {:#b} does not fit rank {}", mask, rank);
  Sizes axes = ops::all_axes(rank);
  std::erase_if(axes, [&](int64_t axis) { return (mask >> axis & 1) == 0; });
  return axes;
}

void require_single_axis(layers::AxesMask mask) {
  if (!std::has_single_bit(static_cast<uint64_t>(mask))) reject("axes: expected a mask of one axis, got {:#b}", mask);
}

}  // namespace camshaft::network
