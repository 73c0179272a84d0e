#include <numbers>

#include "frontend/tensorflow/call.h"
#include "frontend/tensorflow/ops/shared.h"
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

/// A filter's weight at a distance that is not negative.
Value kernel_weight(const Call& call, Value x) {
  enum Kernel : uint8_t { kBox, kTriangle, kKeys, kMitchell, kGaussian, kLanczos1 };
  const int kernel = call.choice(
      "kernel_type", {"box", "triangle", "keyscubic", "mitchellcubic", "gaussian", "lanczos1", "lanczos3", "lanczos5"});
  const auto below = [&](double limit, Value near, Value far) {
    return where(less(x, scalar_like(x, limit)), near, far);
  };
  const Value zero = scalar_like(x, 0.0);
  if (kernel == kBox) return (elementwise(Fn::kSign, {0.5 - x}) + 1.0) * 0.5;
  if (kernel == kTriangle || kernel == kKeys)
    return filter_weight(kernel == kKeys ? Interpolation::kCubic : Interpolation::kLinear, x, -0.5);
  if (kernel == kMitchell) {
    return below(1, (7.0 / 6 * x - 2.0) * x * x + 8.0 / 9,
                 below(2, ((-7.0 / 18 * x + 2.0) * x - 10.0 / 3) * x + 16.0 / 9, zero));
  }
  if (kernel == kGaussian) return below(1.5, exp(-2.0 * x * x), zero);
  const double radius = 1 + 2 * (kernel - kLanczos1);
  const Value angle = x * std::numbers::pi;
  const Value wave =
      elementwise(Fn::kSin, {angle}) * elementwise(Fn::kSin, {angle / radius}) * radius / (angle * angle);
  return below(1e-3, zero + 1.0, below(radius, wave, zero));
}

Value scale_and_translate(const Call& call) {
  Module& module = call.module();
  Value x = cast(call.ranked(0, 4), DType::kF32);
  const Value zero = scalar_like(x, 0.0), one = scalar_like(x, 1.0);
  for (int axis = 1; const Dim& size : output_size(call, 1)) {
    const Value step = 1.0 / element_at(call[2], 0, axis - 1);
    const Value centres = (iota(module, size, DType::kF32) + 0.5) * step - element_at(call[3], 0, axis - 1) * step;
    const Value distances = abs(iota_along(module, x.dim(axis), 0, 2, DType::kF32) + 0.5 - centres);
    const Value weights = kernel_weight(call, call.flag("antialias") ? distances / maximum(step, one) : distances);
    const Value totals = reduce_sum(weights, {0}, kKeepDims);
    const Value counts =
        greater_equal(centres, zero) & less_equal(centres, scalar_like(x, x.dim(axis))) & ~equal(totals, zero);
    x = move_axis(matmul(move_axis(x, axis, -1), where(counts, weights / totals, zero)), -1, axis);
    ++axis;
  }
  return x;
}

/// Suppresses within each class, then pads each batch item's best boxes to one length.
Values suppress_in_classes(const Call& call) {
  Module& module = call.module();
  const Value scores = call.ranked(1, 3);
  const Value boxes = broadcast_to(call.ranked(0, 4), joined(scores.shape(), {4}));
  const Value kept = non_max_suppression({.boxes = boxes,
                                          .scores = swap_axes(scores, 1, 2),
                                          .max_per_class = call[2],
                                          .iou_threshold = call[4],
                                          .score_threshold = call[5],
                                          .orders_by_score = true});
  const Value items = element_at(kept, 1, 0), classes = element_at(kept, 1, 1);
  const Value positions = stack({items, element_at(kept, 1, 2), classes}, 1);
  const Dim width = call.flag("pad_per_class") ? min(call.dim(3), call.dim(2) * scores.dim(2)) : call.dim(3);
  require(module, width, Relation::kAtLeast, 1, "number of detections");
  const auto padded = [&](Value rows) {
    return pad_rows(rows, items, scores.dim(0), max(width, 1), scalar_like(rows, 0.0));
  };
  const Value corners = gather_nd(boxes, positions);
  return {padded(call.flag("clip_boxes") ? clamp(corners, 0, 1) : corners), padded(gather_nd(scores, positions)),
          padded(cast(classes, DType::kF32)),
          reduce_sum(padded(full(module, DType::kI32, items.shape(), 1)), {1}, kDropDims)};
}

/// TensorFlow's optimize_for_inference tool makes these.
Value pad_and_convolve(const Call& call) {
  Value x = call[0];
  const size_t paddings = call.inputs().size() - 2;
  if (paddings == 2) {
    const Shape size = output_size(call, 1);
    const auto coordinates =
        call.flag("resize_align_corners") ? Resize::Coordinates::kAlignCorners : Resize::Coordinates::kAsymmetric;
    x = resize(x, {{1, size[0]}, {2, size[1]}}, {.mode = Interpolation::kLinear, .coordinates = coordinates});
  }
  return lower_as("Conv2D", call, {lower_as("MirrorPad", call, {x, call[paddings]})[0], call[paddings + 1]})[0];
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
    {"ScaleAndTranslate",
     "images:T size:Int32 scale:Float translation:Float -> resized_images:Float; kernel_type='lanczos3' antialias=true",
     scale_and_translate},
    {"CombinedNonMaxSuppression",
     "boxes:Float scores:Float max_output_size_per_class:Int32 max_total_size:Int32 iou_threshold:Float "
     "score_threshold:Float -> nmsed_boxes:Float nmsed_scores:Float nmsed_classes:Float valid_detections:Int32; "
     "pad_per_class=false clip_boxes=true",
     suppress_in_classes},
    {"FusedPadConv2D", "input:T paddings:Int32 filter:T -> output:T; mode:string strides:list(int) padding:string",
     pad_and_convolve},
    {"FusedResizeAndPadConv2D",
     "input:T size:Int32 paddings:Int32 filter:T -> output:T; resize_align_corners=false mode:string strides:list(int) "
     "padding:string",
     pad_and_convolve},
};
const Registration kRegistration("Images", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
