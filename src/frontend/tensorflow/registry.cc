#include "frontend/tensorflow/registry.h"

#include "ir/graph.h"

namespace camshaft::tf {
namespace {

auto& families() {
  static std::vector<std::pair<std::string_view, std::span<const Definition>>> registered;
  return registered;
}

std::string_view take_name(std::string_view& names) {
  const std::string_view name = names.substr(0, names.find(' '));
  names.remove_prefix(std::min(names.size(), name.size() + 1));
  return name;
}

}  // namespace

Values Lower::operator()(const Call& call) const { return one_ != nullptr ? Values{one_(call)} : many_(call); }

Registration::Registration(std::string_view family, std::span<const Definition> definitions) {
  families().emplace_back(family, definitions);
}

const std::map<std::string, Builtin, std::less<>>& builtins() {
  // Built on first use, so that a process which never opens a TensorFlow model does not pay for it.
  static const auto table = [] {
    std::map<std::string, Builtin, std::less<>> parsed;
    for (const auto& [family, definitions] : families()) {
      for (const Definition& definition : definitions) {
        for (std::string_view names = definition.names; !names.empty();) {
          const std::string name(take_name(names));
          parsed.emplace(name, Builtin{family, Signature::from_notation(name, definition.notation), definition.lower});
        }
      }
    }
    return parsed;
  }();
  return table;
}

const Builtin* find_builtin(std::string_view op) {
  const auto found = builtins().find(op);
  return found == builtins().end() ? nullptr : &found->second;
}

bool is_among(std::string_view op, std::string_view names) {
  while (!names.empty()) {
    if (take_name(names) == op) return true;
  }
  return false;
}

}  // namespace camshaft::tf
