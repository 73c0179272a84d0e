// What follows from knowing that an integer tensor counts.
#include <algorithm>

#include "base/convert.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "passes/rules/matching.h"
#include "passes/rules/rules.h"

namespace camshaft::rules {
namespace {

constexpr int kMaxDepth = 8;
constexpr int64_t kMaxTableLength = 1 << 17;

struct Bounds {
  Dim lowest;
  Dim highest;
};

/// The size that every element is, if so.
std::optional<Dim> as_size(Value x) {
  while (is_view(x.node().op)) x = x.input(0);
  const std::optional<Shape> dims = product(x.shape()) == 1 ? ops::known_dims(x) : std::nullopt;
  const bool is_moderate =
      dims && dims->front().lower() > -2 * Module::kMaxSize && dims->front().upper() < 8 * Module::kMaxSize;
  return is_moderate ? std::optional(dims->front()) : std::nullopt;
}

std::optional<Bounds> bounds_of(Value x, int depth = kMaxDepth) {
  if (depth == 0 || x.dtype() != DType::kI64) return std::nullopt;
  if (is_view(x.node().op)) return bounds_of(x.input(0), depth - 1);
  if (x.is(Op::kIota)) return Bounds{0, x.dim(0) - 1};
  if (const std::optional<Dim> size = as_size(x)) return Bounds{*size, *size};
  const std::optional<Bounds> a = x.is(Fn::kAdd) ? bounds_of(x.input(0), depth - 1) : std::nullopt;
  const std::optional<Bounds> b = a ? bounds_of(x.input(1), depth - 1) : std::nullopt;
  return b ? std::optional(Bounds{a->lowest + b->lowest, a->highest + b->highest}) : std::nullopt;
}

/// The first element, if each one in row-major order is one more than the last.
std::optional<Dim> start_of_count(Value x, int depth = kMaxDepth) {
  if (depth == 0 || x.dtype() != DType::kI64) return std::nullopt;
  if (x.is(Op::kIota)) return 0;
  if (x.is(Op::kReshape)) return start_of_count(x.input(0), depth - 1);
  for (const auto& [count, shift] : operands_of(x, Fn::kAdd)) {
    const std::optional<Dim> size = is_view(shift.node().op) || shift.rank() == 0 ? as_size(shift) : std::nullopt;
    const std::optional<Dim> start = size ? start_of_count(count, depth - 1) : std::nullopt;
    if (start) return *start + *size;
  }
  if (x.is(Op::kSlice) && x.rank() > 0 && product(x.input(0).shape()) == x.input(0).dim(-1) &&
      x.node().attributes.dims("steps").back() == 1) {
    const std::optional<Dim> start = start_of_count(x.input(0), depth - 1);
    if (start) return *start + x.node().attributes.dims("starts").back();
  }
  const std::optional<Tensor> table =
      x.is(Op::kConstant) && product(x.shape()).value() <= kMaxTableLength ? ops::known_value(x) : std::nullopt;
  if (!table || table->size() == 0) return std::nullopt;
  const Sizes values = to_integers(*table);
  const bool counts =
      values[0] >= 0 && values[0] < Module::kMaxSize &&
      std::ranges::adjacent_find(values, [](int64_t a, int64_t b) { return b != a + 1; }) == values.end();
  return counts ? std::optional<Dim>(values[0]) : std::nullopt;
}

}  // namespace

/// The causal mask of a single new token, for one, hides nothing.
Value decide_comparison(Value result, const Uses& /*uses*/) {
  if (!result.is(Fn::kLess) && !result.is(Fn::kLessEqual)) return {};
  const std::optional<Bounds> a = bounds_of(result.input(0));
  const std::optional<Bounds> b = a ? bounds_of(result.input(1)) : std::nullopt;
  if (!b) return {};
  const int64_t slack = result.is(Fn::kLessEqual) ? 1 : 0;
  const bool is_always = is_less(a->highest, b->lowest + slack) == 1;
  if (!is_always && is_less(a->lowest, b->highest + slack) != 0) return {};
  return ops::full(result.module(), DType::kBool, result.shape(), is_always ? 1 : 0);
}

/// Position embeddings are looked up at 0, 1, 2...
Value slice_instead_of_gather(Value result, const Uses& /*uses*/) {
  if (!result.is(Op::kGather)) return {};
  const Attributes& attributes = result.node().attributes;
  const int64_t axis = attributes.integer("axis");
  const Value indices = result.input(1);
  const bool is_checked = static_cast<IndexPolicy>(attributes.integer("out_of_range")) == IndexPolicy::kError;
  const std::optional<Dim> start =
      is_checked && product(indices.shape()) == indices.dim(axis) ? start_of_count(indices) : std::nullopt;
  const bool is_surely_out = start && (*start + indices.dim(axis)).lower() > result.input(0).dim(axis).upper();
  if (!start || start->lower() < 0 || is_surely_out) return {};
  return ops::slice(result.input(0), axis, min(indices.dim(axis), 1) == 1 ? *start : *start * min(indices.dim(axis), 1),
                    indices.dim(axis));
}

}  // namespace camshaft::rules
