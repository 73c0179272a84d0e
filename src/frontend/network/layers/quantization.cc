#include "frontend/network/layers/quantization.h"

#include "frontend/network/layer_call.h"
#include "ops/block_quantization.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::network {
namespace {

using namespace layers;

void require_quantized(DType dtype, std::string_view subject) {
  require_type_among(dtype, {DType::kI8, DType::kF8E4M3, DType::kI4, DType::kF4E2M1, DType::kU8}, subject);
}

/// `real_type` is that of the tensor on the side that is not quantized.
template <class Options>
ops::Quantization quantization_of(const Options& options, const LayerCall& call, DType real_type) {
  const Value x = call.input(0);
  const Value scale = call.input(1);
  const Value zero_point = call.optional_input(2);
  require_type_among(scale.dtype(), {DType::kF32, real_type, DType::kE8M0, DType::kF8E4M3}, "type of the scale");
  const bool is_single = product(scale.shape()) == Dim(1);
  const bool is_per_index = scale.rank() == 1 && options.axis != -1;
  if (options.block_shape.empty() && (is_single || is_per_index)) return {scale, zero_point, options.axis};
  if (scale.rank() == 1 && x.rank() != 1) reject("a scale of rank 1 needs the layer's axis to be set");
  return ops::blockwise(x, scale, zero_point, options.block_shape);
}

template <class Options>
std::vector<Field> quantization_fields() {
  return {field<&Options::to_type>("to_type"), field<&Options::axis>("axis"),
          field<&Options::block_shape>("block_shape")};
}

void check_quantize(const Quantize& options) {
  require_quantized(options.to_type, "to_type");
  require_block_shape(options.block_shape, "block_shape");
}

Values lower_quantize(const Quantize& options, const LayerCall& call) {
  const Value x = call.float_input(0);
  ops::Quantization quantization = quantization_of(options, call, x.dtype());
  quantization.scale = ops::widen(quantization.scale);
  return {ops::quantize(x, quantization, options.to_type)};
}

const Registration<Quantize> kQuantize({
    .name = "Quantize",
    .required_inputs = 2,
    .inputs = 3,
    .fields = quantization_fields<Quantize>(),
    .check = check_quantize,
    .lower = lower_quantize,
});

void check_dequantize(const Dequantize& options) {
  require_type_among(options.to_type, {DType::kF32, DType::kF16, DType::kBF16}, "to_type");
  require_block_shape(options.block_shape, "block_shape");
}

Values lower_dequantize(const Dequantize& options, const LayerCall& call) {
  // Stored scales are dequantized too, whatever their type.
  const DType dtype = call.input(0).dtype();
  if (dtype != DType::kE8M0 && dtype != DType::kF32) require_quantized(dtype, "type of input 0");
  return {ops::dequantize(call.input(0), quantization_of(options, call, options.to_type), options.to_type)};
}

const Registration<Dequantize> kDequantize({
    .name = "Dequantize",
    .required_inputs = 2,
    .inputs = 3,
    .fields = quantization_fields<Dequantize>(),
    .check = check_dequantize,
    .lower = lower_dequantize,
});

void check_dynamic_quantize(const DynamicQuantize& options) {
  require_type_among(options.to_type, {DType::kF4E2M1, DType::kF8E4M3, DType::kI8}, "to_type");
  require_scale_type(options.scale_type, "scale_type");
  require_block_shape(options.block_shape, "block_shape");
  require_within(options.block_size, 1, Module::kMaxSize, "block_size");
}

Values lower_dynamic_quantize(const DynamicQuantize& options, const LayerCall& call) {
  const Value x = call.float_input(0);
  Sizes block = options.block_shape;
  if (block.empty()) {
    block.assign(x.rank(), 1);
    block[ops::normalize_axis(options.axis, x.rank())] = options.block_size;
  }
  const ops::DynamicallyQuantized result =
      ops::quantize_dynamically(x, block, options.to_type, options.scale_type, call.optional_input(1));
  return {result.values, result.scales};
}

const Registration<DynamicQuantize> kDynamicQuantize({
    .name = "DynamicQuantize",
    .inputs = 2,
    .outputs = 2,
    .fields = {field<&DynamicQuantize::block_shape>("block_shape"), field<&DynamicQuantize::axis>("axis"),
               field<&DynamicQuantize::block_size>("block_size"), field<&DynamicQuantize::to_type>("to_type"),
               field<&DynamicQuantize::scale_type>("scale_type")},
    .check = check_dynamic_quantize,
    .lower = lower_dynamic_quantize,
});

}  // namespace

void require_block_shape(const Sizes& block, std::string_view subject) {
  for (const int64_t size : block) {
    if (size <= 0 && size != ops::kWholeAxis)
      reject("{}: expected positive sizes or -1, got {}", subject, to_string(block));
  }
}

void require_scale_type(DType dtype, std::string_view subject) {
  require_type_among(dtype, {DType::kF8E4M3, DType::kE8M0, DType::kF32}, subject);
}

}  // namespace camshaft::network
