#include "frontend/tensorflow/call.h"
#include "frontend/tensorflow/checkpoint.h"
#include "frontend/tensorflow/ops/shared.h"

namespace camshaft::tf {

std::string resource_name(const Call& call) {
  const std::string shared = call.text("shared_name"), container = call.text("container");
  // TensorFlow 2 gives this name to every resource that has none.
  const bool is_named = !shared.empty() && shared != "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
  return (container.empty() ? "" : container + '/') + (is_named ? shared : call.node().name);
}

namespace {

using namespace ops;

Value declare(const Call& call) {
  auto shape = call.get<PartialShape>("shape");
  // The oldest form cannot tell a scalar from an unknown shape.
  if (call.op() == "Variable" && shape.rank() == 0) shape = {};
  return call.lowering().add_handle(
      {.variables = {{resource_name(call), call.dtype("dtype"), shape}}, .is_ref = call.op() != "VarHandleOp"});
}

const VariableInfo& variable_of(const Call& call) { return call.handle(0).variables[0]; }
Value read(const Call& call) { return call.lowering().variables().read(variable_of(call)); }
Value is_initialized(const Call& call) { return call.lowering().variables().is_initialized(variable_of(call)); }

Value store(const Call& call, Value value) {
  call.lowering().variables().write(variable_of(call), value);
  return value;
}

Value assign(const Call& call) {
  const PartialShape& shape = variable_of(call).shape;
  const bool is_checked = call.flag("validate_shape") && shape.is_fully_known();
  return store(call, is_checked ? require_shape(call[1], to_shape(*shape.sizes()), "the value to assign") : call[1]);
}

template <Fn fn>
Value update(const Call& call) {
  const Value old = read(call);
  return store(call, elementwise(fn, {old, require_shape(call[1], old.shape(), "the update")}));
}

/// Its name tells how updates combine, and whether each index is one number or a position in several axes.
Value scatter(const Call& call) {
  const Value old = read(call);
  const Value indices = call.op().find("Nd") != std::string::npos ? call[1] : unsqueeze(call[1], {-1});
  Value updates = call[2].rank() == 0 ? broadcast_to(call[2], gather_nd(old, indices).shape()) : call[2];
  std::optional<Fn> combine;
  for (const auto& [suffix, fn] :
       {std::pair{"Add", Fn::kAdd}, {"Sub", Fn::kAdd}, {"Mul", Fn::kMul}, {"Min", Fn::kMin}, {"Max", Fn::kMax}}) {
    if (call.op().ends_with(suffix)) combine = fn;
  }
  if (call.op().ends_with("Sub")) updates = -updates;
  if (call.op().ends_with("Div")) {
    return store(
        call, old / scatter_nd(full(call.module(), old.dtype(), old.shape(), 1), indices, updates, Fn::kMul, kNoWrap));
  }
  return store(call, scatter_nd(old, indices, updates, combine, kNoWrap));
}

Values restore(const Call& call) {
  const Checkpoint checkpoint(call.lowering().file_named(call[0]));
  const Tensor names = static_value(call[1], call.describe_input(1)),
               slices = static_value(call[2], call.describe_input(2));
  if (slices.size() != names.size()) reject("number of slices: expected {}, got {}", names.size(), slices.size());
  Values values(names.size());
  for (const int output : call.used_outputs()) {
    if (output >= names.size()) break;
    const Tensor value = checkpoint.read(names.values<std::string>()[output], slices.values<std::string>()[output]);
    values[output] = constant(call.module(), value);
  }
  return values;
}

Value read_file(const Call& call) {
  return constant(call.module(),
                  Tensor::scalar(std::string(as_text(Blob::map(call.lowering().file_named(call[0]))->bytes()))));
}

constexpr Definition kDefinitions[] = {
    {"Variable VariableV2", "-> ref:&dtype; shape:shape container='' shared_name=''", declare},
    {"VarHandleOp", "-> resource:Resource; container='' shared_name='' dtype:type shape:shape", declare},
    {"ReadVariableOp", "resource:Resource -> value:dtype", read},
    {"IsVariableInitialized", "ref:&dtype -> is_initialized:Bool", is_initialized},
    {"VarIsInitializedOp", "resource:Resource -> is_initialized:Bool", is_initialized},
    {"VariableShape", "input:Resource -> output:out_type; out_type=Int32",
     [](const Call& call) { return sizes_tensor(call.module(), read(call).shape(), call.dtype("out_type")); }},
    {"ResourceGather", "resource:Resource indices:Tindices -> output:dtype; batch_dims=0",
     [](const Call& call) {
       return gather_batched(read(call), call[1], call.integer("batch_dims"), call.integer("batch_dims"));
     }},
    {"ResourceGatherNd", "resource:Resource indices:Tindices -> output:dtype",
     [](const Call& call) { return gather_nd(read(call), call[1], 0, kNoWrap); }},
    {"DisableCopyOnRead", "resource:Resource ->", [](const Call& /*call*/) { return Values(); }},
    {"Assign", "ref:&T value:T -> output_ref:&T; validate_shape=true", assign},
    {"AssignVariableOp", "resource:Resource value:dtype ->; validate_shape=false", assign},
    {"AssignAdd", "ref:&T value:T -> output_ref:&T", update<Fn::kAdd>},
    {"AssignAddVariableOp", "resource:Resource value:dtype ->", update<Fn::kAdd>},
    {"AssignSub", "ref:&T value:T -> output_ref:&T", update<Fn::kSub>},
    {"AssignSubVariableOp", "resource:Resource value:dtype ->", update<Fn::kSub>},
    {"ScatterUpdate ScatterAdd ScatterSub ScatterMul ScatterMin ScatterMax",
     "ref:&T indices:Tindices updates:T -> output_ref:&T", scatter},
    {"ScatterNdUpdate ScatterNdAdd ScatterNdSub",
     "ref:&T indices:Tindices updates:T -> output_ref:&T; bad_indices_policy=''", scatter},
    {"ResourceScatterUpdate ResourceScatterAdd ResourceScatterSub ResourceScatterMul ResourceScatterMin "
     "ResourceScatterMax",
     "resource:Resource indices:Tindices updates:dtype ->", scatter},
    {"ResourceScatterNdUpdate ResourceScatterNdAdd ResourceScatterNdSub",
     "ref:Resource indices:Tindices updates:T ->; bad_indices_policy=''", scatter},
    {"RestoreV2", "prefix:String tensor_names:String shape_and_slices:String -> tensors:*dtypes", restore},
    {"ReadFile", "filename:String -> contents:String", read_file},
    {"ScatterDiv", "ref:&T indices:Tindices updates:T -> output_ref:&T", scatter},
    {"ResourceScatterDiv", "resource:Resource indices:Tindices updates:dtype ->", scatter},
    {"ScatterNdMin ScatterNdMax", "ref:&T indices:Tindices updates:T -> output_ref:&T; bad_indices_policy=''", scatter},
    {"ResourceScatterNdMin ResourceScatterNdMax", "ref:Resource indices:Tindices updates:T ->; bad_indices_policy=''",
     scatter},
};
const Registration kRegistration("Variables and files", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
