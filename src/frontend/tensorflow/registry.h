// The built-in operations. Each file in ops/ registers its own.
#pragma once

#include <map>

#include "frontend/tensorflow/signature.h"

namespace camshaft {
class Value;
}

namespace camshaft::tf {

class Call;

/// A function that adds one node's results to the module: a single value, or any number.
class Lower {
 public:
  template <class Function>
  constexpr Lower(Function function) {  // NOLINT(google-explicit-constructor)
    if constexpr (std::is_convertible_v<Function, decltype(one_)>) {
      one_ = function;
    } else {
      many_ = function;
    }
  }
  std::vector<Value> operator()(const Call& call) const;

 private:
  Value (*one_)(const Call&) = nullptr;
  std::vector<Value> (*many_)(const Call&) = nullptr;
};

struct Definition {
  /// The operation types that share all this, separated by spaces.
  std::string_view names;
  /// See Signature::from_notation.
  std::string_view notation;
  Lower lower;
};

/// At namespace scope: `const Registration kRegistration("Images", kDefinitions);`
struct Registration {
  Registration(std::string_view family, std::span<const Definition> definitions);
};

struct Builtin {
  std::string_view family;
  Signature signature;
  Lower lower;
};

const std::map<std::string, Builtin, std::less<>>& builtins();
/// Null if there is none.
const Builtin* find_builtin(std::string_view op);
/// Whether `op` is among `names`, which are separated by spaces.
bool is_among(std::string_view op, std::string_view names);

}  // namespace camshaft::tf
