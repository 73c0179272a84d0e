#include "session/network/shape_solver.h"

#include <algorithm>
#include <unordered_set>

#include "ir/bindings.h"
#include "passes/partition.h"
#include "reference/evaluator.h"

namespace camshaft::network {
namespace {

/// Runs a node if all that it needs is known.
void try_node(Node& node, SolvedShapes& solved) {
  std::vector<Tensor> inputs;
  for (const Value input : node.inputs) {
    const auto known = solved.values.find(input.id());
    if (known == solved.values.end()) return;
    inputs.push_back(known->second);
  }
  if (node.op == Op::kReadSizes) {
    read_sizes(node, inputs[0], solved.symbols);
    for (const Dim& symbol : node.attributes.dims("symbols")) solved.is_known[*symbol.as_symbol()] = true;
    return;
  }
  bool knows_sizes = true;
  for_each_dim(node, [&](const Dim& dim) { knows_sizes &= solved.knows(dim); });
  if (!knows_sizes) return;
  solved.values[node.result().id()] =
      node.op == Op::kConstant ? node.attributes.tensor("value") : reference::evaluate(node, inputs, solved.symbols);
}

}  // namespace

bool SolvedShapes::knows(const Dim& dim) const {
  return std::ranges::all_of(dim.symbols(), [&](int id) { return is_known[id]; });
}

Sizes SolvedShapes::sizes(const Shape& shape) const {
  Sizes result;
  for (const Dim& dim : shape) result.push_back(knows(dim) ? evaluate(dim, symbols) : TensorInfo::kDynamic);
  return result;
}

std::optional<int64_t> SolvedShapes::upper_bound(const Dim& dim) const {
  const auto known_value = [&](const Atom& atom) {
    return atom.kind == Atom::Kind::kSymbol && is_known[atom.symbol] ? std::optional<Dim>(symbols[atom.symbol])
                                                                     : std::nullopt;
  };
  const int64_t bound = substitute(dim, known_value).upper();
  return bound < Module::kMaxSize ? std::optional(bound) : std::nullopt;
}

ShapeSolver::ShapeSolver(const Module& module, const Values& shape_outputs) : module_(module) {
  std::unordered_set<const Node*> wanted;
  std::vector<Node*> constants;
  const auto want = [&](Value value) {
    if (is_small(value) && wanted.insert(&value.node()).second && value.is(Op::kConstant))
      constants.push_back(&value.node());
  };
  std::ranges::for_each(shape_outputs, want);
  for (auto entry = module.main.nodes.rbegin(); entry != module.main.nodes.rend(); ++entry) {
    Node& node = **entry;
    if (node.op != Op::kReadSizes && (node.op > Op::kSort || !wanted.contains(&node))) continue;
    nodes_.push_back(&node);
    std::ranges::for_each(node.inputs, want);
  }
  nodes_.insert(nodes_.end(), constants.begin(), constants.end());
  std::ranges::reverse(nodes_);
}

SolvedShapes ShapeSolver::solve(const std::vector<std::optional<Sizes>>& shapes,
                                const std::vector<Tensor>& values) const {
  const size_t symbol_count = module_.symbols().size();
  SolvedShapes solved{std::vector<int64_t>(symbol_count), std::vector<bool>(symbol_count)};
  for (size_t input = 0; input < shapes.size(); ++input) {
    if (values[input]) solved.values[module_.main.parameters[input].id()] = values[input];
    const Shape& declared = module_.inputs[input].type.shape;
    for (size_t axis = 0; shapes[input] && axis < declared.size(); ++axis) {
      const std::optional<int> symbol = declared[axis].as_symbol();
      if (!symbol) continue;
      solved.symbols[*symbol] = shapes[input]->at(axis);
      solved.is_known[*symbol] = true;
    }
  }
  for (Node* node : nodes_) try_node(*node, solved);
  return solved;
}

}  // namespace camshaft::network
