#include "ops/recurrent_loops.h"

#include <map>
#include <set>

#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/recurrent.h"

namespace camshaft::ops {
namespace {

/// A cell has a few dozen nodes. The bound keeps the search of any other body short and shallow.
constexpr size_t kMaxBodyNodes = 200;
constexpr int kMaxVisits = 2000;

/// row * `input` + hidden * `recurrent` + `bias`, with matrices [I, n] and [H, n] and a row [1, n]. Absent means zero.
struct Affine {
  Value input;
  Value recurrent;
  Value bias;
};

constexpr Value Affine::* kParts[] = {&Affine::input, &Affine::recurrent, &Affine::bias};

Affine operator+(Affine a, const Affine& b) {
  for (const auto part : kParts) {
    if (b.*part) a.*part = a.*part ? a.*part + b.*part : b.*part;
  }
  return a;
}

/// The operand of x, if x applies `fn` to one.
Value operand_of(Fn fn, Value x) { return x && x.is(fn) ? x.input(0) : Value(); }

/// The operands of x in both orders, if x applies `fn` to two.
std::vector<std::pair<Value, Value>> orders_of(Fn fn, Value x) {
  if (!x || !x.is(fn)) return {};
  return {{x.input(0), x.input(1)}, {x.input(1), x.input(0)}};
}

/// y, if x is `factor` * y.
Value other_factor(Value x, Value factor) {
  for (const auto& [first, second] : orders_of(Fn::kMul, x)) {
    if (first == factor) return second;
  }
  return {};
}

/// The arguments of sigmoid(a) * tanh(b).
std::pair<Value, Value> gated_tanh(Value x) {
  for (const auto& [gate, squashed] : orders_of(Fn::kMul, x)) {
    if (gate.is(Fn::kSigmoid) && squashed.is(Fn::kTanh)) return {gate.input(0), squashed.input(0)};
  }
  return {};
}

class CellMatcher {
 public:
  CellMatcher(const Node& loop, size_t hidden_index)
      : loop_(loop), body_(loop.regions[0]), hidden_index_(hidden_index), hidden_(body_.parameters[1 + hidden_index]) {
    for (const Value parameter : body_.parameters) varying_.insert(&parameter.node());
    for (const Node* node : body_.nodes) {
      inner_.insert(node);
      const bool is_fixed =
          node->op <= Op::kSort && std::ranges::none_of(node->inputs, [&](Value x) { return varies(x); });
      if (!is_fixed) varying_.insert(node);
    }
  }

  std::optional<LoopResults> match(const Dim& trips) {
    const size_t states = body_.parameters.size() - 1;
    const Value next = body_.results[1 + hidden_index_];
    const auto collected = std::span(body_.results).subspan(1 + states);
    const bool keeps_types = std::ranges::equal(std::span(body_.parameters).subspan(1),
                                                std::span(loop_.inputs).subspan(2), {}, &Value::type, &Value::type);
    if (!keeps_types || !hidden_.type().is_tensor() || hidden_.rank() != 2 || !hidden_.dim(1).is_constant())
      return std::nullopt;
    if (std::ranges::count(collected, next) != std::ssize(collected)) return std::nullopt;
    const bool is_cell =
        states == 2 ? match_lstm(next) : (next.is(Fn::kTanh) ? add_gates({next.input(0)}) : match_gru(next));
    if (!is_cell || !rows_ || rows_.dim(1) != hidden_.dim(0)) return std::nullopt;

    const RecurrentResults results = emit_layer(trips);
    LoopResults replaced{.state = Values(states), .collected = Values(collected.size(), squeeze(results.outputs, {2}))};
    for (size_t i = 0; i < states; ++i)
      replaced.state[i] = squeeze(i == hidden_index_ ? results.hidden : results.cell, {0});
    return replaced;
  }

 private:
  bool varies(Value x) const { return varying_.contains(&x.node()); }

  /// A copy outside the loop of a value that does not vary.
  Value hoisted(Value x) {
    if (!inner_.contains(&x.node())) return x;
    Value& copy = hoisted_[&x.node()];
    if (copy) return copy;
    Node node = x.node();
    for (Value& input : node.inputs) input = hoisted(input);
    return copy = emit(x.module(), std::move(node));
  }

  bool is_iteration(Value x) const {
    for (const auto& [zero, other] : orders_of(Fn::kAdd, x)) {
      if (known_scalar(zero) == 0) return is_iteration(other);
    }
    const bool keeps_value =
        x.is(Op::kReshape) || (x.is(Op::kCast) && (x.dtype() == DType::kI32 || x.dtype() == DType::kI64));
    return x == body_.parameters[0] || (keeps_value && is_iteration(x.input(0)));
  }

  /// Whether x is the iteration's row of the layer's one input.
  bool is_row(Value x) {
    if (!x.is(Op::kReshape) || !x.input(0).is(Op::kGather)) return false;
    const Node& gather = x.input(0).node();
    const Value rows = gather.inputs[0];
    if (gather.attributes.integer("axis") != 0 || varies(rows) || !is_iteration(gather.inputs[1])) return false;
    if (rows.rank() != 3 || x.shape() != Shape{rows.dim(1), rows.dim(2)}) return false;
    if (!rows_) rows_ = hoisted(rows);
    return rows_ == hoisted(rows);
  }

  std::optional<Affine> product_with(Value x, Value weights) {
    if (x == hidden_) return Affine{.recurrent = weights};
    if (is_row(x)) return Affine{.input = weights};
    if (!x.is(Op::kConcat) || x.node().attributes.integer("axis") != 1) return std::nullopt;
    Affine sum;
    for (Dim start = 0; const Value part : x.node().inputs) {
      const std::optional<Affine> term =
          part.is(Op::kConcat) ? std::nullopt : product_with(part, slice(weights, 0, start, part.dim(1)));
      if (!term) return std::nullopt;
      sum = sum + *term;
      start = start + part.dim(1);
    }
    return sum;
  }

  std::optional<Affine> columns_of(const Node& cut) {
    const Shape& starts = cut.attributes.dims("starts");
    const Shape& shape = cut.types[0].shape;
    std::optional<Affine> whole = affine(cut.inputs[0]);
    if (!whole || shape[0] != cut.inputs[0].dim(0) || cut.attributes.dims("steps") != Shape{1, 1}) return std::nullopt;
    for (const auto part : kParts) {
      if (*whole.*part) *whole.*part = slice(*whole.*part, 1, starts[1], shape[1]);
    }
    return whole;
  }

  std::optional<Affine> affine(Value x) {
    if (!x || x.rank() != 2 || !x.dim(1).is_constant() || ++visits_ > kMaxVisits) return std::nullopt;
    if (!varies(x)) {
      const Value row = x.is(Op::kBroadcast) ? x.input(0) : x;
      return row.dim(0) == 1 ? std::optional(Affine{.bias = broadcast_to(hoisted(row), {1, x.dim(1)})}) : std::nullopt;
    }
    if (x.is(Op::kSlice)) return columns_of(x.node());
    if (x.is(Op::kMatMul) && !varies(x.input(1))) return product_with(x.input(0), hoisted(x.input(1)));
    if (!x.is(Fn::kAdd)) return std::nullopt;
    const std::optional<Affine> a = affine(x.input(0)), b = affine(x.input(1));
    return a && b ? std::optional(*a + *b) : std::nullopt;
  }

  bool add_gates(const Values& arguments) {
    for (const Value argument : arguments) {
      const std::optional<Affine> gate = affine(argument);
      if (!gate || !gate->input || !gate->recurrent) return false;
      gates_.push_back(*gate);
    }
    return true;
  }

  bool match_lstm(Value next) {
    const Value cell = body_.parameters[2 - hidden_index_];
    const auto [output, next_cell] = gated_tanh(next);
    if (next_cell != body_.results[2 - hidden_index_]) return false;
    for (const auto& [kept, added] : orders_of(Fn::kAdd, next_cell)) {
      const auto [input, candidate] = gated_tanh(added);
      const Value forget = operand_of(Fn::kSigmoid, other_factor(kept, cell));
      if (forget && input) return add_gates({input, output, forget, candidate});
    }
    return false;
  }

  /// Only the form that resets after the product, which is Keras's default.
  bool match_gru(Value next) {
    for (const auto& [kept, added] : orders_of(Fn::kAdd, next)) {
      const Value update = other_factor(kept, hidden_);
      for (const auto& [rest, candidate] : orders_of(Fn::kMul, added)) {
        if (!rest.is(Fn::kSub) || known_scalar(rest.input(0)) != 1 || rest.input(1) != update) continue;
        return match_candidate(operand_of(Fn::kSigmoid, update), operand_of(Fn::kTanh, candidate));
      }
    }
    return false;
  }

  bool match_candidate(Value update, Value argument) {
    for (const auto& [plain, gated] : orders_of(Fn::kAdd, argument)) {
      for (const auto& [reset, product] : orders_of(Fn::kMul, gated)) {
        const std::optional<Affine> from_input = affine(plain), from_hidden = affine(product);
        if (!from_input || !from_input->input || from_input->recurrent) continue;
        if (!from_hidden || !from_hidden->recurrent || from_hidden->input) continue;
        if (!add_gates({update, operand_of(Fn::kSigmoid, reset)})) return false;
        gates_.push_back({from_input->input, from_hidden->recurrent, from_input->bias});
        candidate_bias_ = from_hidden->bias;
        return true;
      }
    }
    return false;
  }

  RecurrentResults emit_layer(const Dim& trips) const {
    const Value zeros = full(hidden_.module(), hidden_.dtype(), {1, hidden_.dim(1)}, 0);
    const auto joined = [&](Value Affine::* part) {
      Values parts;
      for (const Affine& gate : gates_) parts.push_back(gate.*part ? gate.*part : zeros);
      return concat(parts, 1);
    };
    const Cell cell = gates_.size() == 1 ? Cell::kRnn : (gates_.size() == 3 ? Cell::kGru : Cell::kLstm);
    return recurrent_layer({.x = slice(rows_, 0, 0, trips),
                            .input_weights = unsqueeze(swap_axes(joined(&Affine::input), 0, 1), {0}),
                            .recurrent_weights = unsqueeze(swap_axes(joined(&Affine::recurrent), 0, 1), {0}),
                            .input_bias = joined(&Affine::bias),
                            .recurrent_bias = candidate_bias_ ? concat({zeros, zeros, candidate_bias_}, 1) : Value(),
                            .hidden = unsqueeze(loop_.inputs[2 + hidden_index_], {0}),
                            .cell = cell == Cell::kLstm ? unsqueeze(loop_.inputs[3 - hidden_index_], {0}) : Value(),
                            .options = {.cell = cell, .resets_after_product = cell == Cell::kGru}});
  }

  const Node& loop_;
  const Graph& body_;
  size_t hidden_index_;
  Value hidden_;
  std::set<const Node*> inner_;
  std::set<const Node*> varying_;
  std::map<const Node*, Value> hoisted_;
  int visits_ = 0;

  Value rows_;
  /// In the order that ops/recurrent.h has them.
  std::vector<Affine> gates_;
  Value candidate_bias_;
};

}  // namespace

std::optional<LoopResults> as_recurrent_layer(const Node& loop, const Dim& trips) {
  const Graph& body = loop.regions[0];
  const size_t states = body.parameters.size() - 1;
  // Sizes that the body reads from data would mean nothing outside it.
  const auto is_plain = [](const Node* node) { return node->op <= Op::kCheck; };
  if (states > 2 || body.nodes.size() > kMaxBodyNodes || !std::ranges::all_of(body.nodes, is_plain))
    return std::nullopt;
  for (size_t hidden = 0; hidden < states; ++hidden) {
    if (std::optional<LoopResults> results = CellMatcher(loop, hidden).match(trips)) return results;
  }
  return std::nullopt;
}

}  // namespace camshaft::ops
