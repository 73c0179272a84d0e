#include "passes/integer_operands.h"

#include "base/memory.h"
#include "ops/composite.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "passes/rewrite.h"

namespace camshaft {
namespace {

using namespace ops;

bool is_integer_product(const Node& node) {
  return is_composite(node, "integer_matmul") || is_composite(node, "integer_conv");
}

Value padded_to_four(Value x, int axis) {
  Shape after(x.rank(), 0);
  after[axis] = round_up<int64_t>(x.dim(axis).value(), 4) - x.dim(axis);
  return pad(x, Shape(x.rank(), 0), after);
}

Value sum_of(Value bytes, const Sizes& axes, bool keep_dims) {
  return reduce_sum(cast(bytes, DType::kI32), axes, keep_dims);
}

}  // namespace

Value flip_signedness(Value bytes) {
  if (bytes.dtype() == DType::kU8) return cast(bytes ^ scalar_like(bytes, 128.0), DType::kI8);
  const Value same_bits = cast(bytes, DType::kU8);
  return same_bits ^ scalar_like(same_bits, 128.0);
}

Value with_supported_operands(const Node& node, const SupportQuery& support) {
  if (!is_integer_product(node) || !node.inputs[0].dim(-1).is_constant() || !constant_sizes(node.inputs[1].shape()))
    return {};
  const bool is_conv = node.name == "integer_conv";
  const bool lifts = node.inputs[0].dtype() == DType::kI8;
  const bool lowers = node.inputs[1].dtype() == DType::kU8;
  const Value x = lifts ? flip_signedness(node.inputs[0]) : node.inputs[0];
  const Value given = is_conv ? integer_conv_filters(node) : node.inputs[1];
  const Value weights = lowers ? flip_signedness(given) : given;
  const auto times = [&](Value factor) {
    Values inputs = {padded_to_four(x, x.rank() - 1), padded_to_four(factor, is_conv ? 3 : 0)};
    if (is_conv) inputs.push_back(lifts ? flip_signedness(node.inputs.at(2)) : node.inputs.at(2));
    Type type = node.types[0];
    type.shape.back() = factor.dim(is_conv ? 0 : 1);
    return composite(node.name, inputs, {type}, node.attributes)[0];
  };
  Value sums = times(weights);
  if (!support(sums.node()).has_kernel) return {};
  // (x - 128)(w + 128) = x w + 128 x - 128 (w + 128)
  if (lowers) {
    Shape one_filter = weights.shape();
    one_filter[0] = 1;
    sums = sums + (is_conv ? times(full(x.module(), DType::kI8, one_filter, 1)) : sum_of(x, {-1}, kKeepDims)) * 128.0;
  }
  return lifts ? sums - sum_of(given, is_conv ? Sizes{1, 2, 3} : Sizes{0}, kDropDims) * 128.0 : sums;
}

void adapt_integer_operands(Module& module, const SupportQuery& support) {
  const auto lacks_kernel = [&](const Node& node) {
    const bool has_flat_filters = is_composite(node, "integer_conv") && node.inputs.at(1).rank() == 2;
    return has_flat_filters || (is_integer_product(node) && !support(node).has_kernel);
  };
  bool has_any = false;
  for_each_node(module.main, [&](const Node& node) { has_any = has_any || lacks_kernel(node); });
  if (!has_any) return;
  rewrite(module, [&](const Node& node) -> std::optional<Values> {
    const Value result = lacks_kernel(node) ? with_supported_operands(node, support) : Value();
    return result ? std::optional(Values{result}) : std::nullopt;
  });
  remove_dead_nodes(module);
}

}  // namespace camshaft
