#include "ops/movement.h"

#include <algorithm>
#include <utility>

#include "ops/emit.h"
#include "ops/math.h"

namespace camshaft::ops {
namespace {

// Beyond every size, yet safe to add and subtract.
constexpr int64_t kFar = 2 * Module::kMaxSize;

Value with_shape(Op op, Value x, Shape shape, Attributes attributes = {}) {
  return emit(x.module(),
              {.op = op, .inputs = {x}, .attributes = std::move(attributes), .types = {{.shape = std::move(shape)}}});
}

void require_sizes(Module& module, const Shape& shape) {
  for (const Dim& size : shape) require(module, size, Relation::kAtLeast, 0, "size of an axis");
}

/// It comes from a tensor's elements, so it may turn out to be 0 or -1 with their special meaning.
bool is_read_from_data(Module& module, const Dim& dim) {
  return std::ranges::any_of(dim.symbols(), [&](int id) { return module.symbols()[id].definer->op == Op::kReadSizes; });
}

Value unchecked_slice(Value x, int64_t axis, const Dim& start, const Dim& size, const Dim& step) {
  axis = normalize_axis(axis, x.rank());
  Shape starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  Shape shape = x.shape();
  starts[axis] = start;
  steps[axis] = size.upper() <= 1 ? 1 : step;
  shape[axis] = size;
  return with_shape(Op::kSlice, x, std::move(shape), {{"starts", starts}, {"steps", steps}});
}

Dim from_start(const Dim& bound, const Dim& size) {
  if (bound.is_constant() && (bound.value() >= kFar || bound.value() <= -kFar))
    return bound.value() > 0 ? size : Dim(-1);
  const Dim near = bound.lower() == Dim::kLowest ? clamp(bound, -kFar, kFar) : bound;
  return near + is_less(near, 0) * size;
}

}  // namespace

Value reshape(Value x, Shape shape) {
  if (x.shape() == shape) return x;
  require_sizes(x.module(), shape);
  if (const std::optional<Sizes> sizes = constant_sizes(shape)) element_count(*sizes);
  const Dim count = product(x.shape());
  if (product(shape) != count) {
    require(x.module(), product(shape), Relation::kEqual, count,
            format("elements after reshaping {} to {}", x.module().describe(x.type()),
                   x.module().describe(Type{x.dtype(), shape})));
  }
  return with_shape(Op::kReshape, x, std::move(shape));
}

Value reshape_inferring(Value x, Shape shape, bool zero_copies) {
  Module& module = x.module();
  if (std::ranges::count(shape, Dim(-1)) > 1) reject("only one size may be -1, got {}", to_string(shape));
  Dim known = 1;
  std::vector<bool> may_be_inferred;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Dim& size = shape[axis];
    const bool is_open = is_read_from_data(module, size) && std::ranges::count(x.shape(), size) == 0;
    if (is_open || size.is_constant()) {
      require(module, size, Relation::kAtLeast, -1, "size in a reshape");
      if (is_open) size = clamp(size, -1, kFar);
      if (zero_copies && axis < x.rank()) size = size + is_equal(size, 0) * x.dim(axis);
    }
    may_be_inferred.push_back(is_open || size == -1);
    known = known * (may_be_inferred.back() ? max(size, -size) : size);
  }
  const Dim total = product(x.shape());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!may_be_inferred[axis]) continue;
    const Dim inferred = exact_div(total, known).value_or(floor_div(total, known));
    shape[axis] = shape[axis] == -1 ? inferred : max(shape[axis] + is_less(shape[axis], 0) * (inferred + 1), 0);
  }
  return reshape(x, std::move(shape));
}

Value flatten_to_matrix(Value x, int axis) {
  if (axis != x.rank()) axis = normalize_axis(axis, x.rank());
  const std::span<const Dim> shape = x.shape();
  return with_shape(Op::kReshape, x, {product(shape.first(axis)), product(shape.subspan(axis))});
}

Value unsqueeze(Value x, const Sizes& axes) {
  Shape shape = x.shape();
  for (const int64_t axis : normalize_axes(axes, x.rank() + static_cast<int>(axes.size())))
    shape.insert(shape.begin() + axis, 1);
  return with_shape(Op::kReshape, x, std::move(shape));
}

Value squeeze(Value x, const Sizes& axes) {
  Shape shape = x.shape();
  const Sizes sorted = normalize_axes(axes, x.rank());
  for (auto axis = sorted.rbegin(); axis != sorted.rend(); ++axis) {
    if (shape[*axis] != 1)
      require(x.module(), shape[*axis], Relation::kEqual, 1, format("size of squeezed axis {}", *axis));
    shape.erase(shape.begin() + *axis);
  }
  return with_shape(Op::kReshape, x, std::move(shape));
}

Value raise_rank(Value x, int rank) {
  if (x.rank() > rank) reject("rank of {}: expected at most {}", x.module().describe(x.type()), rank);
  return x.rank() == rank ? x : unsqueeze(x, all_axes(rank - x.rank()));
}

Value transpose(Value x, const Sizes& order) {
  Sizes normalized;
  for (const int64_t axis : order) normalized.push_back(normalize_axis(axis, x.rank()));
  return emit(x.module(), {.op = Op::kTranspose, .inputs = {x}, .attributes = {{"order", normalized}}});
}

Value move_axis(Value x, int64_t from, int64_t to) {
  from = normalize_axis(from, x.rank());
  Sizes order = all_axes(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + normalize_axis(to, x.rank()), from);
  return transpose(x, order);
}

Value swap_axes(Value x, int64_t a, int64_t b) {
  Sizes order = all_axes(x.rank());
  std::swap(order[normalize_axis(a, x.rank())], order[normalize_axis(b, x.rank())]);
  return transpose(x, order);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    Dim& size = shape[a.size() - b.size() + i];
    if (size.is_constant() && b[i].is_constant() && size != b[i] && size != 1 && b[i] != 1) {
      reject("shapes {} and {} do not broadcast together", to_string(a), to_string(b));
    }
    if (size != b[i] && b[i] != 1) size = broadcast(size, b[i]);
  }
  return shape;
}

Value broadcast_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  x = raise_rank(x, static_cast<int>(shape.size()));
  require_sizes(x.module(), shape);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.dim(axis);
    if (size == 1 || size == shape[axis]) continue;
    // A table cut to a length, as position embeddings are, is of size 1 only when that length is.
    const bool is_cut = size.upper() > 1 && min(shape[axis], size.upper()) == size;
    require(x.module(), size, is_cut ? Relation::kEqual : Relation::kEqualOrOne, shape[axis],
            format("size of axis {} to broadcast", axis));
  }
  return with_shape(Op::kBroadcast, x, shape);
}

Value tile(Value x, const Shape& repeats) {
  if (std::ssize(repeats) != x.rank()) reject("repeats: expected {}, got {}", x.rank(), repeats.size());
  Shape spread;
  Shape stretched;
  Shape result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) {
      spread.push_back(1);
      stretched.push_back(repeats[axis]);
    }
    spread.push_back(x.dim(axis));
    stretched.push_back(x.dim(axis));
    result.push_back(x.dim(axis) * repeats[axis]);
  }
  return with_shape(Op::kReshape, broadcast_to(with_shape(Op::kReshape, x, spread), stretched), result);
}

Value slice(Value x, int64_t axis, const Dim& start, const Dim& size, const Dim& step) {
  Module& module = x.module();
  require(module, size, Relation::kAtLeast, 0, "size of a slice");
  const std::string subject = format("reach of a slice along axis {}", axis);
  if (step == 1 && start.lower() >= 0 && size != 0) {
    require(module, start + size, Relation::kAtMost, x.dim(axis), subject);
    return unchecked_slice(x, axis, start, size, step);
  }
  const Dim is_used = min(size, 1);
  for (const Dim& end : {start, start + (size - 1) * step}) {
    require(module, is_used * end, Relation::kAtLeast, 0, subject);
    require(module, is_used * (end + 1), Relation::kAtMost, x.dim(axis), subject);
  }
  return unchecked_slice(x, axis, start, size, step);
}

Value slice_range(Value x, int64_t axis, const Dim& start, const Dim& end, int64_t step) {
  if (step == 0) reject("the step of a slice cannot be 0");
  step = std::clamp(step, -kFar, kFar);
  const Dim& size = x.dim(axis);
  if (step < 0) {
    const Dim first = min(max(from_start(start, size), 0), size - 1);
    const Dim count = max(ceil_div(first - max(from_start(end, size), -1), -step), 0);
    return unchecked_slice(x, axis, first, count, step);
  }
  const Dim first = start.is_constant() && start.value() <= -kFar ? 0 : max(from_start(start, size), 0);
  const Dim last = min(from_start(end, size), size);
  const bool is_tail = last == size && start.upper() < 0 && start.lower() > -kFar;
  return unchecked_slice(x, axis, first, ceil_div(is_tail ? min(-start, size) : max(last - first, 0), step), step);
}

Value reverse(Value x, int64_t axis) { return unchecked_slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Values split(Value x, int64_t axis, const Shape& sizes) {
  require_sizes(x.module(), sizes);
  Dim total = 0;
  for (const Dim& size : sizes) total = total + size;
  require(x.module(), total, Relation::kEqual, x.dim(axis), "sum of the sizes to split into");
  Values parts;
  Dim start = 0;
  for (const Dim& size : sizes) parts.push_back(unchecked_slice(x, axis, std::exchange(start, start + size), size, 1));
  return parts;
}

Values split_evenly(Value x, int64_t axis, int64_t parts) {
  if (parts < 1 || parts > static_cast<int64_t>(Module::kMaxNodes)) reject("cannot split into {} parts", parts);
  return split(x, axis, Shape(parts, floor_div(x.dim(axis), parts)));
}

Value concat(const Values& parts, int64_t axis) {
  if (parts.empty()) reject("there is nothing to concatenate");
  axis = normalize_axis(axis, parts[0].rank());
  Shape shape = parts[0].shape();
  for (const Value part : parts) {
    for (size_t i = 0; i < shape.size() && part.shape().size() == shape.size(); ++i) {
      if (part.shape()[i].is_constant() && !shape[i].is_constant()) shape[i] = part.shape()[i];
    }
  }
  Values fitted;
  for (const Value part : parts) {
    if (part.rank() == std::ssize(shape)) shape[axis] = part.dim(axis);
    const Value checked = require_shape(part, shape, "a part to concatenate");
    if (shape[axis] != 0 || fitted.empty()) fitted.push_back(checked);
  }
  if (fitted.size() > 1 && fitted[0].dim(axis) == 0) fitted.erase(fitted.begin());
  return emit(parts[0].module(), {.op = Op::kConcat, .inputs = std::move(fitted), .attributes = {{"axis", axis}}});
}

Value stack(const Values& parts, int64_t axis) {
  Values raised;
  for (const Value part : parts) raised.push_back(unsqueeze(part, {axis}));
  return concat(raised, axis);
}

Value fold_index(Value index, const Dim& size, PadMode mode) {
  const auto number = [&](const Dim& dim) { return scalar_like(index, dim); };
  if (mode == PadMode::kEdge) return clamp(index, number(0), number(size - 1));
  if (mode == PadMode::kWrap) return elementwise(Fn::kMod, {index, number(size)});
  const Dim period = mode == PadMode::kReflect ? max(2 * size - 2, 1) : 2 * size;
  const Value phase = elementwise(Fn::kMod, {index, number(period)});
  return minimum(phase, number(mode == PadMode::kReflect ? period : period - 1) - phase);
}

Value pad(Value x, const Shape& before, const Shape& after, PadMode mode, Value fill) {
  Module& module = x.module();
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank()) {
    reject("amounts of padding: expected {} on each side, got {} and {}", x.rank(), before.size(), after.size());
  }
  Shape added_before;
  Shape added_after;
  Shape sizes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    added_before.push_back(max(before[axis], 0));
    added_after.push_back(max(after[axis], 0));
    sizes.push_back(before[axis] + x.dim(axis) + after[axis]);
  }
  if (mode == PadMode::kConstant) {
    fill = fill ? reshape(fill, {}) : constant(module, Tensor(x.dtype(), {}));
    x = emit(module,
             {.op = Op::kPad, .inputs = {x, fill}, .attributes = {{"before", added_before}, {"after", added_after}}});
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim cropped = added_before[axis] - before[axis];
    const bool is_cropped = before[axis].lower() < 0 || after[axis].lower() < 0;
    if (is_cropped) require(module, sizes[axis], Relation::kAtLeast, 0, "size after cropping");
    if (mode == PadMode::kConstant) {
      if (is_cropped) x = unchecked_slice(x, axis, cropped, sizes[axis], 1);
      continue;
    }
    if (is_cropped) x = slice(x, axis, cropped, sizes[axis] - added_before[axis] - added_after[axis]);
    if (added_before[axis] == 0 && added_after[axis] == 0) continue;
    const Value positions = iota(module, sizes[axis]) - from_dim(module, added_before[axis]);
    x = gather(x, fold_index(positions, x.dim(axis), mode), axis);
  }
  return x;
}

}  // namespace camshaft::ops
