#include "ops/movement.h"

#include <algorithm>

#include "ops/math.h"
#include "passes/rules/matching.h"
#include "passes/rules/rules.h"
#include "passes/view.h"

namespace camshaft::rules {
namespace {

/// `part` takes half of the last axis of its input, from `start` on in such steps, and all of the other axes.
bool is_half(Value part, const Dim& start, int64_t step) {
  if (!part.is(Op::kSlice) || part.rank() == 0) return false;
  Shape starts(part.rank(), 0);
  Shape steps(part.rank(), 1);
  Shape whole = part.shape();
  starts.back() = start;
  steps.back() = step;
  whole.back() = 2 * whole.back();
  const Attributes& attributes = part.node().attributes;
  return part.input(0).shape() == whole && attributes.dims("starts") == starts && attributes.dims("steps") == steps;
}

bool joins_two_floats_on_last_axis(Value x) {
  return x.is(Op::kConcat) && x.node().inputs.size() == 2 && is_float(x.dtype()) &&
         x.node().attributes.integer("axis") == x.rank() - 1;
}

bool is_never_negative(Value x) {
  return std::ranges::any_of(operands_of(without(Op::kTranspose, x), Fn::kMax),
                             [](const auto& operands) { return ops::known_scalar(operands.second) == 0; });
}

/// Zeros that pad change no maximum if nothing is negative and every window also holds a real cell.
bool ignores_zeros(const Node& window, Value x, const Shape& before, const Shape& after) {
  if (window.op == Op::kConv || window.fn == Fn::kAdd) return true;
  const Attributes& attributes = window.attributes;
  for (size_t i = 0; i < 2; ++i) {
    const int64_t kernel = attributes.integers("kernel")[i];
    const Dim last_start = (attributes.dims("output")[i] - 1) * attributes.integers("strides")[i];
    const Dim real_end = window.inputs[0].shape()[i + 1] - after[i + 1];
    if (attributes.dims("padding")[i] != 0 || attributes.integers("dilations")[i] != 1 ||
        before[i + 1].upper() >= kernel || is_less(last_start, real_end) != 1 ||
        is_less(before[i + 1], real_end) != 1) {
      return false;
    }
  }
  return is_never_negative(x);
}

}  // namespace

/// Other rules then see the broadcast.
Value transpose_before_broadcast(Value result, const Uses& /*uses*/) {
  if (!result.is(Op::kTranspose) || !result.input(0).is(Op::kBroadcast)) return {};
  const Value small = ops::transpose(result.input(0).input(0), result.node().attributes.integers("order"));
  return ops::emit(result.module(), {.op = Op::kBroadcast, .inputs = {small}, .types = {result.type()}});
}

/// Axes that are merged, moved and split again need never be merged, which in another layout would take a copy.
Value merge_axes_last(Value result, const Uses& /*uses*/) {
  if (!result.is(Op::kReshape) || !result.input(0).is(Op::kTranspose) || !result.input(0).input(0).is(Op::kReshape))
    return {};
  const Value merged = result.input(0).input(0);
  const std::optional<Shape> refined = common_refinement(merged.input(0).shape(), merged.shape());
  if (!refined || std::ssize(*refined) <= merged.rank() - std::ranges::count(merged.shape(), Dim(1)) ||
      refined->size() > kMaxRank)
    return {};
  std::vector<Sizes> parts;
  int64_t next = 0;
  for (const Dim& size : merged.shape()) {
    parts.emplace_back();
    for (Dim covered = 1; covered != size; covered = covered * (*refined)[next++]) parts.back().push_back(next);
  }
  Sizes order;
  for (const int64_t axis : result.input(0).node().attributes.integers("order"))
    order.insert(order.end(), parts[axis].begin(), parts[axis].end());
  const Value moved = ops::transpose(ops::reshape(merged.input(0), *refined), order);
  return ops::emit(result.module(), {.op = Op::kReshape, .inputs = {moved}, .types = {result.type()}});
}

Value repeat_by_broadcast(Value result, const Uses& /*uses*/) {
  if (!result.is(Op::kConcat) || result.rank() == kMaxRank) return {};
  const Values& parts = result.node().inputs;
  if (std::ranges::count(parts, parts[0]) != std::ssize(parts)) return {};
  Shape repeats(result.rank(), 1);
  repeats[result.node().attributes.integer("axis")] = std::ssize(parts);
  return ops::tile(parts[0], repeats);
}

/// The concat(-second half, first half) of rotary embeddings, as a view that a fused loop can read.
Value swap_halves_by_view(Value result, const Uses& /*uses*/) {
  if (!joins_two_floats_on_last_axis(result) || result.rank() == kMaxRank || !result.input(0).is(Fn::kNeg)) return {};
  const Value second = result.input(0).input(0);
  const Value first = result.input(1);
  if (!is_half(first, 0, 1) || !is_half(second, first.dim(-1), 1) || first.input(0) != second.input(0)) return {};
  Shape halves = first.shape();
  halves.insert(halves.end() - 1, 2);
  const Value signs = ops::cast(ops::constant(result.module(), Tensor::of<float>({2, 1}, {-1, 1})), result.dtype());
  return ops::reshape(ops::reverse(ops::reshape(first.input(0), halves), -2) * signs, result.shape());
}

/// The stack(-odd elements, even elements) of interleaved rotary embeddings, as a gather within each vector.
Value swap_neighbours_by_gather(Value result, const Uses& /*uses*/) {
  constexpr int64_t kMaxHeadSize = 1024;
  if (!joins_two_floats_on_last_axis(result) || result.dim(-1) != 2) return {};
  const Value negated = without(Op::kReshape, result.input(0));
  if (!negated.is(Fn::kNeg)) return {};
  const Value odd = without(Op::kReshape, negated.input(0));
  const Value even = without(Op::kReshape, result.input(1));
  if (!is_half(even, 0, 2) || !is_half(odd, 1, 2) || even.input(0) != odd.input(0) || result.input(1).dim(-1) != 1)
    return {};
  const Value x = even.input(0);
  if (!x.dim(-1).is_constant() || x.dim(-1).value() > kMaxHeadSize) return {};
  std::vector<int64_t> partners;
  std::vector<float> signs;
  for (int64_t i = 0; i < x.dim(-1).value(); i += 2) {
    partners.insert(partners.end(), {i + 1, i});
    signs.insert(signs.end(), {-1, 1});
  }
  const auto row = [&](const auto& values) {
    return ops::constant(x.module(), Tensor::of({std::ssize(values)}, values));
  };
  return ops::reshape(ops::gather(x, row(partners), -1) * ops::cast(row(signs), x.dtype()), result.shape());
}

Value fold_pad_into_window(Value result, const Uses& /*uses*/) {
  if (!result.is(Op::kConv) && !result.is(Op::kWindow)) return {};
  const Value input = result.input(0);
  const Value padded = without(Op::kTranspose, input);
  if (!padded.is(Op::kPad) || ops::known_scalar(padded.input(1)) != 0) return {};
  const Sizes order = padded == input ? ops::all_axes(4) : input.node().attributes.integers("order");
  Shape before;
  Shape after;
  for (const int64_t axis : order) {
    before.push_back(padded.node().attributes.dims("before")[axis]);
    after.push_back(padded.node().attributes.dims("after")[axis]);
  }
  if (before[0] != 0 || after[0] != 0 || before[3] != 0 || after[3] != 0 ||
      !ignores_zeros(result.node(), padded.input(0), before, after)) {
    return {};
  }
  Node node = result.node();
  const Shape padding = node.attributes.dims("padding");
  node.inputs[0] = ops::transpose(padded.input(0), order);
  node.attributes.set("padding", Shape{padding[0] + before[1], padding[1] + before[2]});
  return ops::emit(result.module(), std::move(node));
}

}  // namespace camshaft::rules
