#pragma once

#include "camshaft/engine.h"

namespace camshaft {

/// One sequence's passes through a decoder export, with its cache.
class Decoder {
 public:
  explicit Decoder(const Engine& engine);

  /// Appends tokens and gives the logits that follow the last. On failure, `length` tells how many went in.
  std::vector<float> run(std::span<const int64_t> tokens);
  int64_t length() const { return length_; }

 private:
  struct Cache {
    int input = 0;
    int output = 0;
    /// The axis of positions.
    int axis = 0;
    std::optional<CacheAlias> alias;
    /// With an alias, it has room for more positions than are in use.
    Tensor values;
  };

  Cache make_cache(int input) const;
  void grow(Cache& cache, int64_t needed) const;
  Tensor auxiliary_input(const TensorInfo& info, std::span<const int64_t> tokens) const;
  void run_pass(std::span<const int64_t> tokens);

  Engine engine_;
  Context context_;
  std::vector<Cache> caches_;
  std::vector<int> auxiliary_inputs_;
  int logits_;
  size_t tokens_per_pass_;
  int64_t length_ = 0;
};

}  // namespace camshaft
