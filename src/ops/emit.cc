#include "ops/emit.h"

#include <algorithm>

#include "base/convert.h"
#include "ir/host_operation.h"
#include "ops/folding.h"
#include "ops/inputs.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

constexpr int64_t kMaxReadSizes = 1 << 16;

class BuildTimeEnvironment : public HostEnvironment {
 public:
  ResourceStore& resources() override { return resources_; }
  int64_t size(const Dim& dim) const override { return dim.value(); }
  void observe(const std::string& /*name*/, const Tensor& /*value*/) override {}

 private:
  ResourceStore resources_;
};

std::optional<Values> fold_host_call(Module& module, Node& node) {
  bool is_static = !node.has_effects && std::ranges::all_of(node.types, &Type::is_tensor);
  for_each_dim(node, [&](const Dim& dim) {
    for (const int id : dim.symbols()) is_static = is_static && module.symbols()[id].definer == nullptr;
  });
  if (!is_static) return std::nullopt;
  std::vector<Datum> inputs;
  for (const Value input : node.inputs) {
    const std::optional<Tensor> value = constant_value(input);
    if (!value) return std::nullopt;
    inputs.emplace_back(*value);
  }
  Values results;
  try {
    BuildTimeEnvironment environment;
    for (const Datum& result : node.host->run({node, inputs, environment})) {
      results.push_back(constant(module, result.as_tensor().clone()));
    }
  } catch (const Error&) {
    // It may lie in a branch that never runs. If not, the run reports it.
    return std::nullopt;
  }
  return results;
}

/// 1 or 0 where that is provable.
Dim truth_of(Relation relation, const Dim& got, const Dim& expected) {
  if (relation == Relation::kAtMost) return 1 - is_less(expected, got);
  if (relation == Relation::kAtLeast) return 1 - is_less(got, expected);
  const Dim same = got == expected ? 1 : is_equal(got, expected);
  return relation == Relation::kEqual || same == 1 ? same : max(same, is_equal(got, 1));
}

}  // namespace

Value emit(Module& module, Node node) {
  node.module = &module;
  node.origin = module.current_origin();
  node.types = infer_types(node);
  if (const std::optional<Value> folded = fold(module, node)) return *folded;
  return module.add(std::move(node)).result();
}

Values host_call(Module& module, const std::string& name, Values inputs, std::vector<Type> types,
                 Attributes attributes) {
  Node node{.op = Op::kHost,
            .name = name,
            .inputs = std::move(inputs),
            .attributes = std::move(attributes),
            .types = std::move(types),
            .host = find_host_operation(name),
            .module = &module};
  node.has_effects = node.host->has_effects;
  if (std::optional<Values> folded = fold_host_call(module, node)) return *std::move(folded);
  return module.add(std::move(node)).results();
}

Shape to_dims(Value x) {
  if (!is_integer(x.dtype())) reject("expected integers for sizes, got {}", x.module().describe(x.type()));
  if (std::optional<Shape> dims = known_dims(x)) return *std::move(dims);
  if (const std::optional<Tensor> value = constant_value(x)) return to_shape(to_integers(*value));
  const Sizes shape = static_shape(x, "the number of sizes");
  if (element_count(shape) > kMaxReadSizes)
    reject("sizes: expected at most {}, got {}", kMaxReadSizes, element_count(shape));
  Shape symbols;
  for (int64_t i = element_count(shape); i > 0; --i)
    symbols.push_back(x.module().new_symbol("", Dim::kLowest, Dim::kHighest));
  if (!symbols.empty()) x.module().add({.op = Op::kReadSizes, .inputs = {x}, .attributes = {{"symbols", symbols}}});
  return symbols;
}

Value from_dims(Module& module, const Shape& dims) {
  return sizes_tensor(module, {.dtype = DType::kI64, .shape = {std::ssize(dims)}}, dims);
}

Value from_dim(Module& module, const Dim& dim) { return sizes_tensor(module, {.dtype = DType::kI64}, {dim}); }

void require(Module& module, const Dim& got, Relation relation, const Dim& expected, std::string_view subject) {
  const bool is_static = got.is_constant() && expected.is_constant();
  const Dim truth = is_static ? Dim(holds(relation, got.value(), expected.value())) : truth_of(relation, got, expected);
  if (truth == 1) return;
  Node check{.op = Op::kCheck,
             .attributes = {{"sizes", Shape{got, expected}},
                            {"relation", static_cast<int64_t>(relation)},
                            {"subject", std::string(subject)}}};
  if (is_static) fail_check(check, got.value(), expected.value());
  module.add(std::move(check));
}

Value require_dim(Value x, int axis, const Dim& size, std::string_view subject) {
  Shape shape = x.shape();
  shape[normalize_axis(axis, x.rank())] = size;
  require(x.module(), x.dim(axis), Relation::kEqual, size, subject);
  return emit(x.module(), {.op = Op::kReshape, .inputs = {x}, .types = {{.shape = std::move(shape)}}});
}

Value require_shape(Value x, const Shape& shape, std::string_view subject) {
  if (x.shape() == shape) return x;
  if (x.rank() != std::ssize(shape)) {
    reject("{}: expected {}, got {}", subject, x.module().describe(Type{x.dtype(), shape}),
           x.module().describe(x.type()));
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    x = require_dim(x, axis, shape[axis], format("{}, size of axis {}", subject, axis));
  }
  return x;
}

}  // namespace camshaft::ops
