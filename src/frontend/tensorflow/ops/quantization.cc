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

/// A quantized operand, and the inputs that hold its range.
struct Operand {
  Value values;
  Value low;
  Value high;

  Operand(const Call& call, size_t index, size_t range)
      : values(call[index]), low(call.scalar(range)), high(call.scalar(range + 1)) {}
  Levels levels() const { return Levels::of(values.dtype()); }
  Value step() const { return (high - low) / levels().gaps(); }
  /// The level that stands for a number, in float64. It may lie beyond the type's range.
  Value level_of(double number) const {
    const Value scale = levels().gaps() / cast(high - low, DType::kF64);
    return round_half_away(number * scale) - round_half_away(cast(low, DType::kF64) * scale) + levels().lowest;
  }
  Value nearest_to(double number) const {
    return cast(clamp(level_of(number), levels().lowest, levels().highest), values.dtype());
  }
  Value centred() const { return cast(values, DType::kI32) - cast(level_of(0), DType::kI32); }
  Value real(Value level) const {
    const Value exact_step = cast(high - low, DType::kF64) / levels().gaps();
    return cast(round_half_away(low / step()) * step(), DType::kF64) +
           (cast(level, DType::kF64) - levels().lowest) * exact_step;
  }
};

Values quantized_product(const Call& call) {
  const Operand a(call, 0, 2), b(call, 1, 4);
  const Levels levels = Levels::of(DType::kI32);
  const Value step = a.step() * b.step();
  const auto oriented = [&](const Operand& x, std::string_view flag) {
    return call.flag(flag) ? swap_axes(x.centred(), 0, 1) : x.centred();
  };
  const Values centred{oriented(a, "transpose_a"), oriented(b, "transpose_b")};
  return {call.op() == "QuantizedMatMul" ? matmul(centred[0], centred[1]) : lower_as("Conv2D", call, centred)[0],
          step * levels.lowest, step * levels.highest};
}

Values quantized_bias_add(const Call& call) {
  // TensorFlow leaves this much room above the operands' range.
  constexpr double kHeadroom = 1 << 17;
  const Operand x(call, 0, 2), bias(call, 1, 4);
  const Value high = maximum(maximum(x.high, -x.low), maximum(bias.high, -bias.low)) * kHeadroom;
  const Value scale = Levels::of(DType::kI32).gaps() / 2 / cast(high, DType::kF64);
  return {
      cast(round_half_away(x.real(x.values) * scale) + round_half_away(bias.real(bias.values) * scale), DType::kI32),
      -high, high};
}

Values quantized_relu(const Call& call) {
  const Operand x(call, 0, 1);
  const Value positive = maximum(x.values, x.nearest_to(0));
  return {call.op() == "QuantizedRelu6" ? minimum(positive, x.nearest_to(6)) : positive, x.low, x.high};
}

Values quantized_pool(const Call& call) {
  const Value pooled =
      lower_as(call.op() == "QuantizedMaxPool" ? "MaxPool" : "AvgPool", call, {cast(call[0], DType::kF64)})[0];
  return {cast(pooled, call[0].dtype()), call[1], call[2]};
}

Values used_range(const Call& call) {
  const Operand x(call, 0, 1);
  const auto extreme = [&](Fn fn) {
    return cast(x.real(reduce(fn, x.values, all_axes(x.values.rank()), kDropDims)), DType::kF32);
  };
  return {minimum(extreme(Fn::kMin), scalar_like(x.low, 0.0)), extreme(Fn::kMax)};
}

/// In TensorFlow's fixed point, with 16 bits of fraction, so that levels on an edge round as they do there.
Values requantize(const Call& call) {
  constexpr double kOne = 1 << 16;
  if (call[0].dtype() != DType::kI32 || call.dtype("out_type") != DType::kU8)
    fail(Code::kUnimplemented, "only QInt32 to QUInt8 is supported");
  const Operand x(call, 0, 1);
  const Value low = call.scalar(3), range = cast(call.scalar(4) - low, DType::kF64);
  const auto fixed = [&](Value real) { return cast(cast(real, DType::kF64) * (255 * kOne) / range, DType::kI64); };
  const auto shifted = [](Value value, double bits) {
    return elementwise(Fn::kShiftRight, {value, scalar_like(value, bits)});
  };
  const Value level =
      shifted(cast(x.values, DType::kI64) * fixed(x.high - x.low), 32) + fixed((x.low + x.high) * 0.5) - fixed(low);
  return {cast(clamp(shifted(level + kOne / 2, 16), 0, 255), DType::kU8), call[3], call[4]};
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

Values quantized_reshape(const Call& call) { return {lower_as("Reshape", call, call.inputs())[0], call[2], call[3]}; }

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
     quantized_product},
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
    {"QuantizedConv2D",
     "input:Tinput filter:Tfilter min_input:Float max_input:Float min_filter:Float max_filter:Float -> output:out_type "
     "min_output:Float max_output:Float; out_type=QInt32 strides:list(int) padding:string dilations=[1,1,1,1]",
     quantized_product},
    {"QuantizedBiasAdd",
     "input:T1 bias:T2 min_input:Float max_input:Float min_bias:Float max_bias:Float -> output:out_type min_out:Float "
     "max_out:Float",
     quantized_bias_add},
    {"QuantizedRelu QuantizedRelu6",
     "features:Tinput min_features:Float max_features:Float -> activations:out_type min_activations:Float "
     "max_activations:Float; out_type=QUInt8",
     quantized_relu},
    {"QuantizedMaxPool QuantizedAvgPool",
     "input:T min_input:Float max_input:Float -> output:T min_output:Float max_output:Float; ksize:list(int) "
     "strides:list(int) padding:string",
     quantized_pool},
    {"QuantizedReshape",
     "tensor:T shape:Tshape input_min:Float input_max:Float -> output:T output_min:Float output_max:Float; "
     "Tshape=Int32",
     quantized_reshape},
    {"RequantizationRange", "input:Tinput input_min:Float input_max:Float -> output_min:Float output_max:Float",
     used_range},
    {"Requantize",
     "input:Tinput input_min:Float input_max:Float requested_output_min:Float requested_output_max:Float -> "
     "output:out_type output_min:Float output_max:Float",
     requantize},
};
const Registration kRegistration("Quantization", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
