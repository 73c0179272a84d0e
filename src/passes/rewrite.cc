#include "passes/rewrite.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ir/node_walk.h"
#include "ops/composite.h"
#include "ops/emit.h"

namespace camshaft {
namespace {

// Larger constants are the same only if they share their memory.
constexpr size_t kMaxComparedBytes = 4096;

bool is_same(const Attribute& a, const Attribute& b) {
  if (a.index() != b.index()) return false;
  return std::visit(
      [&]<class T>(const T& value) {
        const T& other = std::get<T>(b);
        if constexpr (std::is_same_v<T, Tensor>) return value.identical_to(other);
        else if constexpr (std::is_same_v<T, double>)
          return std::bit_cast<uint64_t>(value) == std::bit_cast<uint64_t>(other);
        else return value == other;
      },
      a);
}

/// Checks are twins whatever they call their subject.
bool are_twins(const Node& a, const Node& b) {
  return a.op == b.op && a.fn == b.fn && a.name == b.name && a.host == b.host && a.inputs == b.inputs &&
         a.types == b.types &&
         std::ranges::equal(a.attributes.entries(), b.attributes.entries(), [&](const auto& x, const auto& y) {
           return x.first == y.first && ((a.op == Op::kCheck && x.first == "subject") || is_same(x.second, y.second));
         });
}

uint64_t hash_of(Node& node) {
  uint64_t hash = hash_combine(static_cast<uint64_t>(node.op), static_cast<uint64_t>(node.fn));
  for (const Value input : node.inputs) hash = hash_combine(hash, input.id());
  for_each_dim(node, [&](const Dim& dim) { hash = hash_combine(hash, dim.identity().low); });
  if (node.op != Op::kConstant) return hash;
  const Tensor& tensor = node.attributes.tensor("value");
  const bool is_compared = tensor.bytes() <= kMaxComparedBytes && tensor.dtype() != DType::kString;
  return hash_combine(hash, is_compared ? checksum({static_cast<const std::byte*>(tensor.data()), tensor.bytes()})
                                        : reinterpret_cast<uintptr_t>(tensor.data()));
}

class Rewriter {
 public:
  Rewriter(Module& module, const Rule& rule, Twins twins)
      : module_(module), rule_(rule), twins_(twins), states_(module.value_count()) {}

  bool run() {
    run(module_.main);
    return has_changed_;
  }

 private:
  using Table = std::unordered_multimap<uint64_t, const Node*>;

  struct ValueState {
    /// For a constant, the first one met that equals it, which may be itself.
    Value replacement;
    /// The first kept node with this as its newest operand. Most values have no second, and so need no table.
    const Node* first_reader = nullptr;
  };
  /// The nodes kept so far in one graph.
  struct Seen {
    Values first_read;
    Table later_readers;
  };

  ValueState& state_of(Value value) {
    if (value.id() >= std::ssize(states_)) states_.resize(module_.value_count());
    return states_[value.id()];
  }

  void run(Graph& graph) {
    const std::vector<Node*> nodes = std::exchange(graph.nodes, {});
    const GraphScope scope(module_, graph);
    seen_.emplace_back();
    for (Node* node : NodeWalk::forwards(nodes)) {
      for (Value& input : node->inputs) input = current(input);
      for (Graph& region : node->regions) run(region);
      const std::optional<Values> replacements = replace(*node);
      if (!replacements) {
        graph.nodes.push_back(node);
        continue;
      }
      has_changed_ = true;
      for (const Value result : node->results()) state_of(result).replacement = replacements->at(result.index());
    }
    for (Value& result : graph.results) result = current(result);
    for (const Value value : seen_.back().first_read) state_of(value).first_reader = nullptr;
    seen_.pop_back();
  }

  Value current(Value value) {
    if (const Value replacement = state_of(value).replacement) value = replacement;
    if (twins_ == Twins::kKeep || !value.is(Op::kConstant)) return value;
    Value& canonical = state_of(value).replacement;
    if (canonical) return canonical;
    const uint64_t hash = hash_of(value.node());
    if (const Node* twin = find_twin(constants_, hash, value.node())) return canonical = twin->result();
    constants_.emplace(hash, &value.node());
    return canonical = value;
  }

  static const Node* find_twin(const Table& table, uint64_t hash, const Node& node) {
    for (auto [entry, end] = table.equal_range(hash); entry != end; ++entry) {
      if (are_twins(*entry->second, node)) return entry->second;
    }
    return nullptr;
  }

  std::optional<Values> replace(Node& node) {
    const OriginScope scope(module_, node.origin);
    if (const std::optional<Value> folded = ops::fold(module_, node)) return Values{*folded};
    const bool may_merge = twins_ == Twins::kMerge && !node.has_effects && node.regions.empty();
    if (const Node* twin = may_merge ? find_kept_twin(node) : nullptr) return twin->results();
    std::optional<Values> replacements = rule_ ? rule_(node) : std::nullopt;
    if (may_merge && !replacements) remember(node);
    return replacements;
  }

  static Value newest_operand(const Node& node) {
    return node.inputs.empty() ? Value() : std::ranges::max(node.inputs, {}, &Value::id);
  }

  const Node* find_kept_twin(Node& node) {
    if (const Value operand = newest_operand(node)) {
      const Node* first = state_of(operand).first_reader;
      if (first == nullptr || are_twins(*first, node)) return first;
    }
    const uint64_t hash = hash_of(node);
    for (const Seen& seen : seen_) {
      if (const Node* twin = find_twin(seen.later_readers, hash, node)) return twin;
    }
    return nullptr;
  }

  void remember(Node& node) {
    const Value operand = newest_operand(node);
    if (!operand || state_of(operand).first_reader != nullptr) {
      seen_.back().later_readers.emplace(hash_of(node), &node);
      return;
    }
    state_of(operand).first_reader = &node;
    seen_.back().first_read.push_back(operand);
  }

  Module& module_;
  const Rule& rule_;
  Twins twins_;
  /// By value id.
  std::vector<ValueState> states_;
  Table constants_;
  /// One for each enclosing graph.
  std::vector<Seen> seen_;
  bool has_changed_ = false;
};

void remove_dead_nodes(Module& module, Graph& graph, std::vector<bool>& is_live,
                       std::unordered_set<const Node*>& definers) {
  for (const Value result : graph.results) is_live[result.id()] = true;
  std::vector<Node*> kept;
  for (Node* entry : NodeWalk::backwards(graph.nodes)) {
    Node& node = *entry;
    const auto first = is_live.begin() + node.first_value_id;
    const bool is_read = std::count(first, first + std::ssize(node.types), true) > 0;
    if (!is_read && !node.has_effects && node.op != Op::kCheck && !definers.contains(&node)) continue;
    kept.push_back(&node);
    for (const Value input : node.inputs) is_live[input.id()] = true;
    for (Graph& region : node.regions) remove_dead_nodes(module, region, is_live, definers);
    for_each_dim(node, [&](const Dim& dim) {
      for (const int id : dim.symbols()) {
        if (module.symbols()[id].definer == nullptr)
          fail(Code::kInternal, "{} uses a size that nothing defines", describe(node.origin));
        definers.insert(module.symbols()[id].definer);
      }
    });
  }
  graph.nodes.assign(kept.rbegin(), kept.rend());
}

}  // namespace

bool rewrite(Module& module, const Rule& rule, Twins twins) { return Rewriter(module, rule, twins).run(); }

void remove_dead_nodes(Module& module) {
  std::vector<bool> is_live(module.value_count());
  std::unordered_set<const Node*> definers;
  remove_dead_nodes(module, module.main, is_live, definers);
}

void inline_composites(Module& module, const std::function<bool(const Node&)>& keeps) {
  const auto is_inlined = [&](const Node& node) { return node.op == Op::kComposite && !(keeps && keeps(node)); };
  // A decomposition may hold other composites.
  while (true) {
    bool has_any = false;
    for_each_node(module.main, [&](const Node& node) { has_any = has_any || is_inlined(node); });
    if (!has_any) return;
    rewrite(module,
            [&](const Node& node) { return is_inlined(node) ? std::optional(ops::decompose(node)) : std::nullopt; });
  }
}

std::vector<int> count_uses(const Module& module) {
  std::vector<int> counts(module.value_count());
  for (const Node* node : NodeWalk::forwards(module.main.nodes))
    for_each_use(*node, [&](Value used) { ++counts[used.id()]; });
  for (const Value result : module.main.results) ++counts[result.id()];
  return counts;
}

}  // namespace camshaft
