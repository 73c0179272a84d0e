#include "reference/evaluator.h"

#include <algorithm>
#include <numeric>

#include "base/convert.h"
#include "base/progress.h"
#include "ir/bindings.h"
#include "ir/host_operation.h"
#include "reference/primitives.h"

namespace camshaft::reference {
namespace {

Tensor iota(const Call& call) {
  std::vector<int64_t> positions(element_count(call.shape));
  std::iota(positions.begin(), positions.end(), 0);
  return from_integers(call.dtype, call.shape, positions);
}

Tensor evaluate_as(DType dtype, const Node& node, std::span<const Tensor> inputs, std::span<const int64_t> symbols) {
  const Call call{node, inputs, symbols, dtype, camshaft::evaluate(node.types[0].shape, symbols)};
  if (is_view(node.op)) return view(call);
  switch (node.op) {
    case Op::kSizes:
      return from_integers(call.dtype, call.shape, call.sizes("values"));
    case Op::kIota:
      return iota(call);
    case Op::kElementwise:
      return elementwise(call);
    case Op::kCast:
      return convert(inputs[0], call.dtype);
    case Op::kReduce:
      return reduce(call);
    case Op::kScan:
      return scan(call);
    case Op::kMatMul:
      return matmul(call);
    case Op::kConv:
      return conv(call);
    case Op::kWindow:
      return window(call);
    case Op::kPad:
      return pad(call);
    case Op::kConcat:
      return concat(call);
    case Op::kGather:
      return gather(call);
    case Op::kScatter:
      return scatter(call);
    case Op::kSort:
      return sort(call);
    default:
      fail(Code::kInternal, "the reference evaluator was given {}", operation_name(node));
  }
}

/// Narrower floats are codes of a quantized model, whose rounding is meant.
DType widened(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16 ? DType::kF64 : dtype;
}

/// `datum` in the type that the module gives `value`.
Datum rounded(const Datum& datum, Value value) {
  const bool is_wide = datum.tensor && datum.tensor.dtype() == widened(value.dtype());
  return is_wide ? convert(datum.tensor, value.dtype()) : datum;
}

class Interpreter : public HostEnvironment {
 public:
  Interpreter(const Module& module, Rounding rounding)
      : module_(module),
        values_(module.value_count()),
        is_unrounded_(module.value_count()),
        symbols_(module.symbols().size()) {
    if (rounding == Rounding::kDeferred) mark_unrounded(module.main);
  }

  std::vector<Datum> run(std::span<const Datum> inputs) {
    if (inputs.size() != module_.inputs.size())
      reject("inputs: expected {}, got {}", module_.inputs.size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      bind_input(module_, i, inputs[i], symbols_);
      values_[module_.main.parameters[i].id()] = inputs[i];
    }
    find_last_uses();
    return run(module_.main);
  }

  ResourceStore& resources() override { return module_.resources ? *module_.resources : own_resources_; }
  int64_t size(const Dim& dim) const override { return camshaft::evaluate(dim, symbols_); }
  void observe(const std::string& /*name*/, const Tensor& /*value*/) override {}

 private:
  void mark_unrounded(const Graph& graph) {
    for (const Value parameter : graph.parameters) is_unrounded_[parameter.id()] = true;
    for (const Node* node : graph.nodes) {
      for (const Graph& region : node->regions) mark_unrounded(region);
      const auto is_unrounded = [&](Value input) -> bool { return is_unrounded_[input.id()]; };
      if (node->regions.empty() && std::ranges::none_of(node->inputs, is_unrounded)) continue;
      for (const Value result : node->results()) is_unrounded_[result.id()] = true;
    }
  }

  DType carried_type(Value value) const { return is_unrounded_[value.id()] ? widened(value.dtype()) : value.dtype(); }

  void find_last_uses() {
    last_users_.resize(module_.value_count());
    for (const Node* node : module_.main.nodes) for_each_use(*node, [&](Value used) { last_users_[used.id()] = node; });
    for (const Value result : module_.main.results) last_users_[result.id()] = nullptr;
  }

  Datum get(Value value) const {
    return value.is(Op::kConstant) ? value.node().attributes.tensor("value") : values_[value.id()];
  }

  std::vector<Datum> get(const Values& values) const {
    std::vector<Datum> data;
    for (const Value value : values) data.push_back(get(value));
    return data;
  }

  void set(const Values& values, std::vector<Datum> data) {
    for (size_t i = 0; i < values.size(); ++i) {
      bind_result(values[i], rounded(data.at(i), values[i]), symbols_);
      values_[values[i].id()] = std::move(data[i]);
    }
  }

  static int64_t scalar_of(const Datum& datum) { return to_integers(datum.as_tensor()).at(0); }

  std::vector<Datum> run(const Graph& graph) {
    for (const Node* node : graph.nodes) {
      if (&graph == &module_.main) ++finished_;
      report_progress({"evaluating", finished_, module_.main.nodes.size()});
      try {
        set(node->results(), run(*node, get(node->inputs)));
      } catch (const Error& error) {
        rethrow_at(node->origin, error);
      }
      if (&graph != &module_.main) continue;
      for_each_use(*node, [&](Value used) {
        if (last_users_[used.id()] == node) values_[used.id()] = {};
      });
    }
    return get(graph.results);
  }

  std::vector<Datum> run(const Node& node, std::vector<Datum> inputs) {
    switch (node.op) {
      case Op::kCheck:
        run_check(node, symbols_);
        return {};
      case Op::kReadSizes:
        read_sizes(node, inputs[0].as_tensor(), symbols_);
        return {};
      case Op::kIf:
        return run(node.regions[scalar_of(inputs[0]) != 0 ? 0 : 1]);
      case Op::kLoop:
        return run_loop(node, std::move(inputs));
      case Op::kHost:
        for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = rounded(inputs[i], node.inputs[i]);
        return node.host->run({node, inputs, *this});
      default:
        return {run_primitive(node, inputs)};
    }
  }

  Tensor run_primitive(const Node& node, const std::vector<Datum>& inputs) const {
    // A model that narrows its own float64 means that rounding.
    const bool narrows = node.op == Op::kCast && node.inputs[0].dtype() == DType::kF64;
    const bool is_wide = is_unrounded_[node.result().id()] && !narrows;
    std::vector<Tensor> tensors;
    for (const Datum& input : inputs) {
      const Tensor& tensor = input.as_tensor();
      tensors.push_back(is_wide ? convert(tensor, widened(tensor.dtype())) : tensor);
    }
    return evaluate_as(is_wide ? carried_type(node.result()) : node.result().dtype(), node, tensors, symbols_);
  }

  std::vector<Datum> run_loop(const Node& node, std::vector<Datum> inputs) {
    const Graph& body = node.regions[0];
    const int64_t limit = scalar_of(inputs[0]);
    // Always the flag to go on, then the state.
    std::vector<Datum> carried(inputs.begin() + 1, inputs.end());
    const size_t state_count = carried.size() - 1;
    std::vector<std::vector<Tensor>> collected(node.types.size() - state_count);
    for (int64_t iteration = 0; iteration < limit && scalar_of(carried[0]) != 0; ++iteration) {
      report_progress({});
      carried[0] = Tensor::scalar(iteration);
      set(body.parameters, std::move(carried));
      carried = run(body);
      for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(carried[1 + state_count + i].as_tensor());
      carried.resize(1 + state_count);
    }
    carried.erase(carried.begin());
    for (const std::vector<Tensor>& items : collected) {
      const Value result = node.result(static_cast<int>(carried.size()));
      const Tensor stacked = Tensor::uninitialized(carried_type(result), stacked_shape(result, items, symbols_));
      for (int64_t i = 0; i < std::ssize(items); ++i)
        copy_elements(convert(items[i], stacked.dtype()), 0, stacked, i * items[i].size(), items[i].size());
      carried.emplace_back(stacked);
    }
    return carried;
  }

  const Module& module_;
  std::vector<Datum> values_;
  /// By value id.
  std::vector<bool> is_unrounded_;
  std::vector<const Node*> last_users_;
  std::vector<int64_t> symbols_;
  ResourceStore own_resources_;
  size_t finished_ = 0;
};

}  // namespace

Tensor evaluate(const Node& node, std::span<const Tensor> inputs, std::span<const int64_t> symbols) {
  return evaluate_as(node.types.at(0).dtype, node, inputs, symbols);
}

std::vector<Datum> evaluate(const Module& module, std::span<const Datum> inputs, Rounding rounding) {
  return Interpreter(module, rounding).run(inputs);
}

}  // namespace camshaft::reference
