#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "ir/host_operation.h"
#include "ops/einsum.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

Value gemm(const Call& call) { return general_product(call, call.input(0), call.input(1), call.optional_input(2)); }

Value grouped_product(const Call& call) {
  constexpr Indexing kStrict = {.wraps = false};
  const Value rows = call.input_of_rank(0, 2);
  const Value groups = call.input_of_rank(2, 2);
  const Value weights = call.flag("transB") ? swap_axes(call.input_of_rank(1, 3), 1, 2) : call.input_of_rank(1, 3);
  // One product with every group needs far less memory than a copy of a group's matrix for each row.
  const Value all = swap_axes(matmul(rows, weights), 0, 1);
  const Value chosen = gather_along(all, unsqueeze(groups, {2}), 1, kStrict);
  return call.has_input(3) ? chosen + gather(call.input_of_rank(3, 2), groups, 0, kStrict) : chosen;
}

/// By Gaussian elimination with row exchanges, in place.
double eliminate(std::span<double> matrix, int64_t size) {
  const auto row = [&](int64_t index) { return matrix.subspan(index * size, size); };
  double determinant = 1;
  for (int64_t step = 0; step < size && determinant != 0; ++step) {
    int64_t pivot = step;
    for (int64_t i = step + 1; i < size; ++i) {
      if (std::abs(row(i)[step]) > std::abs(row(pivot)[step])) pivot = i;
    }
    if (pivot != step) std::ranges::swap_ranges(row(pivot), row(step));
    determinant *= pivot == step ? row(step)[step] : -row(step)[step];
    for (int64_t i = step + 1; i < size; ++i) {
      const double factor = row(i)[step] / row(step)[step];
      for (int64_t j = step; j < size; ++j) row(i)[j] -= factor * row(step)[j];
    }
  }
  return determinant;
}

std::vector<Datum> run_determinant(const HostCall& call) {
  const Tensor& matrices = call.tensor(0);
  const int64_t size = matrices.shape().back();
  const Sizes batch(matrices.shape().begin(), matrices.shape().end() - 2);
  std::vector<double> elements = to_doubles(matrices);
  std::vector<double> results(element_count(batch));
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = eliminate(std::span(elements).subspan(i * size * size, size * size), size);
  }
  return {from_doubles(matrices.dtype(), batch, results)};
}

const HostOperationRegistration kDeterminant("determinant", {.run = run_determinant});

Value determinant(const Call& call) {
  const Value x = call.input(0);
  const Value square = require_dim(x, x.rank() - 1, x.dim(-2), "number of columns");
  const Type type = {.dtype = x.dtype(), .shape = Shape(x.shape().begin(), x.shape().end() - 2)};
  return host_call(call.module(), "determinant", {square}, {type})[0];
}

/// [rows, columns]: how far right of the main diagonal each cell of x's matrices lies.
Value diagonal_offsets(Value x) {
  return iota_along(x.module(), x.dim(-1), 1, 2) - iota_along(x.module(), x.dim(-2), 0, 2);
}

Value triangle(const Call& call) {
  const Value x = call.input(0);
  const Value offsets = diagonal_offsets(x);
  const Value k = call.has_input(1) ? as_scalar(call.input(1)) : scalar_like(offsets, 0.0);
  const Value is_kept = call.flag("upper", true) ? greater_equal(offsets, k) : less_equal(offsets, k);
  return where(is_kept, x, constant(call.module(), Tensor(x.dtype(), {})));
}

Value eye_like(const Call& call) {
  const Value x = call.input_of_rank(0, 2);
  return cast(equal(diagonal_offsets(x), from_dim(call.module(), call.integer("k", 0))),
              call.dtype("dtype", x.dtype()));
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"Det", "", determinant},
    {"Einsum", "equation", [](const Call& call) { return einsum(call.text("equation"), call.inputs()); }},
    {"EyeLike", "dtype k", eye_like},
    {"Gemm", "alpha beta broadcast transA transB", gemm},
    {"GroupedMatMul", "transB", grouped_product},
    {"MatMul", "", [](const Call& call) { return matmul(call.input(0), call.input(1)); }},
    {"Trilu", "upper", triangle},
});
const OperatorTable kMicrosoftOperators(kMicrosoftDomain, {
    {"Trilu", "upper", triangle},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
