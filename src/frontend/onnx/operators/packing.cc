// Small codes packed into bytes: Pack, Unpack and the block formats of GGUF.
#include <bit>

#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "ops/reinterpret.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

/// Groups of `digits` codes below `radix` are numbers of `bits` bits.
struct Grouping {
  int64_t radix = 2;
  int64_t digits = 1;
  int64_t bits = 1;
};

Grouping read_grouping(const Call& call) {
  if (call.has("bits")) {
    if (call.count("bits") > 8) reject("attribute 'bits': expected 1 to 8, got {}", call.count("bits"));
    return {int64_t{1} << call.count("bits"), 1, call.count("bits")};
  }
  const int64_t radix = call.count("radix");
  if (radix < 2 || radix > 256) reject("attribute 'radix': expected 2 to 256, got {}", radix);
  int64_t combinations = 1;
  for (int64_t i = 0; i < call.count("group_size"); ++i) {
    if (__builtin_mul_overflow(combinations, radix, &combinations)) reject("a group does not fit in 63 bits");
  }
  return {radix, call.count("group_size"),
          static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(combinations - 1)))};
}

Value powers(Module& module, int64_t radix, int64_t count) {
  Sizes values = {1};
  while (std::ssize(values) < count) values.push_back(values.back() * radix);
  return constant(module, Tensor::of(values));
}

/// Each run of `count` digits on the last axis as one number, lowest digit first. The last run is filled with zeros.
Value join_digits(Value digits, int64_t radix, int64_t count) {
  const Dim numbers = ceil_div(digits.dim(-1), count);
  Shape after(digits.rank());
  after.back() = numbers * count - digits.dim(-1);
  const Value runs = unflatten(pad(digits, Shape(digits.rank()), after), -1, {numbers, count});
  return reduce_sum(runs * powers(digits.module(), radix, count), {-1}, kDropDims);
}

/// The opposite, keeping the first `total` digits.
Value split_digits(Value numbers, int64_t radix, int64_t count, const Dim& total) {
  const Value shifted = unsqueeze(numbers, {-1}) / powers(numbers.module(), radix, count);
  Shape shape = numbers.shape();
  shape.back() = shape.back() * count;
  return slice(reshape(elementwise(Fn::kRem, {shifted, from_dim(numbers.module(), radix)}), shape), -1, 0, total);
}

int word_bits(DType dtype) {
  if (dtype != DType::kU8 && dtype != DType::kU32)
    reject("type of the words: expected uint8 or uint32, got {}", to_string(dtype));
  return bit_width(dtype);
}

Value pack(const Call& call) {
  const auto [radix, digits, bits] = read_grouping(call);
  const int64_t axis = call.integer("axis", -1);
  const DType word = call.dtype("output_type", DType::kU8);
  const Value groups = join_digits(cast(move_axis(call.input(0), axis, -1), DType::kI64), radix, digits);
  return move_axis(cast(join_digits(split_digits(groups, 2, bits, groups.dim(-1) * bits), 2, word_bits(word)), word),
                   -1, axis);
}

Value unpack(const Call& call) {
  const auto [radix, digits, bits] = read_grouping(call);
  const int64_t axis = call.integer("axis", -1);
  const Dim count = call.size_input(1);
  const Value words = move_axis(call.input(0), axis, -1);
  const Value stream =
      split_digits(cast(words, DType::kI64), 2, word_bits(words.dtype()), ceil_div(count, digits) * bits);
  return move_axis(cast(split_digits(join_digits(stream, 2, bits), radix, digits, count), DType::kU8), -1, axis);
}

/// The fields of GGUF blocks, as float32 with a row to each block. Offsets and lengths count bytes.
class Blocks {
 public:
  explicit Blocks(Value bytes) : bytes_(bytes) {}

  Value number(int64_t offset, DType dtype, int64_t count = 1) const {
    const auto width = static_cast<int64_t>(element_size(dtype));
    const Value field = slice(bytes_, 1, offset, count * width);
    return cast(bitcast(width == 1 ? field : unflatten(field, 1, {count, width}), dtype), DType::kF32);
  }
  Value half(int64_t offset) const { return number(offset, DType::kF16); }

  /// Within each run of `run` bytes, the lowest `bits` bits of every byte come first, then the next ones.
  Value codes(int64_t offset, int64_t length, int64_t bits, int64_t run) const {
    const Value runs = reshape(slice(bytes_, 1, offset, length), {bytes_.dim(0), length / run, 1, run});
    const Value shifts = iota_along(bytes_.module(), 8 / bits, 2, 4, DType::kU8) * static_cast<double>(bits);
    const Value fields =
        elementwise(Fn::kShiftRight, {runs, shifts}) & scalar_like(runs, static_cast<double>((1 << bits) - 1));
    return cast(flatten_to_matrix(fields, 1), DType::kF32);
  }
  /// The 32 four-bit codes at `offset`, and those with a fifth bit from the four bytes before.
  Value nibbles(int64_t offset) const { return codes(offset, 16, 4, 16); }
  Value five_bits(int64_t offset) const { return nibbles(offset) + 16.0 * codes(offset - 4, 4, 1, 1); }

 private:
  Value bytes_;
};

Value look_up(const std::vector<float>& table, Value codes) {
  return gather(constant(codes.module(), Tensor::of(table)), cast(codes, DType::kI32), 0);
}
Value nonlinear(Value codes) {
  return look_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, codes);
}
Value float4(Value codes) { return look_up({0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}, codes); }

/// One value to each part of a block of 256, spread over its elements.
Value per_part(Value values) { return repeat_entries(values, 1, floor_div(256, values.dim(1))); }

/// Q4_K and Q5_K keep eight 6-bit scales and as many minima in 12 bytes.
Value scaled_with_minima(const Blocks& b, Value codes) {
  const auto six_bits = [&](int64_t which) {
    const Value top = slice(b.codes(4 + 4 * which, 4, 2, 4), 1, 12, 4);
    const Value first = b.number(4 + 4 * which, DType::kU8, 4) - 64.0 * top;
    return per_part(b.half(2 * which) * concat({first, slice(b.codes(12, 4, 4, 4), 1, 4 * which, 4) + 16.0 * top}, 1));
  };
  return six_bits(0) * codes - six_bits(1);
}

Value decode_q2_k(const Blocks& b) {
  const Values halves = split_evenly(b.codes(0, 16, 4, 16), 1, 2);
  return per_part(b.half(80) * halves[0]) * b.codes(16, 64, 2, 32) - per_part(b.half(82) * halves[1]);
}

Value decode_q3_k(const Blocks& b) {
  const Value scales = b.codes(96, 8, 4, 8) + 16.0 * b.codes(104, 4, 2, 4) - 32.0;
  return per_part(b.half(108) * scales) * (b.codes(32, 64, 2, 32) + 4.0 * b.codes(0, 32, 1, 32) - 4.0);
}

Value decode_q6_k(const Blocks& b) {
  return per_part(b.half(208) * b.number(192, DType::kI8, 16)) *
         (b.codes(0, 128, 4, 64) + 16.0 * b.codes(128, 64, 2, 32) - 32.0);
}

Value decode_iq4_xs(const Blocks& b) {
  return per_part(b.half(0) * (b.codes(4, 4, 4, 1) + 16.0 * b.codes(2, 2, 2, 1) - 32.0)) *
         nonlinear(b.codes(8, 128, 4, 16));
}

Value decode_mxfp4(const Blocks& b) {
  // Half of 2^(byte - 127) is finite for every byte.
  const Value exponent = cast(b.number(0, DType::kU8), DType::kF64) - 128.0;
  return cast(pow(scalar_like(exponent, 2.0), exponent), DType::kF32) * (2.0 * float4(b.nibbles(1)));
}

struct BlockFormat {
  int64_t elements;
  int64_t bytes;
  Value (*decode)(const Blocks&);
};

BlockFormat read_format(const Call& call) {
  using enum DType;
  if (!call.has("format")) reject("the attribute 'format' is missing");
  // clang-format off
  return call.choice<BlockFormat>("format", {
      {"gguf:q1_0", {128, 18, [](const Blocks& b) { return b.half(0) * (2.0 * b.codes(2, 16, 1, 1) - 1.0); }}},
      {"gguf:q2_0", {64, 18, [](const Blocks& b) { return b.half(0) * (b.codes(2, 16, 2, 1) - 1.0); }}},
      {"gguf:q4_0", {32, 18, [](const Blocks& b) { return b.half(0) * (b.nibbles(2) - 8.0); }}},
      {"gguf:q4_1", {32, 20, [](const Blocks& b) { return b.half(0) * b.nibbles(4) + b.half(2); }}},
      {"gguf:q5_0", {32, 22, [](const Blocks& b) { return b.half(0) * (b.five_bits(6) - 16.0); }}},
      {"gguf:q5_1", {32, 24, [](const Blocks& b) { return b.half(0) * b.five_bits(8) + b.half(2); }}},
      {"gguf:q8_0", {32, 34, [](const Blocks& b) { return b.half(0) * b.number(2, kI8, 32); }}},
      {"gguf:q8_1", {32, 36, [](const Blocks& b) { return b.half(0) * b.number(4, kI8, 32); }}},
      {"gguf:q2_k", {256, 84, decode_q2_k}},
      {"gguf:q3_k", {256, 110, decode_q3_k}},
      {"gguf:q4_k", {256, 144, [](const Blocks& b) { return scaled_with_minima(b, b.codes(16, 128, 4, 32)); }}},
      {"gguf:q5_k", {256, 176, [](const Blocks& b) {
         return scaled_with_minima(b, b.codes(48, 128, 4, 32) + 16.0 * b.codes(16, 32, 1, 32));
       }}},
      {"gguf:q6_k", {256, 210, decode_q6_k}},
      {"gguf:q8_k", {256, 292, [](const Blocks& b) { return b.number(0, kF32) * b.number(4, kI8, 256); }}},
      {"gguf:iq4_nl", {32, 18, [](const Blocks& b) { return b.half(0) * nonlinear(b.nibbles(2)); }}},
      {"gguf:iq4_xs", {256, 136, decode_iq4_xs}},
      {"gguf:tq2_0", {256, 66, [](const Blocks& b) { return b.half(64) * (b.codes(0, 64, 2, 32) - 1.0); }}},
      {"gguf:mxfp4", {32, 17, decode_mxfp4}},
  });
  // clang-format on
}

Value dequantize_blocks(const Call& call) {
  const BlockFormat format = read_format(call);
  const Sizes& shape = call.integers("shape");
  if (shape.empty() || shape.back() % format.elements != 0) {
    reject("attribute 'shape': expected a last size that is a multiple of {}, got {}", format.elements,
           to_string(shape));
  }
  if (call.input(0).dtype() != DType::kU8)
    reject("type of the input: expected uint8, got {}", to_string(call.input(0).dtype()));
  const Blocks blocks(reshape(call.input_of_rank(0, 1), {element_count(shape) / format.elements, format.bytes}));
  return cast(reshape(format.decode(blocks), to_shape(shape)), call.dtype("output_dtype", DType::kF32));
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"DequantizePacked", "format output_dtype shape", dequantize_blocks},
    {"Pack", "axis bits group_size output_type radix", pack},
    {"Unpack", "axis bits group_size radix", unpack},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
