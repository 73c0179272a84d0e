#include "session/engine_cache.h"

#include <algorithm>

#include "compiler/compiler.h"

namespace camshaft {
namespace {

constexpr size_t kMaxEngines = 16;

std::string key_of(const LoweringRequest& request) {
  const auto counted = [](const std::string& name) { return format("{}:{}", name.size(), name); };
  return format("{}>{}", request.feeds ? join(*request.feeds, "", counted) : "*", join(request.outputs, "", counted));
}

Datum on_host(Datum value) {
  if (value.tensor && !value.tensor.device().is_cpu()) value.tensor = copy_to(value.tensor, Device::cpu());
  return value;
}

std::string key_of(const Datum& value, Fact fact) {
  const Tensor& tensor = value.tensor;
  if (!tensor) {
    std::vector<std::string> members;
    for (const Datum& item : value.items) members.push_back(key_of(item, Fact::kTypeAndRank));
    members.erase(std::ranges::unique(members).begin(), members.end());
    return format("{}({})", to_string(value.kind), join(members, ",", std::identity()));
  }
  if (fact == Fact::kTypeAndRank) return format("{}/{}", to_string(tensor.dtype()), tensor.rank());
  if (fact == Fact::kShape) return describe_type(tensor);
  const auto digest = [](Bytes bytes) { return format("{:x}.{:x}", fingerprint(bytes).low, fingerprint(bytes).high); };
  if (tensor.dtype() != DType::kString)
    return describe_type(tensor) + digest({static_cast<const std::byte*>(tensor.data()), tensor.bytes()});
  return describe_type(tensor) +
         join(tensor.values<std::string>(), ",", [&](const std::string& text) { return digest(as_bytes(text)); });
}

/// Takes the facts from the inputs, and gives what tells them from others.
std::string assume(const std::map<std::string, Fact>& facts, const NamedData& inputs, Assumptions& assumptions) {
  std::string key;
  for (const auto& [name, fact] : facts) {
    const auto input = inputs.find(name);
    if (input == inputs.end()) reject("expected a value for every input, got none for '{}'", name);
    assumptions[name] = {fact, fact == Fact::kValue ? on_host(input->second) : input->second};
    key += format("|{}={}", name, key_of(assumptions[name].example, fact));
  }
  return key;
}

}  // namespace

Context ContextPool::take() {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) {
    lock.unlock();
    return engine_.create_context();
  }
  Context context = std::move(idle_.back());
  idle_.pop_back();
  return context;
}

void ContextPool::put_back(Context context) {
  context.clear_bindings();
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(context));
}

void ContextPool::add_statistics(MemoryStatistics& total) {
  const std::scoped_lock lock(mutex_);
  for (const Context& context : idle_) {
    const MemoryStatistics own = context.memory_statistics();
    total.allocations += own.allocations;
    total.reuses += own.reuses;
    total.current_bytes += own.current_bytes;
    total.peak_bytes += own.peak_bytes;
  }
}

std::vector<std::shared_ptr<ContextPool>> EngineCache::pools() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<ContextPool>> all;
  for (const auto& [key, pool] : engines_) all.push_back(pool);
  return all;
}

std::unique_ptr<Module> EngineCache::lower(LoweringRequest request, const NamedData& inputs) {
  request.profiles = options_.profiles;
  const std::scoped_lock lock(mutex_);
  if (const auto known = facts_by_request_.find(key_of(request)); known != facts_by_request_.end()) {
    assume(known->second, inputs, request.assumptions);
  }
  return source_->lower(request);
}

std::shared_ptr<ContextPool> EngineCache::find(LoweringRequest request, const NamedData* inputs) {
  const std::string request_key = key_of(request);
  request.profiles = options_.profiles;
  const std::scoped_lock lock(mutex_);
  const auto known = facts_by_request_.find(request_key);
  Facts facts = inputs != nullptr && known != facts_by_request_.end() ? known->second : Facts();
  while (true) {
    const std::string key = request_key + (facts.empty() ? "" : assume(facts, *inputs, request.assumptions));
    if (const auto found = std::ranges::find(engines_, key, &decltype(engines_)::value_type::first);
        found != engines_.end()) {
      engines_.splice(engines_.begin(), engines_, found);
      return found->second;
    }
    try {
      engines_.emplace_front(key, std::make_shared<ContextPool>(compile(source_->lower(request), options_)));
      ++compilations_;
      if (engines_.size() > kMaxEngines) engines_.pop_back();
      return engines_.front().second;
    } catch (const MissingFacts& missing) {
      const Facts before = facts;
      for (const auto& [name, fact] : missing.facts) facts[name] = std::max(facts[name], fact);
      facts_by_request_.try_emplace(request_key, facts);
      if (inputs == nullptr) throw;
      if (facts == before) reject("{}, and the inputs do not settle it", missing.reason);
      facts_by_request_[request_key] = facts;
    }
  }
}

}  // namespace camshaft
