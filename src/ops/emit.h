// Adding nodes. Whatever is known while building is folded at once, so shape arithmetic never reaches a back end.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace camshaft::ops {

/// Infers the types of a primitive with one result, folds it if it can, and otherwise adds it.
Value emit(Module& module, Node node);
/// The simpler value that a primitive with inferred types comes to, if there is one.
std::optional<Value> fold(Module& module, const Node& node);

/// Adds the host operation registered as `name`. Sizes that depend on data are Module::new_symbol()s in `types`.
/// With constant inputs and no effects it runs at once, and tensors come back as constants.
Values host_call(Module& module, const std::string& name, Values inputs, std::vector<Type> types,
                 Attributes attributes = {});

/// The tensor behind a constant, or behind views of one; nothing for any other value.
std::optional<Tensor> known_value(Value x);
/// The one value that all elements of x have, if that is known.
std::optional<double> known_scalar(Value x);
/// The elements of a small integer or bool tensor in row-major order, if they follow from shapes and constants.
std::optional<Shape> known_dims(Value x);

/// The elements of an integer tensor as sizes, read at run time if need be. Its own shape must be static.
Shape to_dims(Value x);
/// The opposite: an int64 tensor of rank 1.
Value from_dims(Module& module, const Shape& dims);
/// An int64 scalar.
Value from_dim(Module& module, const Dim& dim);

/// Fails now if the relation provably does not hold, and at run time if that cannot be told yet. The message reads
/// "`subject`: expected `expected`, got `got`".
void require(Module& module, const Dim& got, Relation relation, const Dim& expected, std::string_view subject);
/// x with `size` on `axis`, which must be what it has at run time.
Value require_dim(Value x, int axis, const Dim& size, std::string_view subject);
/// Likewise for every axis.
Value require_shape(Value x, const Shape& shape, std::string_view subject);

}  // namespace camshaft::ops
