#include "ops/composite.h"

#include "ir/registry.h"
#include "ops/emit.h"
#include "ops/operation_names.h"

namespace camshaft::ops {
namespace {

auto& registry() {
  static Registry<Decomposition> decompositions;
  return decompositions;
}

}  // namespace

CompositeRegistration::CompositeRegistration(std::string name, Decomposition decomposition) {
  registry().add(std::move(name), std::move(decomposition));
}

Values composite(const std::string& name, Values inputs, std::vector<Type> types, Attributes attributes) {
  Module& module = inputs.at(0).module();
  return module
      .add({.op = Op::kComposite,
            .name = name,
            .inputs = std::move(inputs),
            .attributes = std::move(attributes),
            .types = std::move(types)})
      .results();
}

Values decompose(const Node& node) {
  Values results = registry().find(node.name)(node);
  for (size_t i = 0; i < node.types.size(); ++i) {
    results.at(i) = require_shape(results.at(i), node.types[i].shape, "result of " + node.name);
  }
  return results;
}

std::vector<std::string> operation_names() {
  std::vector<std::string> names = registry().names();
  std::ranges::move(host_operation_names(), std::back_inserter(names));
  // Parameters are stored as types.
  for (auto op = static_cast<int>(Op::kConstant); op <= static_cast<int>(Op::kHost); ++op)
    names.emplace_back(to_string(static_cast<Op>(op)));
#define CAMSHAFT_NAME(enumerator, function, operands, domain) names.emplace_back(to_string(Fn::enumerator));
  CAMSHAFT_SCALAR_FUNCTIONS(CAMSHAFT_NAME)
#undef CAMSHAFT_NAME
  return names;
}

}  // namespace camshaft::ops
