// Layers that rearrange elements by position.
#include <algorithm>

#include "frontend/network/layer_call.h"
#include "ops/emit.h"
#include "ops/inputs.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/normalization.h"

namespace camshaft::network {
namespace {

using namespace layers;

const Registration<ShapeOf> kShape({
    .name = "Shape",
    .lower = [](const ShapeOf&,
                const LayerCall& call) { return Values{ops::from_dims(call.module(), call.input(0).shape())}; },
});

/// Entries past the rank are ignored, and axes past the entries stay where they are.
Value permute(Value x, const Sizes& given) {
  Sizes order = ops::all_axes(x.rank());
  std::copy_n(given.begin(), std::min(given.size(), order.size()), order.begin());
  if (!std::ranges::is_permutation(order, ops::all_axes(x.rank()))) {
    reject("{} is not an order of {} axes", to_string(order), x.rank());
  }
  return ops::transpose(x, order);
}

void check_shuffle(const Shuffle& options) {
  const Sizes sizes = options.reshape_dims.value_or(Sizes());
  if (std::ranges::count(sizes, -1) > 1 || std::ranges::any_of(sizes, [](int64_t size) { return size < -1; })) {
    reject("reshape_dims: expected sizes and at most one -1, got {}", to_string(sizes));
  }
}

void require_inferable(const Shape& shape, bool zero_is_placeholder) {
  if (zero_is_placeholder || std::ranges::count(shape, Dim(-1)) == 0 || std::ranges::count(shape, Dim(0)) == 0) return;
  reject("the -1 in {} cannot be inferred beside a size of 0", to_string(shape));
}

Values lower_shuffle(const Shuffle& options, const LayerCall& call) {
  Value x = permute(call.input(0), options.first_transpose);
  if (const std::optional<Shape> shape = call.sizes(1, options.reshape_dims)) {
    require_inferable(*shape, options.zero_is_placeholder);
    x = ops::reshape_inferring(x, *shape, options.zero_is_placeholder);
  }
  return {permute(x, options.second_transpose)};
}

const Registration<Shuffle> kShuffle({
    .name = "Shuffle",
    .inputs = 2,
    .shape_inputs = {1},
    .fields = {field<&Shuffle::first_transpose>("first_transpose"), field<&Shuffle::reshape_dims>("reshape_dims", 1),
               field<&Shuffle::second_transpose>("second_transpose"),
               field<&Shuffle::zero_is_placeholder>("zero_is_placeholder")},
    .check = check_shuffle,
    .lower = lower_shuffle,
});

struct Range {
  int axis;
  Dim start;
  Dim size;
  Dim stride;

  bool lies_within(const Dim& extent) const {
    const Dim last = start + (size - 1) * stride;
    return start.lower() >= 0 && last.lower() >= 0 && (extent - start).lower() > 0 && (extent - last).lower() > 0;
  }
};

Value slice_axis(Value x, const Range& range, SampleMode mode, Value fill) {
  Module& module = x.module();
  const Dim& extent = x.dim(range.axis);
  ops::require(module, range.size, Relation::kAtLeast, 0, format("size of the slice on axis {}", range.axis));
  if (mode == SampleMode::kStrictBounds || range.lies_within(extent)) {
    return ops::slice(x, range.axis, range.start, range.size, range.stride);
  }
  const Value steps = ops::iota(module, range.size);
  const Value index = steps * ops::from_dim(module, range.stride) + ops::from_dim(module, range.start);
  if (mode != SampleMode::kFill) {
    const ops::PadMode folding = mode == SampleMode::kWrap    ? ops::PadMode::kWrap
                                 : mode == SampleMode::kClamp ? ops::PadMode::kEdge
                                                              : ops::PadMode::kReflect;
    return ops::gather(x, ops::fold_index(index, extent, folding), range.axis, {.wraps = false});
  }
  const Value read = ops::gather(x, index, range.axis, {.out_of_range = IndexPolicy::kIgnore, .wraps = false});
  if (!fill) return read;
  const Value inside = ops::less(index, ops::from_dim(module, extent)) & ~ops::less(index, ops::from_dim(module, 0));
  return ops::where(ops::along_axis(inside, range.axis, x.rank()), read, fill);
}

Values lower_slice(const Slice& options, const LayerCall& call) {
  Value x = call.input(0);
  Sizes axes = options.axes.value_or(ops::all_axes(x.rank()));
  if (call.optional_input(5)) axes = ops::static_integers(call.index_input(5), "its axes");
  ops::normalize_axes(axes, x.rank());
  const auto per_axis = [&](std::string_view name, size_t input, const std::optional<Sizes>& option) {
    const Shape values = call.sizes(input, option).value_or(Shape());
    if (values.size() != axes.size()) reject("length of {}: expected {}, got {}", name, axes.size(), values.size());
    return values;
  };
  const Shape starts = per_axis("start", 1, options.start);
  const Shape sizes = per_axis("shape", 2, options.shape);
  const Shape strides = per_axis("stride", 3, options.stride.value_or(Sizes(axes.size(), 1)));

  Value fill = call.optional_input(4);
  if (fill && options.mode != SampleMode::kFill) reject("a fill value is given, but the mode is not fill");
  if (fill) fill = ops::cast(ops::reshape(fill, {}), x.dtype());
  for (size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(x, {ops::normalize_axis(axes[i], x.rank()), starts[i], sizes[i], strides[i]}, options.mode, fill);
  }
  return {x};
}

const Registration<Slice> kSlice({
    .name = "Slice",
    .inputs = 6,
    .shape_inputs = {1, 2, 3, 5},
    .fields = {field<&Slice::start>("start", 1), field<&Slice::shape>("shape", 2), field<&Slice::stride>("stride", 3),
               field<&Slice::axes>("axes", 5), choice<&Slice::mode, SampleMode::kReflect>("mode")},
    .lower = lower_slice,
});

void check_padding(const Padding& options) {
  if (options.pre_padding.size() == options.post_padding.size()) return;
  reject("length of post_padding: expected {}, got {}", options.pre_padding.size(), options.post_padding.size());
}

Values lower_padding(const Padding& options, const LayerCall& call) {
  const Value x = call.input(0);
  const int64_t untouched = x.rank() - std::ssize(options.pre_padding);
  if (untouched < 0) reject("rank of input 0: expected at least {}, got {}", options.pre_padding.size(), x.rank());
  const auto for_every_axis = [&](Sizes amounts) {
    amounts.insert(amounts.begin(), untouched, 0);
    return to_shape(amounts);
  };
  return {ops::pad(x, for_every_axis(options.pre_padding), for_every_axis(options.post_padding))};
}

const Registration<Padding> kPadding({
    .name = "Padding",
    .fields = {field<&Padding::pre_padding>("pre_padding"), field<&Padding::post_padding>("post_padding")},
    .check = check_padding,
    .lower = lower_padding,
});

void complete_concatenation(Concatenation& options, const RankQuery& rank) {
  if (!options.axis) options.axis = default_channel_axis(rank());
}

Values lower_concatenation(const Concatenation& options, const LayerCall& call) {
  require_alike(call.inputs());
  return {ops::concat(call.inputs(), *options.axis)};
}

const Registration<Concatenation> kConcatenation({
    .name = "Concatenation",
    .inputs = kAnyNumber,
    .fields = {field<&Concatenation::axis>("axis")},
    .complete = complete_concatenation,
    .lower = lower_concatenation,
});

template <class Options, Value (*Reshape)(Value, const Sizes&)>
Values lower_with_axes(const Options&, const LayerCall& call) {
  return {Reshape(call.input(0), ops::static_integers(call.index_input(1), "its axes"))};
}

const Registration<Squeeze> kSqueeze(
    {.name = "Squeeze", .required_inputs = 2, .shape_inputs = {1}, .lower = lower_with_axes<Squeeze, ops::squeeze>});

const Registration<Unsqueeze> kUnsqueeze({
    .name = "Unsqueeze",
    .required_inputs = 2,
    .shape_inputs = {1},
    .lower = lower_with_axes<Unsqueeze, ops::unsqueeze>,
});

}  // namespace
}  // namespace camshaft::network
