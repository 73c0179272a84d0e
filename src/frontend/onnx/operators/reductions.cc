#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "ops/control_flow.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

using Reduction = Value (*)(Value x, const Sizes& axes, bool keep_dims);

Value as_real(Value x) { return is_float(x.dtype()) ? widen(x) : cast(x, DType::kF64); }
Value is_infinite(Value x) { return elementwise(Fn::kIsInf, {x}); }

template <Fn kFn>
Value plain(Value x, const Sizes& axes, bool keep_dims) {
  return reduce(kFn, x, axes, keep_dims);
}

Value l1_norm(Value x, const Sizes& axes, bool keep_dims) { return reduce_sum(abs(x), axes, keep_dims); }
Value sum_of_squares(Value x, const Sizes& axes, bool keep_dims) {
  return reduce_sum(widen(x) * widen(x), axes, keep_dims);
}
Value l2_norm(Value x, const Sizes& axes, bool keep_dims) { return sqrt(sum_of_squares(as_real(x), axes, keep_dims)); }
Value log_sum(Value x, const Sizes& axes, bool keep_dims) { return log(reduce_sum(as_real(x), axes, keep_dims)); }

Value log_sum_exp(Value x, const Sizes& axes, bool keep_dims) {
  x = as_real(x);
  const Value largest = reduce_max(x, axes, kKeepDims);
  const Value shift = keep_where(~is_infinite(largest), largest);
  const Value result = log(reduce_sum(exp(x - shift), axes, kKeepDims)) + shift;
  return keep_dims ? result : squeeze(result, axes);
}

template <Reduction kReduce>
Value reduction(const Call& call) {
  const Value x = call.input(0);
  Sizes axes = call.static_list("axes", 1).value_or(Sizes());
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = all_axes(x.rank());
  return cast(kReduce(x, normalize_axes(axes, x.rank()), call.flag("keepdims", true)), x.dtype());
}

template <Fn kFn>
Value position_of(const Call& call) {
  return arg_reduce(kFn, call.input(0), call.integer("axis", 0), call.flag("keepdims", true),
                    call.flag("select_last_index"));
}

template <Fn kFn>
Value running(const Call& call) {
  const int64_t axis = static_integers(as_scalar(call.input(1)), "its axis")[0];
  return cumulative(kFn, call.input(0), axis, call.flag("exclusive"), call.flag("reverse"));
}

Value log_add_exp(Value a, Value b) {
  const Value larger = maximum(a, b);
  return where(is_infinite(larger), larger, larger + elementwise(Fn::kLog1p, {exp(-abs(a - b))}));
}

/// No one shift suits every prefix, so each round joins prefixes pairwise and doubles their reach.
Value running_log_sum_exp(const Call& call) {
  const Value x = call.input(0);
  const int axis = call.axis(x.rank(), 0);
  const Value positions = iota_along(call.module(), x.dim(axis), axis, x.rank());
  const LoopResults rounds = loop(call.module(), {}, {}, {widen(x)}, [&](Value round, const Values& state) {
    const Value reach = elementwise(Fn::kShiftLeft, {scalar_like(round, 1.0), round});
    const Value earlier = gather_along(state[0], relu(positions - reach), axis);
    return LoopStep{.go_on = less(reach * 2.0, scalar_like(reach, x.dim(axis))),
                    .state = {where(less(positions, reach), state[0], log_add_exp(state[0], earlier))}};
  });
  return cast(rounds.state[0], x.dtype());
}

Values best(const Call& call) {
  const Dim k = call.has_input(1) ? call.size_input(1) : Dim(call.integer("k"));
  const Ranked ranked = top_k(call.input(0), k, call.integer("axis", -1), call.flag("largest", true));
  return {ranked.values, ranked.indices};
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"ArgMax", "axis keepdims select_last_index", position_of<Fn::kMax>},
    {"ArgMin", "axis keepdims select_last_index", position_of<Fn::kMin>},
    {"CumProd", "exclusive reverse", running<Fn::kMul>},
    {"CumSum", "exclusive reverse", running<Fn::kAdd>},
    {"LogCumSumExp", "axis", running_log_sum_exp},
    {"ReduceL1", "axes keepdims noop_with_empty_axes", reduction<l1_norm>},
    {"ReduceL2", "axes keepdims noop_with_empty_axes", reduction<l2_norm>},
    {"ReduceLogSum", "axes keepdims noop_with_empty_axes", reduction<log_sum>},
    {"ReduceLogSumExp", "axes keepdims noop_with_empty_axes", reduction<log_sum_exp>},
    {"ReduceMax", "axes keepdims noop_with_empty_axes", reduction<plain<Fn::kMax>>},
    {"ReduceMean", "axes keepdims noop_with_empty_axes", reduction<reduce_mean>},
    {"ReduceMin", "axes keepdims noop_with_empty_axes", reduction<plain<Fn::kMin>>},
    {"ReduceProd", "axes keepdims noop_with_empty_axes", reduction<plain<Fn::kMul>>},
    {"ReduceSum", "axes keepdims noop_with_empty_axes", reduction<plain<Fn::kAdd>>},
    {"ReduceSumSquare", "axes keepdims noop_with_empty_axes", reduction<sum_of_squares>},
    {"TopK", "axis k largest sorted", best},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
