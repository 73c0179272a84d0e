// Named operations that carry their decomposition. A back end has a kernel for one, or gets the decomposition.
#pragma once

#include <functional>
#include <string>

#include "ir/graph.h"

namespace camshaft::ops {

/// Computes the node's results from `node.inputs` and `node.attributes` with other operations.
using Decomposition = std::function<Values(const Node& node)>;

/// At namespace scope: `const CompositeRegistration kSoftmax("softmax", decompose_softmax);`
struct CompositeRegistration {
  CompositeRegistration(std::string name, Decomposition decomposition);
};

/// Inputs must all be present; attributes say which optional ones are.
Values composite(const std::string& name, Values inputs, std::vector<Type> types, Attributes attributes = {});

/// Adds the decomposition of a composite node to the current graph. The results have the node's types.
Values decompose(const Node& node);

inline bool is_composite(const Node& node, std::string_view name) {
  return node.op == Op::kComposite && node.name == name;
}

}  // namespace camshaft::ops
