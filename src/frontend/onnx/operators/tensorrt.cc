// The operators that exporters write for TensorRT: its NMS plugin, and the quantizers of its narrow float types.
#include <cmath>

#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/tensorrt_names.h"
#include "ops/block_quantization.h"
#include "ops/nms.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

/// So many of an image's best scores take part, as in the plugin.
constexpr int64_t kCandidates = 4096;

/// [B, n, 1 or C, 4], from boxes of either coding and the anchors that they may be relative to.
Value corners_of(const Call& call) {
  const Value given = widen(call.input(0));
  const Value boxes = require_dim(given.rank() == 3 ? unsqueeze(given, {2}) : widen(call.input_of_rank(0, 4)), 3, 4,
                                  "coordinates to a box");
  const Value anchors =
      call.has_input(2) ? unsqueeze(require_dim(widen(call.input_of_rank(2, 3)), 2, 4, "coordinates to an anchor"), {2})
                        : Value();
  if (!call.flag("box_coding")) return anchors ? boxes + anchors : boxes;
  Value center = slice(boxes, 3, 0, 2);
  Value size = slice(boxes, 3, 2, 2);
  if (anchors) {
    center = center * slice(anchors, 3, 2, 2) + slice(anchors, 3, 0, 2);
    size = exp(size) * slice(anchors, 3, 2, 2);
  }
  return concat({center - size * 0.5, center + size * 0.5}, 3);
}

/// int64 [m, 3]: the image, box and class of each detection, by image and then by falling score.
Value detect(const Call& call, Value boxes, Value scores) {
  Module& module = call.module();
  const Dim classes = scores.dim(2);
  const Value background = integer_scalar(module, DType::kI64, call.integer("background_class", -1));
  scores = keep_where(~equal(iota(module, classes), background), scores, -kInfinity);
  const bool is_one_class = call.flag("class_agnostic");
  if (is_one_class) {
    const Dim pairs = scores.dim(1) * classes;
    boxes = reshape(broadcast_to(boxes, {scores.dim(0), scores.dim(1), classes, 4}), {scores.dim(0), pairs, 4});
    scores = reshape(scores, {scores.dim(0), pairs, 1});
  }
  // A score that equals the threshold stays.
  const float too_low = std::nextafter(static_cast<float>(call.real("score_threshold")), -INFINITY);
  const Value kept =
      non_max_suppression({.boxes = boxes,
                           .scores = swap_axes(scores, 1, 2),
                           .max_per_class = integer_scalar(module, DType::kI64, call.count("max_output_boxes")),
                           .iou_threshold = scalar(module, DType::kF32, call.real("iou_threshold")),
                           .score_threshold = scalar(module, DType::kF32, too_low),
                           .candidate_limit = kCandidates,
                           .orders_by_score = true});
  const Value box = take(kept, 1, 2);
  if (!is_one_class) return stack({take(kept, 1, 0), box, take(kept, 1, 1)}, 1);
  const Value divisor = scalar_like(box, max(classes, 1));
  return stack({take(kept, 1, 0), elementwise(Fn::kFloorDiv, {box, divisor}), elementwise(Fn::kMod, {box, divisor})},
               1);
}

Values efficient_nms(const Call& call) {
  Module& module = call.module();
  const Value raw_scores = widen(call.input_of_rank(1, 3));
  const Value scores = call.flag("score_activation") ? sigmoid(raw_scores) : raw_scores;
  const Value boxes = corners_of(call);
  const Value found = detect(call, boxes, scores);

  const int64_t room = call.count("max_output_boxes");
  const Value belongs = equal(iota_along(module, scores.dim(0), 0, 2), take(found, 1, 0));
  const Value counts = reduce_sum(cast(belongs, DType::kI64), {1}, kKeepDims);
  const Value slot = iota(module, room);
  // Slots past an image's count read from nowhere, and so hold zeros.
  const Value row = keep_where(less(slot, counts), cumulative(Fn::kAdd, counts, 0, true) + slot, -1);
  const auto in_slots = [&](Value by_detection, DType dtype) {
    return cast(gather(by_detection, row, 0, {.out_of_range = IndexPolicy::kIgnore, .wraps = false}), dtype);
  };
  const Value box_of_class = found * from_dims(module, {1, 1, min(boxes.dim(2) - 1, 1)});
  const DType dtype = call.input(0).dtype();
  return {cast(minimum(counts, integer_scalar(module, DType::kI64, room)), DType::kI32),
          in_slots(gather_nd(boxes, box_of_class), dtype), in_slots(gather_nd(scores, found), dtype),
          in_slots(take(found, 1, 2), DType::kI32)};
}

Value quantize_to_float8(const Call& call) {
  return quantize(call.input(0), {widen(call.input(1)), {}, call.integer("axis", 1)}, DType::kF8E4M3);
}

Values quantize_in_blocks(const Call& call, int64_t default_size, DType target, DType scale_type) {
  const Value x = call.input(0);
  Sizes block(x.rank(), 1);
  block[call.axis(x.rank(), 1)] = call.count("block_size", default_size);
  const DynamicallyQuantized result = quantize_dynamically(x, block, target, scale_type, call.optional_input(1));
  return {result.values, result.scales};
}

Values quantize_to_nvfp4(const Call& call) {
  return quantize_in_blocks(call, 16, DType::kF4E2M1, call.dtype("scale_type", DType::kF8E4M3));
}

Values quantize_to_mxfp8(const Call& call) {
  return quantize_in_blocks(call, 32, call.dtype("output_dtype", DType::kF8E4M3), DType::kE8M0);
}

Value dequantize_mxfp8(const Call& call) {
  Value scale = call.input(1);
  // Exporters store the scales of weights as their biased exponents.
  if (scale.dtype() == DType::kU8) scale = pow(scalar(call.module(), DType::kF32, 2), cast(scale, DType::kF32) - 127.0);
  return dequantize(call.input(0), {scale, {}, call.integer("axis", 1), call.count("block_size", 32)},
                    call.dtype("output_dtype", DType::kF32));
}

// clang-format off
const OperatorTable kOperators(kTensorRtDomain, {
    {"EfficientNMS_TRT", "background_class box_coding class_agnostic iou_threshold max_output_boxes plugin_namespace "
     "plugin_version score_activation score_threshold", efficient_nms},
    {"TRT_FP4DynamicQuantize", "axis block_size scale_type", quantize_to_nvfp4},
    {"TRT_FP8QuantizeLinear", "axis", quantize_to_float8},
    {"TRT_MXFP8DequantizeLinear", "axis block_size output_dtype", dequantize_mxfp8},
    {"TRT_MXFP8DynamicQuantize", "axis block_size output_dtype", quantize_to_mxfp8},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
