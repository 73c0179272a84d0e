#include "ops/random.h"

#include <cmath>
#include <numbers>
#include <random>

#include "ir/host_operation.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

// The constants of the SplitMix64 generator.
constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;
constexpr uint64_t kFirstMultiplier = 0xbf58476d1ce4e5b9;
constexpr uint64_t kSecondMultiplier = 0x94d049bb133111eb;

struct RandomStream {
  std::optional<std::mt19937_64> keys;
};

std::vector<Datum> run_next_key(const HostCall& call) {
  const Attributes& attributes = call.attributes();
  return {call.environment.resources().with<RandomStream>(attributes.text("stream"), [&](RandomStream& stream) {
    if (!stream.keys) stream.keys.emplace(attributes.has("seed") ? attributes.integer("seed") : std::random_device()());
    return Tensor::scalar<uint64_t>((*stream.keys)());
  })};
}

const HostOperationRegistration kNextKey("random_key", {.run = run_next_key, .has_effects = true});

Value word(Module& module, uint64_t value) { return constant(module, Tensor::scalar(value)); }
Value shift_right(Value x, int bits) { return elementwise(Fn::kShiftRight, {x, word(x.module(), bits)}); }

Value mix(Value x) {
  x = (x ^ shift_right(x, 30)) * word(x.module(), kFirstMultiplier);
  x = (x ^ shift_right(x, 27)) * word(x.module(), kSecondMultiplier);
  return x ^ shift_right(x, 31);
}

/// No more random bits than the type holds exactly, or rounding could give 1.
int significant_bits(DType dtype) {
  switch (dtype) {
    case DType::kBF16:
      return 8;
    case DType::kF16:
      return 11;
    case DType::kF32:
      return 24;
    case DType::kF64:
      return 53;
    default:
      reject("type of random numbers: expected a float of 16 bits or more, got {}", to_string(dtype));
  }
}

DType working_type(DType dtype) { return significant_bits(dtype) > 24 ? DType::kF64 : DType::kF32; }

}  // namespace

Value next_random_key(Module& module, std::optional<int64_t> seed) {
  Attributes attributes{{"stream", format("{} #{}", describe(module.current_origin()), module.value_count())}};
  if (seed) attributes.set("seed", *seed);
  return host_call(module, "random_key", {}, {{DType::kU64, {}}}, std::move(attributes))[0];
}

Value random_key_from(Value seed) {
  const Value words = cast(reshape(seed, {product(seed.shape())}), DType::kU64);
  return reduce_sum(mix(words ^ random_bits(word(seed.module(), 0), words.shape())), {0}, kDropDims);
}

Value random_bits(Value key, const Shape& shape) {
  Module& module = key.module();
  const Value step = word(module, kIncrement);
  return mix(reshape(cast(iota(module, product(shape)), DType::kU64), shape) * step + (key + step));
}

Value random_uniform(Value key, DType dtype, const Shape& shape) {
  const int bits = significant_bits(dtype);
  return cast(cast(shift_right(random_bits(key, shape), 64 - bits), working_type(dtype)) * std::ldexp(1.0, -bits),
              dtype);
}

Value random_normal(Value key, DType dtype, const Shape& shape) {
  // The Box-Muller transform.
  const Value radius = sqrt(-2.0 * log(1.0 - random_uniform(key, working_type(dtype), shape)));
  const Value angle = random_uniform(mix(~key), working_type(dtype), shape) * (2 * std::numbers::pi);
  return cast(radius * elementwise(Fn::kCos, {angle}), dtype);
}

Value random_classes(Value key, Value logits, const Dim& count) {
  if (logits.rank() != 2) reject("rank of the logits: expected 2, got {}", logits.rank());
  // The largest logit after adding Gumbel noise is a draw from their softmax.
  const Value scores = unsqueeze(widen(logits), {1});
  const Value uniform = random_uniform(key, scores.dtype(), {logits.dim(0), count, logits.dim(1)});
  const Value positive = maximum(uniform, scalar_like(uniform, std::numeric_limits<float>::min()));
  return arg_reduce(Fn::kMax, scores - log(-log(positive)), 2, kDropDims);
}

}  // namespace camshaft::ops
