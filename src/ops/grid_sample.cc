#include "ops/grid_sample.h"

#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

constexpr double kCubicCoefficient = -0.75;
constexpr size_t kMaxCorners = 4096;

/// One tap on each axis so far. `weight` is absent for the nearest cell, and `is_inside` unless padding is zeros.
struct Corner {
  Value offset;
  Value weight;
  Value is_inside;
};

Value combined(Fn fn, Value earlier, Value next) { return earlier ? elementwise(fn, {earlier, next}) : next; }

std::vector<Tap> axis_taps(Value coordinate, const Dim& size, const GridSample& options) {
  const Value cells = scalar_like(coordinate, size);
  const Value position =
      options.align_corners ? (coordinate + 1.0) / 2.0 * (cells - 1.0) : ((coordinate + 1.0) * cells - 1.0) / 2.0;
  if (options.mode == Interpolation::kNearest) return {{.index = to_index(round(position))}};
  // An infinite position would give weights that are not numbers.
  return filter_taps(options.mode, clamp(position, -Module::kMaxSize, Module::kMaxSize), kCubicCoefficient);
}

PadMode pad_mode(const GridSample& options) {
  if (options.padding != GridSample::Padding::kReflection) return PadMode::kEdge;
  return options.align_corners ? PadMode::kReflect : PadMode::kSymmetric;
}

std::vector<Corner> extend(const std::vector<Corner>& corners, Value coordinate, const Dim& size,
                           const GridSample& options) {
  std::vector<Corner> extended;
  for (const Tap& tap : axis_taps(coordinate, size, options)) {
    const Value index = fold_index(tap.index, size, pad_mode(options));
    for (Corner corner : corners) {
      corner.offset = corner.offset ? corner.offset * scalar_like(index, size) + index : index;
      if (tap.weight) corner.weight = combined(Fn::kMul, corner.weight, tap.weight);
      if (options.padding == GridSample::Padding::kZeros) {
        corner.is_inside = combined(Fn::kAnd, corner.is_inside, equal(index, tap.index));
      }
      extended.push_back(corner);
    }
  }
  if (extended.size() > kMaxCorners) reject("too many spatial axes: each output would read over {} cells", kMaxCorners);
  return extended;
}

}  // namespace

Value grid_sample(Value x, Value grid, const GridSample& options) {
  if (x.rank() < 3) reject("the input needs a batch, a channel and a spatial axis, but has rank {}", x.rank());
  if (grid.rank() != x.rank()) reject("rank of the grid: expected {}, got {}", x.rank(), grid.rank());
  if (!is_float(grid.dtype())) reject("type of the grid: expected a float, got {}", to_string(grid.dtype()));
  const int spatial_rank = x.rank() - 2;
  grid = require_dim(grid, 0, x.dim(0), "batch size of the grid");
  grid = require_dim(grid, grid.rank() - 1, spatial_rank, "last size of the grid");

  Shape output(grid.shape().begin() + 1, grid.shape().end() - 1);
  const Value points = reshape(widen(grid), {x.dim(0), 1, product(output), spatial_rank});
  std::vector<Corner> corners(1);
  for (int axis = 0; axis < spatial_rank; ++axis) {
    const Value coordinate = squeeze(slice(points, 3, spatial_rank - 1 - axis, 1), {3});
    corners = extend(corners, coordinate, x.dim(2 + axis), options);
  }

  const Value cells = reshape(x, {x.dim(0), x.dim(1), product(std::span(x.shape()).subspan(2))});
  Value sum;
  for (const Corner& corner : corners) {
    const Value offset = corner.offset;
    const Value index = corner.is_inside ? where(corner.is_inside, offset, scalar_like(offset, -1.0)) : offset;
    Value term = gather_along(cells, index, 2, {.out_of_range = IndexPolicy::kIgnore, .wraps = false});
    if (corner.weight) {
      term = to_interpolated(term);
      term = term * cast(corner.weight, term.dtype());
    }
    sum = combined(Fn::kAdd, sum, term);
  }
  output.insert(output.begin(), {x.dim(0), x.dim(1)});
  return reshape(options.mode == Interpolation::kNearest ? sum : from_interpolated(sum, x.dtype()), output);
}

}  // namespace camshaft::ops
