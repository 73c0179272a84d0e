#include "ops/composite.h"

#include "ir/registry.h"
#include "ops/emit.h"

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

}  // namespace camshaft::ops
