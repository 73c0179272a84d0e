// A TensorList is a sequence. So is a TensorArray: the flow value that orders its operations carries its contents.
#include "frontend/tensorflow/call.h"
#include "ops/control_flow.h"
#include "ops/sequence.h"

namespace camshaft::tf {
namespace {

using namespace ops;

/// Slots hold zeros where their shape is known.
Value reserve(Module& module, DType dtype, const Dim& count, const PartialShape& shape) {
  return reserved_sequence(module, dtype, count,
                           shape.is_fully_known() ? zeros(module, dtype, to_shape(*shape.sizes())) : Value());
}

/// A scalar stands for an unknown rank.
PartialShape element_shape(Value shape) {
  const std::optional<Shape> dims = shape.rank() == 1 ? known_dims(shape) : std::nullopt;
  if (!dims) return {};
  Sizes sizes;
  for (const Dim& dim : *dims) sizes.push_back(dim.is_constant() ? dim.value() : PartialShape::kUnknown);
  return PartialShape::of(sizes);
}

Value reserve_list(const Call& call, size_t shape_input, const Dim& count) {
  return reserve(call.module(), call.dtype("element_dtype"), count, element_shape(call[shape_input]));
}

bool counts_from_zero(Value indices) {
  if (indices.is(Op::kIota)) return true;
  const std::optional<Tensor> known = known_value(cast(indices, DType::kI64));
  int64_t next = 0;
  return known && std::ranges::all_of(known->values<int64_t>(), [&](int64_t index) { return index == next++; });
}

Value gather_items(Value list, Value indices) {
  const Value items = stack_sequence(list, 0);
  return counts_from_zero(indices) ? slice(items, 0, 0, indices.dim(0)) : gather(items, indices, 0, kNoWrap);
}

Value scatter_items(Value list, Value indices, Value items, bool grows) {
  const Dim length = sequence_length(list);
  if (counts_from_zero(indices) && indices.dim(0) == items.dim(0) &&
      (length == items.dim(0) || (grows && length == 0))) {
    return unstack_to_sequence(items, 0);
  }
  return loop(list.module(), from_dim(list.module(), indices.dim(0)), {}, {list},
              [&](Value i, const Values& state) {
                return LoopStep{
                    .state = {sequence_replace(state[0], gather(indices, i, 0), gather(items, i, 0), grows)}};
              })
      .state[0];
}

Values concat_items(const Call& call, Value list) {
  Module& module = call.module();
  if (!call.uses(1)) return {concat_sequence(list, 0)};
  const Value lengths =
      loop(module, from_dim(module, sequence_length(list)), {}, {}, [&](Value i, const Values& /*state*/) {
        return LoopStep{.collected = {from_dim(module, sequence_at(list, i).dim(0))}};
      }).collected[0];
  return {concat_sequence(list, 0), lengths};
}

Value stack_list(const Call& call) {
  const Value items = stack_sequence(call[0], 0);
  const int64_t count = call.integer("num_elements");
  return count < 0 ? items : require_dim(items, 0, count, "length of the list");
}

Value scatter_to_new_list(const Call& call) {
  const Dim count = call.has_input(3) ? max(call.dim(3), 0) : 0;
  return scatter_items(reserve_list(call, 2, count), call.ranked(1, 1), call[0], /*grows=*/true);
}

Values pop_back(const Call& call) {
  return {sequence_erase(call[0]), sequence_at(call[0], integer_scalar(call.module(), DType::kI64, -1))};
}

Values new_array(const Call& call) {
  const VariableInfo info{call.node().name, call.dtype("dtype"), call.get<PartialShape>("element_shape")};
  const Dim length = call.dim(0);
  return {call.lowering().add_handle(
              {.variables = {info}, .length = call.flag("dynamic_size") ? std::nullopt : std::optional(length)}),
          reserve(call.module(), info.dtype, length, info.shape)};
}

bool array_grows(const Call& call) { return !call.handle(0).length; }

Value array_size(const Call& call) {
  return size_scalar(call.module(), array_grows(call) ? sequence_length(call[1]) : *call.handle(0).length, DType::kI32);
}

Value item_shape(const Call& call) {
  const DType dtype = call.dtype("shape_type");
  return call[0].type().is_ranked ? sizes_tensor(call.module(), call[0].shape(), dtype)
                                  : size_scalar(call.module(), -1, dtype);
}

constexpr Definition kDefinitions[] = {
    {"EmptyTensorList", "element_shape:shape_type max_num_elements:Int32 -> handle:Variant; element_dtype:type",
     [](const Call& call) { return reserve_list(call, 0, 0); }},
    {"TensorListReserve", "element_shape:shape_type num_elements:Int32 -> handle:Variant; element_dtype:type",
     [](const Call& call) { return reserve_list(call, 0, call.dim(1)); }},
    {"TensorListFromTensor", "tensor:element_dtype element_shape:shape_type -> output_handle:Variant",
     [](const Call& call) { return unstack_to_sequence(call[0], 0); }},
    {"TensorListSplit", "tensor:element_dtype element_shape:shape_type lengths:Int64 -> output_handle:Variant",
     [](const Call& call) { return split_to_sequence(call[0], 0, call.ranked(2, 1)); }},
    {"TensorListScatter", "tensor:element_dtype indices:Int32 element_shape:shape_type -> output_handle:Variant",
     scatter_to_new_list},
    {"TensorListScatterV2",
     "tensor:element_dtype indices:Int32 element_shape:shape_type num_elements:Int32 -> output_handle:Variant",
     scatter_to_new_list},
    {"TensorListScatterIntoExistingList",
     "input_handle:Variant tensor:element_dtype indices:Int32 -> output_handle:Variant",
     [](const Call& call) { return scatter_items(call[0], call.ranked(2, 1), call[1], /*grows=*/true); }},
    {"TensorListLength", "input_handle:Variant -> length:Int32",
     [](const Call& call) { return size_scalar(call.module(), sequence_length(call[0]), DType::kI32); }},
    {"TensorListGetItem", "input_handle:Variant index:Int32 element_shape:Int32 -> item:element_dtype",
     [](const Call& call) { return sequence_at(call[0], call[1]); }},
    {"TensorListSetItem",
     "input_handle:Variant index:Int32 item:element_dtype -> output_handle:Variant; "
     "resize_if_index_out_of_bounds=false",
     [](const Call& call) {
       return sequence_replace(call[0], call[1], call[2], call.flag("resize_if_index_out_of_bounds"));
     }},
    {"TensorListPushBack", "input_handle:Variant tensor:element_dtype -> output_handle:Variant",
     [](const Call& call) { return sequence_insert(call[0], call[1]); }},
    {"TensorListPopBack", "input_handle:Variant element_shape:Int32 -> output_handle:Variant tensor:element_dtype",
     pop_back},
    {"TensorListResize", "input_handle:Variant size:Int32 -> output_handle:Variant",
     [](const Call& call) { return sequence_resize(call[0], call.dim(1)); }},
    {"TensorListGather", "input_handle:Variant indices:Int32 element_shape:Int32 -> values:element_dtype",
     [](const Call& call) { return gather_items(call[0], call.ranked(1, 1)); }},
    {"TensorListStack", "input_handle:Variant element_shape:Int32 -> tensor:element_dtype; num_elements=-1",
     stack_list},
    {"TensorListConcat", "input_handle:Variant -> tensor:element_dtype lengths:Int64; element_shape=?",
     [](const Call& call) { return concat_items(call, call[0]); }},
    {"TensorListConcatV2",
     "input_handle:Variant element_shape:shape_type leading_dims:Int64 -> tensor:element_dtype lengths:Int64",
     [](const Call& call) { return concat_items(call, call[0]); }},
    {"TensorArrayV3",
     "size:Int32 -> handle:Resource flow:Float; dtype:type element_shape=? dynamic_size=false clear_after_read=true "
     "identical_element_shapes=false",
     new_array},
    {"TensorArraySizeV3", "handle:Resource flow_in:Float -> size:Int32", array_size},
    {"TensorArrayReadV3", "handle:Resource index:Int32 flow_in:Float -> value:dtype",
     [](const Call& call) { return sequence_at(call[2], call[1]); }},
    {"TensorArrayWriteV3", "handle:Resource index:Int32 value:T flow_in:Float -> flow_out:Float",
     [](const Call& call) { return sequence_replace(call[3], call[1], call[2], array_grows(call)); }},
    {"TensorArrayGatherV3", "handle:Resource indices:Int32 flow_in:Float -> value:dtype; element_shape=?",
     [](const Call& call) { return gather_items(call[2], call.ranked(1, 1)); }},
    {"TensorArrayScatterV3", "handle:Resource indices:Int32 value:T flow_in:Float -> flow_out:Float",
     [](const Call& call) { return scatter_items(call[3], call.ranked(1, 1), call[2], array_grows(call)); }},
    {"TensorArrayConcatV3", "handle:Resource flow_in:Float -> value:dtype lengths:Int64; element_shape_except0=?",
     [](const Call& call) { return concat_items(call, call[1]); }},
    {"TensorArraySplitV3", "handle:Resource value:T lengths:Int64 flow_in:Float -> flow_out:Float",
     [](const Call& call) { return split_to_sequence(call[1], 0, call.ranked(2, 1)); }},
    {"TensorArrayCloseV3", "handle:Resource ->", [](const Call& /*call*/) { return Values(); }},
    {"TensorListElementShape", "input_handle:Variant -> element_shape:shape_type", item_shape},
};
const Registration kRegistration("Tensor lists and arrays", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
