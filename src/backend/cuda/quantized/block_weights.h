// Weights of 4 or 8 bits with a scale for each block of terms, as device/weight_formats.cuh decodes them.
//
// They are packed as [step of 64 terms][32 columns][each column's codes, then each column's scales and zero points].
// Columns have the order of tensor_core/packed_weights.h. In a word of codes, even terms fill the low half and odd ones
// the high half, so that one mask picks out a pair.
#pragma once

#include "backend/cuda/tensor_core/packed_weights.h"

namespace camshaft::cuda {

inline constexpr int64_t kBlockStepTerms = 64;
/// One thread decodes so many terms with one scale.
inline constexpr int64_t kSmallestBlock = 16;

struct BlockFormat {
  int64_t bits = 4;
  /// 0 for unsigned integers.
  int exponent_bits = 0;
  /// The terms of a step that share a scale.
  int64_t block = 32;
  /// Of scales and zero points.
  DType parameter = DType::kF32;
  /// If not, integers centre on 2^(bits - 1).
  bool has_zeros = false;

  int64_t code_bytes() const { return kBlockStepTerms * bits / 8; }
  int64_t parameter_count() const { return kBlockStepTerms / block * (has_zeros ? 2 : 1); }
  /// In one step.
  int64_t column_bytes() const;
  /// The type in device code, for operands of the type named.
  std::string type_name(std::string_view operand) const;
  bool operator==(const BlockFormat&) const = default;
};

class BlockWeights {
 public:
  /// As a model has them. Each view's first axis counts the columns.
  struct Source {
    /// Packed bytes, or one narrow float to an element.
    ConstantView codes;
    ConstantView scales;
    std::optional<ConstantView> zeros;
    /// From one code to the next.
    int64_t bits = 4;
    int64_t block_size = 32;
    int64_t terms = 0;
  };

  BlockWeights(Source source, DType operand, ThreadPool& threads);

  const BlockFormat& format() const { return format_; }
  int64_t steps() const;
  PackedWeights pack(Weights& weights) const;

 private:
  int64_t columns() const { return source_.codes.shape[0]; }
  int64_t blocks() const { return source_.scales.shape[1]; }
  bool fits_float16() const;
  uint32_t code_word(std::span<const uint8_t> codes, int64_t first_term) const;
  void pack_column(std::span<const uint8_t> codes, int64_t column, std::byte* target) const;

  Source source_;
  BlockFormat format_;
  std::vector<float> scales_;
  std::vector<float> zeros_;
};

}  // namespace camshaft::cuda
