#include "ops/control_flow.h"

#include <algorithm>

#include "base/convert.h"
#include "ir/host_operation.h"
#include "ops/emit.h"
#include "ops/inputs.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/sequence.h"

namespace camshaft::ops {
namespace {

// A state's type can loosen on several axes, one per attempt, as they feed each other.
constexpr int kMaxLoopAttempts = 2 * kMaxRank;

const HostOperationRegistration kAssert("assert", {.run =
                                                       [](const HostCall& call) {
                                                         if (std::ranges::count(to_integers(call.tensor(0)), 0) > 0) {
                                                           reject("assertion failed: {}",
                                                                  call.attributes().text("message"));
                                                         }
                                                         return std::vector<Datum>();
                                                       },
                                                   .has_effects = true});

const HostOperationRegistration kObserve("observe", {.run =
                                                         [](const HostCall& call) {
                                                           call.environment.observe(call.attributes().text("name"),
                                                                                    call.tensor(0));
                                                           return std::vector<Datum>();
                                                         },
                                                     .has_effects = true,
                                                     .ignores_elements = true});

Value as_flag(Value x) { return cast(reshape(x, {}), DType::kBool); }

bool has_effects(const Graph& graph) { return std::ranges::any_of(graph.nodes, &Node::has_effects); }

/// The tightest type that holds both, with Type::kVaries for each size on which they may differ.
std::optional<Type> join(const Type& a, const Type& b) {
  if (a.kind != b.kind || a.dtype != b.dtype) return std::nullopt;
  Type type = a.is_ranked ? a : b;
  type.is_optional = a.is_optional || b.is_optional;
  if (has_mixed_ranks(a) || has_mixed_ranks(b)) return with_mixed_ranks(type);
  if (!a.is_ranked || !b.is_ranked) return type;
  if (a.shape.size() != b.shape.size()) {
    return a.kind == Datum::Kind::kSequence ? std::optional(with_mixed_ranks(type)) : std::nullopt;
  }
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) type.shape[axis] = Type::kVaries;
  }
  return type;
}

/// Forgets the sizes that hold a symbol from `first_symbol` on, as those mean nothing outside their region.
Type forget_inner_sizes(Type type, size_t first_symbol) {
  for (Dim& size : type.shape) {
    if (!size.is_constant() && static_cast<size_t>(size.symbols().back()) >= first_symbol) size = Type::kVaries;
  }
  return type;
}

/// A tensor needs a symbol for each size that varies.
Type name_sizes(Module& module, Type type) {
  for (Dim& size : type.shape) {
    if (size == Type::kVaries && type.kind == Datum::Kind::kTensor) size = module.new_symbol();
  }
  return type;
}

Node lower_branches(Value condition, const std::function<Values()>& if_true, const std::function<Values()>& if_false) {
  Module& module = condition.module();
  const size_t first_symbol = module.symbols().size();
  Node node{.op = Op::kIf, .inputs = {condition}, .regions = std::vector<Graph>(2)};
  for (size_t branch = 0; branch < 2; ++branch) {
    const GraphScope scope(module, node.regions[branch]);
    node.regions[branch].results = branch == 0 ? if_true() : if_false();
    node.has_effects |= has_effects(node.regions[branch]);
  }
  const Values& first = node.regions[0].results;
  const Values& second = node.regions[1].results;
  if (first.size() != second.size()) reject("the branches give {} and {} results", first.size(), second.size());
  for (size_t i = 0; i < first.size(); ++i) {
    const std::optional<Type> type = join(first[i].type(), second[i].type());
    if (!type) {
      reject("result {} is {} in one branch and {} in the other", i, module.describe(first[i].type()),
             module.describe(second[i].type()));
    }
    node.types.push_back(name_sizes(module, forget_inner_sizes(*type, first_symbol)));
  }
  return node;
}

}  // namespace

Values conditional(Value condition, const std::function<Values()>& if_true, const std::function<Values()>& if_false) {
  condition = as_flag(condition);
  std::optional<double> known = known_scalar(condition);
  if (!known) {
    try {
      return condition.module().add(lower_branches(condition, if_true, if_false)).results();
    } catch (const Error& error) {
      // A branch may be valid only for the inputs that choose it, so knowing the choice is the way out.
      if (error.code() != Code::kInvalidArgument) throw;
      try {
        known = static_scalar(condition, format("its condition (as {})", error.what()));
      } catch (const Error&) {
        throw error;
      }
    }
  }
  return *known != 0 ? if_true() : if_false();
}

LoopResults loop(Module& module, Value limit, Value begin, const Values& state,
                 const std::function<LoopStep(Value iteration, const Values& state)>& body) {
  Node node{.op = Op::kLoop};
  node.inputs = {limit ? cast(reshape(limit, {}), DType::kI64) : integer_scalar(module, DType::kI64, Dim::kHighest),
                 begin ? as_flag(begin) : scalar(module, DType::kBool, 1)};
  node.inputs.insert(node.inputs.end(), state.begin(), state.end());
  const size_t first_symbol = module.symbols().size();
  std::vector<Type> types;
  for (const Value value : state) types.push_back(value.type());

  LoopStep step;
  for (int attempt = 0; node.regions.empty(); ++attempt) {
    if (attempt == kMaxLoopAttempts) reject("the types of the loop's state do not settle");
    Graph graph;
    const GraphScope scope(module, graph);
    const Value iteration = module.add_parameter(graph, {.dtype = DType::kI64});
    Values parameters;
    for (const Type& type : types) parameters.push_back(module.add_parameter(graph, name_sizes(module, type)));
    step = body(iteration, parameters);
    if (step.state.size() != state.size())
      reject("loop state: expected {} values, got {}", state.size(), step.state.size());
    bool is_settled = true;
    for (size_t i = 0; i < state.size(); ++i) {
      const std::optional<Type> type = join(types[i], forget_inner_sizes(step.state[i].type(), first_symbol));
      if (!type) {
        reject("loop state {} starts as {} and becomes {}", i, module.describe(state[i].type()),
               module.describe(step.state[i].type()));
      }
      is_settled &= *type == types[i];
      types[i] = *type;
    }
    if (!is_settled) continue;
    graph.results = {step.go_on ? as_flag(step.go_on) : scalar(module, DType::kBool, 1)};
    graph.results.insert(graph.results.end(), step.state.begin(), step.state.end());
    graph.results.insert(graph.results.end(), step.collected.begin(), step.collected.end());
    node.has_effects = has_effects(graph);
    node.regions.push_back(std::move(graph));
  }

  for (const Type& type : types) node.types.push_back(name_sizes(module, type));
  const std::optional<Shape> count = known_dims(node.inputs[0]);
  const bool runs_to_limit =
      limit && count && known_scalar(node.inputs[1]) == 1 && known_scalar(node.regions[0].results[0]) == 1;
  const Dim trips = runs_to_limit ? max(count->front(), 0) : module.new_symbol();
  for (const Value value : step.collected) {
    if (!value.type().is_tensor()) reject("a loop can collect only tensors, got {}", module.describe(value.type()));
    Type& type = node.types.emplace_back(name_sizes(module, forget_inner_sizes(value.type(), first_symbol)));
    type.shape.insert(type.shape.begin(), trips);
  }
  const Values results = module.add(std::move(node)).results();
  const auto middle = results.begin() + std::ssize(state);
  return {.state = {results.begin(), middle}, .collected = {middle, results.end()}};
}

void assert_that(Value condition, const std::string& message) {
  const std::optional<double> known = known_scalar(condition);
  if (!known || *known == 0) host_call(condition.module(), "assert", {condition}, {}, {{"message", message}});
}

void observe(Value x, const std::string& name) { host_call(x.module(), "observe", {x}, {}, {{"name", name}}); }

}  // namespace camshaft::ops
