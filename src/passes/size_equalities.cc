#include "passes/size_equalities.h"

#include <algorithm>
#include <set>
#include <utility>

#include "passes/rewrite.h"

namespace camshaft {
namespace {

// One equality can uncover the next.
constexpr int kMaxRounds = 4;

using Substitutions = std::map<Fingerprint, Dim>;

bool contains(const Dim& dim, const Atom& atom) {
  bool is_found = false;
  substitute(dim, [&](const Atom& part) -> std::optional<Dim> {
    is_found = is_found || part.identity == atom.identity;
    return std::nullopt;
  });
  return is_found;
}

/// The deeper of two atoms is the one to be rid of; of two symbols, the later.
std::pair<int, int> complexity(const Dim& dim) {
  const Atom* atom = dim.as_atom();
  return atom == nullptr ? std::pair(-1, -1) : std::pair(atom->depth, atom->symbol);
}

/// Equalities that do not touch each other's atoms, from checks that are not yet in `used`.
Substitutions find_equalities(const Module& module, std::set<const Node*>& used) {
  Substitutions substitutions;
  std::vector<std::pair<Dim, Dim>> chosen;
  for (const Node* node : module.main.nodes) {
    if (!is_entry_check(*node) || static_cast<Relation>(node->attributes.integer("relation")) != Relation::kEqual ||
        used.contains(node)) {
      continue;
    }
    const Shape& sides = node->attributes.dims("sizes");
    const bool is_first = complexity(sides[0]) > complexity(sides[1]);
    const Dim& from = sides[is_first ? 0 : 1];
    const Dim& to = sides[is_first ? 1 : 0];
    const Atom* atom = from.as_atom();
    if (atom == nullptr || contains(to, *atom) || to.upper() < from.lower() || to.lower() > from.upper()) continue;
    const bool interferes = std::ranges::any_of(chosen, [&](const std::pair<Dim, Dim>& other) {
      const Atom& other_atom = *other.first.as_atom();
      return contains(other.first, *atom) || contains(other.second, *atom) || contains(from, other_atom) ||
             contains(to, other_atom);
    });
    if (interferes) continue;
    chosen.emplace_back(from, to);
    substitutions[atom->identity] = to;
    used.insert(node);
  }
  return substitutions;
}

}  // namespace

bool is_entry_check(const Node& node) {
  const auto is_input = [&](int id) { return node.module->symbols()[id].definer->op == Op::kParameter; };
  return node.op == Op::kCheck && std::ranges::all_of(node.attributes.dims("sizes"), [&](const Dim& dim) {
           return std::ranges::all_of(dim.symbols(), is_input);
         });
}

void apply_size_equalities(Module& module) {
  std::set<const Node*> used;
  for (int round = 0; round < kMaxRounds; ++round) {
    const Substitutions substitutions = find_equalities(module, used);
    if (substitutions.empty()) return;
    std::map<Fingerprint, Dim> done;
    const auto apply = [&](Dim& dim) {
      if (dim.is_constant()) return;
      const auto [entry, is_new] = done.try_emplace(dim.identity());
      if (is_new) {
        entry->second = substitute(dim, [&](const Atom& atom) {
          const auto found = substitutions.find(atom.identity);
          return found == substitutions.end() ? std::nullopt : std::optional(found->second);
        });
      }
      dim = entry->second;
    };
    // Inputs keep the types that callers are held to, so their readers get them through a reshape.
    std::map<int, Value> renamed;
    std::vector<Node*> nodes = std::exchange(module.main.nodes, {});
    for (const Value parameter : module.main.parameters) {
      Type type = parameter.type();
      std::ranges::for_each(type.shape, apply);
      if (type != parameter.type())
        renamed[parameter.id()] = module.add({.op = Op::kReshape, .inputs = {parameter}, .types = {type}}).result();
    }
    const auto rename = [&](Value& value) { value = renamed.contains(value.id()) ? renamed.at(value.id()) : value; };
    for_each_node({.nodes = nodes}, [&](Node& node) {
      if (!used.contains(&node)) for_each_dim(node, apply);
      std::ranges::for_each(node.inputs, rename);
      for (Graph& region : node.regions) std::ranges::for_each(region.results, rename);
    });
    // The checks that the equalities rest on come first.
    const auto rest =
        std::stable_partition(nodes.begin(), nodes.end(), [&](const Node* node) { return used.contains(node); });
    module.main.nodes.insert(module.main.nodes.begin(), nodes.begin(), rest);
    module.main.nodes.insert(module.main.nodes.end(), rest, nodes.end());
    rewrite(module, nullptr, Twins::kMerge);
  }
}

}  // namespace camshaft
