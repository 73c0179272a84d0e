#include "frontend/onnx/call.h"
#include "ops/sequence.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

Value split_into_sequence(const Call& call) {
  const Value x = call.input(0);
  const int axis = call.axis(x.rank(), 0);
  if (call.has_input(1)) return split_to_sequence(x, axis, cast(call.input(1), DType::kI64));
  if (!call.flag("keepdims", true)) return unstack_to_sequence(x, axis);
  return split_to_sequence(x, axis, from_dim(call.module(), 1));
}

Value join_sequence(const Call& call) {
  return (call.flag("new_axis") ? stack_sequence : concat_sequence)(call.any_input(0), call.integer("axis"));
}

Value make_optional(const Call& call) {
  if (call.has_input(0)) return optional_of(call.any_input(0));
  const TensorInfo& declared = call.type("type");
  if (!declared.dtype) reject("attribute 'type': the element type is missing");
  return empty_optional(call.module(), {.dtype = *declared.dtype, .kind = declared.kind, .is_ranked = false});
}

Value has_element(const Call& call) {
  return call.has_input(0) ? has_value(call.any_input(0)) : scalar(call.module(), DType::kBool, 0);
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"ConcatFromSequence", "axis new_axis", join_sequence},
    {"Optional", "type", make_optional},
    {"OptionalGetElement", "", [](const Call& call) { return optional_value(call.any_input(0)); }},
    {"OptionalHasElement", "", has_element},
    {"SequenceAt", "", [](const Call& call) { return sequence_at(call.any_input(0), call.input(1)); }},
    {"SequenceConstruct", "", [](const Call& call) { return sequence_of(call.inputs()); }},
    {"SequenceEmpty", "dtype",
     [](const Call& call) { return empty_sequence(call.module(), call.dtype("dtype", DType::kF32)); }},
    {"SequenceErase", "", [](const Call& call) { return sequence_erase(call.any_input(0), call.optional_input(1)); }},
    {"SequenceInsert", "",
     [](const Call& call) { return sequence_insert(call.any_input(0), call.input(1), call.optional_input(2)); }},
    {"SequenceLength", "", [](const Call& call) { return from_dim(call.module(), sequence_length(call.any_input(0))); }},
    {"SplitToSequence", "axis keepdims", split_into_sequence},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
