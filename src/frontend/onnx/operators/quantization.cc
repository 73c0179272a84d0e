#include "ops/quantization.h"
#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/quantized.h"
#include "frontend/onnx/operators/windows.h"
#include "frontend/onnx/tensorrt_names.h"
#include "ops/activation.h"
#include "ops/normalization.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

Quantization read_quantization(const Call& call) {
  return {call.input(1), call.optional_input(2), call.integer("axis", 1), call.integer("block_size", 0)};
}

Value quantize_linear(const Call& call) {
  Quantization quantization = read_quantization(call);
  quantization.scale = cast(quantization.scale, call.dtype("precision", quantization.scale.dtype()));
  const DType target = call.has_input(2) ? call.input(2).dtype() : call.dtype("output_dtype", DType::kU8);
  return quantize(call.input(0), quantization, target, call.flag("saturate", true));
}

Value dequantize_linear(const Call& call) {
  const DType scale_type = call.input(1).dtype();
  const DType target = call.dtype("output_dtype", bit_width(scale_type) < 16 ? DType::kF32 : scale_type);
  return dequantize(call.input(0), read_quantization(call), target);
}

Values dynamic_quantize_linear(const Call& call) {
  const auto [codes, scale, zero_point] = quantize_dynamically(call.input(0));
  return {codes, scale, zero_point};
}

Value matmul_integer(const Call& call) {
  return whole_product({call.input(0), {}, call.optional_input(2)}, {call.input(1), {}, call.optional_input(3)});
}

QuantizedFactor factor_at(const Call& call, size_t position) {
  return {call.input(position), call.input(position + 1), call.optional_input(position + 2)};
}

Value quantized_matmul(const Call& call) {
  return requantize(call, real_product(factor_at(call, 0), factor_at(call, 3)), 6, call.input(0).dtype());
}

Value conv_integer(const Call& call) {
  const Value x = call.input(0);
  const Window window = read_window(call, spatial_rank(x));
  return channels_first(integer_conv(channels_last(x), channels_last(call.input_of_rank(1, x.rank())),
                                     call.optional_input(2), call.optional_input(3), window, call.count("group", 1)));
}

/// Runs `compute` on the real value of input 0 with its channels on axis 1, and quantizes by the scale at `position`.
template <class Compute>
Value on_images(const Call& call, size_t position, Compute compute) {
  const bool is_last = call.flag("channels_last");
  const Value result = compute(is_last ? channels_first(real_input(call, 0)) : real_input(call, 0));
  return requantize(call, is_last ? channels_last(result) : result, position, call.input(0).dtype());
}

/// In float32, whose rounding lies far below that of the 8-bit result.
Value quantized_conv(const Call& call) {
  return on_images(call, 6, [&](Value x) {
    const Value weights = dequantize(call.input(3), {call.input(4), call.optional_input(5)}, DType::kF32);
    const Value bias_scale = as_scalar(call.input(1)) * call.input(4);
    return convolve(call, x, weights, call.has_input(8) ? cast(call.input(8), DType::kF32) * bias_scale : Value());
  });
}

Value quantized_average_pool(const Call& call) {
  return on_images(call, 3, [&](Value x) { return pool_average(call, x); });
}

Value quantized_global_pool(const Call& call) {
  return on_images(call, 3, [](Value x) { return reduce_mean(x, spatial_axes(x), kKeepDims); });
}

template <Fn kFn>
Value quantized_binary(const Call& call) {
  return requantize(call, elementwise(kFn, {real_input(call, 0), real_input(call, 3)}), 6, call.input(0).dtype());
}

Value unary_result(const Call& call, Value real) { return requantize(call, real, 3, call.input(0).dtype()); }

Value quantized_leaky_relu(const Call& call) {
  return unary_result(call, leaky_relu(real_input(call, 0), call.real("alpha", 0.01F)));
}

Value quantized_softmax(const Call& call) {
  const Value x = real_input(call, 0);
  return unary_result(call,
                      call.has("axis") ? normalize_rows(call, x, call.integer("opset"), softmax) : softmax(x, -1));
}

Value quantized_mean(const Call& call) {
  return unary_result(call, reduce_mean(real_input(call, 0), call.integers("axes"), call.flag("keepdims", true)));
}

Value quantized_where(const Call& call) {
  return requantize(call, where(call.input(0), real_input(call, 1), real_input(call, 4)), 7, call.input(1).dtype());
}

Value quantized_concat(const Call& call) {
  Values parts = {real_input(call, 2)};
  for (size_t position = 5; position < call.input_count(); position += 3) parts.push_back(real_input(call, position));
  return requantize(call, concat(parts, call.integer("axis")), 0, call.input(2).dtype());
}

Value quantized_gemm(const Call& call) {
  QuantizedFactor a = factor_at(call, 0);
  QuantizedFactor b = factor_at(call, 3);
  if (call.flag("transA")) a.codes = swap_axes(a.codes, 0, 1);
  if (call.flag("transB")) b.codes = swap_axes(b.codes, 0, 1);
  const Value result = real_product(a, b, call.optional_input(6)) * call.real("alpha", 1);
  return call.has_input(7) ? requantize(call, result, 7, a.codes.dtype()) : result;
}

Value dynamic_matmul(const Call& call) {
  return plus_optional(call, real_product(quantize_dynamically(call.input(0)), factor_at(call, 1)), 4);
}

Value matmul_to_float(const Call& call) {
  const Value result = real_product({call.input(0), call.input(2), call.optional_input(4)},
                                    {call.input(1), call.input(3), call.optional_input(5)});
  return plus_optional(call, cast(result, call.input(2).dtype()), 6);
}

Value packed_matmul(const Call& call) {
  if (call.has_input(4)) fail(Code::kUnimplemented, "weights reordered by 'g_idx' are not supported");
  if (call.flag("weight_prepacked")) fail(Code::kUnimplemented, "weights packed for another runtime are not supported");
  const int64_t bits = call.count("bits", 4);
  const Dim block_size = call.count("block_size");
  const Dim columns = call.count("N");
  const Dim blocks = ceil_div(call.count("K"), block_size);
  Value zero_points = call.optional_input(3);
  if (zero_points) {
    zero_points = reshape_inferring(zero_points, {columns, -1}, false);
    if (zero_points.dtype() == DType::kU8) zero_points = slice(unpack_bytes(zero_points, bits), 1, 0, blocks);
  }
  const Value x = call.input(0);
  const Value result =
      block_matmul({.x = require_dim(x, x.rank() - 1, call.count("K"), "size of the summed axis"),
                    .weights = reshape(call.input(1), {columns, blocks, floor_div(block_size * bits, 8)}),
                    .scales = reshape(call.input(2), {columns, blocks}),
                    .zero_points = zero_points,
                    .bits = bits,
                    .block_size = block_size.value()});
  return plus_optional(call, result, 5);
}

/// Rows are picked first and widened after, so that the table stays packed.
Value gather_quantized(const Call& call) {
  const Value data = call.input(0);
  const Value indices = call.input(1);
  const int gathered = normalize_axis(call.integer("gather_axis", 0), data.rank());
  const int blocked = normalize_axis(call.integer("quantize_axis", 1), data.rank());
  const bool is_packed = data.dtype() == DType::kU8;
  const int64_t bits = call.count("bits", 4);
  const auto pick = [&](Value table) {
    return gather(table, indices, gathered, {.out_of_range = IndexPolicy::kIgnore});
  };
  const auto early = [&](Value table) {
    Shape rows = table.shape();
    rows[gathered] = data.dim(gathered);
    return gathered == blocked ? table : pick(broadcast_to(table, rows));
  };
  const int axis = blocked > gathered ? blocked + indices.rank() - 1 : blocked;
  const auto unpacked = [&](Value x) { return is_packed ? unpack_bytes(x, bits) : x; };
  const Value codes = unpacked(early(data));
  Quantization quantization = {early(call.input_of_rank(2, data.rank())), {}, axis, call.integer("block_size", 128)};
  if (quantization.block_size == 0) quantization.block_size = Module::kMaxSize;
  if (call.has_input(3)) {
    quantization.zero_point =
        slice(unpacked(early(call.input_of_rank(3, data.rank()))), -1, 0, quantization.scale.dim(-1));
  } else if (is_packed) {
    quantization.zero_point = scalar_like(codes, static_cast<double>(1 << (bits - 1)));
  }
  const Value real = dequantize(codes, quantization, call.input(2).dtype());
  return gathered == blocked ? pick(real) : real;
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"ConvInteger", "auto_pad dilations group kernel_shape pads strides", conv_integer},
    {"DequantizeLinear", "axis block_size output_dtype", dequantize_linear},
    {"DynamicQuantizeLinear", "", dynamic_quantize_linear},
    {"MatMulInteger", "", matmul_integer},
    {"QLinearConv", "auto_pad dilations group kernel_shape pads strides", quantized_conv},
    {"QLinearMatMul", "", quantized_matmul},
    {"QuantizeLinear", "axis block_size output_dtype precision saturate", quantize_linear},
});
const OperatorTable kTensorRtOperators(kTensorRtDomain, {
    {"DequantizeLinear", "axis block_size output_dtype", dequantize_linear},
    {"QuantizeLinear", "axis block_size output_dtype", quantize_linear},
    {"TRT_FP8DequantizeLinear", "axis", dequantize_linear},
});
const OperatorTable kMicrosoftOperators(kMicrosoftDomain, {
    {"DequantizeLinear", "axis", dequantize_linear},
    {"DynamicQuantizeMatMul", "", dynamic_matmul},
    {"GatherBlockQuantized", "bits block_size gather_axis quantize_axis", gather_quantized},
    {"MatMulIntegerToFloat", "", matmul_to_float},
    {"MatMulNBits", "K N accuracy_level bits block_size weight_prepacked", packed_matmul},
    {"QGemm", "alpha transA transB", quantized_gemm},
    {"QLinearAdd", "", quantized_binary<Fn::kAdd>},
    {"QLinearAveragePool", "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
     quantized_average_pool},
    {"QLinearConcat", "axis", quantized_concat},
    {"QLinearConv", "auto_pad channels_last dilations group kernel_shape pads strides", quantized_conv},
    {"QLinearGlobalAveragePool", "channels_last", quantized_global_pool},
    {"QLinearLeakyRelu", "alpha", quantized_leaky_relu},
    {"QLinearMul", "", quantized_binary<Fn::kMul>},
    {"QLinearReduceMean", "axes keepdims", quantized_mean},
    {"QLinearSigmoid", "", [](const Call& call) { return unary_result(call, sigmoid(real_input(call, 0))); }},
    {"QLinearSoftmax", "axis opset", quantized_softmax},
    {"QLinearWhere", "", quantized_where},
    {"QuantizeLinear", "axis", quantize_linear},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
