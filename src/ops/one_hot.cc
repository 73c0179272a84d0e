#include "ops/one_hot.h"

#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {

Value one_hot(Value indices, const Dim& depth, int64_t axis, Value on, Value off, bool wraps) {
  Module& module = indices.module();
  require(module, depth, Relation::kAtLeast, 0, "depth");
  const int rank = indices.rank() + 1;
  const int position = normalize_axis(axis, rank);
  Value index = unsqueeze(cast(indices, DType::kI64), {position});
  if (wraps) index = where(less(index, scalar_like(index, 0.0)), index + scalar_like(index, depth), index);
  return where(equal(index, iota_along(module, depth, position, rank)), reshape(on, {}), reshape(off, {}));
}

}  // namespace camshaft::ops
