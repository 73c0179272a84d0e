#include "passes/quantized_products.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/convert.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "passes/integer_operands.h"
#include "passes/rewrite.h"

namespace camshaft {
namespace {

using namespace ops;

constexpr int kMaxViews = 16;
constexpr int64_t kMaxReadValues = 4096;
/// So many products of bytes add up within int32.
constexpr int64_t kMaxIntegerDepth = INT32_MAX / (255 * 255);
constexpr int64_t kMinBlockSize = 16;
constexpr int64_t kMaxBlockSize = 128;

/// (codes - zero) * scale, all of one shape. `zero` is a float, and may be absent.
struct Dequantized {
  Value codes;
  Value zero;
  Value scale;
};

Value behind_views(Value x) {
  for (int views = 0; views < kMaxViews && is_view(x.node().op); ++views) x = x.input(0);
  return x;
}

bool is_code(DType dtype) {
  return is_integer(dtype) ? bit_width(dtype) <= 8 : dtype == DType::kF4E2M1 || dtype == DType::kF8E4M3;
}

/// A product of 16-bit floats may take the values as they were before rounding.
std::optional<Dequantized> as_dequantized(Value x, int views_left = kMaxViews) {
  if (x.is(Op::kCast) && (x.dtype() == DType::kF16 || x.dtype() == DType::kBF16)) x = x.input(0);
  if (is_view(x.node().op) && views_left > 0) {
    std::optional<Dequantized> inner = as_dequantized(x.input(0), views_left - 1);
    if (!inner) return std::nullopt;
    for (Value* part : {&inner->codes, &inner->zero, &inner->scale}) {
      if (*part)
        *part = emit(x.module(), {.op = x.node().op,
                                  .inputs = {*part},
                                  .attributes = x.node().attributes,
                                  .types = {{part->dtype(), x.shape()}}});
    }
    return inner;
  }
  if (!x.is(Fn::kMul) || x.dtype() != DType::kF32) return std::nullopt;
  for (const int side : {0, 1}) {
    const Value centered = x.input(side);
    const bool has_zero = centered.is(Fn::kSub);
    const Value real = has_zero ? centered.input(0) : centered;
    if (real.is(Op::kCast) && is_code(real.input(0).dtype()) && !(has_zero && is_float(real.input(0).dtype()))) {
      return Dequantized{real.input(0), has_zero ? centered.input(1) : Value(), x.input(1 - side)};
    }
  }
  return std::nullopt;
}

int64_t run_length(Value x, int axis, int views_left);

/// The axis is a range of strides in row-major order, which the input's axes cover from the innermost on.
int64_t run_length_of_reshape(Value x, int axis, int views_left) {
  const Sizes from = constant_sizes(x.input(0).shape()).value();
  const Sizes to = constant_sizes(x.shape()).value();
  const Sizes strides = dense_strides(from);
  const int64_t low = dense_strides(to)[axis];
  const int64_t high = low * to[axis];
  for (int source = static_cast<int>(from.size()); source-- > 0;) {
    const int64_t start = strides[source];
    const int64_t end = start * from[source];
    if (end <= low || start == end) continue;
    if (start >= high) return start % high == 0 ? to[axis] : 1;
    if ((start < low ? low % start : start % low) != 0) return 1;
    const int64_t run = run_length(x.input(0), source, views_left);
    if (run < from[source]) return start < low ? 1 : std::gcd(start / low * run, to[axis]);
  }
  return to[axis];
}

/// The views of a small constant have been folded, so only its values tell.
bool repeats_along(Value x, int axis) {
  const std::optional<Tensor> tensor =
      x.is(Op::kConstant) && product(x.shape()).value() <= kMaxReadValues ? known_value(x) : std::nullopt;
  if (!tensor) return false;
  const std::vector<double> values = to_doubles(*tensor);
  const int64_t stride = dense_strides(tensor->shape())[axis];
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (i / stride % tensor->shape()[axis] != 0 && values[i] != values[i - stride]) return false;
  }
  return true;
}

/// Along `axis`, x is provably constant within each aligned run of so many elements. An absent x is so throughout.
int64_t run_length(Value x, int axis, int views_left = kMaxViews) {
  if (!x) return Dim::kHighest;
  const Node& node = x.node();
  const int64_t size = x.dim(axis).value();
  if (x.is(Op::kCast) && views_left > 0) return run_length(x.input(0), axis, views_left - 1);
  if (repeats_along(x, axis)) return size;
  if (!is_view(node.op) || views_left == 0 || !constant_sizes(x.input(0).shape())) return 1;
  const Value source = x.input(0);
  switch (node.op) {
    case Op::kReshape:
      return run_length_of_reshape(x, axis, views_left - 1);
    case Op::kTranspose:
      return run_length(source, static_cast<int>(node.attributes.integers("order")[axis]), views_left - 1);
    case Op::kBroadcast:
      return source.dim(axis) == 1 ? size : run_length(source, axis, views_left - 1);
    default:
      const bool is_prefix = node.attributes.dims("starts")[axis] == 0 && node.attributes.dims("steps")[axis] == 1;
      return is_prefix ? run_length(source, axis, views_left - 1) : 1;
  }
}

/// The one element that x repeats, as a scalar. Absent if there is none.
Value uniform_value(Value x) {
  if (const std::optional<double> known = known_scalar(x)) return scalar_like(x, *known);
  const Value source = behind_views(x);
  return product(source.shape()) == 1 ? reshape(source, {}) : Value();
}

/// Whether every element of the float `zero` is a value of the integer type.
bool fits(Value zero, DType dtype) {
  if (!zero) return true;
  const Value source = behind_views(zero);
  if (source.is(Op::kCast)) return source.input(0).dtype() == dtype;
  const std::optional<Tensor> value = known_value(source);
  return value && to_doubles(convert(*value, dtype)) == to_doubles(*value);
}

bool is_bytes(const Dequantized& x) { return bit_width(x.codes.dtype()) == 8 && fits(x.zero, x.codes.dtype()); }

/// With one scale and zero point, as scalars, the latter of the codes' type.
std::optional<Dequantized> as_per_tensor(Value x) {
  const std::optional<Dequantized> parts = as_dequantized(x);
  if (!parts || !is_bytes(*parts) || !uniform_value(parts->scale) || (parts->zero && !uniform_value(parts->zero)))
    return {};
  const Value zero = parts->zero ? cast(uniform_value(parts->zero), parts->codes.dtype()) : Value();
  return Dequantized{parts->codes, zero, uniform_value(parts->scale)};
}

/// With a scale and zero point for each index of `axis`, as vectors.
std::optional<Dequantized> as_per_channel(Dequantized weights, int axis) {
  const Sizes shape = constant_sizes(weights.codes.shape()).value();
  if (!is_bytes(weights) || element_count(shape) / shape[axis] > kMaxIntegerDepth) return std::nullopt;
  Sizes others = all_axes(static_cast<int>(shape.size()));
  others.erase(others.begin() + axis);
  for (const int other : others) {
    if (std::min(run_length(weights.scale, other), run_length(weights.zero, other)) < shape[other]) return std::nullopt;
  }
  for (const int other : others) {
    weights.scale = slice(weights.scale, other, 0, 1);
    if (weights.zero) weights.zero = slice(weights.zero, other, 0, 1);
  }
  return Dequantized{weights.codes,
                     weights.zero ? cast(reshape(weights.zero, {shape[axis]}), weights.codes.dtype()) : Value(),
                     reshape(weights.scale, {shape[axis]})};
}

Window window_of(const Node& conv) {
  const Attributes& attributes = conv.attributes;
  Window window{attributes.integers("strides"), attributes.integers("dilations"), attributes.dims("padding")};
  for (int axis = 0; axis < 2; ++axis) {
    const Dim span = (conv.inputs[1].dim(axis + 1) - 1) * window.dilations[axis] + 1;
    window.after.push_back((attributes.dims("output")[axis] - 1) * window.strides[axis] + span - window.before[axis] -
                           conv.inputs[0].dim(axis + 1));
  }
  return window;
}

Value with_quantized_input(const Node& node, const Dequantized& dequantized_weights) {
  const bool is_conv = node.op == Op::kConv;
  const std::optional<Dequantized> x = as_per_tensor(node.inputs[0]);
  const std::optional<Dequantized> weights = x ? as_per_channel(dequantized_weights, is_conv ? 0 : 1) : std::nullopt;
  const bool is_float8 = x && is_float(x->codes.dtype());
  if (!weights || is_float8 != is_float(weights->codes.dtype()) || (is_float8 && is_conv)) return {};
  const int64_t groups = is_conv ? node.attributes.integer("groups") : 1;
  const auto convolve = groups == 1 ? integer_conv : integer_grouped_conv;
  const Value sums = is_float8 ? float8_matmul(x->codes, weights->codes)
                     : is_conv ? convolve(x->codes, weights->codes, x->zero, weights->zero, window_of(node), groups)
                               : integer_matmul(x->codes, weights->codes, x->zero, weights->zero);
  const Value real = cast(sums, DType::kF32) * (x->scale * weights->scale);
  return reshape(cast(real, node.types[0].dtype), node.types[0].shape);
}

/// The unsigned [N, K] `codes` as BlockMatMul wants them.
Value pack_codes(Value codes, int64_t bits, int64_t block_size) {
  const Dim blocks = ceil_div(codes.dim(1), block_size);
  const int64_t per_byte = 8 / bits;
  codes = pad(codes, {0, 0}, {0, blocks * block_size - codes.dim(1)});
  codes = reshape(codes, {codes.dim(0), blocks, block_size / per_byte, per_byte});
  Value bytes = slice(codes, 3, 0, 1);
  for (int64_t i = 1; i < per_byte; ++i) bytes = bytes + slice(codes, 3, i, 1) * static_cast<double>(1 << (i * bits));
  return squeeze(bytes, {3});
}

Value with_packed_weights(const Node& node, const Dequantized& weights) {
  if (node.op != Op::kMatMul) return {};
  const Value x = node.inputs[0];
  const int64_t depth = weights.codes.dim(0).value();
  const int64_t run = std::min(run_length(weights.scale, 0), run_length(weights.zero, 0));
  const int64_t block_size = run >= depth
                                 ? std::clamp<int64_t>(std::bit_floor<uint64_t>(depth), kMinBlockSize, kMaxBlockSize)
                                 : std::gcd(run, kMaxBlockSize);
  if (block_size < kMinBlockSize || !behind_views(weights.codes).is(Op::kConstant)) return {};
  const auto per_block = [&](Value full) { return swap_axes(slice_range(full, 0, 0, depth, block_size), 0, 1); };
  const DType dtype = weights.codes.dtype();
  if (is_float(dtype))
    return minifloat_block_matmul(x, swap_axes(weights.codes, 0, 1), per_block(weights.scale), block_size);
  const double lift = -lowest_finite(dtype);
  BlockMatMul operands{.x = x, .scales = per_block(weights.scale), .bits = bit_width(dtype), .block_size = block_size};
  operands.weights = pack_codes(cast(swap_axes(weights.codes, 0, 1), DType::kU8) + lift, operands.bits, block_size);
  // Lifted signed codes centre on the zero point that BlockMatMul assumes.
  if (weights.zero) operands.zero_points = per_block(weights.zero) + lift;
  else if (lift == 0) operands.zero_points = full(x.module(), DType::kF32, operands.scales.shape(), 0);
  return block_matmul(operands);
}

std::optional<Dequantized> quantized_weights(const Node& node) {
  const bool is_matmul = node.op == Op::kMatMul && node.inputs[1].rank() == 2;
  if (!is_matmul && node.op != Op::kConv) return {};
  const std::optional<Sizes> shape = constant_sizes(node.inputs[1].shape());
  return shape && element_count(*shape) > 0 ? as_dequantized(node.inputs[1]) : std::nullopt;
}

bool multiplies_signed_bytes(Module& module, const SupportQuery& support) {
  const Value bytes = full(module, DType::kI8, {4, 4}, 1);
  return support(integer_matmul(bytes, bytes, {}, {}).node()).has_kernel;
}

/// Integer products are fastest on unsigned inputs. If all readers take those, the signed codes are never stored.
/// Where signed ones are as fast, a zero point of 0 is kept, since padding with zeros costs nothing.
Value from_unsigned_codes(Value x, const SupportQuery& support) {
  const std::optional<Dequantized> parts = x.is(Fn::kMul) ? as_per_tensor(x) : std::nullopt;
  if (!parts || parts->codes.dtype() != DType::kI8 || !parts->codes.is(Op::kCast)) return {};
  if (!parts->zero && multiplies_signed_bytes(x.module(), support)) return {};
  const Value zero = flip_signedness(parts->zero ? parts->zero : scalar_like(parts->codes, 0.0));
  return (cast(flip_signedness(parts->codes), DType::kF32) - cast(zero, DType::kF32)) * parts->scale;
}

/// Quantizing keeps the order of numbers, so the maximum of a window can be taken of their codes.
Value pooled_as_codes(Value codes, const SupportQuery& support) {
  if (!codes.is(Op::kCast) || bit_width(codes.dtype()) != 8 || !is_integer(codes.dtype())) return {};
  std::vector<Value> steps;
  Value x = codes.input(0);
  const auto take = [&](Fn fn, double least, double most) {
    const std::optional<double> number = x.is(fn) ? known_scalar(x.input(1)) : std::nullopt;
    if (!number || !(*number >= least && *number <= most)) return false;
    steps.push_back(std::exchange(x, x.input(0)));
    return true;
  };
  const double low = lowest_finite(codes.dtype());
  const double high = highest_finite(codes.dtype());
  if (!take(Fn::kMin, high, high) || !take(Fn::kMax, low, low)) return {};
  take(Fn::kAdd, low, high);
  if (!x.is(Fn::kRound)) return {};
  steps.push_back(std::exchange(x, x.input(0)));
  take(Fn::kDiv, std::numeric_limits<float>::min(), std::numeric_limits<float>::max());
  const Value pooled = x.is(Op::kTranspose) ? x.input(0) : x;
  if (!pooled.is(Op::kWindow) || pooled.node().fn != Fn::kMax) return {};
  // A NaN would win its window, but has no code that does.
  const std::optional<Dequantized> source = as_per_tensor(pooled.input(0));
  if (!source || !std::isnormal(known_scalar(source->scale).value_or(0))) return {};

  Value cells = pooled.input(0);
  for (const Value step : std::views::reverse(steps)) {
    cells = step.is(Fn::kRound)
                ? round(cells)
                : elementwise(step.node().fn, {cells, scalar_like(cells, *known_scalar(step.input(1)))});
  }
  cells = cast(cells, codes.dtype());
  Node window = pooled.node();
  window.inputs = {low < 0 ? flip_signedness(cells) : cells};
  Value result = emit(codes.module(), std::move(window));
  if (!support(result.node()).has_kernel) return {};
  if (x != pooled) result = transpose(result, x.node().attributes.integers("order"));
  return low < 0 ? flip_signedness(result) : result;
}

template <class Replace>
void replace_values(Module& module, const Replace& replace) {
  rewrite(module, [&](const Node& node) -> std::optional<Values> {
    const Value result = node.types.size() == 1 && node.op <= Op::kSort ? replace(node.result()) : Value();
    return result ? std::optional(Values{result}) : std::nullopt;
  });
}

}  // namespace

void use_quantized_products(Module& module, const SupportQuery& support) {
  bool has_codes = false;
  for_each_node(module.main, [&](const Node& node) {
    has_codes = has_codes || (node.op == Op::kCast && is_code(node.inputs[0].dtype()));
  });
  if (!has_codes) return;
  replace_values(
      module, [&](Value x) { return x.is(Op::kCast) ? pooled_as_codes(x, support) : from_unsigned_codes(x, support); });
  rewrite(module, [&](const Node& node) -> std::optional<Values> {
    const std::vector<Node*>& nodes = module.current_graph().nodes;
    const std::optional<Dequantized> weights = quantized_weights(node);
    if (!weights) return std::nullopt;
    const auto can_run = [&](const Node* added) {
      return added->op != Op::kComposite || support(*added).has_kernel || with_supported_operands(*added, support);
    };
    for (const auto form : {with_quantized_input, with_packed_weights}) {
      const auto first_new = std::ssize(nodes);
      const Value result = form(node, *weights);
      // A copy, since asking may add nodes.
      if (result && std::ranges::all_of(std::vector(nodes.begin() + first_new, nodes.end()), can_run))
        return Values{result};
    }
    return std::nullopt;
  });
  remove_dead_nodes(module);
}

}  // namespace camshaft
