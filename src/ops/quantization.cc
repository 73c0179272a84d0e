#include "ops/quantization.h"

#include <algorithm>

#include "base/convert.h"
#include "ops/composite.h"
#include "ops/emit.h"
#include "ops/inputs.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/normalization.h"

namespace camshaft::ops {
namespace {

bool has_one_element(Value x) { return product(x.shape()) == Dim(1); }

/// A scale or zero point in a shape that broadcasts to x.
Value spread_over(Value x, Value parameter, const Quantization& quantization) {
  if (has_one_element(parameter)) return reshape(parameter, {});
  const int axis = normalize_axis(quantization.axis, x.rank());
  const int rank = quantization.block_size > 0 ? x.rank() : 1;
  if (parameter.rank() != rank) reject("rank of the scale and zero point: expected {}, got {}", rank, parameter.rank());
  if (quantization.block_size > 0) return repeat_blocks(parameter, axis, quantization.block_size, x.dim(axis));
  return along_axis(require_dim(parameter, 0, x.dim(axis), "number of scales or zero points"), axis, x.rank());
}

bool is_zero(Value zero_point) {
  if (!zero_point || known_scalar(zero_point) == 0.0) return true;
  const std::optional<Tensor> values = zero_point.rank() == 1 ? known_value(zero_point) : std::nullopt;
  return values && std::ranges::all_of(to_doubles(*values), [](double value) { return value == 0; });
}

void require_bytes(Value x, std::string_view subject) {
  if (x.dtype() != DType::kI8 && x.dtype() != DType::kU8) {
    reject("type of {}: expected int8 or uint8, got {}", subject, to_string(x.dtype()));
  }
}

Value centered(Value x, Value zero_point, DType dtype) {
  return is_zero(zero_point) ? cast(x, dtype) : cast(x, dtype) - cast(zero_point, dtype);
}

Type product_type(Value x, const Dim& columns, DType dtype) {
  Type type = {.dtype = dtype, .shape = x.shape()};
  type.shape.back() = columns;
  return type;
}

Values decompose_widening_matmul(const Node& node) {
  const DType sums = node.types[0].dtype;
  return {matmul(cast(node.inputs[0], sums), cast(node.inputs[1], sums))};
}

/// [N, output..., taps * C].
Value patch_rows(Value x, const Sizes& kernel, const Window& window, Value fill) {
  const Value patches = window_patches(x, kernel, window, fill);
  Shape rows(patches.shape().begin(), patches.shape().end() - 1);
  rows.back() = rows.back() * x.dim(-1);
  return reshape(patches, rows);
}

/// [taps * C, M].
Value filter_matrix(Value weights) { return swap_axes(flatten_to_matrix(weights, 1), 0, 1); }

Value filter_sums(Value weights) { return reduce_sum(cast(weights, DType::kI32), {1, 2, 3}, kDropDims); }

Value grouped_in_floats(Value x, Value weights, Value x_zero, Value weights_zero, const Window& window,
                        int64_t groups) {
  // Whole numbers are exact in float32 up to 2^24.
  const int64_t terms = product(std::span(weights.shape()).subspan(1)).value();
  const DType exact = terms * 255 * 255 <= int64_t{1} << 24 ? DType::kF32 : DType::kF64;
  if (weights_zero) weights_zero = along_axis(weights_zero, 0, weights.rank());
  const Value sums = conv(centered(x, x_zero, exact), centered(weights, weights_zero, exact), {}, window, groups);
  return cast(round(sums), DType::kI32);
}

Window window_of(const Attributes& attributes) {
  return {attributes.integers("strides"), attributes.integers("dilations"), attributes.dims("padding"),
          attributes.dims("after")};
}

Values decompose_integer_conv(const Node& node) {
  const Value rows =
      patch_rows(node.inputs[0], node.attributes.integers("kernel"), window_of(node.attributes), node.inputs[2]);
  return {reshape(integer_matmul(rows, filter_matrix(integer_conv_filters(node)), {}, {}), node.types[0].shape)};
}

Values decompose_integer_grouped_conv(const Node& node) {
  const Value weights = node.inputs[1];
  const Value fill = node.inputs.at(2);
  const Value sums = grouped_in_floats(node.inputs[0], weights, fill, {}, window_of(node.attributes),
                                       node.attributes.integer("groups"));
  return {reshape(sums + cast(fill, DType::kI32) * filter_sums(weights), node.types[0].shape)};
}

/// The weights have no zero point.
Value integer_conv_2d(Value x, Value weights, Value x_zero, const Window& given, int64_t groups) {
  const ResolvedWindow window = resolve_window(x, {weights.dim(1).value(), weights.dim(2).value()}, given);
  const Value fill = x_zero ? x_zero : scalar_like(x, 0.0);
  Attributes attributes = {{"kernel", window.kernel},
                           {"strides", window.strides},
                           {"dilations", window.dilations},
                           {"padding", window.before},
                           {"after", window.after}};
  if (groups > 1) attributes.set("groups", groups);
  const Type type{DType::kI32, {x.dim(0), window.output[0], window.output[1], weights.dim(0)}};
  const Value sums = composite(groups > 1 ? "integer_grouped_conv" : "integer_conv", {x, weights, fill}, {type},
                               std::move(attributes))[0];
  return is_zero(x_zero) ? sums : sums - cast(fill, DType::kI32) * filter_sums(weights);
}

Values decompose_block_matmul(const Node& node) {
  const BlockMatMul operands = BlockMatMul::of(node);
  const Value codes = cast(unpack_bytes(operands.weights, operands.bits), DType::kF32);
  const Value zero = operands.zero_points ? unsqueeze(operands.zero_points, {2})
                                          : scalar_like(codes, static_cast<double>(1 << (operands.bits - 1)));
  const Value padded = flatten_to_matrix((codes - zero) * unsqueeze(operands.scales, {2}), 1);
  const Value matrix = cast(slice(padded, 1, 0, operands.x.dim(-1)), operands.x.dtype());
  return {matmul(operands.x, swap_axes(matrix, 0, 1))};
}

Values decompose_minifloat_block_matmul(const Node& node) {
  const Quantization blocks = {node.inputs[2], {}, 1, node.attributes.integer("block_size")};
  return {matmul(node.inputs[0], swap_axes(dequantize(node.inputs[1], blocks, node.inputs[0].dtype()), 0, 1))};
}

const CompositeRegistration kMinifloatBlockMatMul("minifloat_block_matmul", decompose_minifloat_block_matmul);
const CompositeRegistration kFloat8MatMul("float8_matmul", decompose_widening_matmul);
const CompositeRegistration kIntegerMatMul("integer_matmul", decompose_widening_matmul);
const CompositeRegistration kIntegerConv("integer_conv", decompose_integer_conv);
const CompositeRegistration kIntegerGroupedConv("integer_grouped_conv", decompose_integer_grouped_conv);
const CompositeRegistration kBlockMatMul("block_matmul", decompose_block_matmul);

}  // namespace

Value repeat_blocks(Value blocks, int axis, int64_t block_size, const Dim& size) {
  blocks = require_dim(blocks, axis, ceil_div(size, block_size), "number of quantization blocks");
  Shape spread = blocks.shape();
  spread.insert(spread.begin() + axis + 1, block_size);
  Shape merged = blocks.shape();
  merged[axis] = merged[axis] * block_size;
  return slice(reshape(broadcast_to(unsqueeze(blocks, {axis + 1}), spread), merged), axis, 0, size);
}

Value saturating_cast(Value x, DType target) {
  const Value wide = is_float(x.dtype()) ? widen(x) : cast(x, DType::kF32);
  return cast(clamp(wide, lowest_finite(target), highest_finite(target)), target);
}

Value quantize(Value x, const Quantization& quantization, DType target, bool saturates_floats) {
  const Value scale = spread_over(x, quantization.scale, quantization);
  const DType precision = is_float(scale.dtype()) && bit_width(scale.dtype()) >= 16 ? scale.dtype() : DType::kF32;
  Value steps = widen(cast(x, precision) / cast(scale, precision));
  if (is_integer(target)) steps = round(steps);
  // float32 cannot hold the largest int32.
  if (is_integer(target) && bit_width(target) > 16) steps = cast(steps, DType::kF64);
  if (!is_zero(quantization.zero_point)) {
    steps = steps + cast(spread_over(x, quantization.zero_point, quantization), steps.dtype());
  }
  return is_integer(target) || saturates_floats ? saturating_cast(steps, target) : cast(steps, target);
}

Value dequantize(Value x, const Quantization& quantization, DType target) {
  const DType precision = target == DType::kF64 ? target : DType::kF32;
  const Value zero = is_zero(quantization.zero_point) ? Value() : spread_over(x, quantization.zero_point, quantization);
  return cast(centered(x, zero, precision) * cast(spread_over(x, quantization.scale, quantization), precision), target);
}

Quantization fit_uint8(Value x) {
  constexpr double kSteps = 255;
  const Sizes axes = all_axes(x.rank());
  const Value low = minimum(reduce(Fn::kMin, x, axes, kDropDims), scalar_like(x, 0.0));
  const Value high = relu(reduce_max(x, axes, kDropDims));
  const Value scale = where(equal(low, high), scalar_like(x, 1.0), (high - low) / kSteps);
  return {.scale = scale, .zero_point = saturating_cast(round(-low / scale), DType::kU8)};
}

Value unpack_bytes(Value packed, int64_t bits) {
  if (bits != 2 && bits != 4 && bits != 8) reject("bits to an element: expected 2, 4 or 8, got {}", bits);
  if (packed.dtype() != DType::kU8) reject("type of packed data: expected uint8, got {}", to_string(packed.dtype()));
  if (bits == 8) return packed;
  const int64_t per_byte = 8 / bits;
  const Value shifts = iota(packed.module(), per_byte, DType::kU8) * static_cast<double>(bits);
  const Value fields = elementwise(Fn::kShiftRight, {unsqueeze(packed, {-1}), shifts});
  return reshape(fields & scalar_like(fields, static_cast<double>((1 << bits) - 1)),
                 product_type(packed, packed.dim(-1) * per_byte, DType::kU8).shape);
}

Value integer_matmul(Value a, Value b, Value a_zero, Value b_zero) {
  require_bytes(a, "the first operand");
  require_bytes(b, "the second operand");
  if (b.rank() != 2 || a.rank() < 2) return matmul(centered(a, a_zero, DType::kI32), centered(b, b_zero, DType::kI32));
  a = require_dim(a, a.rank() - 1, b.dim(0), "size of the summed axis");
  Value sums = composite("integer_matmul", {a, b}, {product_type(a, b.dim(1), DType::kI32)})[0];
  // (a - x)(b - y) = ab - x (b - y) - a y, and the middle term is constant for weights.
  if (!is_zero(a_zero)) {
    sums = sums - cast(a_zero, DType::kI32) * reduce_sum(centered(b, b_zero, DType::kI32), {0}, kDropDims);
  }
  if (!is_zero(b_zero)) sums = sums - reduce_sum(cast(a, DType::kI32), {-1}, kKeepDims) * cast(b_zero, DType::kI32);
  return sums;
}

Value integer_conv(Value x, Value weights, Value x_zero, Value weights_zero, const Window& window, int64_t groups) {
  require_bytes(x, "the input");
  require_bytes(weights, "the weights");
  if (x_zero) x_zero = reshape(x_zero, {});
  if (weights_zero) weights_zero = reshape(weights_zero, {product(weights_zero.shape())});
  const Sizes filter = static_shape(weights, "the shape of its weights");
  if (filter.size() < 3) reject("rank of the weights: expected at least 3, got {}", filter.size());
  if (groups != 1) return grouped_in_floats(x, weights, x_zero, weights_zero, window, groups);
  const Sizes kernel(filter.begin() + 1, filter.end() - 1);
  x = require_dim(x, -1, filter.back(), "input channels");
  if (kernel.size() != 2) {
    const Value rows = patch_rows(x, kernel, window, x_zero ? x_zero : scalar_like(x, 0.0));
    return integer_matmul(rows, filter_matrix(weights), x_zero, weights_zero);
  }
  const Value sums = integer_conv_2d(x, weights, x_zero, window, 1);
  if (is_zero(weights_zero)) return sums;
  const Value ones = full(x.module(), DType::kI8, {1, kernel[0], kernel[1], filter.back()}, 1);
  return sums - integer_conv_2d(x, ones, x_zero, window, 1) * cast(weights_zero, DType::kI32);
}

Value integer_conv_filters(const Node& node) {
  const Value weights = node.inputs.at(1);
  if (weights.rank() != 2) return weights;
  const Sizes& kernel = node.attributes.integers("kernel");
  return reshape(swap_axes(weights, 0, 1), {weights.dim(1), kernel.at(0), kernel.at(1), node.inputs[0].dim(-1)});
}

Value integer_grouped_conv(Value x, Value weights, Value x_zero, Value weights_zero, const Window& window,
                           int64_t groups) {
  if (weights.dtype() != DType::kI8 || !is_zero(weights_zero))
    weights = centered(weights, weights_zero ? along_axis(weights_zero, 0, 4) : Value(), DType::kI16);
  return integer_conv_2d(x, weights, x_zero, window, groups);
}

BlockMatMul BlockMatMul::of(const Node& node) {
  return {.x = node.inputs.at(0),
          .weights = node.inputs.at(1),
          .scales = node.inputs.at(2),
          .zero_points = node.inputs.size() > 3 ? node.inputs[3] : Value(),
          .bits = node.attributes.integer("bits"),
          .block_size = node.attributes.integer("block_size")};
}

Value block_matmul(const BlockMatMul& operands) {
  const auto& [x, weights, scales, zero_points, bits, block_size] = operands;
  if (bits != 2 && bits != 4 && bits != 8) reject("bits to a weight: expected 2, 4 or 8, got {}", bits);
  if (block_size < 1 || block_size * bits % 8 != 0)
    reject("a block of {} weights does not fill whole bytes", block_size);
  if (!is_float(x.dtype())) reject("type of the input: expected a float type, got {}", to_string(x.dtype()));
  if (weights.dtype() != DType::kU8) reject("type of the weights: expected uint8, got {}", to_string(weights.dtype()));
  const Shape blocks = {weights.dim(0), ceil_div(x.dim(-1), block_size)};
  Values inputs = {x, require_shape(weights, {blocks[0], blocks[1], block_size * bits / 8}, "the packed weights"),
                   require_shape(cast(scales, DType::kF32), blocks, "the scales")};
  if (zero_points) inputs.push_back(require_shape(cast(zero_points, DType::kF32), blocks, "the zero points"));
  return composite("block_matmul", inputs, {product_type(x, blocks[0], x.dtype())},
                   {{"bits", bits}, {"block_size", block_size}})[0];
}

Value minifloat_block_matmul(Value x, Value codes, Value scales, int64_t block_size) {
  return composite("minifloat_block_matmul", {x, codes, scales}, {product_type(x, codes.dim(0), x.dtype())},
                   {{"block_size", block_size}})[0];
}

Value float8_matmul(Value a, Value b) {
  return composite("float8_matmul", {a, b}, {product_type(a, b.dim(1), DType::kF32)})[0];
}

}  // namespace camshaft::ops
