// A group norm views [N, C, ...] as [N, groups, ...]. With channels last in memory, as convolutions leave them, that
// view takes a transposing copy, and a group's elements fill only part of each vector. Sums per channel have neither
// fault.
#include <unordered_map>

#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "passes/rules/rules.h"

namespace camshaft::rules {
namespace {

/// Redoes the arithmetic on a grouped view in the shape that it was made from.
class Ungrouping {
 public:
  Ungrouping(Shape grouped, Shape plain) : grouped_(std::move(grouped)), plain_(std::move(plain)) {}

  /// Nothing unless `result` is made from such views, by elementwise operations and reductions of whole groups.
  Value apply(Value result) {
    const Value redone = redo(result);
    return has_reduction_ ? redone : Value();
  }

 private:
  static constexpr int kMaxNodes = 64;

  Value redo(Value x) {
    if (const auto found = redone_.find(x.id()); found != redone_.end()) return found->second;
    if (++nodes_ > kMaxNodes) return {};
    const Value redone = x.shape() == grouped_ ? redo_elements(x) : redo_statistic(x);
    return redone_[x.id()] = redone;
  }

  Value redo_elements(Value x) {
    if (x.is(Op::kReshape)) return x.input(0).shape() == plain_ ? x.input(0) : Value();
    if (x.is(Op::kElementwise) || x.is(Op::kCast)) return with_redone_inputs(x, plain_);
    if (!x.is(Op::kBroadcast) || !is_per_group(x.input(0))) return {};
    const Value statistic = redo(x.input(0));
    return statistic ? spread_over_channels(statistic) : Value();
  }

  Value redo_statistic(Value x) {
    if (x.is(Op::kElementwise) || x.is(Op::kCast)) return with_redone_inputs(x, x.shape());
    if (!x.is(Op::kReduce) || x.input(0).shape() != grouped_) return x;
    if (x.dtype() != DType::kF32 || x.node().attributes.integers("axes") != trailing_axes(grouped_)) return {};
    const Value elements = redo(x.input(0));
    if (!elements) return {};
    has_reduction_ = true;
    const Fn fn = x.node().fn;
    const Value per_channel =
        ops::reshape(ops::reduce(fn, elements, trailing_axes(plain_), ops::kKeepDims), by_group());
    return ops::reshape(ops::reduce(fn, per_channel, {2}, ops::kKeepDims), x.shape());
  }

  Value with_redone_inputs(Value x, const Shape& shape) {
    Node node = x.node();
    for (Value& input : node.inputs) {
      input = redo(input);
      if (!input) return {};
    }
    if (node.inputs == x.node().inputs) return x;
    node.types[0].shape = shape;
    const OriginScope origin(x.module(), node.origin);
    return ops::emit(x.module(), std::move(node));
  }

  Value spread_over_channels(Value statistic) const {
    const Value groups = ops::reshape(statistic, {statistic.dim(0), statistic.dim(1), 1});
    Shape channels(plain_.size(), 1);
    channels[0] = groups.dim(0);
    if (groups.dim(1) == 1) return ops::broadcast_to(ops::reshape(groups, channels), plain_);
    channels[1] = plain_[1];
    return ops::broadcast_to(
        ops::reshape(ops::broadcast_to(groups, {channels[0], grouped_[1], by_group()[2]}), channels), plain_);
  }

  /// [N, groups, channels of a group].
  Shape by_group() const { return {plain_[0], grouped_[1], floor_div(plain_[1], grouped_[1])}; }

  static bool is_per_group(Value x) { return product(std::span(x.shape()).subspan(2)) == 1; }

  static Sizes trailing_axes(const Shape& shape) {
    const Sizes axes = ops::all_axes(static_cast<int>(shape.size()));
    return {axes.begin() + 2, axes.end()};
  }

  Shape grouped_;
  Shape plain_;
  std::unordered_map<int, Value> redone_;
  int nodes_ = 0;
  bool has_reduction_ = false;
};

}  // namespace

Value normalize_groups_by_channel(Value result, const Uses& uses) {
  if (!result.is(Op::kReshape) || result.rank() < 3) return {};
  const Value grouped = result.input(0);
  if (grouped.rank() < 3 || uses.of(grouped) > 1 || grouped.dim(0) != result.dim(0) || !grouped.dim(1).is_constant() ||
      !result.dim(1).is_constant()) {
    return {};
  }
  const int64_t groups = grouped.dim(1).value();
  const int64_t channels = result.dim(1).value();
  if (groups == 0 || groups >= channels || channels % groups != 0) return {};
  return Ungrouping(grouped.shape(), result.shape()).apply(grouped);
}

}  // namespace camshaft::rules
