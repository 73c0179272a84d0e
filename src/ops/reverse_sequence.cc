#include "ops/reverse_sequence.h"

#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/normalization.h"

namespace camshaft::ops {

Value reverse_sequence(Value x, Value lengths, int64_t batch_axis, int64_t sequence_axis) {
  const int batch = normalize_axis(batch_axis, x.rank());
  const int sequence = normalize_axis(sequence_axis, x.rank());
  if (batch == sequence) reject("the batch axis and the sequence axis are both {}", batch);
  lengths = require_shape(cast(lengths, DType::kI64), {x.dim(batch)}, "sequence lengths");
  const Value length = along_axis(lengths, batch, x.rank());
  const Value step = iota_along(x.module(), x.dim(sequence), sequence, x.rank());
  return gather_along(x, where(less(step, length), length - 1.0 - step, step), sequence, {.wraps = false});
}

}  // namespace camshaft::ops
