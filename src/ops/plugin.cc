#include "ops/plugin.h"

#include <dlfcn.h>

#include <algorithm>
#include <mutex>

#include "ir/host_operation.h"
#include "ops/emit.h"

namespace camshaft {
namespace {

/// Operand sizes that are not fixed are numbered downward from here.
constexpr int64_t kFirstSymbolic = -2;

struct Registry {
  /// Recursive, because a library registers while it is being loaded.
  std::recursive_mutex mutex;
  std::map<std::string, std::shared_ptr<const Operator>> operators;
  std::map<void*, std::vector<std::string>> added_by_library;
};

Registry& registry() {
  static auto* const instance =
      new Registry;  // Never destroyed: its functions may belong to an interpreter that is gone.
  return *instance;
}

std::string host_name(const std::string& name) { return "plugin " + name; }

/// Calls code from outside, which may throw anything.
template <class Call>
auto guarded(const std::string& what, Call call) {
  try {
    return call();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    fail(Code::kUnknown, "{} failed: {}", what, error.what());
  }
}

void require_count(const Operator& definition, std::string_view what, size_t expected, size_t got) {
  if (got != expected) reject("number of {} of '{}': expected {}, got {}", what, definition.name, expected, got);
}

void require_inferred_type(const HostCall& call, size_t output, const Tensor& result) {
  const Type& type = call.node.types[output];
  bool fits = result && result.device().is_cpu() && result.dtype() == type.dtype && result.rank() == type.shape.size();
  for (size_t axis = 0; fits && axis < type.shape.size(); ++axis) {
    const std::optional<int> symbol = type.shape[axis].as_symbol();
    const bool is_told_by_result = symbol && call.node.module->symbols()[*symbol].definer == &call.node;
    fits = is_told_by_result || call.environment.size(type.shape[axis]) == result.shape()[axis];
  }
  if (!fits) {
    reject("output {}: expected {} on the host, as inferred, got {}", output, call.node.module->describe(type),
           result ? describe_type(result) : "nothing");
  }
}

std::vector<Datum> run_operator(const Operator& definition, const HostCall& call) {
  std::vector<Tensor> inputs;
  for (const Datum& input : call.inputs) inputs.push_back(input.as_tensor());
  OperatorAttributes attributes;
  for (const auto& [name, attribute] : call.attributes().entries()) {
    OperatorAttribute& target = attributes[name];
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (!std::is_same_v<T, Shape>) target = value;
        },
        attribute);
  }
  const std::vector<Tensor> results = guarded(definition.name, [&] { return definition.run(inputs, attributes); });
  require_count(definition, "results", call.node.types.size(), results.size());
  for (size_t i = 0; i < results.size(); ++i) require_inferred_type(call, i, results[i]);
  return {results.begin(), results.end()};
}

HostOperation host_operation_for(const std::shared_ptr<const Operator>& definition) {
  return {.run = [definition](const HostCall& call) { return run_operator(*definition, call); },
          .has_effects = definition->has_effects};
}

void require_complete(const Operator& definition) {
  if (definition.name.empty() || !definition.infer || !definition.run) {
    reject("operator '{}' needs a name, an infer function and a run function", definition.name);
  }
}

}  // namespace

void register_operator(Operator definition) {
  require_complete(definition);
  const auto shared = std::make_shared<const Operator>(std::move(definition));
  const std::scoped_lock lock(registry().mutex);
  if (!registry().operators.emplace(shared->name, shared).second) {
    fail(Code::kAlreadyExists, "an operator named '{}' is already registered", shared->name);
  }
  const HostOperationRegistration registration(host_name(shared->name), host_operation_for(shared));
}

std::shared_ptr<const Operator> find_operator(const std::string& name) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().operators.find(name);
  return found == registry().operators.end() ? nullptr : found->second;
}

std::vector<std::string> registered_operators() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<std::string> names;
  for (const auto& [name, definition] : registry().operators) names.push_back(name);
  return names;
}

std::vector<std::string> load_plugin(const std::filesystem::path& path) {
  const std::scoped_lock lock(registry().mutex);
  const std::vector<std::string> before = registered_operators();
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(Code::kNotFound, "cannot load the plugin library '{}': {}", path.string(), dlerror());
  if (registry().added_by_library.contains(library)) return registry().added_by_library[library];
  void* entry = dlsym(library, "camshaft_register_operators");
  if (entry == nullptr) {
    reject("'{}' is not a Camshaft plugin: it does not define camshaft_register_operators (see camshaft/plugin.h)",
           path.string());
  }
  guarded(path.string(), reinterpret_cast<void (*)()>(entry));
  std::vector<std::string>& added = registry().added_by_library[library];
  std::ranges::set_difference(registered_operators(), before, std::back_inserter(added));
  return added;
}

Values ops::call_operator(Module& module, const Operator& definition, Values inputs,
                          const OperatorAttributes& attributes) {
  require_complete(definition);
  require_count(definition, "inputs", definition.inputs.size(), inputs.size());
  OperatorAttributes all = attributes;
  all.insert(definition.defaults.begin(), definition.defaults.end());

  Shape symbolic;
  std::vector<OperandType> operands;
  for (const Value input : inputs) {
    if (!input || !input.type().is_tensor()) reject("every input of '{}' must be a tensor", definition.name);
    OperandType& operand = operands.emplace_back(OperandType{.dtype = input.dtype()});
    for (const Dim& dim : input.shape()) {
      const int64_t index = std::ranges::find(symbolic, dim) - symbolic.begin();
      if (!dim.is_constant() && index == std::ssize(symbolic)) symbolic.push_back(dim);
      operand.shape.push_back(dim.is_constant() ? dim.value() : kFirstSymbolic - index);
    }
  }

  std::vector<Type> types;
  for (const OperandType& result : guarded(definition.name, [&] { return definition.infer(operands, all); })) {
    Type& type = types.emplace_back(Type{.dtype = result.dtype});
    for (const int64_t size : result.shape) {
      if (size <= kFirstSymbolic - std::ssize(symbolic)) reject("'{}' inferred a size of {}", definition.name, size);
      if (size == OperandType::kUnknown) type.shape.push_back(module.new_symbol());
      else type.shape.push_back(size >= 0 ? size : symbolic[kFirstSymbolic - size]);
    }
  }
  require_count(definition, "inferred types", definition.outputs.size(), types.size());

  Attributes stored;
  for (const auto& entry : all) std::visit([&](const auto& value) { stored.set(entry.first, value); }, entry.second);
  const std::string name = host_name(definition.name);
  if (find_operator(definition.name).get() == &definition) return host_call(module, name, inputs, types, stored);
  const auto own =
      std::make_shared<const HostOperation>(host_operation_for(std::make_shared<const Operator>(definition)));
  return module
      .add({.op = Op::kHost,
            .name = name,
            .inputs = inputs,
            .attributes = stored,
            .types = types,
            .has_effects = own->has_effects,
            .host = own})
      .results();
}

}  // namespace camshaft
