#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/windows.h"
#include "ops/interpolation.h"
#include "ops/nms.h"
#include "ops/normalization.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

Value suppress(const Call& call) {
  const Value limit = call.has_input(2) ? call.input(2) : integer_scalar(call.module(), DType::kI64, 0);
  return non_max_suppression({.boxes = call.input_of_rank(0, 3),
                              .scores = call.input(1),
                              .max_per_class = limit,
                              .iou_threshold = call.optional_input(3),
                              .score_threshold = call.optional_input(4),
                              .has_centers = call.flag("center_point_box")});
}

/// Where regions are sampled along one axis of the image. Each value is [regions, bins, samples] or broadcasts to it.
struct Samples {
  std::vector<Tap> taps;
  /// Regions differ in their number of samples, and all are given as many as the largest has.
  Value is_used;
  Value count;
};

/// `axis` is 0 for rows and 1 for columns.
Samples place_samples(const Call& call, Value regions, int axis, const Dim& size) {
  const bool is_centered =
      call.has("coordinate_transformation_mode")
          ? call.choice<bool>("coordinate_transformation_mode", {{"half_pixel", true}, {"output_half_pixel", false}})
          : call.opset() >= 16;
  const auto edge = [&](int column) {
    return along_axis(take(regions, 1, column), 0, 3) * call.real("spatial_scale", 1) - (is_centered ? 0.5 : 0.0);
  };
  const int64_t bins = call.count(axis == 0 ? "output_height" : "output_width", 1);
  const int64_t ratio = call.integer("sampling_ratio", 0);
  const Value start = edge(1 - axis);
  const Value extent = edge(3 - axis) - start;
  const Value bin = (is_centered ? extent : maximum(extent, scalar_like(extent, 1.0))) / static_cast<double>(bins);
  const Value count =
      ratio > 0 ? full(call.module(), bin.dtype(), {1, 1, 1}, static_cast<double>(ratio)) : relu(ceil(bin));
  const Dim most = ratio > 0 ? ratio : max(to_dims(cast(relu(reduce_max(count, {0}, kDropDims)), DType::kI64))[0], 1);
  const Value sample = iota_along(call.module(), most, 2, 3, bin.dtype());
  const Value divisor = maximum(count, scalar_like(count, 1.0));
  const Value position =
      start + iota_along(call.module(), bins, 1, 3, bin.dtype()) * bin + (sample + 0.5) * bin / divisor;
  const Value last = scalar_like(position, size - 1);
  Samples samples = {filter_taps(Interpolation::kLinear, minimum(relu(position), last), 0), less(sample, count),
                     divisor};
  const Value counts =
      samples.is_used & greater_equal(position, scalar_like(position, -1.0)) & less_equal(position, last + 1.0);
  for (Tap& tap : samples.taps)
    tap = {minimum(tap.index, from_dim(call.module(), size - 1)), keep_where(counts, tap.weight)};
  return samples;
}

Value align_regions(const Call& call) {
  const Value x = widen(call.input_of_rank(0, 4));
  const Value regions = require_dim(widen(call.input_of_rank(1, 2)), 1, 4, "coordinates to a region");
  const Fn fn = call.choice<Fn>("mode", {{"avg", Fn::kAdd}, {"max", Fn::kMax}});
  const Samples rows = place_samples(call, regions, 0, x.dim(2));
  const Samples columns = place_samples(call, regions, 1, x.dim(3));
  // Both spread to [regions, row bins, column bins, row samples, column samples].
  const auto down = [](Value value) { return unsqueeze(value, {2, 4}); };
  const auto across = [](Value value) { return unsqueeze(value, {1, 3}); };
  const Value pixels = flatten_to_matrix(channels_last(x), 3);
  const Value first_row = along_axis(call.input_of_rank(2, 1), 0, 5) * from_dim(call.module(), x.dim(2));
  Value blend;
  for (const Tap& row : rows.taps) {
    for (const Tap& column : columns.taps) {
      const Value index = (first_row + down(row.index)) * from_dim(call.module(), x.dim(3)) + across(column.index);
      const Value term =
          gather(pixels, index, 0, {.wraps = false}) * unsqueeze(down(row.weight) * across(column.weight), {5});
      blend = blend ? elementwise(fn, {blend, term}) : term;
    }
  }
  Value pooled;
  if (fn == Fn::kAdd) {
    pooled = reduce_sum(blend, {3, 4}, kDropDims) / unsqueeze(rows.count * columns.count, {3});
  } else {
    const Value is_used = unsqueeze(down(rows.is_used) & across(columns.is_used), {5});
    const Value largest = reduce_max(keep_where(is_used, blend, -kInfinity), {3, 4}, kDropDims);
    pooled = keep_where(reduce_max(is_used, {3, 4}, kDropDims), largest);
  }
  return cast(channels_first(pooled), call.input(0).dtype());
}

/// [regions, bins, size]: whether a cell lies in a bin. `axis` is 0 for rows and 1 for columns.
Value bin_members(const Call& call, Value regions, int axis, const Dim& size) {
  const auto edge = [&](int column) {
    return floor(along_axis(take(regions, 1, column), 0, 3) * call.real("spatial_scale", 1) + 0.5);
  };
  const int64_t count = per_axis(call, "pooled_shape", 2, 1)[axis];
  const Value start = edge(2 - axis);
  const Value length = (relu(edge(4 - axis) - start) + 1.0) / static_cast<double>(count);
  const Value bins = iota_along(call.module(), count, 1, 3, regions.dtype());
  const Value cells = iota_along(call.module(), size, 2, 3, regions.dtype()) - start;
  return greater_equal(cells, floor(bins * length)) & less(cells, ceil((bins + 1.0) * length));
}

Value pool_regions(const Call& call) {
  const Value x = call.input_of_rank(0, 4);
  const Value regions = require_dim(widen(call.input_of_rank(1, 2)), 1, 5, "numbers to a region");
  const Value images = gather(x, cast(take(regions, 1, 0), DType::kI64), 0, {.wraps = false});
  const Value in_rows = unsqueeze(bin_members(call, regions, 0, x.dim(2)), {1, 4});
  const Value in_columns = unsqueeze(bin_members(call, regions, 1, x.dim(3)), {1, 2});
  const Value bands = reduce_max(keep_where(in_rows, unsqueeze(images, {2}), -kInfinity), {3}, kKeepDims);
  const Value bins = reduce_max(keep_where(in_columns, bands, -kInfinity), {4}, kDropDims);
  return keep_where(reduce_max(in_rows, {3}, kDropDims) & reduce_max(in_columns, {4}, kDropDims), bins);
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"MaxRoiPool", "pooled_shape spatial_scale", pool_regions},
    {"NonMaxSuppression", "center_point_box", suppress},
    {"RoiAlign", "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
     align_regions},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
