#include "frontend/network/layer_type.h"

#include <algorithm>

namespace camshaft {
namespace network {
namespace {

std::map<LayerKind, LayerType>& registered_types() {
  static std::map<LayerKind, LayerType> types;
  return types;
}

/// Neither sizes nor amounts of padding may be so large that sums and products of a few overflow unseen.
void validate_sizes(std::string_view name, const Sizes& sizes) {
  for (const int64_t size : sizes) {
    if (size < -Module::kMaxSize || size > Module::kMaxSize) reject("{}: {} is too large", name, size);
  }
}

void validate_field(std::string_view name, FieldPointer field) {
  if (const Choice* choice = std::get_if<Choice>(&field); choice && *choice->value > choice->last) {
    reject("{}: expected a value up to {}, got {}", name, choice->last, *choice->value);
  }
  if (DType* const* dtype = std::get_if<DType*>(&field); dtype && **dtype > DType::kF64) {
    reject("{}: expected a type of real numbers", name);
  }
  if (Tensor* const* weights = std::get_if<Tensor*>(&field); weights && !(*weights)->device().is_cpu()) {
    reject("{}: expected weights on the host, got them on {}", name, to_string((*weights)->device()));
  }
  if (Sizes* const* sizes = std::get_if<Sizes*>(&field)) validate_sizes(name, **sizes);
  if (auto* const* sizes = std::get_if<std::optional<Sizes>*>(&field); sizes && **sizes) validate_sizes(name, ***sizes);
}

struct Printer {
  std::string operator()(Choice choice) const { return format("{}", *choice.value); }
  std::string operator()(const DType* dtype) const { return std::string(to_string(*dtype)); }
  std::string operator()(const Sizes* sizes) const { return to_string(*sizes); }
  std::string operator()(const Tensor* weights) const { return *weights ? describe_type(*weights) : "none"; }
  std::string operator()(const std::vector<double>* values) const {
    return "[" + join(*values, ", ", [](double value) { return format("{}", value); }) + "]";
  }
  template <class T>
  std::string operator()(const std::optional<T>* value) const {
    return *value ? (*this)(&**value) : "none";
  }
  template <class T>
  std::string operator()(const T* value) const {
    return format("{}", *value);
  }
};

}  // namespace

const Field& LayerType::field_named(std::string_view field_name) const {
  const auto found = std::ranges::find(fields, field_name, &Field::name);
  if (found == fields.end()) fail(Code::kNotFound, "a {} layer has no option '{}'", name, field_name);
  return *found;
}

const LayerType& type_of(LayerKind kind) {
  const auto found = registered_types().find(kind);
  if (found == registered_types().end()) reject("there is no layer kind {}", static_cast<int>(kind));
  return found->second;
}

void register_type(LayerKind kind, LayerType type) { registered_types().emplace(kind, std::move(type)); }

LayerOptions with_field(const LayerOptions& options, const Field& field,
                        const std::function<void(FieldPointer)>& change) {
  LayerOptions copy = type_of(options.kind()).copy(&options);
  change(field.in(copy));
  return copy;
}

bool is_set(FieldPointer field) {
  return std::visit(
      [](auto pointer) {
        if constexpr (requires { pointer->has_value(); }) return pointer->has_value();
        if constexpr (std::is_same_v<decltype(pointer), Tensor*>) return pointer->size() > 0;
        return true;
      },
      field);
}

void clear(FieldPointer field) {
  std::visit(
      [](auto pointer) {
        if constexpr (std::is_pointer_v<decltype(pointer)>) *pointer = {};
      },
      field);
}

void validate(const LayerOptions& options) {
  const LayerType& type = type_of(options.kind());
  for (const Field& field : type.fields) validate_field(field.name, field.in(options));
  type.check(options);
}

std::string describe(const LayerOptions& options) {
  return join(type_of(options.kind()).fields, ", ", [&](const Field& field) {
    return format("{}={}", field.name, std::visit(Printer(), field.in(options)));
  });
}

}  // namespace network

std::string_view to_string(LayerKind kind) { return network::type_of(kind).name; }

void LayerOptions::require_kind(LayerKind wanted) const {
  if (kind_ != wanted) reject("kind of layer: expected {}, got {}", to_string(wanted), to_string(kind_));
}

}  // namespace camshaft
