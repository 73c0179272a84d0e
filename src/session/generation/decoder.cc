#include "session/generation/decoder.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/convert.h"
#include "base/format.h"

namespace camshaft {
namespace {

// A pass gives logits for each of its tokens, so a long prompt goes in pieces.
constexpr size_t kPromptPiece = 256;
constexpr int64_t kLeastRoom = 256;
constexpr std::array<std::string_view, 5> kAuxiliaryNames = {"input_ids", "attention_mask", "position_ids",
                                                             "cache_position", "use_cache_branch"};

/// "0.key" for both "past_key_values.0.key" and "present.0.key".
std::string_view layer_of(std::string_view name) {
  return name.substr(std::min(name.find_first_of("0123456789"), name.size()));
}

}  // namespace

Decoder::Decoder(const Engine& engine)
    : engine_(engine), context_(engine), logits_(engine.output_index("logits")), tokens_per_pass_(kPromptPiece) {
  const TensorInfo& ids = engine.inputs()[engine.input_index("input_ids")];
  if (ids.shape->size() != 2) reject("input 'input_ids': expected [batch, sequence], got {}", describe_type(ids));
  if (ids.shape->back() == 1) tokens_per_pass_ = 1;
  for (int input = 0; input < std::ssize(engine.inputs()); ++input) {
    const TensorInfo& info = engine.inputs()[input];
    if (info.name.starts_with("past")) caches_.push_back(make_cache(input));
    else if (std::ranges::count(kAuxiliaryNames, info.name) > 0) auxiliary_inputs_.push_back(input);
    else if (!info.has_default) reject("generation: expected a decoder's inputs, got one named '{}'", info.name);
    // The branch that reads the cache may take only one token at a time, so the prompt must go through the other.
    if (info.name == "use_cache_branch") tokens_per_pass_ = SIZE_MAX;
  }
  if (caches_.empty())
    reject("generation: expected inputs named past_key_values.*, got none; export the model with its cache");
}

Decoder::Cache Decoder::make_cache(int input) const {
  const TensorInfo& info = engine_.inputs()[input];
  const auto present = std::ranges::find_if(engine_.outputs(), [&](const TensorInfo& output) {
    return output.name.starts_with("present") && layer_of(output.name) == layer_of(info.name);
  });
  if (present == engine_.outputs().end())
    reject("generation: expected a present.* output for '{}', got none", info.name);
  Sizes shape = info.shape.value_or(Sizes());
  if (!shape.empty() && shape[0] == TensorInfo::kDynamic) shape[0] = 1;
  if (std::ranges::count(shape, TensorInfo::kDynamic) != 1) {
    reject("input '{}': expected one dynamic axis for the positions, got {}", info.name, describe_type(info));
  }
  Cache cache{.input = input,
              .output = static_cast<int>(present - engine_.outputs().begin()),
              .axis = static_cast<int>(std::ranges::find(shape, TensorInfo::kDynamic) - shape.begin())};
  shape[cache.axis] = 0;
  cache.values = Tensor(*info.dtype, shape);
  for (const CacheAlias& alias : engine_.aliases()) {
    if (alias.input == input && alias.output == cache.output && alias.growing_axis == cache.axis) cache.alias = alias;
  }
  return cache;
}

void Decoder::grow(Cache& cache, int64_t needed) const {
  Sizes shape = cache.values.shape();
  if (shape[cache.axis] >= needed) return;
  const Device device = engine_.options().device;
  const Tensor old = cache.values.device().is_cpu() ? cache.values : copy_to(cache.values, Device::cpu());
  shape[cache.axis] = std::max<int64_t>(std::bit_ceil<uint64_t>(needed), kLeastRoom);
  const Tensor larger = Tensor::uninitialized(old.dtype(), shape);
  const int64_t position = dense_strides(shape)[cache.axis];
  for (int64_t head = 0; head < element_count(std::span(shape).first(cache.axis)); ++head) {
    copy_elements(old, head * old.shape()[cache.axis] * position, larger, head * shape[cache.axis] * position,
                  length_ * position);
  }
  cache.values = device.is_cpu() ? larger : copy_to(larger, device);
}

Tensor Decoder::auxiliary_input(const TensorInfo& info, std::span<const int64_t> tokens) const {
  std::vector<int64_t> values(tokens.begin(), tokens.end());
  if (info.name == "attention_mask") values.assign(length_ + tokens.size(), 1);
  else if (info.name == "use_cache_branch") values = {length_ > 0 ? 1 : 0};
  else if (info.name != "input_ids") std::iota(values.begin(), values.end(), length_);
  Sizes shape(info.shape->size(), 1);
  if (!shape.empty()) shape.back() = std::ssize(values);
  return from_integers(*info.dtype, shape, values);
}

void Decoder::run_pass(std::span<const int64_t> tokens) {
  for (const int input : auxiliary_inputs_) context_.set_input(input, auxiliary_input(engine_.inputs()[input], tokens));
  for (Cache& cache : caches_) {
    if (cache.alias) grow(cache, length_ + std::ssize(tokens));
    if (cache.alias) context_.bind_cache(*cache.alias, cache.values, length_);
    else context_.set_input(cache.input, cache.values);
  }
  context_.run();
  for (Cache& cache : caches_) {
    if (!cache.alias) cache.values = context_.take_output(cache.output, /*to_host=*/false).as_tensor();
  }
  length_ += std::ssize(tokens);
}

std::vector<float> Decoder::run(std::span<const int64_t> tokens) {
  while (!tokens.empty()) {
    const size_t count = std::min(tokens_per_pass_ == SIZE_MAX && length_ > 0 ? 1 : tokens_per_pass_, tokens.size());
    run_pass(tokens.first(count));
    tokens = tokens.subspan(count);
  }
  const Tensor all = context_.take_output(logits_, /*to_host=*/true).as_tensor();
  std::vector<float> logits(all.rank() == 0 || all.size() == 0 ? 0 : all.shape().back());
  const std::byte* end = static_cast<const std::byte*>(all.data()) + all.bytes();
  convert(end - logits.size() * element_size(all.dtype()), all.dtype(), logits.data(), DType::kF32, logits.size());
  return logits;
}

}  // namespace camshaft
