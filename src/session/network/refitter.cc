#include <algorithm>
#include <set>

#include "compiler/compiler.h"
#include "session/network/engine_state.h"
#include "session/network/refittable_weights.h"

namespace camshaft {

Refitter::Refitter(const LoadedEngine& engine) : engine_(engine) {
  if (!engine.is_refittable()) fail(Code::kFailedPrecondition, "the engine was not built to be refitted");
  const std::shared_ptr<const network::Compiled> compiled = engine.state().current();
  for (const network::WeightsUse& use : compiled->manifest.weights) {
    weights_.push_back({use.name, use.layer, use.role, use.dtype, use.count});
  }
}

const Refitter::Weights& Refitter::find(const std::string& name) const {
  const auto found = std::ranges::find(weights_, name, &Weights::name);
  if (found == weights_.end()) fail(Code::kNotFound, "the engine has no refittable weights named '{}'", name);
  return *found;
}

std::vector<std::string> Refitter::missing() const {
  if (!engine_.state().current()->manifest.is_stripped) return {};
  std::set<std::string> names;
  for (const Weights& weights : weights_) {
    if (!staged_.contains(weights.name)) names.insert(weights.name);
  }
  return {names.begin(), names.end()};
}

void Refitter::set(const std::string& name, const Tensor& values) {
  const Weights& wanted = find(name);
  if (values.dtype() != wanted.dtype || values.size() != wanted.count) {
    reject("weights '{}': expected {} of {}, got {} of {}", name, wanted.count, to_string(wanted.dtype),
           std::max<int64_t>(values.size(), 0), to_string(values.dtype()));
  }
  staged_[name] = values;
}

Tensor Refitter::get(const std::string& name) const {
  return staged_.contains(find(name).name) ? staged_.at(name) : Tensor();
}

void Refitter::unset(const std::string& name) { staged_.erase(find(name).name); }

void Refitter::set_matching(const std::map<std::string, Tensor, std::less<>>& weights) {
  for (const Weights& wanted : weights_) {
    if (weights.contains(wanted.name)) set(wanted.name, weights.at(wanted.name));
  }
}

void Refitter::refit() {
  if (const std::vector<std::string> names = missing(); !names.empty()) {
    fail(Code::kFailedPrecondition, "the refit lacks the weights {}", quote_names(names));
  }
  engine_.state().replace([&](const network::Compiled& compiled) {
    std::unique_ptr<Module> module = portable_module(compiled.engine);
    network::replace_weights(*module, staged_);
    return compile(std::move(module), compiled.engine.options());
  });
}

}  // namespace camshaft
