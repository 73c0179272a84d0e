#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/windows.h"
#include "ops/grid_sample.h"
#include "ops/resize.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

Interpolation interpolation(const Call& call, std::string_view fallback) {
  using enum Interpolation;
  if (!call.has("mode")) return fallback == "linear" ? kLinear : kNearest;
  return call.choice<Interpolation>(
      "mode",
      {{"nearest", kNearest}, {"linear", kLinear}, {"cubic", kCubic}, {"bilinear", kLinear}, {"bicubic", kCubic}});
}

/// Early opsets pass an empty tensor for a list that is left out.
Value optional_list(const Call& call, size_t position, size_t length) {
  if (!call.has_input(position)) return {};
  const Value list = call.input(position);
  if (static_size(call.module(), product(list.shape()), "to know which of its inputs are empty") == 0) return {};
  return require_shape(list, {static_cast<int64_t>(length)}, call.describe_input(position));
}

Resize resize_options(const Call& call) {
  using enum Resize::Coordinates;
  using enum Resize::Rounding;
  constexpr std::string_view kCoordinates = "coordinate_transformation_mode";
  return {.mode = interpolation(call, "nearest"),
          .coordinates = call.choice<Resize::Coordinates>(kCoordinates, {{"half_pixel", kHalfPixel},
                                                                         {"pytorch_half_pixel", kHalfPixel},
                                                                         {"half_pixel_symmetric", kHalfPixelSymmetric},
                                                                         {"tf_half_pixel_for_nn", kHalfPixelUnshifted},
                                                                         {"align_corners", kAlignCorners},
                                                                         {"asymmetric", kAsymmetric},
                                                                         {"tf_crop_and_resize", kCrop}}),
          .rounding = call.choice<Resize::Rounding>(
              "nearest_mode",
              {{"round_prefer_floor", kHalfDown}, {"round_prefer_ceil", kHalfUp}, {"floor", kFloor}, {"ceil", kCeil}}),
          .single_cell_reads_start = call.text(kCoordinates, "") == "pytorch_half_pixel",
          .cubic_coefficient = call.real("cubic_coeff_a", -0.75),
          .excludes_outside = call.flag("exclude_outside"),
          .antialias = call.flag("antialias"),
          .extrapolation = call.real("extrapolation_value", 0)};
}

std::vector<ResizeAxis> by_scales(Value x, const Sizes& axes, Value scales) {
  std::vector<ResizeAxis> targets;
  for (const int64_t axis : axes) {
    const Value scale = take(scales, 0, std::ssize(targets));
    targets.push_back({.axis = axis, .size = scaled_size(x.dim(axis), scale), .scale = scale});
  }
  return targets;
}

std::vector<ResizeAxis> by_sizes(const Call& call, Value x, const Sizes& axes, Value sizes) {
  const auto policy = call.choice<std::optional<Fn>>(
      "keep_aspect_ratio_policy", {{"stretch", std::nullopt}, {"not_larger", Fn::kMin}, {"not_smaller", Fn::kMax}});
  Value scale;
  if (policy) {
    Shape old_sizes;
    for (const int64_t axis : axes) old_sizes.push_back(x.dim(axis));
    const Value old = cast(from_dims(call.module(), old_sizes), DType::kF64);
    scale = reduce(*policy, cast(sizes, DType::kF64) / old, {0}, kDropDims);
    sizes = cast(floor(old * scale + 0.5), DType::kI64);
  }
  std::vector<ResizeAxis> targets;
  for (const Dim& size : to_dims(sizes))
    targets.push_back({.axis = axes[targets.size()], .size = size, .scale = scale});
  return targets;
}

/// Upsample, and Resize in opset 10.
Value upsample(const Call& call) {
  Value x = call.input(0);
  const Value scales = call.has("scales") ? constant(call.module(), Tensor::of(call.reals("scales"))) : call.input(1);
  Resize options = {.mode = interpolation(call, "nearest")};
  for (const ResizeAxis& target : by_scales(x, all_axes(x.rank()), require_shape(scales, {x.rank()}, "the scales"))) {
    const bool shrinks = call.node().op_type == "Resize" && static_scalar(target.scale, "its scales") < 1;
    options.rounding = shrinks ? Resize::Rounding::kCeil : Resize::Rounding::kFloor;
    x = resize(x, {target}, options);
  }
  return x;
}

Value resize_axes(const Call& call) {
  if (call.opset() < 11) return upsample(call);
  const Value x = call.input(0);
  const Resize options = resize_options(call);
  const Sizes axes = call.integers("axes").empty() ? all_axes(x.rank()) : call.integers("axes");
  const Value scales = optional_list(call, 2, axes.size());
  const Value sizes = optional_list(call, 3, axes.size());
  if (!scales && !sizes) reject("expected scales or sizes, got neither");
  std::vector<ResizeAxis> targets = sizes ? by_sizes(call, x, axes, sizes) : by_scales(x, axes, scales);
  if (options.coordinates == Resize::Coordinates::kCrop) {
    const Value region = optional_list(call, 1, 2 * axes.size());
    for (int64_t i = 0; i < std::ssize(axes); ++i) {
      targets[i].crop_start = region ? take(region, 0, i) : scalar(call.module(), DType::kF32, 0);
      targets[i].crop_end = region ? take(region, 0, i + std::ssize(axes)) : scalar(call.module(), DType::kF32, 1);
    }
  }
  return resize(x, targets, options);
}

Value sample_grid(const Call& call) {
  using enum GridSample::Padding;
  const auto padding = call.choice<GridSample::Padding>(
      "padding_mode", {{"zeros", kZeros}, {"border", kBorder}, {"reflection", kReflection}});
  return grid_sample(call.input(0), call.input(1),
                     {interpolation(call, "linear"), padding, call.flag("align_corners")});
}

Value affine_grid(const Call& call) {
  const Value theta = widen(call.input_of_rank(0, 3));
  const Shape sizes = to_dims(call.input_of_rank(1, 1));
  if (sizes.size() != 4 && sizes.size() != 5) reject("length of the size: expected 4 or 5, got {}", sizes.size());
  const Shape grid(sizes.begin() + 2, sizes.end());
  const int count = static_cast<int>(grid.size());
  Values columns;
  for (int i = count - 1; i >= 0; --i) {
    const Value cells = iota_along(call.module(), grid[i], i, count, theta.dtype());
    const Value from_zero = call.flag("align_corners") ? cells * 2.0 / scalar_like(theta, max(grid[i] - 1, 1))
                                                       : (cells * 2.0 + 1.0) / scalar_like(theta, grid[i]);
    columns.push_back(flatten(broadcast_to(from_zero - 1.0, grid)));
  }
  columns.push_back(full(call.module(), theta.dtype(), {product(grid)}, 1));
  return cast(unflatten(matmul(stack(columns, 1), swap_axes(theta, 1, 2)), 1, grid), call.input(0).dtype());
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"AffineGrid", "align_corners", affine_grid},
    {"GridSample", "align_corners mode padding_mode", sample_grid},
    {"Resize",
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode",
     resize_axes},
    {"Upsample", "mode scales", upsample},
});
const OperatorTable kMicrosoftOperators(kMicrosoftDomain, {
    {"GridSample", "align_corners mode padding_mode", sample_grid},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
