#include "ir/scalar_function.h"

#include <array>

namespace camshaft {
namespace {

struct Description {
  std::string_view name;
  int operands;
  Domain domain;
};

constexpr std::array kDescriptions = {
#define CAMSHAFT_DESCRIPTION(enumerator, function, operands, domain) Description{#function, operands, Domain::domain},
    CAMSHAFT_SCALAR_FUNCTIONS(CAMSHAFT_DESCRIPTION)
#undef CAMSHAFT_DESCRIPTION
};

}  // namespace

std::string_view to_string(Fn fn) { return kDescriptions[static_cast<size_t>(fn)].name; }

std::optional<Fn> fn_from_name(std::string_view name) {
  for (size_t i = 0; i < kDescriptions.size(); ++i) {
    if (kDescriptions[i].name == name) return static_cast<Fn>(i);
  }
  return std::nullopt;
}

int operand_count(Fn fn) { return kDescriptions[static_cast<size_t>(fn)].operands; }

bool accepts(Fn fn, DType dtype) {
  if (dtype == DType::kString) return fn == Fn::kEqual || fn == Fn::kSelect;
  const Domain domain = kDescriptions[static_cast<size_t>(fn)].domain;
  if (is_float(dtype)) return domain != Domain::kIntegers;
  if (is_integer(dtype)) return domain != Domain::kFloats;
  return dtype == DType::kBool && (domain == Domain::kIntegers || domain == Domain::kAll);
}

}  // namespace camshaft
