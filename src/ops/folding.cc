// Local simplifications that hold for every value, applied as nodes are made.
#include "ops/folding.h"

#include <algorithm>

#include "base/convert.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "reference/evaluator.h"

namespace camshaft::ops {
namespace {

// Larger constants wait for the compiler, which has fast kernels for them.
constexpr int64_t kMaxFoldedElements = 2048;
constexpr int64_t kMaxAddedElements = 1 << 22;
constexpr int kMaxViewChain = 16;

bool is_visible_constant(Value x) { return x.is(Op::kConstant) && !x.node().attributes.has("refit_name"); }

bool is_small(const Shape& shape) {
  const std::optional<Sizes> sizes = constant_sizes(shape);
  return sizes && element_count(*sizes) <= kMaxFoldedElements;
}

bool has_static_attributes(const Node& node) {
  return std::ranges::all_of(node.attributes.entries(), [](const Attributes::Entry& entry) {
    const auto* dims = std::get_if<Shape>(&entry.second);
    return dims == nullptr || constant_sizes(*dims);
  });
}

/// Follows at most `budget` nodes that `may_follow` accepts.
std::optional<Tensor> evaluate_constant(Value x, int& budget, bool (*may_follow)(Op)) {
  if (is_visible_constant(x)) return x.node().attributes.tensor("value");
  const Node& node = x.node();
  if (--budget < 0 || !may_follow(node.op) || !constant_sizes(x.shape()) || !has_static_attributes(node)) return {};
  std::vector<Tensor> inputs;
  for (const Value input : node.inputs) {
    std::optional<Tensor> value = evaluate_constant(input, budget, may_follow);
    if (!value) return std::nullopt;
    inputs.push_back(*std::move(value));
  }
  if (outgrows(node, inputs)) return std::nullopt;
  return reference::evaluate(node, inputs, {});
}

std::optional<Value> fold_constants(Module& module, const Node& node) {
  const Type& type = node.types.front();
  const std::optional<Sizes> sizes = constant_sizes(type.shape);
  if (!sizes) return std::nullopt;
  if (element_count(*sizes) == 0) return constant(module, Tensor(type.dtype, *sizes));
  // A broadcast stays one, so that rules and kernels see the single value.
  if (node.op == Op::kBroadcast || !has_static_attributes(node)) return std::nullopt;
  // Quantized weights stay so, however few, for the sake of the integer kernels.
  if (node.op == Op::kCast && sizes->size() >= 2 && element_count(*sizes) > 1 && type.dtype == DType::kF32 &&
      (node.inputs[0].dtype() == DType::kI8 || node.inputs[0].dtype() == DType::kU8)) {
    return std::nullopt;
  }
  const bool is_free = node.op == Op::kReshape && node.inputs[0].is(Op::kConstant);
  if (!is_free && !is_small(type.shape)) return std::nullopt;
  std::vector<Tensor> inputs;
  for (const Value input : node.inputs) {
    const bool is_cheap =
        is_small(input.shape()) || (input.is(Op::kConstant) && (is_view(node.op) || node.op == Op::kGather));
    std::optional<Tensor> value = is_cheap ? known_value(input) : std::nullopt;
    if (!value) return std::nullopt;
    inputs.push_back(*std::move(value));
  }
  try {
    return constant(module, reference::evaluate(node, inputs, {}));
  } catch (const Error&) {
    // A bad index may lie in a branch that never runs. If not, the run reports it.
    return std::nullopt;
  }
}

bool all_equal(const Shape& dims, int64_t value) { return std::ranges::count(dims, Dim(value)) == std::ssize(dims); }

bool is_identity(const Node& node) {
  if (node.inputs.empty() || node.inputs[0].type() != node.types.front()) return false;
  switch (node.op) {
    case Op::kCast:
    case Op::kReduce:
    case Op::kReshape:
    case Op::kBroadcast:
    case Op::kPad:
    case Op::kConcat:
      return true;
    case Op::kTranspose:
      return std::ranges::is_sorted(node.attributes.integers("order"));
    case Op::kSlice:
      return all_equal(node.attributes.dims("starts"), 0) && all_equal(node.attributes.dims("steps"), 1);
    default:
      return false;
  }
}

std::optional<Value> merge_views(Module& module, const Node& node) {
  if (!is_view(node.op) || node.op == Op::kSlice || !node.inputs[0].is(node.op)) return std::nullopt;
  const Value source = node.inputs[0].input(0);
  if (node.op != Op::kTranspose) return emit(module, {.op = node.op, .inputs = {source}, .types = node.types});
  Sizes order = node.attributes.integers("order");
  for (int64_t& axis : order) axis = node.inputs[0].node().attributes.integers("order")[axis];
  return transpose(source, order);
}

/// f(broadcast(a), broadcast(b)) is broadcast(f(a, b)), which has fewer elements to compute.
std::optional<Value> sink_broadcasts(Module& module, const Node& node) {
  if (node.op != Op::kElementwise && node.op != Op::kCast) return std::nullopt;
  const Shape& full = node.types.front().shape;
  Shape needed(full.size(), 1);
  for (const Value input : node.inputs) {
    if (!input.is(Op::kBroadcast)) return std::nullopt;
    for (size_t axis = 0; axis < full.size(); ++axis) {
      const Dim& size = input.input(0).shape()[axis];
      if (size != 1) needed[axis] = needed[axis] == 1 || needed[axis] == size ? size : full[axis];
    }
  }
  if (needed == full) return std::nullopt;
  const auto stretch = [&](Value x, const Shape& shape) {
    return emit(module, {.op = Op::kBroadcast, .inputs = {x}, .types = {{.shape = shape}}});
  };
  Node smaller{.op = node.op, .fn = node.fn, .types = node.types};
  for (const Value input : node.inputs) smaller.inputs.push_back(stretch(input.input(0), needed));
  return stretch(emit(module, std::move(smaller)), full);
}

std::optional<Value> choose_branch(const Node& node) {
  if (node.op != Op::kElementwise || node.fn != Fn::kSelect) return std::nullopt;
  const std::optional<double> condition = known_scalar(node.inputs[0]);
  if (!condition) return std::nullopt;
  return node.inputs[*condition != 0 ? 1 : 2];
}

}  // namespace

bool outgrows(const Node& node, std::span<const Tensor> inputs) {
  int64_t allowed = kMaxAddedElements;
  for (const Tensor& input : inputs) allowed += input.size();
  return product(node.types[0].shape).lower() > allowed;
}

std::optional<Value> fold(Module& module, const Node& node) {
  if (node.op < Op::kSizes || node.op > Op::kSort) return std::nullopt;
  if (is_identity(node)) return node.inputs[0];
  std::optional<Value> folded = sink_broadcasts(module, node);
  if (!folded) folded = fold_constants(module, node);
  if (!folded) folded = fold_sizes(module, node);
  if (!folded) folded = merge_views(module, node);
  return folded ? folded : choose_branch(node);
}

std::optional<Tensor> known_value(Value x) {
  int budget = kMaxViewChain;
  return evaluate_constant(x, budget, [](Op op) { return is_view(op); });
}

std::optional<Tensor> constant_value(Value x) {
  int budget = 256;
  return evaluate_constant(x, budget, [](Op op) { return op >= Op::kSizes && op <= Op::kSort; });
}

std::optional<double> known_scalar(Value x) {
  for (int steps = 0; steps < kMaxViewChain && is_view(x.node().op); ++steps) x = x.input(0);
  if (!is_visible_constant(x) || x.dtype() > DType::kF64 || !is_small(x.shape())) return std::nullopt;
  const Tensor& tensor = x.node().attributes.tensor("value");
  if (tensor.size() == 0) return std::nullopt;
  const auto* bytes = static_cast<const std::byte*>(tensor.data());
  if (!std::equal(bytes + element_size(x.dtype()), bytes + tensor.bytes(), bytes)) return std::nullopt;
  double value = 0;
  convert(bytes, x.dtype(), &value, DType::kF64, 1);
  return value;
}

}  // namespace camshaft::ops
