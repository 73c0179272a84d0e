// Shape arithmetic: primitives on small integer tensors, done on symbolic sizes.
#include <algorithm>
#include <numeric>

#include "base/convert.h"
#include "ops/folding.h"
#include "ops/math.h"
#include "reference/evaluator.h"

namespace camshaft::ops {
namespace {

constexpr int64_t kMaxElements = 2 * kMaxRank;

bool can_hold_sizes(const Type& type) {
  const std::optional<Sizes> shape = constant_sizes(type.shape);
  return type.is_tensor() && type.dtype < DType::kF4E2M1 && type.dtype != DType::kU64 && shape &&
         element_count(*shape) <= kMaxElements;
}

/// Sizes are taken to fit 32 bits where a model stores them so. Values read from data are not.
bool fits(Module& module, const Dim& dim, DType dtype) {
  if (dtype == DType::kI64) return true;
  if (static_cast<double>(dim.lower()) >= lowest_finite(dtype) &&
      static_cast<double>(dim.upper()) <= highest_finite(dtype)) {
    return true;
  }
  return dtype == DType::kI32 && !dim.is_constant() &&
         std::abs(static_cast<double>(dim.hint())) < highest_finite(dtype) / 2 &&
         std::ranges::none_of(
             dim.symbols(), [&](int id) { return module.symbols()[id].definer->op == Op::kReadSizes; });
}

Dim truncating_div(const Dim& a, const Dim& b) {
  if (const std::optional<Dim> quotient = exact_div(a, b); quotient && b.is_constant()) return *quotient;
  if (b.lower() >= 0) return floor_div(max(a, 0), b) - floor_div(max(-a, 0), b);
  return truncating_div(a, max(b, 0)) - truncating_div(a, max(-b, 0));
}

std::optional<Dim> apply(Fn fn, const Dim& a, const Dim& b, const Dim& c) {
  const bool are_flags = std::min(a.lower(), b.lower()) >= 0 && std::max(a.upper(), b.upper()) <= 1;
  switch (fn) {
    case Fn::kAdd:
      return a + b;
    case Fn::kSub:
      return a - b;
    case Fn::kMul:
      return a * b;
    case Fn::kDiv:
      return truncating_div(a, b);
    case Fn::kRem:
      return a - truncating_div(a, b) * b;
    case Fn::kFloorDiv:
      return floor_div(a, b);
    case Fn::kMod:
      return mod(a, b);
    case Fn::kMin:
      return min(a, b);
    case Fn::kMax:
      return max(a, b);
    case Fn::kNeg:
      return -a;
    case Fn::kAbs:
      return max(a, -a);
    case Fn::kSign:
      return clamp(a, -1, 1);
    case Fn::kEqual:
      return clamp(is_equal(a, b), 0, 1);
    case Fn::kLess:
      return is_less(a, b);
    case Fn::kLessEqual:
      return 1 - is_less(b, a);
    case Fn::kSelect:
      return select(a, b, c);
    case Fn::kAnd:
      return are_flags ? std::optional(min(a, b)) : std::nullopt;
    case Fn::kOr:
      return are_flags ? std::optional(max(a, b)) : std::nullopt;
    case Fn::kXor:
      return are_flags ? std::optional(b == 1 ? 1 - a : clamp(max(a - b, b - a), 0, 1)) : std::nullopt;
    default:
      return std::nullopt;
  }
}

std::optional<Shape> fold_elementwise(const Node& node, const std::vector<Shape>& inputs) {
  Shape result;
  for (size_t i = 0; i < inputs[0].size(); ++i) {
    const Dim& a = inputs[0][i];
    std::optional<Dim> value = node.types[0].dtype == DType::kBool ? clamp(max(a, -a), 0, 1) : a;
    if (node.op == Op::kElementwise)
      value = apply(node.fn, a, inputs[std::min<size_t>(1, inputs.size() - 1)][i], inputs.back()[i]);
    if (!value) return std::nullopt;
    result.push_back(*value);
  }
  return result;
}

std::optional<Shape> fold_reduce(const Node& node, const Shape& input) {
  if (product(node.types[0].shape) != 1 || input.empty()) return std::nullopt;
  Dim result = input.front();
  for (size_t i = 1; i < input.size(); ++i) result = apply(node.fn, result, input[i], 0).value();
  return Shape{result};
}

/// Lets the reference evaluator move positions in a table of all the inputs' elements.
std::optional<Shape> fold_movement(const Node& node, const std::vector<Shape>& inputs) {
  const bool is_indexed = node.op == Op::kGather || node.op == Op::kScatter;
  Shape table = {0};
  std::vector<Tensor> operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::optional<Sizes> values = constant_sizes(inputs[i]);
    if (!is_indexed || i != 1) {
      values = Sizes(inputs[i].size());
      std::iota(values->begin(), values->end(), std::ssize(table));
      table.insert(table.end(), inputs[i].begin(), inputs[i].end());
    }
    if (!values) return std::nullopt;
    operands.push_back(Tensor::of(constant_sizes(node.inputs[i].shape()).value(), *values));
  }
  Node on_positions = node;
  on_positions.types[0].dtype = DType::kI64;
  bool is_static = true;
  for_each_dim(on_positions, [&](const Dim& dim) { is_static &= dim.is_constant(); });
  if (!is_static) return std::nullopt;
  Shape result;
  for (const int64_t position : to_integers(reference::evaluate(on_positions, operands, {})))
    result.push_back(table[position]);
  return result;
}

std::optional<Shape> fold_dims(const Node& node, const std::vector<Shape>& inputs) {
  if (node.op == Op::kElementwise || node.op == Op::kCast) return fold_elementwise(node, inputs);
  if (node.op == Op::kReduce) return fold_reduce(node, inputs[0]);
  if (node.op == Op::kScatter && node.attributes.flag("combines")) return std::nullopt;
  if (node.op >= Op::kReshape && node.op <= Op::kScatter) return fold_movement(node, inputs);
  return std::nullopt;
}

}  // namespace

Value sizes_tensor(Module& module, const Type& type, const Shape& values) {
  return emit(module, {.op = Op::kSizes, .attributes = {{"values", values}}, .types = {type}});
}

std::optional<Shape> known_dims(Value x) {
  if (!can_hold_sizes(x.type())) return std::nullopt;
  if (x.is(Op::kSizes)) return x.node().attributes.dims("values");
  if (x.is(Op::kBroadcast) && x.input(0).is(Op::kSizes)) return fold_movement(x.node(), {*known_dims(x.input(0))});
  const std::optional<Tensor> value = known_value(x);
  return value ? std::optional(to_shape(to_integers(*value))) : std::nullopt;
}

std::optional<Value> fold_sizes(Module& module, const Node& node) {
  if (node.inputs.empty() || node.op == Op::kBroadcast || !can_hold_sizes(node.types[0])) return std::nullopt;
  std::vector<Shape> inputs;
  for (const Value input : node.inputs) {
    std::optional<Shape> dims = known_dims(input);
    if (!dims) return std::nullopt;
    inputs.push_back(*std::move(dims));
  }
  std::optional<Shape> values;
  try {
    values = fold_dims(node, inputs);
  } catch (const Error&) {
    // An overflow or a bad index is left to the run, where integers wrap and indices are reported.
    return std::nullopt;
  }
  if (!values ||
      !std::ranges::all_of(*values, [&](const Dim& dim) { return fits(module, dim, node.types[0].dtype); })) {
    return std::nullopt;
  }
  return sizes_tensor(module, node.types[0], *values);
}

}  // namespace camshaft::ops
