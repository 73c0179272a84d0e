#include "camshaft/generator.h"

#include <algorithm>

#include "base/format.h"
#include "session/generation/decoder.h"
#include "session/generation/sampler.h"

namespace camshaft {

struct Generator::State {
  GenerationOptions options;
  Sampler sampler;
  Decoder decoder;
  /// All that was fed and generated. The model has seen the first `decoder.length()`.
  std::vector<int64_t> tokens;
  std::vector<float> logits;
  int64_t new_tokens = 0;
  std::optional<StopReason> stop_reason;
};

Generator::Generator(const Engine& engine, GenerationOptions options) {
  if (options.max_new_tokens < 0) reject("max_new_tokens: expected 0 or more, got {}", options.max_new_tokens);
  const Sampler sampler(options);
  state_ = std::make_unique<State>(State{std::move(options), sampler, Decoder(engine)});
}

Generator::Generator(Generator&&) noexcept = default;
Generator& Generator::operator=(Generator&&) noexcept = default;
Generator::~Generator() = default;

void Generator::feed(std::span<const int64_t> tokens) {
  const auto negative = std::ranges::find_if(tokens, [](int64_t token) { return token < 0; });
  if (negative != tokens.end()) reject("token ids: expected 0 or more, got {}", *negative);
  state_->tokens.insert(state_->tokens.end(), tokens.begin(), tokens.end());
  state_->new_tokens = 0;
  state_->stop_reason.reset();
}

std::optional<int64_t> Generator::next() {
  State& state = *state_;
  if (state.tokens.empty())
    fail(Code::kFailedPrecondition, "generation: expected a prompt of at least one token, got none");
  if (!state.stop_reason && state.new_tokens == state.options.max_new_tokens) state.stop_reason = StopReason::kLength;
  if (!state.stop_reason && state.options.cancellation && state.options.cancellation->is_cancelled()) {
    state.stop_reason = StopReason::kCancelled;
  }
  if (state.stop_reason) return std::nullopt;
  const std::span<const int64_t> unseen = std::span(state.tokens).subspan(state.decoder.length());
  if (!unseen.empty()) state.logits = state.decoder.run(unseen);
  const int64_t token = state.tokens.emplace_back(state.sampler.choose(state.logits));
  ++state.new_tokens;
  if (std::ranges::count(state.options.end_tokens, token) > 0) state.stop_reason = StopReason::kEndToken;
  return token;
}

std::optional<StopReason> Generator::stop_reason() const { return state_->stop_reason; }

const std::vector<float>& Generator::logits() const { return state_->logits; }

}  // namespace camshaft
