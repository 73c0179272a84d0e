#include "frontend/tensorflow/call.h"
#include "ops/einsum.h"

namespace camshaft::tf {
namespace {

using namespace ops;

/// An axis may be named twice.
Sizes reduced_axes(const Call& call) {
  std::set<int64_t> axes;
  for (const int64_t axis : call.static_integers(1)) axes.insert(normalize_axis(axis, call[0].rank()));
  return {axes.begin(), axes.end()};
}

template <Fn fn>
Value reduction(const Call& call) {
  return reduce(fn, call[0], reduced_axes(call), call.flag("keep_dims"));
}

Value euclidean_norm(const Call& call) {
  const Value x = is_float(call[0].dtype()) ? widen(call[0]) : cast(call[0], DType::kF64);
  return cast(sqrt(reduce_sum(x * x, reduced_axes(call), call.flag("keep_dims"))), call[0].dtype());
}

Value half_sum_of_squares(const Call& call) {
  const Value x = widen(call[0]);
  return cast(reduce_sum(x * x, all_axes(x.rank()), kDropDims) * 0.5, call[0].dtype());
}

template <Fn fn>
Value arg_reduction(const Call& call) {
  const Value x = call[0].dtype() == DType::kBool ? cast(call[0], DType::kU8) : call[0];
  return cast(arg_reduce(fn, x, call.static_integer(1), kDropDims), call.dtype("output_type"));
}

template <Fn fn>
Value running(const Call& call) {
  return cumulative(fn, call[0], call.static_integer(1), call.flag("exclusive"), call.flag("reverse"));
}

Values largest(const Call& call) {
  const Ranked best = top_k(call[0], call.has_input(1) ? call.dim(1) : call.integer("k"), -1, /*largest=*/true);
  return {best.values, cast(best.indices, to_dtype(call.output_type(1).value()))};
}

Value nth_element(const Call& call) {
  return element_at(top_k(call[0], call.dim(1) + 1, -1, call.flag("reverse")).values, -1, call.dim(1));
}

Value in_top_k(const Call& call) {
  const Value scores = call.ranked(0, 2), targets = unsqueeze(cast(call.ranked(1, 1), DType::kI64), {1});
  const Value own = gather_along(scores, targets, 1, {IndexPolicy::kIgnore, false});
  const Value better = reduce_sum(cast(greater(scores, own), DType::kI64), {1}, kKeepDims);
  const Value is_class =
      less(targets, scalar_like(targets, scores.dim(1))) & greater_equal(targets, scalar_like(targets, 0.0));
  const Value is_finite = ~reduce_max(is_nan(scores - scores), {1}, kKeepDims);
  const Dim k = call.has_input(2) ? call.dim(2) : call.integer("k");
  return squeeze(less(better, scalar_like(better, k)) & is_class & is_finite, {1});
}

/// Bisects all values at once, one bit of the answer per step.
template <Fn is_before>
Value search_sorted(const Call& call) {
  const Value sorted = call.ranked(0, 2), values = call.ranked(1, 2);
  const Value size = from_dim(call.module(), sorted.dim(1));
  Value count = zeros(call.module(), DType::kI64, values.shape());
  for (auto step = std::bit_floor<uint64_t>(std::min(sorted.dim(1).upper(), Module::kMaxSize)); step > 0; step /= 2) {
    const Value next = count + static_cast<double>(step);
    const Value probe = gather_along(sorted, next - 1.0, 1, {IndexPolicy::kIgnore, false});
    count = where(less_equal(next, size) & elementwise(is_before, {probe, values}), next, count);
  }
  return cast(count, call.dtype("out_type"));
}

Value multiply_matrices(const Call& call) {
  const bool is_batched = call.op() != "MatMul";
  const auto operand = [&](size_t index, std::string_view flag) {
    const Value x = is_batched && call[index].rank() > 2 ? call[index] : call.ranked(index, 2);
    const std::optional<DataType> declared = call.output_type(0);
    return cast(call.flag(flag) ? swap_axes(x, -1, -2) : x, declared ? to_dtype(*declared) : x.dtype());
  };
  return matmul(operand(0, is_batched ? "adj_x" : "transpose_a"), operand(1, is_batched ? "adj_y" : "transpose_b"));
}

Value cross_product(const Call& call) {
  const auto rotated = [&](size_t index, int64_t by) {
    const Value x = require_dim(call[index], -1, 3, "size of the last axis");
    return concat({slice(x, -1, by, 3 - by), slice(x, -1, 0, by)}, -1);
  };
  return rotated(0, 1) * rotated(1, 2) - rotated(0, 2) * rotated(1, 1);
}

/// A scan by doubling, in which each step joins two partial results without overflow.
Value running_log_sum_exp(const Call& call) {
  const int axis = normalize_axis(call.static_integer(1), call[0].rank());
  Value x = widen(call.flag("reverse") ? reverse(call[0], axis) : call[0]);
  const Dim size = x.dim(axis);
  const Value nothing = scalar_like(x, -std::numeric_limits<double>::infinity());
  const auto delayed = [&](int64_t by) {
    Shape before(x.rank(), 0);
    before[axis] = min(by, size);
    return pad(slice(x, axis, 0, size - before[axis]), before, Shape(x.rank(), 0), PadMode::kConstant, nothing);
  };
  if (call.flag("exclusive")) x = delayed(1);
  for (int64_t by = 1; by < static_size(call.module(), size, "the length of the axis"); by *= 2) {
    const Value high = maximum(x, delayed(by)), low = minimum(x, delayed(by));
    x = high + elementwise(Fn::kLog1p, {where(equal(high, low), scalar_like(x, 1.0), exp(low - high))});
  }
  return cast(call.flag("reverse") ? reverse(x, axis) : x, call[0].dtype());
}

constexpr Definition kDefinitions[] = {
    {"Sum", "input:T reduction_indices:Tidx -> output:T; keep_dims=false Tidx=Int32", reduction<Fn::kAdd>},
    {"Prod", "input:T reduction_indices:Tidx -> output:T; keep_dims=false Tidx=Int32", reduction<Fn::kMul>},
    {"Min", "input:T reduction_indices:Tidx -> output:T; keep_dims=false Tidx=Int32", reduction<Fn::kMin>},
    {"All", "input:Bool reduction_indices:Tidx -> output:Bool; keep_dims=false Tidx=Int32", reduction<Fn::kMin>},
    {"Max", "input:T reduction_indices:Tidx -> output:T; keep_dims=false Tidx=Int32", reduction<Fn::kMax>},
    {"Any", "input:Bool reduction_indices:Tidx -> output:Bool; keep_dims=false Tidx=Int32", reduction<Fn::kMax>},
    {"Mean", "input:T reduction_indices:Tidx -> output:T; keep_dims=false Tidx=Int32",
     [](const Call& call) { return reduce_mean(call[0], reduced_axes(call), call.flag("keep_dims")); }},
    {"EuclideanNorm", "input:T reduction_indices:Tidx -> output:T; keep_dims=false Tidx=Int32", euclidean_norm},
    {"L2Loss", "t:T -> output:T", half_sum_of_squares},
    {"ArgMin", "input:T dimension:Tidx -> output:output_type; Tidx=Int32 output_type=Int64", arg_reduction<Fn::kMin>},
    {"ArgMax", "input:T dimension:Tidx -> output:output_type; Tidx=Int32 output_type=Int64", arg_reduction<Fn::kMax>},
    {"Cumsum", "x:T axis:Tidx -> out:T; exclusive=false reverse=false Tidx=Int32", running<Fn::kAdd>},
    {"Cumprod", "x:T axis:Tidx -> out:T; exclusive=false reverse=false Tidx=Int32", running<Fn::kMul>},
    {"TopK", "input:T -> values:T indices:Int32; k:int sorted=true", largest},
    {"TopKV2", "input:T k:Tk -> values:T indices:index_type; sorted=true Tk=Int32 index_type=Int32", largest},
    {"NthElement", "input:T n:Int32 -> values:T; reverse=false", nth_element},
    {"InTopK", "predictions:Float targets:T -> precision:Bool; k:int T=Int32", in_top_k},
    {"InTopKV2", "predictions:Float targets:T k:T -> precision:Bool; T=Int32", in_top_k},
    {"LowerBound", "sorted_inputs:T values:T -> output:out_type; out_type=Int32", search_sorted<Fn::kLess>},
    {"UpperBound", "sorted_inputs:T values:T -> output:out_type; out_type=Int32", search_sorted<Fn::kLessEqual>},
    {"MatMul", "a:T b:T -> product:T; transpose_a=false transpose_b=false", multiply_matrices},
    {"BatchMatMul BatchMatMulV2", "x:T y:T -> output:T; adj_x=false adj_y=false", multiply_matrices},
    {"BatchMatMulV3", "x:Ta y:Tb -> output:Tout; adj_x=false adj_y=false", multiply_matrices},
    {"Einsum", "inputs:N*T -> output:T; equation:string",
     [](const Call& call) { return einsum(call.text("equation"), call.inputs()); }},
    {"Cross", "a:T b:T -> product:T", cross_product},
    {"CumulativeLogsumexp", "x:T axis:Tidx -> out:T; exclusive=false reverse=false Tidx=Int32", running_log_sum_exp},
};
const Registration kRegistration("Reductions and products", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
