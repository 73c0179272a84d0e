#include "frontend/tensorflow/call.h"

namespace camshaft::tf {

Values Call::inputs(std::string_view argument) const {
  Values found;
  int first = 0;
  for (const Argument& input : signature().inputs) {
    const int count = length(input);
    for (int i = 0; input.name == argument && i < count; ++i) found.push_back((*this)[first + i]);
    first += count;
  }
  return found;
}

Value Call::operator[](size_t index) const {
  if (!has_input(index)) reject("number of inputs: expected more than {}, got {}", index, inputs_.size());
  return inputs_[index];
}

Value Call::ranked(size_t index, int rank) const {
  const Value x = (*this)[index];
  if (x.rank() != rank) reject("rank of {}: expected {}, got {}", describe_input(index), rank, x.rank());
  return x;
}

Shape Call::dims(size_t index) const {
  const Value x = (*this)[index];
  if (!is_integer(x.dtype())) reject("{}: expected integers, got {}", describe_input(index), to_string(x.dtype()));
  return ops::to_dims(x);
}

Dim Call::dim(size_t index) const {
  const Shape values = dims(index);
  if (values.size() != 1) reject("{}: expected one number, got {}", describe_input(index), values.size());
  return values[0];
}

Sizes Call::static_integers(size_t index) const { return ops::static_integers((*this)[index], describe_input(index)); }

int64_t Call::static_integer(size_t index) const {
  return ops::static_integers(scalar(index), describe_input(index))[0];
}

const Handle& Call::handle(size_t index, size_t variables) const {
  const Handle* found = lowering_.find_handle((*this)[index]);
  if (found == nullptr || found->variables.size() != variables) {
    reject("{}: expected a {} of the graph's own, which no feed or branch chooses", describe_input(index),
           variables == 1 ? "variable or tensor array" : "table");
  }
  return *found;
}

std::string Call::describe_input(size_t index) const {
  return format("input '{}'", locate(signature().inputs, static_cast<int>(index)).first->name);
}

Value sizes_tensor(Module& module, const Shape& values, DType dtype) {
  return ops::cast(ops::from_dims(module, values), dtype);
}

Value size_scalar(Module& module, const Dim& value, DType dtype) {
  return ops::cast(ops::from_dim(module, value), dtype);
}

Value zeros(Module& module, DType dtype, const Shape& shape) {
  return ops::broadcast_to(ops::constant(module, Tensor(dtype, {})), shape);
}

Value element_at(Value x, int64_t axis, const Dim& position) {
  return ops::squeeze(ops::slice(x, axis, position, 1), {axis});
}

Shape sub_shape(const Shape& shape, int first, std::optional<int> count) {
  if (first < 0 || count.value_or(0) < 0 || first + count.value_or(0) > std::ssize(shape)) {
    reject("the shape {} has too few axes", to_string(shape));
  }
  return {shape.begin() + first, count ? shape.begin() + first + *count : shape.end()};
}

Shape joined(Shape a, const Shape& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Values lower_as(std::string_view op, const Call& call, Values inputs) {
  return find_builtin(op)->lower(Call(call, call.lowering(), std::move(inputs), call.used_outputs()));
}

Value round_half_away(Value x) {
  const Value size = ops::abs(x);
  const Value whole = ops::floor(size);
  const Value rounded = ops::where(ops::less(size - whole, ops::scalar_like(x, 0.5)), whole, whole + 1.0);
  return rounded * ops::elementwise(Fn::kSign, {x});
}

}  // namespace camshaft::tf
