#include <algorithm>
#include <cmath>
#include <set>

#include "session/network/engine_state.h"
#include "session/network/refittable_weights.h"

namespace camshaft {
namespace {

bool overflows_float16(const Tensor& weights) {
  constexpr float kLargest = 65504;
  if (weights.dtype() != DType::kF32) return false;
  const Tensor on_host = copy_to(weights, Device::cpu());
  return std::ranges::any_of(on_host.values<float>(),
                             [](float x) { return std::isfinite(x) && std::abs(x) > kLargest; });
}

}  // namespace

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

void Refitter::refit(bool validates) {
  if (const std::vector<std::string> names = missing(); !names.empty()) {
    fail(Code::kFailedPrecondition, "the refit lacks the weights {}", quote_names(names));
  }
  const network::EngineState& state = engine_.state();
  if (validates && state.logger && state.current()->engine.options().precision == Precision::kFp16) {
    for (const auto& [name, values] : staged_) {
      if (overflows_float16(values))
        state.logger(Severity::kWarning, format("the weights '{}' exceed the range of float16", name));
    }
  }
  engine_.state().refit([&](Module& module) { network::replace_weights(module, staged_); });
}

}  // namespace camshaft
