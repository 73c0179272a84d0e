#include "ops/random.h"

#include <cmath>
#include <numbers>

#include "frontend/tensorflow/call.h"

namespace camshaft::tf {
namespace {

using namespace ops;

/// The stateless operations take their seed as an input.
Value key_of(const Call& call) {
  for (const std::string_view argument : {"seed", "key"}) {
    const Values seed = call.inputs(argument), counter = call.inputs("counter");
    if (!seed.empty()) return random_key_from(counter.empty() ? seed[0] : concat({seed[0], counter[0]}, 0));
  }
  const int64_t first = call.integer("seed"), second = call.integer("seed2");
  const auto seed = static_cast<int64_t>(hash_combine(hash_combine(1, first), second));
  return next_random_key(call.module(), first == 0 && second == 0 ? std::nullopt : std::optional(seed));
}

Value uniform(const Call& call) { return random_uniform(key_of(call), call.dtype("dtype"), call.dims(0)); }
Value normal(const Call& call) { return random_normal(key_of(call), call.dtype("dtype"), call.dims(0)); }

/// Within two deviations. It solves erf(x / sqrt 2) = u by Newton's method, which needs no redrawing.
Value truncated_normal(const Call& call) {
  constexpr int kSteps = 7;
  const DType dtype = call.dtype("dtype");
  const Value u = (random_uniform(key_of(call), DType::kF32, call.dims(0)) * 2.0 - 1.0) * std::erf(std::numbers::sqrt2);
  Value x = u;
  for (int step = 0; step < kSteps; ++step)
    x = x - (elementwise(Fn::kErf, {x}) - u) * exp(x * x) / (2 * std::numbers::inv_sqrtpi);
  return cast(clamp(x * std::numbers::sqrt2, -2, 2), dtype);
}

Value uniform_integers(const Call& call) {
  const Value low = call.inputs("minval")[0], high = call.inputs("maxval")[0];
  const Value span = cast(high, DType::kU64) - cast(low, DType::kU64);
  return low + cast(elementwise(Fn::kRem, {random_bits(key_of(call), call.dims(0)), span}), low.dtype());
}

Value draw_classes(const Call& call) {
  return cast(random_classes(key_of(call), call[0], call.dim(1)), call.dtype("output_dtype"));
}

Value shuffle(const Call& call) {
  if (call[0].rank() == 0) return call[0];
  const Dim count = call[0].dim(0);
  return gather(call[0], top_k(cast(random_bits(key_of(call), {count}), DType::kI64), count, 0, true).indices, 0);
}

Values key_and_counter(const Call& call) {
  return {reshape(key_of(call), {1}), zeros(call.module(), DType::kU64, {2})};
}

constexpr Definition kDefinitions[] = {
    {"RandomUniform", "shape:T -> output:dtype; seed=0 seed2=0", uniform},
    {"StatelessRandomUniform", "shape:T seed:Tseed -> output:dtype; dtype=Float T=Int32 Tseed=Int64", uniform},
    {"StatelessRandomUniformV2",
     "shape:Tshape key:UInt64 counter:UInt64 alg:Int32 -> output:dtype; dtype=Float Tshape=Int32", uniform},
    {"RandomStandardNormal", "shape:T -> output:dtype; seed=0 seed2=0", normal},
    {"StatelessRandomNormal", "shape:T seed:Tseed -> output:dtype; dtype=Float T=Int32 Tseed=Int64", normal},
    {"StatelessRandomNormalV2",
     "shape:Tshape key:UInt64 counter:UInt64 alg:Int32 -> output:dtype; dtype=Float Tshape=Int32", normal},
    {"TruncatedNormal", "shape:T -> output:dtype; seed=0 seed2=0", truncated_normal},
    {"StatelessTruncatedNormal", "shape:T seed:Tseed -> output:dtype; dtype=Float T=Int32 Tseed=Int64",
     truncated_normal},
    {"StatelessTruncatedNormalV2",
     "shape:Tshape key:UInt64 counter:UInt64 alg:Int32 -> output:dtype; dtype=Float Tshape=Int32", truncated_normal},
    {"RandomUniformInt", "shape:T minval:Tout maxval:Tout -> output:Tout; seed=0 seed2=0", uniform_integers},
    {"StatelessRandomUniformInt", "shape:T seed:Tseed minval:dtype maxval:dtype -> output:dtype; Tseed=Int64",
     uniform_integers},
    {"StatelessRandomUniformIntV2",
     "shape:Tshape key:UInt64 counter:UInt64 alg:Int32 minval:dtype maxval:dtype -> output:dtype; Tshape=Int32",
     uniform_integers},
    {"Multinomial", "logits:T num_samples:Int32 -> output:output_dtype; seed=0 seed2=0 output_dtype=Int64",
     draw_classes},
    {"StatelessMultinomial",
     "logits:T num_samples:Int32 seed:Tseed -> output:output_dtype; Tseed=Int64 output_dtype=Int64", draw_classes},
    {"RandomShuffle", "value:T -> output:T; seed=0 seed2=0", shuffle},
    {"StatelessRandomGetKeyCounter", "seed:Tseed -> key:UInt64 counter:UInt64; Tseed=Int64", key_and_counter},
};
const Registration kRegistration("Random numbers", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
