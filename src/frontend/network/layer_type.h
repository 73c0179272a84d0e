// All that is known about one kind of layer. The files in layers/ register one each.
#pragma once

#include <limits>
#include <variant>

#include "frontend/network/definition.h"
#include "ir/graph.h"

namespace camshaft::network {

class LayerCall;

/// An enum of layers.h.
struct Choice {
  uint8_t* value;
  uint8_t last;
};

using FieldPointer =
    std::variant<bool*, int64_t*, double*, DType*, std::string*, Sizes*, Tensor*, Choice, std::optional<int64_t>*,
                 std::optional<double>*, std::optional<Sizes>*, std::optional<std::vector<double>>*>;

/// One member of a layer's options.
struct Field {
  std::string_view name;
  FieldPointer (*locate)(void* options);
  /// The input that can take its place.
  int input = kNone;

  /// Only to read through.
  FieldPointer in(const LayerOptions& options) const { return locate(const_cast<void*>(options.data())); }
};

template <class Options, class Member>
Member& member_of(void* options, Member Options::* member) {
  return static_cast<Options*>(options)->*member;
}

template <auto Member>
Field field(std::string_view name, int input = kNone) {
  return {name, [](void* options) { return FieldPointer(&member_of(options, Member)); }, input};
}

template <auto Member, auto Last>
Field choice(std::string_view name) {
  return {name, [](void* options) {
            decltype(Last)& value = member_of(options, Member);
            return FieldPointer(Choice{reinterpret_cast<uint8_t*>(&value), static_cast<uint8_t>(Last)});
          }};
}

inline constexpr int kAnyNumber = std::numeric_limits<int>::max();

/// Gives the rank of a layer's first input, which may cost a shape query.
using RankQuery = std::function<int()>;

template <class Options>
struct LayerTraits {
  std::string_view name;
  /// The inputs that it cannot be added without, and all that it can have.
  int required_inputs = 1;
  int inputs = required_inputs;
  int outputs = 1;
  /// The inputs whose values decide a shape, or must be known when building.
  std::vector<int> shape_inputs;
  std::vector<Field> fields;
  /// Throws if the options are wrong whatever the inputs are.
  void (*check)(const Options&) = nullptr;
  /// Fills in the defaults that depend on other options or on the input.
  void (*complete)(Options&, const RankQuery&) = nullptr;
  /// Gets completed options.
  Values (*lower)(const Options&, const LayerCall&) = nullptr;
};

/// LayerTraits for options of any kind.
struct LayerType {
  std::string_view name;
  int required_inputs;
  int inputs;
  int outputs;
  std::vector<int> shape_inputs;
  std::vector<Field> fields;
  /// A copy that nothing else shares, or the defaults.
  LayerOptions (*copy)(const LayerOptions* options);
  void (*check)(const LayerOptions&);
  LayerOptions (*completed)(const LayerOptions&, const RankQuery&);
  Values (*lower)(const LayerOptions&, const LayerCall&);

  /// Throws if there is none.
  const Field& field_named(std::string_view field_name) const;
};

const LayerType& type_of(LayerKind kind);
void register_type(LayerKind kind, LayerType type);

/// At namespace scope: `const Registration<layers::Cast> kCast({.name = "Cast", ...});`
template <class Options>
class Registration {
 public:
  explicit Registration(const LayerTraits<Options>& traits) {
    check_ = traits.check;
    complete_ = traits.complete;
    lower_ = traits.lower;
    register_type(Options::kKind, {traits.name, traits.required_inputs, traits.inputs, traits.outputs,
                                   traits.shape_inputs, traits.fields, copy, check, completed, lower});
  }

 private:
  static LayerOptions copy(const LayerOptions* options) { return options ? options->as<Options>() : Options(); }
  static void check(const LayerOptions& options) {
    if (check_) check_(options.as<Options>());
  }
  static LayerOptions completed(const LayerOptions& options, const RankQuery& rank) {
    if (!complete_) return options;
    Options filled = options.as<Options>();
    complete_(filled, rank);
    return filled;
  }
  static Values lower(const LayerOptions& options, const LayerCall& call) {
    return lower_(options.as<Options>(), call);
  }

  static inline decltype(LayerTraits<Options>::check) check_;
  static inline decltype(LayerTraits<Options>::complete) complete_;
  static inline decltype(LayerTraits<Options>::lower) lower_;
};

/// A copy of `options` in which `change` has altered one field.
LayerOptions with_field(const LayerOptions& options, const Field& field,
                        const std::function<void(FieldPointer)>& change);
/// Whether an optional field, or one of weights, holds something; and emptying it.
bool is_set(FieldPointer field);
void clear(FieldPointer field);
/// Throws unless enums, sizes and weights are well formed and the kind's own check passes.
void validate(const LayerOptions& options);
/// "stride=[2, 2], num_groups=1".
std::string describe(const LayerOptions& options);

}  // namespace camshaft::network
