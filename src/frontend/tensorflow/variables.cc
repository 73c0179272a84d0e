#include "frontend/tensorflow/variables.h"

#include "ir/host_operation.h"
#include "ops/emit.h"
#include "ops/math.h"

namespace camshaft::tf {
namespace {

struct Variable {
  Tensor value;
  uint64_t version = 0;
  /// It was assigned after a module had frozen it.
  bool changes = false;
};

Variable snapshot(ResourceStore& store, const std::string& name) {
  return store.with<Variable>(name, [](const Variable& variable) { return variable; });
}

Tensor current_value(const HostCall& call) {
  const Tensor value = snapshot(call.environment.resources(), call.attributes().text("name")).value;
  return !value && call.attributes().has("initial") ? call.attributes().tensor("initial") : value;
}

std::vector<Datum> run_read(const HostCall& call) {
  const std::string& name = call.attributes().text("name");
  const Tensor value = current_value(call);
  if (!value) fail(Code::kFailedPrecondition, "'{}' is read before it has a value: run its initializer first", name);
  const Type& type = call.node.types[0];
  const auto fits = [](const Dim& dim, int64_t size) { return !dim.is_constant() || dim.value() == size; };
  if (value.dtype() != type.dtype || !std::ranges::equal(type.shape, value.shape(), fits)) {
    fail(Code::kFailedPrecondition, "'{}': expected {}, got {}", name, call.node.module->describe(type),
         describe_type(value));
  }
  return {value};
}

std::vector<Datum> run_write(const HostCall& call) {
  // Any other tensor may be the caller's own, or memory that the next run reuses.
  const Tensor value =
      call.node.inputs[0].is(Op::kConstant) && call.tensor(0).owner() ? call.tensor(0) : call.tensor(0).clone();
  call.environment.resources().with<Variable>(call.attributes().text("name"), [&](Variable& variable) {
    variable.value = value;
    ++variable.version;
  });
  return {};
}

std::vector<Datum> run_is_initialized(const HostCall& call) {
  return {Tensor::scalar(static_cast<bool>(current_value(call)))};
}

const HostOperationRegistration kRegistrations[] = {
    {"read_variable", {.run = run_read, .has_effects = true}},
    {"write_variable", {.run = run_write, .has_effects = true}},
    {"is_variable_initialized", {.run = run_is_initialized, .has_effects = true}},
};

/// The present value goes along, so that an engine file starts from it.
Attributes attributes_of(const VariableInfo& variable, const Tensor& present) {
  Attributes attributes{{"name", variable.name}};
  if (present || variable.initial) attributes.set("initial", present ? present : variable.initial);
  return attributes;
}

}  // namespace

bool thaw_changed(ResourceStore& store, const FrozenVariables& frozen) {
  bool has_changed = false;
  for (const auto& entry : frozen) {
    store.with<Variable>(entry.first, [&](Variable& variable) {
      if (variable.version != entry.second) has_changed = variable.changes = true;
    });
  }
  return has_changed;
}

Value Variables::read(const VariableInfo& variable) {
  const Variable stored = snapshot(*module_.resources, variable.name);
  const auto written = written_ranks_.find(variable.name);
  if (freezes_ && stored.value && !stored.changes && written == written_ranks_.end()) {
    frozen_.emplace(variable.name, stored.version);
    return ops::constant(module_, stored.value);
  }
  int rank = variable.shape.rank().value_or(0);
  if (stored.value) rank = stored.value.rank();
  if (written != written_ranks_.end()) rank = written->second;
  Type type{.dtype = variable.dtype};
  for (int axis = 0; axis < rank; ++axis) {
    const std::optional<int64_t> size = variable.shape.rank() == rank ? variable.shape[axis] : std::nullopt;
    type.shape.push_back(size ? *size : module_.new_symbol());
  }
  return ops::host_call(module_, "read_variable", {}, {type}, attributes_of(variable, stored.value))[0];
}

void Variables::write(const VariableInfo& variable, Value value) {
  if (!value.type().is_tensor() || value.dtype() != variable.dtype) {
    reject("type of '{}': expected {}, got {}", variable.name, to_string(variable.dtype),
           module_.describe(value.type()));
  }
  if (frozen_.contains(variable.name)) {
    module_.resources->with<Variable>(variable.name, [](Variable& stored) { stored.changes = true; });
    is_stale_ = true;
  }
  written_ranks_[variable.name] = value.rank();
  ops::host_call(module_, "write_variable", {value}, {}, {{"name", variable.name}});
}

Value Variables::is_initialized(const VariableInfo& variable) {
  if (variable.initial || snapshot(*module_.resources, variable.name).value)
    return ops::integer_scalar(module_, DType::kBool, 1);
  return ops::host_call(module_, "is_variable_initialized", {}, {{DType::kBool, {}}}, {{"name", variable.name}})[0];
}

}  // namespace camshaft::tf
