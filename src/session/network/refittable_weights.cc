#include "session/network/refittable_weights.h"

#include <unordered_set>

#include "camshaft/engine.h"
#include "frontend/network/manifest.h"
#include "ir/host_operation.h"

namespace camshaft::network {
namespace {

constexpr const char* kName = "refit_name";
constexpr const char* kStripped = "stripped_weights";

std::vector<Datum> refuse_to_run(const HostCall& call) {
  fail(Code::kFailedPrecondition, "the weights '{}' were stripped from the engine: refit it first",
       call.attributes().text(kName));
}

const HostOperationRegistration kStrippedWeights(kStripped, {.run = refuse_to_run, .has_effects = true});

/// Constants, and the steps that stand for stripped ones.
std::vector<Node*> refittable_nodes(const Module& module) {
  std::vector<Node*> nodes;
  std::unordered_set<const Node*> seen;
  const auto visit = [&](Node& node) {
    if (node.attributes.has(kName) && seen.insert(&node).second) nodes.push_back(&node);
  };
  for (Node* node : module.main.nodes) {
    visit(*node);
    for_each_use(*node, [&](Value used) { visit(used.node()); });
  }
  for (const Value result : module.main.results) visit(result.node());
  return nodes;
}

void note_stripping(Module& module, bool is_stripped) {
  Manifest manifest = Manifest::load(module.metadata).value_or(Manifest());
  manifest.is_stripped = is_stripped;
  manifest.save(module.metadata);
}

}  // namespace

void strip_weights(Module& module) {
  std::vector<Node*> stripped = refittable_nodes(module);
  std::erase_if(stripped, [](const Node* node) { return node->op != Op::kConstant; });
  for (Node* node : stripped) {
    node->op = Op::kHost;
    node->name = kStripped;
    node->host = find_host_operation(kStripped);
    node->has_effects = true;
    node->attributes = {{kName, node->attributes.text(kName)}};
  }
  module.main.nodes.insert(module.main.nodes.begin(), stripped.begin(), stripped.end());
  note_stripping(module, true);
}

void replace_weights(Module& module, const std::map<std::string, Tensor>& weights) {
  std::map<std::string, Tensor> copies;
  for (const auto& [name, values] : weights) copies[name] = copy_to(values, Device::cpu());
  for (Node* node : refittable_nodes(module)) {
    const auto copy = copies.find(node->attributes.text(kName));
    if (copy == copies.end()) continue;
    const Type& type = node->types.at(0);
    const std::optional<Sizes> shape = constant_sizes(type.shape);
    if (!shape || type.dtype != copy->second.dtype())
      fail(Code::kDataLoss, "the engine misdescribes the weights '{}'", copy->first);
    node->op = Op::kConstant;
    node->name.clear();
    node->host = nullptr;
    node->has_effects = false;
    node->attributes.set("value", copy->second.reshaped(*shape));
  }
  std::erase_if(module.main.nodes, [](const Node* node) { return node->op == Op::kConstant; });
  note_stripping(module, false);
}

}  // namespace camshaft::network
