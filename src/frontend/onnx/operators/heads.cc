#include "frontend/onnx/operators/heads.h"

#include <cmath>

#include "frontend/onnx/operators/formulas.h"
#include "ops/normalization.h"

namespace camshaft::onnx {

using namespace ops;

Value split_heads(Value x, const Dim& heads) {
  if (x.rank() != 3) reject("rank of packed heads: expected 3, got {}", x.rank());
  return swap_axes(unflatten(x, 2, {heads, floor_div(x.dim(2), heads)}), 1, 2);
}

Value merge_heads(Value x) { return reshape(swap_axes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)}); }

double attention_scale(const Call& call, Value query) {
  if (call.real("scale", 0) != 0) return call.real("scale");
  return 1 / std::sqrt(static_cast<double>(static_size(call.module(), query.dim(-1), "its head size")));
}

Value append_to_cache(Value past, Value fresh) { return past ? concat({past, fresh}, 2) : fresh; }

Value both(Value mask, Value other) { return mask ? mask & other : other; }

void restrict_to_window(Attention& operands, Value offset, int64_t left, int64_t right) {
  Module& module = offset.module();
  const Value position = iota_along(module, operands.query.dim(2), 2, 4) + along_axis(flatten(offset), 0, 4);
  const Value lead = iota_along(module, operands.key.dim(2), 3, 4) - position;
  if (left >= 0) operands.mask = both(operands.mask, greater_equal(lead, from_dim(module, -left)));
  if (right >= 0) operands.mask = both(operands.mask, less_equal(lead, from_dim(module, right)));
}

AttentionStages attend_in_stages(const Attention& operands, double softcap, Value sinks) {
  AttentionStages stages;
  stages.products = attention_products(operands);
  stages.capped = softcap > 0 ? tanh(stages.products / softcap) * softcap : stages.products;
  stages.scores = mask_scores(stages.capped, operands);
  if (sinks) {
    Shape column = stages.scores.shape();
    column[3] = 1;
    const Value extra = broadcast_to(along_axis(cast(sinks, stages.scores.dtype()), 1, 4), column);
    stages.weights = slice(softmax(concat({stages.scores, extra}, 3), 3), 3, 0, stages.scores.dim(3));
  } else {
    stages.weights = attention_weights(stages.scores, operands);
  }
  stages.result = softcap > 0 || sinks ? attend(stages.weights, operands) : attention(operands);
  return stages;
}

Value rotate_heads(Value x, Value cos, Value sin, bool interleaved) {
  return rotary(x, cast(unsqueeze(cos, {1}), x.dtype()), cast(unsqueeze(sin, {1}), x.dtype()), interleaved);
}

}  // namespace camshaft::onnx
