#include <algorithm>

#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

template <class List>
List required(std::optional<List> list, std::string_view name) {
  if (!list) reject("'{}' is missing", name);
  return *std::move(list);
}

void require_length(std::string_view name, size_t got, size_t expected) {
  if (got != expected) reject("length of '{}': expected {}, got {}", name, expected, got);
}

/// In the order given, and all of them if none are.
Sizes distinct_axes(std::optional<Sizes> given, size_t fallback_count, int rank) {
  Sizes axes = given ? *given : all_axes(static_cast<int>(fallback_count));
  normalize_axes(axes, rank);
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  return axes;
}

Value shape_of(const Call& call) {
  const Shape& shape = call.input(0).shape();
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](int64_t position) {
    return std::clamp<int64_t>(position < 0 ? position + rank : position, 0, rank);
  };
  const int64_t start = bound(call.integer("start", 0));
  const int64_t end = std::max(start, bound(call.integer("end", rank)));
  return from_dims(call.module(), Shape(shape.begin() + start, shape.begin() + end));
}

Value change_shape(const Call& call) {
  return reshape_inferring(call.input(0), required(call.size_list("shape", 1), "shape"), !call.flag("allowzero"));
}

Value to_matrix(const Call& call) {
  const Value x = call.input(0);
  return flatten_to_matrix(x, call.integer("axis", 1) == x.rank() ? x.rank() : call.axis(x.rank(), 1));
}

bool is_unit(Module& module, const Dim& size) {
  if (size.lower() > 1 || size.upper() < 1) return false;
  try {
    return static_size(module, size, "to know which sizes are 1") == 1;
  } catch (const Error&) {
    // The size depends on data, and a rank cannot.
    require(module, is_equal(size, 1), Relation::kEqual, 0, "with no axes given, data-dependent sizes that are 1");
    return false;
  }
}

Value drop_axes(const Call& call) {
  const Value x = call.input(0);
  if (const std::optional<Sizes> axes = call.static_list("axes", 1); axes && !axes->empty()) return squeeze(x, *axes);
  Sizes axes = all_axes(x.rank());
  std::erase_if(axes, [&](int64_t axis) { return !is_unit(call.module(), x.dim(axis)); });
  return squeeze(x, axes);
}

Value permute(const Call& call) {
  const Value x = call.input(0);
  const Sizes axes = all_axes(x.rank());
  return transpose(x, call.integers("perm").empty() ? Sizes(axes.rbegin(), axes.rend()) : call.integers("perm"));
}

Value expand(const Call& call) {
  const Value x = call.input(0);
  return broadcast_to(x, broadcast_shapes(x.shape(), required(call.size_list("shape", 1), "shape")));
}

Value join_along(const Call& call) {
  Values parts = call.inputs();
  // PyTorch lets an empty vector stand beside tensors of any rank, and exports it so.
  const auto is_placeholder = [](Value part) { return part.shape() == Shape{0}; };
  if (!std::ranges::all_of(parts, is_placeholder)) std::erase_if(parts, is_placeholder);
  return concat(parts, call.opset() < 4 ? call.integer("axis", 1) : call.integer("axis"));
}

Values split_along(const Call& call) {
  const Value x = call.input(0);
  const int axis = call.axis(x.rank(), 0);
  const auto count = static_cast<int64_t>(call.output_count());
  if (const std::optional<Shape> sizes = call.size_list("split", 1); sizes && !sizes->empty()) {
    require_length("split", sizes->size(), count);
    return split(x, axis, *sizes);
  }
  if (!call.has("num_outputs")) return split_evenly(x, axis, count);
  if (call.count("num_outputs") != count) reject("outputs: expected {}, got {}", call.count("num_outputs"), count);
  const Dim chunk = ceil_div(x.dim(axis), count);
  Values parts;
  for (int64_t i = 0; i < count; ++i) parts.push_back(slice_range(x, axis, chunk * i, chunk * (i + 1)));
  return parts;
}

Value slice_axes(const Call& call) {
  Value x = call.input(0);
  const Shape starts = required(call.size_list("starts", 1), "starts");
  const Shape ends = required(call.size_list("ends", 2), "ends");
  const Sizes axes = distinct_axes(call.static_list("axes", 3), starts.size(), x.rank());
  const Sizes steps = call.static_list("steps", 4).value_or(Sizes(starts.size(), 1));
  require_length("ends", ends.size(), starts.size());
  require_length("axes", axes.size(), starts.size());
  require_length("steps", steps.size(), starts.size());
  for (size_t i = 0; i < starts.size(); ++i) x = slice_range(x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

Value pad_axes(const Call& call) {
  using enum PadMode;
  const Value x = call.input(0);
  const Shape pads = required(call.size_list(call.has("paddings") ? "paddings" : "pads", 1), "pads");
  const Sizes axes = distinct_axes(call.static_list("axes", 3), x.rank(), x.rank());
  require_length("pads", pads.size(), 2 * axes.size());
  Shape before(x.rank());
  Shape after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[i + axes.size()];
  }
  const auto mode =
      call.choice<PadMode>("mode", {{"constant", kConstant}, {"reflect", kReflect}, {"edge", kEdge}, {"wrap", kWrap}});
  const Value fill = call.has("value") ? scalar_like(x, call.real("value")) : call.optional_input(2);
  return pad(x, before, after, mode, fill && product(fill.shape()) != Dim(0) ? fill : Value());
}

Value center_crop_pad(const Call& call) {
  const Value x = call.input(0);
  const Shape sizes = required(call.size_list("shape", 1), "shape");
  const Sizes axes = distinct_axes(call.static_list("axes", 2), x.rank(), x.rank());
  require_length("shape", sizes.size(), axes.size());
  Shape before(x.rank());
  Shape after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.dim(axes[i]);
    before[axes[i]] = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    after[axes[i]] = growth - before[axes[i]];
  }
  return pad(x, before, after);
}

bool has_depth_last(const Call& call) { return call.choice<bool>("mode", {{"DCR", true}, {"CRD", false}}); }

Value depth_to_space(const Call& call) {
  const Value x = call.input_of_rank(0, 4);
  const Dim block = call.count("blocksize");
  const Dim depth = floor_div(x.dim(1), block * block);
  const Value blocks = has_depth_last(call) ? transpose(unflatten(x, 1, {block, block, depth}), {0, 3, 4, 1, 5, 2})
                                            : transpose(unflatten(x, 1, {depth, block, block}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {x.dim(0), depth, x.dim(2) * block, x.dim(3) * block});
}

Value space_to_depth(const Call& call) {
  const Value x = call.input_of_rank(0, 4);
  const Dim block = call.count("blocksize");
  const Dim height = floor_div(x.dim(2), block);
  const Dim width = floor_div(x.dim(3), block);
  const Value blocks = reshape(x, {x.dim(0), x.dim(1), height, block, width, block});
  const Sizes order = has_depth_last(call) ? Sizes{0, 3, 5, 1, 2, 4} : Sizes{0, 1, 3, 5, 2, 4};
  return reshape(transpose(blocks, order), {x.dim(0), x.dim(1) * block * block, height, width});
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"CenterCropPad", "axes", center_crop_pad},
    {"Concat", "axis", join_along},
    {"DepthToSpace", "blocksize mode", depth_to_space},
    {"Expand", "", expand},
    {"Flatten", "axis", to_matrix},
    {"Identity", "", [](const Call& call) { return call.any_input(0); }},
    {"Pad", "mode paddings pads value", pad_axes},
    {"Reshape", "allowzero shape", change_shape},
    {"Shape", "end start", shape_of},
    {"Size", "", [](const Call& call) { return from_dim(call.module(), product(call.input(0).shape())); }},
    {"Slice", "axes ends starts", slice_axes},
    {"SpaceToDepth", "blocksize mode", space_to_depth},
    {"Split", "axis num_outputs split", split_along},
    {"Squeeze", "axes", drop_axes},
    {"Tile", "",
     [](const Call& call) { return tile(call.input(0), required(call.size_list("repeats", 1), "repeats")); }},
    {"Transpose", "perm", permute},
    {"Unsqueeze", "axes",
     [](const Call& call) { return unsqueeze(call.input(0), required(call.static_list("axes", 1), "axes")); }},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
