#include "ops/inputs.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/convert.h"
#include "ops/folding.h"
#include "ops/math.h"
#include "reference/evaluator.h"

namespace camshaft::ops {
namespace {

constexpr int64_t kTypicalSize = 128;

/// What is known of one dynamic axis, or of all axes that share a name.
struct AxisRange {
  int64_t lower = 0;
  int64_t upper = Module::kMaxSize;
  int64_t hint = 0;
  std::optional<Dim> dim;
};

std::string axis_key(const TensorInfo& info, size_t axis) {
  // Exporters write these where they have no name, and do not mean that the sizes agree.
  static const std::set<std::string> kPlaceholders = {"", "?", "None", "-1", "*"};
  const bool is_named = axis < info.axis_names.size() && !kPlaceholders.contains(info.axis_names[axis]);
  return is_named ? info.axis_names[axis] : format("{}[{}]", info.name, axis);
}

void require_fit(const TensorInfo& info, const ShapeRange& range) {
  const Sizes& shape = *info.shape;
  for (const Sizes* sizes : {&range.min, &range.opt, &range.max}) {
    const bool fits = std::ranges::equal(shape, *sizes, [](int64_t declared, int64_t size) {
      return size >= 0 && size <= Module::kMaxSize && (declared == TensorInfo::kDynamic || declared == size);
    });
    if (!fits)
      reject("shape given for input '{}': expected {}, got {}", info.name, describe_type(info), to_string(*sizes));
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (range.min[axis] <= range.opt[axis] && range.opt[axis] <= range.max[axis]) continue;
    reject("shapes given for input '{}': expected minimum <= optimum <= maximum, got {}, {} and {}", info.name,
           to_string(range.min), to_string(range.opt), to_string(range.max));
  }
}

class InputDeclarer {
 public:
  InputDeclarer(Module& module, const Assumptions& assumptions) : module_(module), assumptions_(assumptions) {}

  Values declare(std::vector<TensorInfo> inputs) {
    require_known_names(inputs);
    MissingFacts missing;
    for (TensorInfo& info : inputs) {
      complete(info);
      if (info.dtype && (info.shape || info.kind != Datum::Kind::kTensor || assumption_of(info) != nullptr)) continue;
      missing.facts[info.name] = Fact::kTypeAndRank;
      missing.reason =
          format("the model does not declare the {} of input '{}'", info.dtype ? "rank" : "type", info.name);
    }
    if (!missing.facts.empty()) throw missing;
    for (const TensorInfo& info : inputs) narrow_ranges(info);
    Values values;
    for (TensorInfo& info : inputs) values.push_back(add(std::move(info)));
    return values;
  }

 private:
  const Assumption* assumption_of(const TensorInfo& info) const {
    const auto found = assumptions_.find(info.name);
    return found == assumptions_.end() ? nullptr : &found->second;
  }

  void require_known_names(const std::vector<TensorInfo>& inputs) const {
    std::vector<std::string> names;
    for (const TensorInfo& info : inputs) names.push_back(info.name);
    for (const Profile& profile : module_.profiles) {
      for (const auto& [name, range] : profile) {
        if (std::ranges::count(names, name) == 0) {
          reject("a shape was given for '{}', but the model's inputs are {}", name, quote_names(names));
        }
      }
    }
  }

  /// Fills in a type or rank that the model leaves open.
  void complete(TensorInfo& info) const {
    for (const Profile& profile : module_.profiles) {
      const auto range = profile.find(info.name);
      if (range == profile.end()) continue;
      if (!info.shape) info.shape = Sizes(range->second.min.size(), TensorInfo::kDynamic);
      if (!info.dtype) info.dtype = DType::kF32;
      require_fit(info, range->second);
    }
    const Assumption* assumption = assumption_of(info);
    if (assumption == nullptr) return;
    const Datum& example = assumption->example;
    if (!info.dtype) info.kind = example.kind == Datum::Kind::kNone ? info.kind : example.kind;
    const Tensor& tensor = example.items.empty() ? example.tensor : example.items.back().tensor;
    if (!tensor) return;
    if (!info.dtype) info.dtype = tensor.dtype();
    const bool has_one_rank =
        std::ranges::all_of(example.items, [&](const Datum& item) { return item.tensor.rank() == tensor.rank(); });
    if (!info.shape && has_one_rank) info.shape = Sizes(tensor.rank(), TensorInfo::kDynamic);
    if (example.kind != Datum::Kind::kTensor) return;
    const bool fits = std::ranges::equal(*info.shape, tensor.shape(), [](int64_t declared, int64_t size) {
      return declared == TensorInfo::kDynamic || declared == size;
    });
    if (!fits || *info.dtype != tensor.dtype()) {
      reject("input '{}': expected {}, got {}", info.name, describe_type(info), describe_type(tensor));
    }
  }

  void narrow_ranges(const TensorInfo& info) {
    if (!info.shape || info.kind != Datum::Kind::kTensor) return;
    const Assumption* assumption = assumption_of(info);
    for (size_t axis = 0; axis < info.shape->size(); ++axis) {
      if ((*info.shape)[axis] != TensorInfo::kDynamic) continue;
      AxisRange& range = ranges_[axis_key(info, axis)];
      if (range.hint == 0) range.hint = axis == 0 ? 1 : kTypicalSize;
      int64_t lower = module_.profiles.empty() ? 0 : Module::kMaxSize;
      int64_t upper = module_.profiles.empty() ? Module::kMaxSize : 0;
      for (auto profile = module_.profiles.rbegin(); profile != module_.profiles.rend(); ++profile) {
        const auto given = profile->find(info.name);
        lower = std::min(lower, given == profile->end() ? 0 : given->second.min[axis]);
        upper = std::max(upper, given == profile->end() ? Module::kMaxSize : given->second.max[axis]);
        if (given != profile->end()) range.hint = given->second.opt[axis];
      }
      if (assumption != nullptr && assumption->example.tensor) {
        range.hint = assumption->example.tensor.shape()[axis];
        if (assumption->fact >= Fact::kShape) lower = upper = range.hint;
      }
      if (lower > range.upper || upper < range.lower) {
        reject("input '{}', size of axis '{}': expected {} to {} as in the other inputs, got {}", info.name,
               axis_key(info, axis), range.lower, range.upper, lower);
      }
      range.lower = std::max(range.lower, lower);
      range.upper = std::min(range.upper, upper);
    }
  }

  Dim dim_of(const TensorInfo& info, size_t axis) {
    const int64_t declared = (*info.shape)[axis];
    if (declared != TensorInfo::kDynamic) return declared;
    if (info.kind != Datum::Kind::kTensor) return Type::kVaries;
    const std::string key = axis_key(info, axis);
    AxisRange& range = ranges_.at(key);
    if (!range.dim) {
      range.dim =
          range.lower == range.upper ? range.lower : module_.new_symbol(key, range.lower, range.upper, range.hint);
    }
    return *range.dim;
  }

  Value add(TensorInfo info) {
    Type type{
        .dtype = *info.dtype, .kind = info.kind, .is_optional = info.is_optional, .is_ranked = info.shape.has_value()};
    if (info.shape && info.shape->size() > kMaxRank) {
      reject("rank of input '{}': expected at most {}, got {}", info.name, kMaxRank, info.shape->size());
    }
    for (size_t axis = 0; info.shape && axis < info.shape->size(); ++axis) {
      type.shape.push_back(dim_of(info, axis));
      if (type.shape.back().is_constant()) (*info.shape)[axis] = type.shape.back().value();
    }
    if (const std::optional<Sizes> sizes = constant_sizes(type.shape); sizes && type.is_tensor()) element_count(*sizes);
    const Assumption* assumption = assumption_of(info);
    const Value parameter = module_.add_parameter(module_.main, type);
    ModuleInput& input = module_.inputs.emplace_back(ModuleInput{.info = std::move(info), .type = type});
    if (assumption == nullptr || assumption->fact != Fact::kValue || !type.is_tensor()) return parameter;
    input.assumed_value = assumption->example.as_tensor().clone();
    return constant(module_, input.assumed_value);
  }

  Module& module_;
  const Assumptions& assumptions_;
  std::map<std::string, AxisRange> ranges_;
};

/// Finds what some values and sizes hang on.
class Dependencies {
 public:
  explicit Dependencies(Module& module) : module_(module) {}

  void add(Value x) {
    if (seen_.insert(x.node().first_value_id).second) pending_.push_back(&x.node());
  }

  void add(const Dim& dim) {
    for (const int id : dim.symbols()) {
      Node* definer = const_cast<Node*>(module_.symbols()[id].definer);
      if (definer->op == Op::kParameter) need_parameter(*definer, Fact::kShape);
      else if (definers_.insert(definer).second) pending_.push_back(definer);
    }
  }

  /// Throws unless they hang on constants alone. Gives the nodes that compute them, in order.
  std::vector<const Node*> resolve(std::string_view what) {
    std::vector<const Node*> nodes;
    while (!pending_.empty()) {
      Node& node = *pending_.back();
      pending_.pop_back();
      nodes.push_back(&node);
      if (node.op == Op::kParameter) {
        need_parameter(node, Fact::kValue);
        continue;
      }
      is_out_of_reach_ |= node.has_effects;
      for (const Value input : node.inputs) add(input);
      for_each_dim(node, [&](const Dim& dim) { add(dim); });
    }
    if (!missing_.facts.empty() && !is_out_of_reach_) {
      missing_.reason = format("{} needs {} to be known", describe(module_.current_origin()), what);
      throw missing_;
    }
    const bool is_computable = std::ranges::all_of(nodes, [](const Node* node) {
      return node->op <= Op::kSort && node->op != Op::kParameter && !node->attributes.has("refit_name");
    });
    if (!is_computable || !definers_.empty() || is_out_of_reach_) fail_not_static(what);
    std::ranges::sort(nodes, {}, &Node::first_value_id);
    return nodes;
  }

  [[noreturn]] static void fail_not_static(std::string_view what) {
    fail(Code::kUnimplemented, "{} must follow from constants and the model's inputs, but is computed during the run",
         what);
  }

 private:
  void need_parameter(const Node& parameter, Fact fact) {
    const Values& parameters = module_.main.parameters;
    const auto found = std::ranges::find(parameters, parameter.result());
    if (found == parameters.end() || !found->type().is_tensor()) {
      is_out_of_reach_ = true;
      return;
    }
    Fact& needed = missing_.facts[module_.inputs[found - parameters.begin()].info.name];
    needed = std::max(needed, fact);
  }

  Module& module_;
  std::vector<Node*> pending_;
  std::set<int> seen_;
  std::set<const Node*> definers_;
  MissingFacts missing_;
  bool is_out_of_reach_ = false;
};

}  // namespace

Values declare_inputs(Module& module, const std::vector<TensorInfo>& declared, const Assumptions& assumptions) {
  return InputDeclarer(module, assumptions).declare(declared);
}

Tensor static_value(Value x, std::string_view what) {
  Dependencies dependencies(x.module());
  dependencies.add(x);
  std::unordered_map<const Node*, Tensor> values;
  for (const Node* node : dependencies.resolve(what)) {
    std::vector<Tensor> inputs;
    for (const Value input : node->inputs) inputs.push_back(values.at(&input.node()));
    if (node->op != Op::kConstant && outgrows(*node, inputs))
      reject("{}: expected a value that follows from small tensors, got one from {}", what,
             x.module().describe(node->types[0]));
    values[node] =
        node->op == Op::kConstant ? node->attributes.tensor("value") : reference::evaluate(*node, inputs, {});
  }
  const Tensor& value = values.at(&x.node());
  // A constant may lie unaligned in a mapped file.
  return reinterpret_cast<uintptr_t>(value.data()) % alignof(int64_t) == 0 ? value : value.clone();
}

Sizes static_integers(Value x, std::string_view what) { return to_integers(static_value(x, what)); }

double static_scalar(Value x, std::string_view what) {
  const Tensor value = static_value(x, what);
  if (value.size() != 1) reject("{}: expected one value, got {}", what, describe_type(value));
  return to_doubles(value).front();
}

int64_t static_size(Module& module, const Dim& dim, std::string_view what) {
  if (dim.is_constant()) return dim.value();
  Dependencies dependencies(module);
  dependencies.add(dim);
  dependencies.resolve(what);
  Dependencies::fail_not_static(what);
}

Sizes static_shape(Value x, std::string_view what) {
  Sizes sizes;
  for (const Dim& dim : x.shape()) sizes.push_back(static_size(x.module(), dim, what));
  return sizes;
}

}  // namespace camshaft::ops
