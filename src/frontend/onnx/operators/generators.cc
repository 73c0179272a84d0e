#include <bit>
#include <cmath>
#include <random>

#include "base/convert.h"
#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "ir/host_operation.h"
#include "ops/random.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

Tensor constant_tensor(const Call& call) {
  if (call.has("value")) return call.tensor("value");
  if (call.has("sparse_value")) return call.tensor("sparse_value");
  if (call.has("value_float")) return Tensor::scalar(static_cast<float>(call.real("value_float")));
  if (call.has("value_floats")) return convert(Tensor::of(call.reals("value_floats")), DType::kF32);
  if (call.has("value_int")) return Tensor::scalar(call.integer("value_int"));
  if (call.has("value_ints")) return Tensor::of(call.integers("value_ints"));
  if (call.has("value_string")) return Tensor::scalar(call.text("value_string"));
  if (call.has("value_strings")) return Tensor::of(call.texts("value_strings"));
  reject("the attribute 'value' is missing");
}

Value fill_shape(const Call& call) {
  const Tensor value = call.has("value") ? call.tensor("value").reshaped({}) : Tensor::scalar(0.0F);
  const std::optional<Shape> shape = call.size_list("shape", 0);
  if (!shape) reject("input 0 is missing");
  return broadcast_to(constant(call.module(), value), *shape);
}

/// A scalar as a size, if it is an integer or a float that is known to hold one.
std::optional<Dim> whole_number(Value x) {
  if (is_integer(x.dtype())) return to_dims(x)[0];
  const std::optional<double> known = known_scalar(x);
  if (known && std::abs(*known) < Module::kMaxSize && *known == std::floor(*known)) return static_cast<int64_t>(*known);
  while (x.is(Op::kReshape)) x = x.input(0);
  const bool is_exact_size = x.is(Op::kCast) && bit_width(x.dtype()) >= 32 && known_dims(x.input(0));
  return is_exact_size ? std::optional(to_dims(x.input(0))[0]) : std::nullopt;
}

Dim range_length(Value start, Value limit, Value delta) {
  if (known_scalar(delta) == 0.0) reject("the step of the range is 0");
  const std::optional<Dim> first = whole_number(start);
  const std::optional<Dim> end = whole_number(limit);
  const std::optional<Dim> step = whole_number(delta);
  if (first && end && step) return max(-floor_div(*first - *end, *step), 0);
  const Value length = ceil(cast(limit - start, DType::kF64) / cast(delta, DType::kF64));
  return max(to_dims(cast(length, DType::kI64))[0], 0);
}

Value range(const Call& call) {
  const Value start = widen(as_scalar(call.input(0)));
  const Value delta = widen(as_scalar(call.input(2)));
  const Dim length = range_length(start, widen(as_scalar(call.input(1))), delta);
  return cast(iota(call.module(), length, start.dtype()) * delta + start, call.input(0).dtype());
}

Value random_key(const Call& call) {
  if (!call.has("seed")) return next_random_key(call.module(), std::nullopt);
  return next_random_key(call.module(), std::bit_cast<int64_t>(call.real("seed")));
}

Value uniform(const Call& call, DType dtype, const Shape& shape) {
  const double low = call.real("low", 0);
  return random_uniform(random_key(call), dtype, shape) * (call.real("high", 1) - low) + low;
}

Value normal(const Call& call, DType dtype, const Shape& shape) {
  return random_normal(random_key(call), dtype, shape) * call.real("scale", 1) + call.real("mean", 0);
}

using Distribution = Value (*)(const Call& call, DType dtype, const Shape& shape);

template <Distribution kDraw>
Value draw(const Call& call) {
  return kDraw(call, call.dtype("dtype", DType::kF32), to_shape(call.integers("shape")));
}

template <Distribution kDraw>
Value draw_like(const Call& call) {
  return kDraw(call, call.dtype("dtype", call.input(0).dtype()), call.input(0).shape());
}

Value bernoulli(const Call& call) {
  const Value chances = widen(call.input(0));
  const Value draws = random_uniform(random_key(call), chances.dtype(), chances.shape());
  return cast(less(draws, chances), call.dtype("dtype", call.input(0).dtype()));
}

Value multinomial(const Call& call) {
  const Value classes = random_classes(random_key(call), call.input_of_rank(0, 2), call.count("sample_size", 1));
  return cast(classes, call.dtype("dtype", DType::kI32));
}

/// The stream of ONNX's reference implementation, which is NumPy's RandomState. It goes on from run to run.
std::vector<Datum> run_twister(const HostCall& call) {
  const Tensor draws = Tensor::uninitialized(DType::kF64, call.tensor(0).shape());
  call.environment.resources().with<std::optional<std::mt19937>>(call.attributes().text("stream"), [&](auto& twister) {
    if (!twister) twister.emplace(static_cast<uint32_t>(call.attributes().integer("seed")));
    for (double& draw : draws.values<double>()) {
      const uint64_t high = (*twister)() >> 5;
      draw = std::ldexp(static_cast<double>(high << 26 | (*twister)() >> 6), -53);
    }
  });
  return {draws};
}

const HostOperationRegistration kTwister("mersenne_twister", {.run = run_twister, .has_effects = true});

Value dropout_draws(const Call& call, Value x) {
  if (!call.has("seed")) return random_uniform(random_key(call), widen(x).dtype(), x.shape());
  const Attributes attributes = {{"seed", call.integer("seed")}, {"stream", std::to_string(x.module().value_count())}};
  return host_call(call.module(), "mersenne_twister", {x}, {{.dtype = DType::kF64, .shape = x.shape()}}, attributes)[0];
}

Values dropout(const Call& call) {
  const Value x = call.input(0);
  const bool is_training = call.has_input(2) && static_scalar(call.input(2), "to know whether it is training") != 0;
  if (!is_training) return {x, full(call.module(), call.opset() < 10 ? x.dtype() : DType::kBool, x.shape(), 1)};
  const Value wide = widen(x);
  const Value ratio = call.has_input(1) ? cast(as_scalar(call.input(1)), wide.dtype()) : scalar_like(wide, 0.5);
  const Value draws = dropout_draws(call, x);
  const Value is_kept = greater_equal(draws, cast(ratio, draws.dtype()));
  return {cast(keep_where(is_kept, wide / (1.0 - ratio)), x.dtype()), is_kept};
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"Bernoulli", "dtype seed", bernoulli},
    {"Constant", "sparse_value value value_float value_floats value_int value_ints value_string value_strings",
     [](const Call& call) { return constant(call.module(), constant_tensor(call)); }},
    {"ConstantOfShape", "value", fill_shape},
    {"Dropout", "is_test ratio seed", dropout},
    {"Multinomial", "dtype sample_size seed", multinomial},
    {"RandomNormal", "dtype mean scale seed shape", draw<normal>},
    {"RandomNormalLike", "dtype mean scale seed", draw_like<normal>},
    {"RandomUniform", "dtype high low seed shape", draw<uniform>},
    {"RandomUniformLike", "dtype high low seed", draw_like<uniform>},
    {"Range", "stash_type", range},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
