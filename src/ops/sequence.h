// Sequences of tensors, and optionals. Members are shared, never copied, and stay on their device until they are
// joined. A sequence whose members are known while building costs nothing at run time.
#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

// A position has one integer element, and -n..-1 count from the end. Members must have one type.

/// The type of a sequence whose members may differ in rank. It is unranked, but unlike an empty one it stays so.
Type with_mixed_ranks(Type type);
bool has_mixed_ranks(const Type& type);

Value empty_sequence(Module& module, DType dtype);
/// Of at least one member.
Value sequence_of(const Values& members);
/// `count` slots that hold `fill` or, if it is absent, nothing: reading such a slot fails, and joining gives zeros.
Value reserved_sequence(Module& module, DType dtype, const Dim& count, Value fill = {});

Dim sequence_length(Value sequence);
Value sequence_at(Value sequence, Value position);
/// An absent `position` appends, in constant time if nothing else reads `sequence`.
Value sequence_insert(Value sequence, Value member, Value position = {});
/// An absent `position` removes the last member.
Value sequence_erase(Value sequence, Value position = {});
/// With `grows`, a position past the end adds empty slots up to it.
Value sequence_replace(Value sequence, Value position, Value member, bool grows);
/// Drops members from the end, or adds empty slots.
Value sequence_resize(Value sequence, const Dim& length);

/// Joins the members along one of their axes.
Value concat_sequence(Value sequence, int64_t axis);
/// Joins them along a new axis, which is a position in the result.
Value stack_sequence(Value sequence, int64_t axis);
/// The slices of x along `axis`, without that axis.
Value unstack_to_sequence(Value x, int64_t axis);
/// Pieces of x along `axis`. `sizes` lists their lengths; as a scalar it is the length of all but a shorter last one.
Value split_to_sequence(Value x, int64_t axis, Value sizes);

/// `x` is a tensor or a sequence.
Value optional_of(Value x);
/// An optional that could hold a value of `type`, and does not.
Value empty_optional(Module& module, Type type);
/// A bool scalar. It is true for a value that is no optional.
Value has_value(Value optional);
/// Fails the run if there is none. A value that is no optional comes back as it is.
Value optional_value(Value optional);

}  // namespace camshaft::ops
