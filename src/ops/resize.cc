#include "ops/resize.h"

#include <algorithm>
#include <cmath>

#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

using Coordinates = Resize::Coordinates;
using Rounding = Resize::Rounding;

Value real_scalar(Value x) { return cast(reshape(x, {}), DType::kF64); }
Value real_size(Module& module, const Dim& size) { return cast(from_dim(module, size), DType::kF64); }

/// Resizes one axis. Positions are float64 vectors, so that ties between cells fall exactly.
class AxisResizer {
 public:
  AxisResizer(Value x, const ResizeAxis& axis, const Resize& options)
      : x_(x),
        target_(axis),
        options_(options),
        axis_(static_cast<int>(axis.axis)),
        cells_(real_size(x.module(), x.dim(axis_))),
        extent_(axis.scale ? real_scalar(axis.scale) * cells_ : real_size(x.module(), axis.size)) {}

  Value resized() const {
    if (const std::optional<int64_t> repeats = plain_repeats()) return repeated(*repeats);
    if (options_.mode == Interpolation::kNearest) return read(nearest_cells());
    return options_.antialias ? filtered_widely() : filtered();
  }

  /// Which outputs lie outside the input, shaped to broadcast against the result.
  Value outside() const {
    const Value at = positions();
    return spread(less(at, scalar_like(at, 0.0)) | greater(at, cells_ - 1.0));
  }

 private:
  Value positions() const {
    Value at = formula(cast(iota(x_.module(), target_.size), DType::kF64));
    if (options_.single_cell_reads_start) at = where(is_single(), scalar_like(at, 0.0), at);
    if (options_.steps_per_cell == 0) return at;
    const double steps = options_.steps_per_cell;
    return round(at * steps) / steps;
  }

  Value formula(Value i) const {
    switch (options_.coordinates) {
      case Coordinates::kAsymmetric:
        return i * cells_ / extent_;
      case Coordinates::kHalfPixel:
        return (i + 0.5) * cells_ / extent_ - 0.5;
      case Coordinates::kHalfPixelSymmetric:
        return (i + 0.5 + (extent_ - real_size(x_.module(), target_.size)) / 2.0) * cells_ / extent_ - 0.5;
      case Coordinates::kHalfPixelUnshifted:
        return (i + 0.5) * cells_ / extent_;
      case Coordinates::kAlignCorners:
        return where(is_single(), scalar_like(i, 0.0), i * (cells_ - 1.0) / real_size(x_.module(), target_.size - 1));
      case Coordinates::kCrop:
        break;
    }
    const Value start = real_scalar(target_.crop_start);
    const Value progress = where(is_single(), scalar_like(i, 0.5), i / (extent_ - 1.0));
    // Crops come as float32, whose rounding must not push the last position past the edge.
    return rounded_to_float((start + progress * (real_scalar(target_.crop_end) - start)) * (cells_ - 1.0));
  }

  Value is_single() const { return equal(real_size(x_.module(), target_.size), scalar_like(cells_, 1.0)); }
  static Value rounded_to_float(Value x) { return cast(cast(x, DType::kF32), DType::kF64); }

  /// The factor, if each cell is only repeated.
  std::optional<int64_t> plain_repeats() const {
    const std::optional<Dim> factor = exact_div(target_.size, x_.dim(axis_));
    if (options_.mode != Interpolation::kNearest || !factor || !factor->is_constant()) return std::nullopt;
    if (target_.scale && known_scalar(target_.scale) != static_cast<double>(factor->value())) return std::nullopt;
    const Coordinates coordinates = options_.coordinates;
    const bool repeats =
        options_.rounding == Rounding::kFloor
            ? coordinates == Coordinates::kAsymmetric || coordinates == Coordinates::kHalfPixelUnshifted
            : options_.rounding != Rounding::kCeil &&
                  (coordinates == Coordinates::kHalfPixel || coordinates == Coordinates::kHalfPixelSymmetric);
    return repeats ? std::optional(factor->value()) : std::nullopt;
  }

  Value repeated(int64_t repeats) const {
    Shape copies = x_.shape();
    copies.insert(copies.begin() + axis_ + 1, repeats);
    Shape merged = x_.shape();
    merged[axis_] = target_.size;
    return reshape(broadcast_to(unsqueeze(x_, {axis_ + 1}), copies), merged);
  }

  Value nearest_cells() const {
    // A float32 scale such as 0.6 stands for a ratio that it misses slightly, which must not move a position's cell.
    const Value at = target_.scale ? rounded_to_float(positions()) : positions();
    switch (options_.rounding) {
      case Rounding::kFloor:
        return to_index(floor(at));
      case Rounding::kCeil:
        return to_index(ceil(at));
      case Rounding::kHalfDown:
        return to_index(ceil(at - 0.5));
      case Rounding::kHalfUp:
        break;
    }
    return to_index(floor(at + 0.5));
  }

  Value filtered() const {
    std::vector<Tap> taps = filter_taps(options_.mode, positions(), options_.cubic_coefficient);
    if (options_.excludes_outside) {
      Value total;
      for (Tap& tap : taps) {
        tap.weight = weight_inside(tap);
        total = total ? total + tap.weight : tap.weight;
      }
      for (Tap& tap : taps) tap.weight = tap.weight / total;
    }
    Value sum;
    for (const Tap& tap : taps) {
      const Value term = read(tap.index) * spread(cast(tap.weight, x_.dtype()));
      sum = sum ? sum + term : term;
    }
    return sum;
  }

  /// The number of taps depends on the sizes, so they get an axis of their own.
  Value filtered_widely() const {
    const double radius = filter_radius(options_.mode);
    const Value stretch = maximum(cells_ / extent_, scalar_like(cells_, 1.0));
    // A given scale may have been rounded up to the size by half a cell.
    const Dim least_double_extent = max(target_.size * 2 - (target_.scale ? 1 : 0), 1);
    const Dim diameter = 2 * filter_radius(options_.mode);
    const Dim count = max(ceil_div(diameter * x_.dim(axis_) * 2, least_double_extent), diameter);

    const Value at = unsqueeze(positions(), {1});
    const Value cell = floor(at - stretch * radius) + 1.0 + cast(iota_along(x_.module(), count, 1, 2), DType::kF64);
    Tap taps{to_index(cell), filter_weight(options_.mode, (cell - at) / stretch, options_.cubic_coefficient)};
    if (options_.excludes_outside) taps.weight = weight_inside(taps);
    const Value weights = cast(taps.weight / reduce_sum(taps.weight, {1}, kKeepDims), x_.dtype());
    return reduce_sum(read(taps.index) * spread(weights), {axis_ + 1}, kDropDims);
  }

  Value clamped(Value index) const { return fold_index(index, x_.dim(axis_), PadMode::kEdge); }
  Value read(Value index) const { return gather(x_, clamped(index), axis_, {.wraps = false}); }

  Value weight_inside(const Tap& tap) const {
    return where(equal(clamped(tap.index), tap.index), tap.weight, scalar_like(tap.weight, 0.0));
  }

  /// Appends axes of size 1, so that the values line up with the resized axis.
  Value spread(Value per_output) const {
    Shape shape = per_output.shape();
    shape.resize(shape.size() + x_.rank() - axis_ - 1, 1);
    return reshape(per_output, shape);
  }

  Value x_;
  const ResizeAxis& target_;
  const Resize& options_;
  int axis_;
  Value cells_;
  /// The size of the result before it was rounded.
  Value extent_;
};

bool leaves_alone(Value x, const ResizeAxis& axis, const Resize& options) {
  if (axis.size != x.dim(axis.axis) || (axis.scale && known_scalar(axis.scale) != 1.0)) return false;
  if (options.coordinates != Coordinates::kCrop) return true;
  return known_scalar(axis.crop_start) == 0.0 && known_scalar(axis.crop_end) == 1.0;
}

/// Shrinking axes come first, and inner axes, which are dearest to gather along, while the tensor is smallest.
void order_by_cost(Value x, std::vector<ResizeAxis>& axes) {
  std::ranges::sort(axes, {}, [&](const ResizeAxis& axis) {
    const bool grows = axis.size.hint() >= x.dim(axis.axis).hint();
    return grows ? 2 * kMaxRank - axis.axis : axis.axis;
  });
}

}  // namespace

Value resize(Value x, std::vector<ResizeAxis> axes, const Resize& options) {
  const bool crops = options.coordinates == Coordinates::kCrop;
  Sizes positions;
  for (ResizeAxis& axis : axes) {
    axis.axis = positions.emplace_back(normalize_axis(axis.axis, x.rank()));
    require(x.module(), axis.size, Relation::kAtLeast, 0, format("resized size of axis {}", axis.axis));
    if (crops && !(axis.crop_start && axis.crop_end)) reject("axis {} has no region to crop", axis.axis);
  }
  normalize_axes(positions, x.rank());
  std::erase_if(axes, [&](const ResizeAxis& axis) { return leaves_alone(x, axis, options); });
  if (axes.empty()) return x;
  order_by_cost(x, axes);

  const bool interpolates = options.mode != Interpolation::kNearest;
  Value result = interpolates ? to_interpolated(x) : x;
  Value outside;
  for (const ResizeAxis& axis : axes) {
    const AxisResizer resizer(result, axis, options);
    if (crops) outside = outside ? outside | resizer.outside() : resizer.outside();
    result = resizer.resized();
  }
  if (outside) result = where(outside, scalar_like(result, options.extrapolation), result);
  return interpolates ? from_interpolated(result, x.dtype()) : result;
}

Dim scaled_size(const Dim& size, Value scale) {
  if (const std::optional<double> known = known_scalar(scale)) {
    if (!(*known > 0 && *known <= Module::kMaxSize)) reject("a scale must be positive and finite, got {}", *known);
    constexpr int64_t kDenominator = 1024;
    const double numerator = *known * kDenominator;
    if (numerator == std::floor(numerator)) return floor_div(size * static_cast<int64_t>(numerator), kDenominator);
  }
  // In the scale's own type, 10 * 0.7f is 7, which is what the model's author meant.
  const Value factor = widen(reshape(scale, {1}));
  return to_dims(to_index(floor(factor * scalar_like(factor, size))))[0];
}

}  // namespace camshaft::ops
