// TensorFlow describes a quantized tensor by the floats that its extreme integers stand for.
#include <limits>

#include "base/convert.h"
#include "frontend/tensorflow/call.h"
#include "ops/normalization.h"

namespace camshaft::tf {
namespace {

using namespace ops;

enum Mode : uint8_t { kMinCombined, kMinFirst, kScaled };

Mode mode_of(const Call& call) {
  return static_cast<Mode>(call.choice("mode", {"MIN_COMBINED", "MIN_FIRST", "SCALED"}));
}

struct Levels {
  double lowest;
  double highest;

  static Levels of(DType dtype) { return {lowest_finite(dtype), highest_finite(dtype)}; }
  double gaps() const { return highest - lowest; }
};

/// One bound for the whole tensor, or one for each position on the node's axis.
Value bound_of(const Call& call, size_t index) {
  const int64_t axis = call.integer("axis");
  return axis == -1 ? call.scalar(index) : along_axis(call[index], axis, call[0].rank());
}

/// The largest factor that keeps both bounds within the levels.
Value symmetric_scale(Value low, Value high, const Levels& levels) {
  const auto side = [](Value bound, double level) {
    const Value unlimited = scalar_like(bound, std::numeric_limits<float>::max());
    return where(greater(bound * level, scalar_like(bound, 0.0)), level / bound, unlimited);
  };
  return minimum(side(low, levels.lowest), side(high, levels.highest));
}

Values quantize_by_range(const Call& call) {
  const DType target = call.dtype("T");
  Levels levels = Levels::of(target);
  const Value x = call[0], given_low = bound_of(call, 1), given_high = bound_of(call, 2);
  Value low = minimum(given_low, scalar_like(x, 0.0));
  const Value least_range =
      maximum(maximum(abs(given_low), abs(given_high)), scalar_like(x, 1.0)) * call.real("ensure_minimum_range");
  Value high = relu(maximum(given_high, low + least_range));
  const Value scale = levels.gaps() / (high - low);
  Value level;
  if (mode_of(call) == kMinCombined) {
    level = round_half_away((clamp(x, low, high) - low) * scale + levels.lowest);
  } else if (mode_of(call) == kMinFirst) {
    level = round_half_away(x * scale) - (round_half_away(low * scale) - levels.lowest);
  } else {
    levels.lowest += call.flag("narrow_range") ? 1 : 0;
    const Value factor = symmetric_scale(low, high, levels);
    low = levels.lowest / factor;
    high = levels.highest / factor;
    level = clamp(x, low, high) * factor;
    level = call.text("round_mode") == "HALF_TO_EVEN" ? round(level) : round_half_away(level);
  }
  const Shape bounds = call.integer("axis") == -1 ? Shape() : call[1].shape();
  return {cast(clamp(cast(level, DType::kF64), levels.lowest, levels.highest), target), reshape(low, bounds),
          reshape(high, bounds)};
}

Value dequantize_by_range(const Call& call) {
  const Levels levels = Levels::of(call[0].dtype());
  const Value x = cast(call[0], DType::kF32), low = bound_of(call, 1), high = bound_of(call, 2);
  const Value step = (high - low) / levels.gaps();
  Value real = (x - levels.lowest) * step + low;
  if (mode_of(call) == kMinFirst) {
    real = where(equal(low, high), low, x * step + (round_half_away(low / step) * step - levels.lowest * step));
  } else if (mode_of(call) == kScaled) {
    const Value scale = high / levels.highest;
    real =
        x * (levels.lowest == 0 ? scale : maximum(scale, low / (levels.lowest + (call.flag("narrow_range") ? 1 : 0))));
  }
  return cast(real, call.dtype("dtype"));
}

Values quantized_matmul(const Call& call) {
  Value step = ops::scalar(call.module(), DType::kF32, 1);
  const auto centred = [&](size_t index, std::string_view flag) {
    const Levels levels = Levels::of(call[index].dtype());
    const Value low = call.scalar(2 + 2 * index), high = call.scalar(3 + 2 * index);
    step = step * ((high - low) / levels.gaps());
    const Value zero =
        levels.lowest - round_half_away(cast(low, DType::kF64) * levels.gaps() / cast(high - low, DType::kF64));
    const Value x = cast(call.ranked(index, 2), DType::kI32) - cast(zero, DType::kI32);
    return call.flag(flag) ? swap_axes(x, 0, 1) : x;
  };
  const Value a = centred(0, "transpose_a"), b = centred(1, "transpose_b");
  const Levels levels = Levels::of(DType::kI32);
  return {matmul(a, b), step * levels.lowest, step * levels.highest};
}

/// The range is nudged so that zero is one of the levels.
Value fake_quantize(const Call& call) {
  const Value x = call[0];
  const Value low = call.has_input(2) ? call[1] : scalar_like(x, call.real("min"));
  const Value high = call.has_input(2) ? call[2] : scalar_like(x, call.real("max"));
  const Levels levels{call.flag("narrow_range") ? 1.0 : 0.0, std::exp2(call.integer("num_bits")) - 1};
  const Value step = (high - low) / levels.gaps(), scale = levels.gaps() / (high - low);
  const Value zero = round_half_away(clamp(levels.lowest - low / step, levels.lowest, levels.highest));
  const Value first = (levels.lowest - zero) * step, last = (levels.highest - zero) * step;
  const Value snapped = floor((clamp(x, first, last) - first) * scale - floor(-first * scale + 0.5) + 0.5) * step;
  return where(equal(low, high), scalar_like(x, 0.0), snapped);
}

Value quantize_and_dequantize(const Call& call) {
  const Value x = call[0];
  const double count = std::exp2(call.has_input(3) ? call.static_integer(3) : call.integer("num_bits"));
  const Levels levels = call.flag("signed_input")
                            ? Levels{-count / 2 + (call.flag("narrow_range") ? 1 : 0), count / 2 - 1}
                            : Levels{0, count - 1};
  Sizes axes = all_axes(x.rank());
  if (call.integer("axis") != -1) axes.erase(axes.begin() + normalize_axis(call.integer("axis"), x.rank()));
  const bool is_given = call.flag("range_given");
  const Value low = is_given ? bound_of(call, 1) : reduce(Fn::kMin, x, axes, kKeepDims);
  const Value high = is_given ? bound_of(call, 2) : reduce_max(x, axes, kKeepDims);
  const Value scale = symmetric_scale(low, high, levels), level = clamp(x * scale, levels.lowest, levels.highest);
  const bool rounds_up = call.find("round_mode") != nullptr && call.text("round_mode") == "HALF_UP";
  return (rounds_up ? floor(level + 0.5) : round(level)) / scale;
}

constexpr Definition kDefinitions[] = {
    {"QuantizeV2",
     "input:Float min_range:Float max_range:Float -> output:T output_min:Float output_max:Float; mode='MIN_COMBINED' "
     "round_mode='HALF_AWAY_FROM_ZERO' narrow_range=false axis=-1 ensure_minimum_range=0.01",
     quantize_by_range},
    {"Dequantize",
     "input:T min_range:Float max_range:Float -> output:dtype; mode='MIN_COMBINED' narrow_range=false axis=-1 "
     "dtype=Float",
     dequantize_by_range},
    {"QuantizedMatMul",
     "a:T1 b:T2 min_a:Float max_a:Float min_b:Float max_b:Float -> out:Toutput min_out:Float max_out:Float; "
     "Toutput=QInt32 transpose_a=false transpose_b=false Tactivation=QUInt8",
     quantized_matmul},
    {"FakeQuantWithMinMaxArgs", "inputs:Float -> outputs:Float; min=-6.0 max=6.0 num_bits=8 narrow_range=false",
     fake_quantize},
    {"FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
     "inputs:Float min:Float max:Float -> outputs:Float; num_bits=8 narrow_range=false", fake_quantize},
    {"QuantizeAndDequantizeV2 QuantizeAndDequantizeV4",
     "input:T input_min:T input_max:T -> output:T; signed_input=true num_bits=8 range_given=false "
     "round_mode='HALF_TO_EVEN' narrow_range=false axis=-1",
     quantize_and_dequantize},
    {"QuantizeAndDequantizeV3",
     "input:T input_min:T input_max:T num_bits:Int32 -> output:T; signed_input=true range_given=true "
     "narrow_range=false axis=-1",
     quantize_and_dequantize},
};
const Registration kRegistration("Quantization", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
