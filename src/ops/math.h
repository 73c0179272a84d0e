// Constants, elementwise functions, reductions and products. Operands broadcast as in NumPy and must have one type.
#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

Value constant(Module& module, Tensor value);
/// Of rank 0.
Value scalar(Module& module, DType dtype, double value);
Value integer_scalar(Module& module, DType dtype, int64_t value);
/// Of rank 0 and x's type.
Value scalar_like(Value x, double value);
Value scalar_like(Value x, const Dim& value);
Value full(Module& module, DType dtype, const Shape& shape, double value);
/// 0, 1, ... count - 1.
Value iota(Module& module, const Dim& count, DType dtype = DType::kI64);
/// The same along `axis` of a tensor of that rank, whose other sizes are 1.
Value iota_along(Module& module, const Dim& count, int axis, int rank, DType dtype = DType::kI64);

Value elementwise(Fn fn, Values operands);
Value cast(Value x, DType dtype);
/// float32 for a narrower float, so that a chain of operations rounds once; x itself otherwise.
Value widen(Value x);

// clang-format off
inline Value exp(Value x) { return elementwise(Fn::kExp, {x}); }
inline Value log(Value x) { return elementwise(Fn::kLog, {x}); }
inline Value sqrt(Value x) { return elementwise(Fn::kSqrt, {x}); }
inline Value tanh(Value x) { return elementwise(Fn::kTanh, {x}); }
inline Value sigmoid(Value x) { return elementwise(Fn::kSigmoid, {x}); }
inline Value abs(Value x) { return elementwise(Fn::kAbs, {x}); }
inline Value floor(Value x) { return elementwise(Fn::kFloor, {x}); }
inline Value ceil(Value x) { return elementwise(Fn::kCeil, {x}); }
/// Ties go to even.
inline Value round(Value x) { return elementwise(Fn::kRound, {x}); }
inline Value is_nan(Value x) { return elementwise(Fn::kIsNan, {x}); }
inline Value pow(Value a, Value b) { return elementwise(Fn::kPow, {a, b}); }
inline Value minimum(Value a, Value b) { return elementwise(Fn::kMin, {a, b}); }
inline Value maximum(Value a, Value b) { return elementwise(Fn::kMax, {a, b}); }
inline Value clamp(Value x, Value low, Value high) { return minimum(maximum(x, low), high); }
inline Value clamp(Value x, double low, double high) { return clamp(x, scalar_like(x, low), scalar_like(x, high)); }
inline Value relu(Value x) { return maximum(x, scalar_like(x, 0.0)); }
inline Value equal(Value a, Value b) { return elementwise(Fn::kEqual, {a, b}); }
inline Value less(Value a, Value b) { return elementwise(Fn::kLess, {a, b}); }
inline Value less_equal(Value a, Value b) { return elementwise(Fn::kLessEqual, {a, b}); }
inline Value greater(Value a, Value b) { return less(b, a); }
inline Value greater_equal(Value a, Value b) { return less_equal(b, a); }
inline Value where(Value condition, Value a, Value b) { return elementwise(Fn::kSelect, {condition, a, b}); }
// clang-format on

/// `axis` as a position in 0..rank-1; negative ones count from the end. Throws if there is none.
int normalize_axis(int64_t axis, int rank);
/// Ascending. Throws if one repeats.
Sizes normalize_axes(const Sizes& axes, int rank);
Sizes all_axes(int rank);

inline constexpr bool kKeepDims = true;
inline constexpr bool kDropDims = false;

/// `fn` is add, mul, min or max. No axes reduce nothing.
Value reduce(Fn fn, Value x, const Sizes& axes, bool keep_dims);
inline Value reduce_sum(Value x, const Sizes& axes, bool keep_dims) { return reduce(Fn::kAdd, x, axes, keep_dims); }
inline Value reduce_max(Value x, const Sizes& axes, bool keep_dims) { return reduce(Fn::kMax, x, axes, keep_dims); }
Value reduce_mean(Value x, const Sizes& axes, bool keep_dims);
/// The int64 position of the minimum or maximum (`fn`); NaN counts as either.
Value arg_reduce(Fn fn, Value x, int64_t axis, bool keep_dims, bool last_of_ties = false);
/// The running sum or product (`fn`).
Value cumulative(Fn fn, Value x, int64_t axis, bool exclusive = false, bool reverse = false);

/// NumPy's matmul: leading axes broadcast, and an operand of rank 1 is a vector.
Value matmul(Value a, Value b);

struct Ranked {
  Value values;
  Value indices;
};
/// The k largest or smallest along `axis`, best first; of equal values the earlier comes first.
Ranked top_k(Value x, const Dim& k, int64_t axis, bool largest);

}  // namespace camshaft::ops

namespace camshaft {

// Integer division truncates. A number takes the type of the other operand.
// clang-format off
inline Value operator+(Value a, Value b) { return ops::elementwise(Fn::kAdd, {a, b}); }
inline Value operator-(Value a, Value b) { return ops::elementwise(Fn::kSub, {a, b}); }
inline Value operator*(Value a, Value b) { return ops::elementwise(Fn::kMul, {a, b}); }
inline Value operator/(Value a, Value b) { return ops::elementwise(Fn::kDiv, {a, b}); }
inline Value operator&(Value a, Value b) { return ops::elementwise(Fn::kAnd, {a, b}); }
inline Value operator|(Value a, Value b) { return ops::elementwise(Fn::kOr, {a, b}); }
inline Value operator^(Value a, Value b) { return ops::elementwise(Fn::kXor, {a, b}); }
inline Value operator-(Value a) { return ops::elementwise(Fn::kNeg, {a}); }
/// Logical for bool, bitwise for integers.
inline Value operator~(Value a) { return a ^ ops::integer_scalar(a.module(), a.dtype(), -1); }
inline Value operator+(Value a, double b) { return a + ops::scalar_like(a, b); }
inline Value operator-(Value a, double b) { return a - ops::scalar_like(a, b); }
inline Value operator*(Value a, double b) { return a * ops::scalar_like(a, b); }
inline Value operator/(Value a, double b) { return a / ops::scalar_like(a, b); }
inline Value operator+(double a, Value b) { return ops::scalar_like(b, a) + b; }
inline Value operator-(double a, Value b) { return ops::scalar_like(b, a) - b; }
inline Value operator*(double a, Value b) { return ops::scalar_like(b, a) * b; }
inline Value operator/(double a, Value b) { return ops::scalar_like(b, a) / b; }
// clang-format on

}  // namespace camshaft
