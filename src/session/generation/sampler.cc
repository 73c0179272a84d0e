#include "session/generation/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/format.h"

namespace camshaft {

Sampler::Sampler(const GenerationOptions& options)
    : temperature_(options.temperature), top_k_(options.top_k), top_p_(options.top_p), random_(options.seed) {
  if (!std::isfinite(temperature_) || temperature_ < 0) reject("temperature: expected 0 or more, got {}", temperature_);
  if (top_k_ < 0) reject("top_k: expected 0 or more, got {}", top_k_);
  if (std::isnan(top_p_) || top_p_ <= 0 || top_p_ > 1)
    reject("top_p: expected more than 0 and at most 1, got {}", top_p_);
}

int64_t Sampler::choose(const std::vector<float>& logits) {
  if (logits.empty()) reject("logits: expected numbers to choose a token by, got none");
  // One comparison for most logits, since this is a fair part of a small model's time for a token.
  auto best = logits.begin();
  for (auto logit = best; logit != logits.end(); ++logit) {
    if (*logit <= *best) continue;
    if (std::isnan(*logit)) reject("logits: expected numbers to choose a token by, got NaN");
    best = logit;
  }
  if (temperature_ == 0 || std::isinf(*best)) return best - logits.begin();

  // Tokens this far below the best add less to the total than its rounding does.
  constexpr double kNegligible = -40;
  std::vector<std::pair<double, int64_t>> candidates;
  for (int64_t token = 0; token < std::ssize(logits); ++token) {
    const double score = (static_cast<double>(logits[token]) - *best) / temperature_;
    if (score > kNegligible) candidates.emplace_back(std::exp(score), token);
  }
  const auto is_likelier = [](const auto& a, const auto& b) {
    return a.first != b.first ? a.first > b.first : a.second < b.second;
  };
  if (top_k_ > 0 && top_k_ < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + top_k_, is_likelier);
    candidates.resize(top_k_);
  } else if (top_p_ < 1) {
    std::ranges::sort(candidates, is_likelier);
  }
  std::vector<double> running;
  for (const auto& [weight, token] : candidates) running.push_back(weight + (running.empty() ? 0 : running.back()));
  const auto last = std::ranges::lower_bound(running, top_p_ * running.back());
  const double draw = std::ldexp(static_cast<double>(random_() >> 11), -53) * *last;
  return candidates[std::upper_bound(running.begin(), last, draw) - running.begin()].second;
}

}  // namespace camshaft
