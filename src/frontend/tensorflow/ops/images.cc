#include "frontend/tensorflow/call.h"
#include "ops/nms.h"
#include "ops/normalization.h"
#include "ops/resize.h"

namespace camshaft::tf {
namespace {

using namespace ops;

/// TensorFlow looks up its cubic weights in a table of this many entries.
constexpr int kCubicTableSize = 1024;

Shape output_size(const Call& call, size_t input) {
  const Shape size = call.dims(input);
  if (size.size() != 2)
    reject("{}: expected a height and a width, got {} numbers", call.describe_input(input), size.size());
  for (const Dim& dim : size) require(call.module(), dim, Relation::kAtLeast, 1, call.describe_input(input));
  return {max(size[0], 1), max(size[1], 1)};
}

template <Interpolation mode>
Value resize_images(const Call& call) {
  using Coordinates = Resize::Coordinates;
  constexpr bool kIsNearest = mode == Interpolation::kNearest;
  Resize options{.mode = mode, .steps_per_cell = mode == Interpolation::kCubic ? kCubicTableSize : 0};
  if (call.flag("align_corners")) {
    options.coordinates = Coordinates::kAlignCorners;
    options.rounding = Resize::Rounding::kHalfUp;
  } else if (call.flag("half_pixel_centers")) {
    options.coordinates = kIsNearest ? Coordinates::kHalfPixelUnshifted : Coordinates::kHalfPixel;
    options.cubic_coefficient = -0.5;
    options.excludes_outside = mode == Interpolation::kCubic;
  }
  const Shape size = output_size(call, 1);
  const Value images = call.ranked(0, 4);
  return resize(kIsNearest ? images : cast(images, DType::kF32), {{1, size[0]}, {2, size[1]}}, options);
}

/// Each output cell is the mean of the input that it covers.
Value resize_by_area(const Call& call) {
  Module& module = call.module();
  Value x = cast(call.ranked(0, 4), DType::kF32);
  for (int axis = 1; const Dim& size : output_size(call, 1)) {
    const Dim inset = call.flag("align_corners") ? is_less(1, size) : 0;
    const Value scale = scalar_like(x, x.dim(axis) - inset) / scalar_like(x, size - inset);
    const Value starts = iota(module, size, DType::kF32) * scale;
    const Value cells = iota_along(module, x.dim(axis), 0, 2, DType::kF32);
    // The last cell also stands for whatever lies past the edge.
    const Value ends =
        where(less(cells + 1.0, scalar_like(x, x.dim(axis))), minimum(cells + 1.0, starts + scale), starts + scale);
    x = move_axis(matmul(move_axis(x, axis, -1), relu(ends - maximum(cells, starts)) / scale), -1, axis);
    ++axis;
  }
  return x;
}

Value crop_and_resize(const Call& call) {
  Module& module = call.module();
  const Value images = call.ranked(0, 4), boxes = call.ranked(1, 2);
  const Shape size = output_size(call, 3);
  const bool is_nearest = call.choice("method", {"bilinear", "nearest"}) == 1;
  Value is_inside = scalar(module, DType::kBool, 1);
  // Each tap is a position among all pixels and a weight, which broadcast to [boxes, height, width].
  std::vector<Tap> taps{{along_axis(cast(call.ranked(2, 1), DType::kI64), 0, 3), scalar_like(boxes, 1.0)}};
  for (int axis = 1; axis <= 2; ++axis) {
    const Value first = along_axis(element_at(boxes, 1, axis - 1), 0, 3),
                last = along_axis(element_at(boxes, 1, axis + 1), 0, 3);
    const Value edge = scalar_like(boxes, images.dim(axis) - 1), gaps = scalar_like(boxes, size[axis - 1] - 1);
    const Value spread =
        first * edge + iota_along(module, size[axis - 1], axis, 3, DType::kF32) * ((last - first) * edge / gaps);
    const Value position = where(less(scalar_like(gaps, 0.0), gaps), spread, (first + last) * 0.5 * edge);
    const Value is_on_axis = greater_equal(position, scalar_like(edge, 0.0)) & less_equal(position, edge);
    const Value safe = where(is_on_axis, position, scalar_like(edge, 0.0)), fraction = safe - floor(safe);
    is_inside = is_inside & is_on_axis;
    std::vector<Tap> refined;
    for (const Tap& tap : taps) {
      const Value base = tap.index * from_dim(module, images.dim(axis));
      if (is_nearest) {
        refined.push_back({base + to_index(round_half_away(safe)), tap.weight});
      } else {
        refined.push_back({base + to_index(floor(safe)), tap.weight * (1.0 - fraction)});
        refined.push_back({base + to_index(ceil(safe)), tap.weight * fraction});
      }
    }
    taps = std::move(refined);
  }
  Value sum;
  for (const Tap& tap : taps) {
    const Value term =
        cast(gather(flatten_to_matrix(images, 3), tap.index, 0, kNoWrap), DType::kF32) * unsqueeze(tap.weight, {-1});
    sum = sum ? sum + term : term;
  }
  return where(unsqueeze(is_inside, {-1}), sum, scalar_like(sum, call.real("extrapolation_value")));
}

Values suppress_boxes(const Call& call) {
  Module& module = call.module();
  if (call.has_input(5) && static_scalar(call[5], call.describe_input(5)) != 0) {
    fail(Code::kUnimplemented, "soft suppression is not supported: 'soft_nms_sigma' must be 0");
  }
  const Value kept = element_at(
      non_max_suppression(
          {.boxes = unsqueeze(call.ranked(0, 2), {0}),
           .scores = unsqueeze(call.ranked(1, 1), {0, 1}),
           .max_per_class = call[2],
           .iou_threshold = call.has_input(3) ? call[3] : scalar(module, DType::kF32, call.real("iou_threshold")),
           .score_threshold = call.has_input(4) ? call[4] : Value()}),
      1, 2);
  Values results{cast(kept, DType::kI32)};
  if (call.has_input(5)) results.push_back(gather(call[1], kept, 0));
  if (call.flag("pad_to_max_output_size")) {
    for (Value& result : results) result = pad(result, {0}, {call.dim(2) - kept.dim(0)});
  }
  results.push_back(size_scalar(module, kept.dim(0), DType::kI32));
  return results;
}

Value adjust_contrast(const Call& call) {
  const Value mean = reduce_mean(call[0], {-3, -2}, kKeepDims);
  return (call[0] - mean) * cast(call.scalar(1), mean.dtype()) + mean;
}

constexpr Definition kDefinitions[] = {
    {"ResizeNearestNeighbor", "images:T size:Int32 -> resized_images:T; align_corners=false half_pixel_centers=false",
     resize_images<Interpolation::kNearest>},
    {"ResizeBilinear", "images:T size:Int32 -> resized_images:Float; align_corners=false half_pixel_centers=false",
     resize_images<Interpolation::kLinear>},
    {"ResizeBicubic", "images:T size:Int32 -> resized_images:Float; align_corners=false half_pixel_centers=false",
     resize_images<Interpolation::kCubic>},
    {"ResizeArea", "images:T size:Int32 -> resized_images:Float; align_corners=false", resize_by_area},
    {"CropAndResize",
     "image:T boxes:Float box_ind:Int32 crop_size:Int32 -> crops:Float; method='bilinear' extrapolation_value=0.0",
     crop_and_resize},
    {"NonMaxSuppression", "boxes:Float scores:Float max_output_size:Int32 -> selected_indices:Int32; iou_threshold=0.5",
     suppress_boxes},
    {"NonMaxSuppressionV2",
     "boxes:T scores:T max_output_size:Int32 iou_threshold:T_threshold -> selected_indices:Int32; T=Float "
     "T_threshold=Float",
     suppress_boxes},
    {"NonMaxSuppressionV3",
     "boxes:T scores:T max_output_size:Int32 iou_threshold:T_threshold score_threshold:T_threshold -> "
     "selected_indices:Int32; T=Float T_threshold=Float",
     suppress_boxes},
    {"NonMaxSuppressionV4",
     "boxes:T scores:T max_output_size:Int32 iou_threshold:T_threshold score_threshold:T_threshold -> "
     "selected_indices:Int32 valid_outputs:Int32; T=Float T_threshold=Float pad_to_max_output_size=false",
     suppress_boxes},
    {"NonMaxSuppressionV5",
     "boxes:T scores:T max_output_size:Int32 iou_threshold:T score_threshold:T soft_nms_sigma:T -> "
     "selected_indices:Int32 selected_scores:T valid_outputs:Int32; T=Float pad_to_max_output_size=false",
     suppress_boxes},
    {"AdjustContrastv2", "images:T contrast_factor:Float -> output:T; T=Float", adjust_contrast},
};
const Registration kRegistration("Images", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
