#include "ops/block_quantization.h"

#include "base/convert.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

Sizes derive_block(Value x, Value scale) {
  Sizes block;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim size = exact_div(x.dim(axis), scale.dim(axis)).value_or(ceil_div(x.dim(axis), scale.dim(axis)));
    // Two sizes that only a run can tell are taken to be equal, which is then checked.
    const int64_t fixed = size.is_constant() ? std::max<int64_t>(size.value(), 1) : 1;
    block.push_back(scale.dim(axis) == Dim(1) ? kWholeAxis : fixed);
  }
  return block;
}

void require_block_fits(Value x, const Sizes& block) {
  if (std::ssize(block) != x.rank()) reject("length of the block shape: expected {}, got {}", x.rank(), block.size());
}

Value block_maxima(Value x, const Sizes& block) {
  Shape split;
  Sizes within_blocks;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool is_whole = block[axis] == kWholeAxis;
    const Dim size = is_whole ? x.dim(axis) : Dim(block[axis]);
    if (!is_whole) {
      require(x.module(), mod(x.dim(axis), size), Relation::kEqual, 0, format("remainder of blocks on axis {}", axis));
    }
    split.insert(split.end(), {is_whole ? Dim(1) : floor_div(x.dim(axis), size), size});
    within_blocks.push_back(2 * axis + 1);
  }
  return reduce_max(reshape(abs(x), split), within_blocks, kDropDims);
}

Value store_scales(Value exact, DType scale_type) {
  if (scale_type != DType::kE8M0) return saturating_cast(exact, scale_type);
  const Value nearest = cast(saturating_cast(exact, scale_type), DType::kF32);
  return saturating_cast(where(less(nearest, exact), nearest * 2.0, nearest), scale_type);
}

}  // namespace

Quantization blockwise(Value x, Value scale, Value zero_point, Sizes block) {
  if (scale.rank() != x.rank()) reject("rank of a scale per block: expected {}, got {}", x.rank(), scale.rank());
  if (block.empty()) block = derive_block(x, scale);
  require_block_fits(x, block);
  const auto spread = [&](Value per_block) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      per_block = block[axis] == kWholeAxis ? require_dim(per_block, axis, 1, "number of quantization blocks")
                                            : repeat_blocks(per_block, axis, block[axis], x.dim(axis));
    }
    return broadcast_to(per_block, x.shape());
  };
  if (zero_point) zero_point = spread(broadcast_to(zero_point, scale.shape()));
  return {.scale = spread(scale), .zero_point = zero_point, .block_size = 1};
}

DynamicallyQuantized quantize_dynamically(Value x, const Sizes& block, DType target, DType scale_type,
                                          Value global_scale) {
  require_block_fits(x, block);
  const Value wide = cast(x, DType::kF32);
  const Value global = global_scale ? cast(reshape(global_scale, {}), DType::kF32) : scalar_like(wide, 1.0);
  const Value scales = store_scales(block_maxima(wide, block) / (global * highest_finite(target)), scale_type);
  const Quantization quantization = blockwise(x, cast(scales, DType::kF32) * global, {}, block);
  const Value zero = scalar_like(wide, 0.0);
  const Value steps = where(equal(quantization.scale, zero), zero, wide / quantization.scale);
  return {saturating_cast(is_integer(target) ? round(steps) : steps, target), scales, quantization};
}

}  // namespace camshaft::ops
