#include "frontend/tensorflow/while_loop.h"

#include "base/convert.h"
#include "frontend/tensorflow/call.h"
#include "ops/recurrent_loops.h"
#include "ops/sequence.h"

namespace camshaft::tf {
namespace {

enum class Role : uint8_t {
  kCarried,
  kInvariant,
  kCounter,  ///< It grows by one.
  kFilled,   ///< A list whose slot i is written in iteration i.
  kLatest,   ///< A list of one slot, which every iteration writes.
};

struct Variable {
  Value initial;
  Role role = Role::kCarried;
  /// What is written to a list.
  Edge item;

  bool is_collected() const { return role == Role::kFilled || role == Role::kLatest; }
};

/// The items of a list differ in size between iterations, so they cannot be stacked.
struct UnevenItems {
  size_t variable;
};

/// With no items it is zeros, as a slot that was never written is.
Value latest_of(Value items) {
  if (items.dim(0).lower() == 0)
    items = ops::concat({zeros(items.module(), items.dtype(), joined({1}, sub_shape(items.shape(), 1))), items}, 0);
  return ops::slice(items, 0, items.dim(0) - 1, 1);
}

class WhileLowering {
 public:
  WhileLowering(Module& module, const Values& initial, const LoopPart& condition, const LoopPart& body)
      : module_(module), initial_(initial), condition_(condition), body_(body) {
    for (size_t i = 0; i < initial.size(); ++i) variables_.push_back({initial[i], scalar_role(i)});
    trips_ = trip_count();
    for (size_t i = 0; i < variables_.size(); ++i) {
      if (trips_ && variables_[i].role == Role::kCarried) find_list_role(i);
      if (!trips_ && variables_[i].role == Role::kCounter) variables_[i].role = Role::kCarried;
    }
  }

  Values run() {
    while (true) {
      try {
        return emit_loop();
      } catch (const UnevenItems& uneven) {
        variables_[uneven.variable].role = Role::kCarried;
      }
    }
  }

 private:
  const Variable* variable_at(const LoopPart& part, Edge edge) const {
    const auto found = std::ranges::find(part.state, part.plan.source(edge));
    return found == part.state.end() ? nullptr : &variables_[found - part.state.begin()];
  }

  bool is_integer_constant(Edge edge, int64_t value) const {
    const Step& step = body_.plan.steps[body_.plan.source(edge).step];
    if (!step.is("Const") || !step.node->attrs.contains("value")) return false;
    const Tensor tensor = step.node->attrs.at("value").as<Tensor>();
    return tensor.rank() == 0 && is_integer(tensor.dtype()) && to_integers(tensor)[0] == value;
  }

  Role scalar_role(size_t index) const {
    const Plan& plan = body_.plan;
    const Edge next = plan.source(body_.results[index]);
    if (next == body_.state[index]) return Role::kInvariant;
    const bool counts = plan.steps[next.step].is("Add AddV2") && initial_[index].rank() == 0 &&
                        plan.source(plan.input(next.step, 0)) == body_.state[index] &&
                        is_integer_constant(plan.input(next.step, 1), 1);
    return counts ? Role::kCounter : Role::kCarried;
  }

  /// Known if the condition only compares counters with bounds that do not change.
  std::optional<Dim> trip_count() const {
    const Plan& plan = condition_.plan;
    if (&plan != &body_.plan && !plan.targets.empty()) return std::nullopt;
    std::vector<Edge> terms = condition_.results, bounds;
    Values starts;
    for (size_t i = 0; i < terms.size(); ++i) {
      const int step = plan.source(terms[i]).step;
      if (plan.steps[step].is("LogicalAnd") && terms.size() < plan.steps.size()) {
        terms.insert(terms.end(), {plan.input(step, 0), plan.input(step, 1)});
        continue;
      }
      if (!plan.steps[step].is("Less")) return std::nullopt;
      const Variable* counter = variable_at(condition_, plan.input(step, 0));
      const Variable* bound = variable_at(condition_, bounds.emplace_back(plan.input(step, 1)));
      const bool is_fixed = bound != nullptr ? bound->role == Role::kInvariant
                                             : plan.steps[plan.source(bounds.back()).step].is("Const Enter");
      if (counter == nullptr || counter->role != Role::kCounter || !is_fixed) return std::nullopt;
      starts.push_back(counter->initial);
    }
    std::optional<Dim> trips;
    for (size_t i = 0; const Value bound : condition_.evaluate(initial_, bounds)) {
      if (bound.rank() != 0) return std::nullopt;
      const Dim left = ops::to_dims(bound)[0] - ops::to_dims(starts[i++])[0];
      trips = trips ? min(*trips, left) : left;
    }
    return max(*trips, 0);
  }

  /// How many steps and variables of the body take the value made at `edge`.
  int count_readers(Edge edge) const {
    const Plan& plan = body_.plan;
    const auto reads = [&](Edge input) { return plan.source(input) == edge; };
    auto count = std::ranges::count_if(body_.results, reads);
    for (int step = 0; step < std::ssize(plan.steps); ++step) {
      const bool only_hands_on = plan.steps[step].is("Exit") || plan.source({step, 0}).step != step ||
                                 std::ranges::count(body_.state, Edge{step, 0}) > 0;
      if (!only_hands_on) count += std::ranges::count_if(plan.steps[step].inputs, reads);
    }
    return static_cast<int>(count);
  }

  void find_list_role(size_t index) {
    const Plan& plan = body_.plan;
    Variable& list = variables_[index];
    const Edge write = plan.source(body_.results[index]);
    const bool is_array = plan.steps[write.step].is("TensorArrayWriteV3");
    if (!is_array && !plan.steps[write.step].is("TensorListSetItem")) return;
    if (plan.source(plan.input(write.step, is_array ? 3 : 0)) != body_.state[index]) return;
    if (!list.initial.is(Op::kHost) || count_readers(body_.state[index]) != 1 || count_readers(write) != 1) return;
    const Dim length = ops::sequence_length(list.initial);
    const Variable* position = variable_at(body_, plan.input(write.step, 1));
    if (position != nullptr && position->role == Role::kCounter && ops::known_scalar(position->initial) == 0 &&
        length == *trips_) {
      list.role = Role::kFilled;
    }
    if (length == 1 && list.initial.node().name == "sequence_reserve" &&
        is_integer_constant(plan.input(write.step, 1), 0))
      list.role = Role::kLatest;
    list.item = plan.input(write.step, 2);
  }

  /// Every variable's value after `count` iterations, apart from the collected lists.
  Values state_after(Value count, const Values& carried) const {
    Values state = initial_;
    auto next = carried.begin();
    for (size_t i = 0; i < state.size(); ++i) {
      if (variables_[i].role == Role::kCarried) state[i] = *next++;
      if (variables_[i].role == Role::kCounter) state[i] = state[i] + ops::cast(count, state[i].dtype());
    }
    return state;
  }

  Values carried_of(const Values& state) const {
    Values carried;
    for (size_t i = 0; i < variables_.size(); ++i) {
      if (variables_[i].role == Role::kCarried) carried.push_back(state[i]);
    }
    return carried;
  }

  Value holds_for(const Values& state) const { return truth_of(condition_.evaluate(state, condition_.results)[0]); }

  ops::LoopStep emit_step(Value iteration, const Values& carried, int first_inner_symbol) const {
    std::vector<Edge> edges = body_.results;
    for (size_t i = 0; i < variables_.size(); ++i) {
      if (!variables_[i].is_collected()) continue;
      // The write itself is not lowered, but what it waits for is.
      const int write = body_.plan.source(edges[i]).step;
      for (int step = edges[i].step;; step = body_.plan.input(step, 0).step) {
        for (const int control : body_.plan.steps[step].controls) edges.push_back({control, Edge::kControl});
        if (step == write) break;
      }
      edges[i] = variables_[i].item;
    }
    const Values values = body_.evaluate(state_after(iteration, carried), edges);
    ops::LoopStep step{.state = carried_of(values)};
    for (size_t i = 0; i < variables_.size(); ++i) {
      if (!variables_[i].is_collected()) continue;
      for (const Dim& dim : step.collected.emplace_back(values[i]).shape()) {
        if (!dim.is_constant() && dim.symbols().back() >= first_inner_symbol) throw UnevenItems{i};
      }
    }
    if (!trips_) step.go_on = holds_for(state_after({}, step.state));
    return step;
  }

  Values emit_loop() const {
    const Value limit = trips_ ? ops::from_dim(module_, *trips_) : Value();
    const Value begin = trips_ ? Value() : holds_for(initial_);
    const int first_inner_symbol = static_cast<int>(module_.symbols().size());
    ops::LoopResults results = ops::loop(
        module_, limit, begin, carried_of(initial_),
        [&](Value iteration, const Values& carried) { return emit_step(iteration, carried, first_inner_symbol); });
    if (trips_ && !results.state.empty())
      results = ops::as_recurrent_layer(results.state[0].node(), *trips_).value_or(results);
    Values state = state_after(limit, results.state);
    auto next = results.collected.begin();
    for (size_t i = 0; i < state.size(); ++i) {
      if (!variables_[i].is_collected()) continue;
      const Value items = ops::require_dim(*next++, 0, *trips_, "number of iterations");
      state[i] = ops::unstack_to_sequence(variables_[i].role == Role::kFilled ? items : latest_of(items), 0);
    }
    return state;
  }

  Module& module_;
  const Values& initial_;
  const LoopPart& condition_;
  const LoopPart& body_;
  std::vector<Variable> variables_;
  std::optional<Dim> trips_;
};

Values choose_between(Value index, int first, int last, const std::function<Values(int)>& branch) {
  if (first == last) return branch(first);
  const int middle = (first + last + 1) / 2;
  const Value is_early =
      ops::less(index, ops::scalar_like(index, Dim(middle))) & ops::greater_equal(index, ops::scalar_like(index, 0.0));
  return ops::conditional(
      is_early, [&] { return choose_between(index, first, middle - 1, branch); },
      [&] { return choose_between(index, middle, last, branch); });
}

}  // namespace

Values choose_branch(Value index, int count, const std::function<Values(int)>& branch) {
  if (count < 1) reject("expected at least one branch");
  if (index.dtype() != DType::kBool || count != 2)
    return choose_between(ops::cast(index, DType::kI32), 0, count - 1, branch);
  return ops::conditional(index, [&] { return branch(1); }, [&] { return branch(0); });
}

Values lower_while(Module& module, const Values& initial, const LoopPart& condition, const LoopPart& body) {
  return WhileLowering(module, initial, condition, body).run();
}

Value truth_of(Value x) {
  if (x.rank() > 0) return size_scalar(x.module(), is_less(0, product(x.shape())), DType::kBool);
  return x.dtype() == DType::kBool ? x : ~ops::equal(x, zeros(x.module(), x.dtype(), {}));
}

}  // namespace camshaft::tf
