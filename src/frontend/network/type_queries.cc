#include "frontend/network/type_queries.h"

#include "frontend/network/layer_call.h"
#include "frontend/network/traversal.h"
#include "ops/emit.h"
#include "ops/inputs.h"

namespace camshaft::network {

Type TypeQueries::type_of(int tensor) {
  const TensorRecord& record = network_.tensors[tensor];
  try {
    if (record.producer != kNone && !values_.contains(tensor)) {
      const auto is_known = [&](int earlier) { return values_.contains(earlier); };
      for (const int index : layers_before(network_, {record.producer}, RegionEdges::kOwnInputs, is_known)) {
        const LayerRecord& layer = network_.layers[index];
        const Values results = lower(layer);
        for (size_t i = 0; i < layer.outputs.size(); ++i) values_[layer.outputs[i]] = results[i];
      }
    }
    return value_of(tensor).type();
  } catch (const Error& error) {
    fail(error.code(), "the type and shape of tensor '{}' cannot be inferred: {}", record.name, error.what());
  } catch (const MissingFacts& missing) {
    fail(Code::kFailedPrecondition, "the type and shape of tensor '{}' cannot be inferred: {}", record.name,
         explain(missing));
  }
}

void TypeQueries::forget(int tensor) {
  // Forgotten nodes stay in the module, which starts afresh once they far outnumber the rest.
  if (module_->value_count() > std::max<int64_t>(1 << 16, 256 * std::ssize(network_.layers))) {
    values_.clear();
    named_sizes_.clear();
    module_ = std::make_unique<Module>();
  }
  for (std::vector<int> stale = {tensor}; !stale.empty();) {
    const int next = stale.back();
    stale.pop_back();
    if (values_.erase(next) == 0) continue;
    for (const int reader : network_.tensors[next].readers) {
      const LayerRecord& layer = network_.layers[reader];
      const bool decides_region = layer.kind() == LayerKind::kCondition;
      for (const int affected : decides_region ? network_.regions[layer.region].boundary : std::vector{reader}) {
        stale.insert(stale.end(), network_.layers[affected].outputs.begin(), network_.layers[affected].outputs.end());
      }
    }
  }
}

Value TypeQueries::value_of(int tensor) {
  if (tensor == kNone) return {};
  const auto known = values_.find(tensor);
  return known != values_.end() ? known->second : values_[tensor] = declare(network_.tensors[tensor]);
}

Value TypeQueries::declare(const TensorRecord& input) {
  Type type{.dtype = input.dtype, .shape = to_shape(input.shape)};
  for (size_t axis = 0; axis < input.shape.size(); ++axis) {
    if (input.shape[axis] != TensorInfo::kDynamic) continue;
    const std::string& name = input.axis_names[axis];
    type.shape[axis] = module_->new_symbol(name);
    if (!name.empty()) type.shape[axis] = named_sizes_.emplace(name, type.shape[axis]).first->second;
  }
  module_->inputs.push_back({.info = {.name = input.name}, .type = type});
  return module_->add_parameter(module_->main, type);
}

Values TypeQueries::lower(const LayerRecord& layer) {
  Values inputs;
  for (const int tensor : layer.inputs) {
    inputs.push_back(layer.kind() == LayerKind::kRecurrence && !inputs.empty() ? Value() : value_of(tensor));
  }
  if (layer.kind() == LayerKind::kConditionalOutput) {
    if (const std::optional<bool> taken = known_condition(network_.regions[layer.region]))
      return {inputs[*taken ? 0 : 1]};
  }
  return lower_layer(*module_, network_, layer, std::move(inputs));
}

std::optional<bool> TypeQueries::known_condition(const RegionRecord& conditional) {
  for (const int boundary : conditional.boundary) {
    const LayerRecord& layer = network_.layers[boundary];
    if (layer.kind() != LayerKind::kCondition) continue;
    if (const std::optional<double> value = ops::known_scalar(value_of(layer.inputs[0]))) return *value != 0;
  }
  return std::nullopt;
}

std::string explain(const MissingFacts& missing) {
  const auto remedy = [](const auto& fact) {
    return format("input '{}' must {}", fact.first,
                  fact.second == Fact::kValue ? "be a constant" : "have a fixed shape");
  };
  return format("{} when building, so {}", missing.reason, join(missing.facts, " and ", remedy));
}

Sizes declared_sizes(const Shape& shape) {
  Sizes sizes;
  for (const Dim& dim : shape) sizes.push_back(dim.is_constant() ? dim.value() : TensorInfo::kDynamic);
  return sizes;
}

}  // namespace camshaft::network
