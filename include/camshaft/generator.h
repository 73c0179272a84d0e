#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "camshaft/engine.h"

namespace camshaft {

struct GenerationOptions {
  /// Counted from the last `feed`.
  int64_t max_new_tokens = 128;
  /// Generation ends after one of these, which is the last token given out.
  std::vector<int64_t> end_tokens;
  /// 0 always takes the likeliest token. Above that, tokens are drawn.
  double temperature = 0;
  /// Draw among so many of the likeliest tokens; 0 means all.
  int64_t top_k = 0;
  /// Draw among the likeliest tokens that together reach this probability.
  double top_p = 1;
  uint64_t seed = 0;
  std::optional<CancellationToken> cancellation;
};

enum class StopReason : uint8_t { kEndToken, kLength, kCancelled };

/// Streams token ids from a decoder as Hugging Face exports them: it takes `input_ids` and `past_key_values.*`, perhaps
/// `attention_mask` and `position_ids`, and gives `logits` and `present.*`. The cache stays on the engine's device, and
/// grows in place where the model allows. One generator holds one sequence, and serves one thread at a time.
class Generator {
 public:
  explicit Generator(const Engine& engine, GenerationOptions options = {});
  Generator(Generator&&) noexcept;
  Generator& operator=(Generator&&) noexcept;
  ~Generator();

  /// Appends a prompt, or the next turn of a conversation, to all that was fed and generated so far.
  void feed(std::span<const int64_t> tokens);
  /// One pass of the model; nothing once generation has stopped.
  std::optional<int64_t> next();
  std::optional<StopReason> stop_reason() const;
  /// The scores that the last token was chosen from.
  const std::vector<float>& logits() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace camshaft
