// Recovers conditionals and loops from Switch and Merge nodes, by giving every step the scope in which it is live.
#include <numeric>

#include "frontend/tensorflow/plan.h"
#include "ir/graph.h"

namespace camshaft::tf {
namespace {

constexpr int kOutermost = 0;
constexpr int kNone = -1;
constexpr int kMaxBranches = 1024;

/// A branch of a conditional, or a frame.
struct Scope {
  int parent = kNone;
  Guard guard;
  int frame = kNone;
};

class ScopeFinder {
 public:
  ScopeFinder(const GraphDef& graph, Plan& plan)
      : graph_(graph), plan_(plan), scope_of_(plan.steps.size(), kOutermost) {}

  void run() {
    for (const int step : forward_order()) place(step);
    group_merges();
    for (const Edge result : plan_.results) add_guards(result.step, scope_of(result));
    for (const int target : plan_.targets) add_guards(target, scope_of_[target]);
  }

 private:
  struct Merge {
    int step;
    std::vector<int> live_inputs;
    Edge predicate;
  };

  [[noreturn]] void refuse(int step, std::string_view problem) const {
    const NodeDef& node = *plan_.steps[step].node;
    reject("node '{}' ({}) {}", node.name, node.op, problem);
  }

  /// Each step after its dependencies, the edges that close a loop apart.
  std::vector<int> forward_order() const {
    std::vector<std::vector<int>> readers(plan_.steps.size());
    std::vector<int> waiting(plan_.steps.size()), order;
    for (int step = 0; step < std::ssize(plan_.steps); ++step) {
      for (const int dependency : plan_.steps[step].dependencies()) {
        if (plan_.steps[dependency].is("NextIteration")) continue;
        readers[dependency].push_back(step);
        ++waiting[step];
      }
      if (waiting[step] == 0) order.push_back(step);
    }
    for (size_t done = 0; done < order.size(); ++done) {
      for (const int reader : readers[order[done]]) {
        if (--waiting[reader] == 0) order.push_back(reader);
      }
    }
    if (order.size() < waiting.size())
      refuse(std::ranges::max_element(waiting) - waiting.begin(), "depends on a cycle");
    return order;
  }

  bool is_within(int inner, int outer) const {
    for (int depth = 0; inner != kNone; inner = scopes_[inner].parent) {
      if (inner == outer) return true;
      if (++depth > Module::kMaxNesting) reject("control flow is nested more than {} deep", Module::kMaxNesting);
    }
    return false;
  }

  int scope_of(Edge edge) const {
    const auto branches = branches_of_.find(edge.step);
    if (branches == branches_of_.end()) return scope_of_[edge.step];
    if (edge.output >= scopes_[branches->second].guard.branch_count)
      refuse(edge.step, format("has no output {}", edge.output));
    return branches->second + edge.output;
  }

  int innermost(int step) const {
    std::vector<int> scopes;
    for (const Edge input : plan_.steps[step].inputs) scopes.push_back(scope_of(input));
    for (const int control : plan_.steps[step].controls) scopes.push_back(scope_of_[control]);
    int deepest = kOutermost;
    for (const int scope : scopes) {
      if (is_within(scope, deepest)) deepest = scope;
      else if (!is_within(deepest, scope)) refuse(step, "reads from two branches or loops that do not nest");
    }
    return deepest;
  }

  Frame& frame_around(int step) {
    if (scopes_[scope_of_[step]].frame == kNone) refuse(step, "is not directly inside a loop");
    return plan_.frames[scopes_[scope_of_[step]].frame];
  }

  void place(int step) {
    const Step& current = plan_.steps[step];
    if (current.is("Merge")) return place_merge(step);
    int& scope = scope_of_[step] = innermost(step);
    if (current.is("Enter")) scope = enter_frame(step, scope);
    if (current.is("LoopCond")) frame_around(step).condition = plan_.input(step, 0);
    if (current.is("Switch _SwitchN")) place_switch(step);
    if (current.is("Exit")) {
      frame_around(step).exits.push_back(step);
      plan_.frame_of[step] = scopes_[scope].frame;
      scope = scopes_[scope].parent;
    }
  }

  int enter_frame(int step, int outer) {
    const auto [entry, is_new] =
        frame_scopes_.emplace(NodeView(graph_, *plan_.steps[step].node).text("frame_name"), scopes_.size());
    if (is_new) {
      scopes_.push_back({.parent = outer, .frame = static_cast<int>(plan_.frames.size())});
      plan_.frames.emplace_back();
    }
    Scope& scope = scopes_[entry->second];
    if (is_within(outer, entry->second)) refuse(step, "enters a loop from inside that loop");
    if (is_within(outer, scope.parent)) scope.parent = outer;
    plan_.frames[scope.frame].enters.push_back(step);
    return entry->second;
  }

  void place_switch(int step) {
    if (plan_.steps[plan_.input(step, 1).step].is("LoopCond")) return frame_around(step).switches.push_back(step);
    const Edge predicate = plan_.source(plan_.input(step, 1));
    const NodeView view(graph_, *plan_.steps[step].node);
    const int count = view.length(view.signature().outputs);
    if (count < 1 || count > kMaxBranches) refuse(step, format("has {} branches", count));
    const auto [entry, is_new] = branch_scopes_.emplace(std::tuple(scope_of_[step], predicate, count), scopes_.size());
    for (int branch = 0; is_new && branch < count; ++branch)
      scopes_.push_back({scope_of_[step], {predicate, branch, count}});
    branches_of_[step] = entry->second;
  }

  void place_merge(int step) {
    const std::vector<Edge>& inputs = plan_.steps[step].inputs;
    const int first = scope_of_[step] = scope_of(plan_.input(step, 0));
    if (inputs.size() == 1) return;
    if (plan_.steps[inputs[1].step].is("NextIteration")) return frame_around(step).merges.push_back(step);
    // An input that is live whenever the others are can always be the one that is taken.
    if (std::ranges::all_of(inputs, [&](Edge input) { return is_within(scope_of(input), first); })) return;
    const Guard& guard = scopes_[first].guard;
    std::vector<int> live_inputs(guard.branch_count, kNone);
    for (int input = 0; input < std::ssize(inputs); ++input) {
      const int branch = scope_of(inputs[input]) - first + guard.branch;
      if (branch >= 0 && branch < guard.branch_count) live_inputs[branch] = input;
    }
    if (first == kOutermost || scopes_[first].frame != kNone || inputs.size() != live_inputs.size() ||
        std::ranges::count(live_inputs, kNone) > 0) {
      refuse(step, "does not join the branches of one condition");
    }
    scope_of_[step] = scopes_[first].parent;
    merges_.push_back({step, std::move(live_inputs), guard.predicate});
  }

  /// Merges on one predicate may follow each other, so only those whose branches share work form one conditional.
  void group_merges() {
    std::vector<int> leaders(merges_.size());
    std::iota(leaders.begin(), leaders.end(), 0);
    const auto leader_of = [&](int merge) {
      while (leaders[merge] != merge) merge = leaders[merge] = leaders[leaders[merge]];
      return merge;
    };
    std::vector<std::vector<int>> outside(merges_.size());
    // By the scope of the first branch, which stands for the condition, and by step.
    std::map<std::pair<int, int>, int> owners;
    for (int merge = 0; merge < std::ssize(merges_); ++merge) {
      const int scope = scope_of_[merges_[merge].step];
      const int first_branch = scope_of(plan_.input(merges_[merge].step, merges_[merge].live_inputs[0]));
      std::set<int> seen;
      for (std::vector<int> pending = plan_.steps[merges_[merge].step].dependencies(); !pending.empty();) {
        const int step = pending.back();
        pending.pop_back();
        if (!seen.insert(step).second) continue;
        if (is_within(scope, scope_of_[step])) {
          outside[merge].push_back(step);
          continue;
        }
        if (!plan_.steps[step].is("Identity Const Switch _SwitchN")) {
          const auto [owner, is_new] = owners.emplace(std::pair(first_branch, step), merge);
          leaders[leader_of(merge)] = leader_of(owner->second);
          if (!is_new) continue;
        }
        std::ranges::copy(plan_.steps[step].dependencies(), std::back_inserter(pending));
      }
    }
    std::map<int, int> positions;
    for (int merge = 0; merge < std::ssize(merges_); ++merge) {
      const auto [position, is_new] = positions.emplace(leader_of(merge), plan_.conditionals.size());
      if (is_new) plan_.conditionals.push_back({.predicate = merges_[merge].predicate});
      SwitchedBranches& conditional = plan_.conditionals[position->second];
      conditional.merges.push_back(merges_[merge].step);
      conditional.live_inputs.push_back(merges_[merge].live_inputs);
      std::ranges::copy(outside[merge], std::back_inserter(conditional.dependencies));
      plan_.conditional_of[merges_[merge].step] = position->second;
    }
  }

  void add_guards(int step, int scope) {
    const size_t position = plan_.guards.size();
    for (; scope != kOutermost; scope = scopes_[scope].parent) {
      if (scopes_[scope].frame != kNone) refuse(step, "is inside a loop, so it cannot be fetched");
      plan_.guards.insert(plan_.guards.begin() + position, scopes_[scope].guard);
    }
  }

  const GraphDef& graph_;
  Plan& plan_;
  std::vector<Scope> scopes_{Scope()};
  std::vector<int> scope_of_;
  std::map<std::string, int> frame_scopes_;
  /// The scope of a first branch, which those of the others follow: by enclosing scope, predicate and count; and by
  /// Switch.
  std::map<std::tuple<int, Edge, int>, int> branch_scopes_;
  std::map<int, int> branches_of_;
  std::vector<Merge> merges_;
};

}  // namespace

void find_control_flow(const GraphDef& graph, Plan& plan) {
  if (std::ranges::any_of(plan.steps, [](const Step& step) { return step.is("Switch _SwitchN Merge Enter Exit"); })) {
    ScopeFinder(graph, plan).run();
  }
}

}  // namespace camshaft::tf
