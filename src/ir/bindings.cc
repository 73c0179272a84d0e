#include "ir/bindings.h"

#include "base/convert.h"

namespace camshaft {
namespace {

std::string describe_datum(const Datum& value) {
  return value.kind == Datum::Kind::kTensor ? describe_type(value.tensor) : std::string(to_string(value.kind));
}

bool has_outline(const Datum& value, const Type& type) {
  if (value.kind != type.kind) return value.kind == Datum::Kind::kNone && type.is_optional;
  if (value.kind != Datum::Kind::kTensor) return true;
  return value.tensor && value.tensor.dtype() == type.dtype &&
         (!type.is_ranked || value.tensor.shape().size() == type.shape.size());
}

/// The first input axis with that symbol as its size.
std::pair<size_t, size_t> first_use(const Module& module, const Dim& symbol) {
  for (size_t input = 0;; ++input) {
    const Shape& shape = module.inputs[input].type.shape;
    const auto found = std::ranges::find(shape, symbol);
    if (found != shape.end()) return {input, found - shape.begin()};
  }
}

void require_members(const ModuleInput& input, const Datum& sequence) {
  Type member = input.type;
  member.kind = Datum::Kind::kTensor;
  for (const Datum& item : sequence.items) {
    bool fits = item.kind == Datum::Kind::kMap || has_outline(item, member);
    for (size_t axis = 0; fits && item.tensor && axis < member.shape.size(); ++axis) {
      fits = member.shape[axis] == Type::kVaries || member.shape[axis] == item.tensor.shape()[axis];
    }
    if (!fits) {
      reject("input '{}': expected {}, got a member {}", input.info.name, describe_type(input.info),
             describe_datum(item));
    }
  }
}

}  // namespace

void bind_input(const Module& module, size_t input, const Datum& value, std::span<int64_t> symbols) {
  const ModuleInput& declared = module.inputs[input];
  const auto refuse = [&](const std::string& detail) {
    reject("input '{}': expected {}, got {}{}", declared.info.name, describe_type(declared.info), describe_datum(value),
           detail);
  };
  if (!has_outline(value, declared.type)) refuse("");
  if (value.kind == Datum::Kind::kSequence) require_members(declared, value);
  if (value.kind != Datum::Kind::kTensor) return;
  for (size_t axis = 0; axis < declared.type.shape.size(); ++axis) {
    const Dim& dim = declared.type.shape[axis];
    const int64_t size = value.tensor.shape()[axis];
    if (dim.is_constant()) {
      if (dim != size && dim != Type::kVaries) refuse("");
      continue;
    }
    if (size < dim.lower() || size > dim.upper()) {
      refuse(format(": axis {} must lie within {} to {}", axis, dim.lower(), dim.upper()));
    }
    int64_t& symbol = symbols[dim.as_symbol().value()];
    const auto [first_input, first_axis] = first_use(module, dim);
    if (first_input == input && first_axis == axis) symbol = size;
    if (symbol != size) {
      refuse(format(": '{}' is {} in input '{}'", module.describe(dim), symbol, module.inputs[first_input].info.name));
    }
  }
  if (declared.assumed_value && value.tensor.device().is_cpu() && !value.tensor.identical_to(declared.assumed_value)) {
    reject("input '{}': this engine was compiled for other values of it", declared.info.name);
  }
}

void bind_result(Value value, const Datum& result, std::span<int64_t> symbols) {
  const Type& type = value.type();
  bool fits = has_outline(result, type);
  for (size_t axis = 0; fits && result.kind == Datum::Kind::kTensor && axis < type.shape.size(); ++axis) {
    const Dim& dim = type.shape[axis];
    const int64_t size = result.tensor.shape()[axis];
    const std::optional<int> symbol = dim.as_symbol();
    if (symbol && value.module().symbols()[*symbol].definer == &value.node()) symbols[*symbol] = size;
    fits = dim == Type::kVaries || (size >= dim.lower() && size <= dim.upper() && evaluate(dim, symbols) == size);
  }
  if (!fits) {
    rethrow_at(value.node().origin,
               Error(Code::kInvalidArgument,
                     format("expected {}, got {}", value.module().describe(type), describe_datum(result))));
  }
}

void read_sizes(const Node& node, const Tensor& values, std::span<int64_t> symbols) {
  const Shape& targets = node.attributes.dims("symbols");
  const std::vector<int64_t> numbers = to_integers(values);
  for (size_t i = 0; i < targets.size(); ++i) symbols[targets[i].as_symbol().value()] = numbers.at(i);
}

void run_check(const Node& check, std::span<const int64_t> symbols) {
  const Shape& sizes = check.attributes.dims("sizes");
  const int64_t got = evaluate(sizes.at(0), symbols);
  const int64_t expected = evaluate(sizes.at(1), symbols);
  if (!holds(static_cast<Relation>(check.attributes.integer("relation")), got, expected))
    fail_check(check, got, expected);
}

Sizes stacked_shape(Value result, std::span<const Tensor> collected, std::span<const int64_t> symbols) {
  Sizes shape = {std::ssize(collected)};
  for (int axis = 1; axis < result.rank(); ++axis) {
    const std::optional<int> symbol = result.dim(axis).as_symbol();
    const bool is_open = symbol && result.module().symbols()[*symbol].definer == &result.node();
    if (!collected.empty()) shape.push_back(collected.front().shape()[axis - 1]);
    else shape.push_back(is_open ? 0 : evaluate(result.dim(axis), symbols));
  }
  for (const Tensor& item : collected) {
    if (item.shape() == collected.front().shape()) continue;
    rethrow_at(result.node().origin,
               Error(Code::kInvalidArgument, format("a collected value changed its shape from {} to {}",
                                                    to_string(collected.front().shape()), to_string(item.shape()))));
  }
  return shape;
}

}  // namespace camshaft
