// What the files behind camshaft/tf/graph.h share.
#pragma once

#include "camshaft/tf/graph.h"
#include "frontend/tensorflow/node_view.h"

namespace camshaft {
class Module;
}

namespace camshaft::tf {

/// Throws unless the operation is one of that graph's.
void require_member(const GraphDef& graph, const Operation& operation);
/// Throws unless TensorFlow allows the name.
void require_node_name(const std::string& name);
/// "node" for a first output, as GraphDefs have it.
std::string input_name(const Output& output);

/// A module with this one result, whose inputs are the placeholders that it needs. Null if it cannot be lowered yet.
std::unique_ptr<Module> lower_alone(const Output& output);

}  // namespace camshaft::tf
