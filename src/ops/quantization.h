// Linear quantization, real = (quantized - zero_point) * scale, and products that work on quantized operands.
#pragma once

#include "ops/window.h"

namespace camshaft::ops {

/// `scale` has one element for the whole tensor, or is a vector along `axis`, or with `block_size` has the tensor's
/// shape but for one entry to each block along `axis`. `zero_point` is laid out likewise, and is zero if absent.
struct Quantization {
  Value scale;
  Value zero_point;
  int64_t axis = 0;
  int64_t block_size = 0;
};

/// Integers round to even and saturate. A narrow float type saturates only if asked.
Value quantize(Value x, const Quantization& quantization, DType target, bool saturates_floats = true);
Value dequantize(Value x, const Quantization& quantization, DType target);

/// Repeats each entry along `axis` for its block, up to `size` in all.
Value repeat_blocks(Value blocks, int axis, int64_t block_size, const Dim& size);

/// A cast in which whatever lies beyond the target's finite range, infinity too, becomes its nearest end.
Value saturating_cast(Value x, DType target);

/// The scale and uint8 zero point that cover zero and every element of x.
Quantization fit_uint8(Value x);

/// Spreads each uint8 into 8 / `bits` of them along the last axis, lowest bits first.
Value unpack_bytes(Value packed, int64_t bits);

/// (a - a_zero) times (b - b_zero) as `matmul` has it, exactly, in int32. The operands are int8 or uint8. A zero point
/// may be absent, has its operand's type, and broadcasts to it with a size of 1 on the summed axis.
///
/// At its heart is the composite "integer_matmul": a [..., K] times b [K, N], with no zero points.
Value integer_matmul(Value a, Value b, Value a_zero, Value b_zero);

/// Likewise for `conv`. `x_zero` has one element, and `weights_zero` one or one to each output channel.
///
/// Over two axes it uses the composite "integer_conv" of x, the weights and a scalar for the cells outside x. Its
/// attributes are kWindow's, with the padding `after` each axis in place of `output`.
Value integer_conv(Value x, Value weights, Value x_zero, Value weights_zero, const Window& window, int64_t groups);
/// That composite's weights as [M, kernel..., C]. An engine file may hold them as the matrix [taps * C, M].
Value integer_conv_filters(const Node& node);

/// The same over two axes and with several groups, through the composite "integer_grouped_conv", which is never stored.
/// Its weights are int8 or, if they had a zero point to take off, int16. `weights_zero` is a vector.
Value integer_grouped_conv(Value x, Value weights, Value x_zero, Value weights_zero, const Window& window,
                           int64_t groups);

/// The composite "block_matmul": x times the transpose of a [N, K] matrix that stays packed. Its element (n, k) is
/// (q - zero_points[n, b]) * scales[n, b], where b = k / block_size and q is the unsigned number that begins at bit
/// k * bits of row n, lowest bits first.
struct BlockMatMul {
  Value x;            ///< [..., K], of a float type.
  Value weights;      ///< uint8 [N, blocks, block_size * bits / 8], where blocks = ceil(K / block_size).
  Value scales;       ///< float32 [N, blocks]
  Value zero_points;  ///< Optional: float32 [N, blocks]. Absent means 2^(bits - 1).
  int64_t bits = 4;   ///< 2, 4 or 8.
  int64_t block_size = 32;

  /// The node's inputs are the values that are present, in the order above.
  static BlockMatMul of(const Node& node);
};

/// [..., N], of x's type.
Value block_matmul(const BlockMatMul& operands);

/// The composite "minifloat_block_matmul": likewise for `codes` [N, K] of float4_e2m1 or float8_e4m3, with no zero
/// points.
Value minifloat_block_matmul(Value x, Value codes, Value scales, int64_t block_size);

/// The composite "float8_matmul": a [..., K] times b [K, N], both float8_e4m3, in float32.
Value float8_matmul(Value a, Value b);

}  // namespace camshaft::ops
