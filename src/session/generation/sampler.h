#pragma once

#include <random>

#include "camshaft/generator.h"

namespace camshaft {

/// Chooses tokens. One seed gives the same draws on every machine.
class Sampler {
 public:
  explicit Sampler(const GenerationOptions& options);
  int64_t choose(const std::vector<float>& logits);

 private:
  double temperature_;
  int64_t top_k_;
  double top_p_;
  std::mt19937_64 random_;
};

}  // namespace camshaft
