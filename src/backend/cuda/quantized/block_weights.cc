#include "backend/cuda/quantized/block_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backend/cuda/kernel_source.h"
#include "base/convert.h"
#include "base/format.h"
#include "base/memory.h"

namespace camshaft::cuda {
namespace {

constexpr int kFloat16Bias = 15;
constexpr float kLargestFloat16 = 65504;

template <class T>
std::vector<T> elements_of(const ConstantView& view, DType dtype, ThreadPool& threads) {
  std::vector<T> elements(element_count(view.shape));
  lay_out(view, dtype, view.shape.back(), elements.data(), threads);
  return elements;
}

/// Exchanges the bits under `mask` with those `distance` higher.
uint32_t swap_fields(uint32_t word, uint32_t mask, int distance) {
  const uint32_t difference = (word ^ word >> distance) & mask;
  return word ^ difference ^ difference << distance;
}

uint32_t even_terms_first(uint32_t word, int64_t bits) {
  return swap_fields(bits == 4 ? swap_fields(word, 0x00f0'00f0, 4) : word, 0x0000'ff00, 8);
}

bool is_whole(float value) { return std::rint(value) == value; }

/// Rounding moves none of them by more than 2^-10 of the largest.
bool are_float16_scales(std::span<const float> scales) {
  float largest = 0;
  for (const float scale : scales) largest = std::max(largest, std::abs(scale));
  return largest <= kLargestFloat16 &&
         (largest >= 0x1p-15F || std::ranges::all_of(scales, [](float scale) { return is_whole(scale * 0x1p24F); }));
}

bool is_nan_code(uint8_t code) { return (code & 0x7f) == 0x7f; }

}  // namespace

int64_t BlockFormat::column_bytes() const {
  return code_bytes() + parameter_count() * static_cast<int64_t>(element_size(parameter));
}

std::string BlockFormat::type_name(std::string_view operand) const {
  return format("BlockWeights<{}, {}, {}, {}, {}, {}>", operand, bits, exponent_bits, block, storage_type(parameter),
                has_zeros);
}

BlockWeights::BlockWeights(Source source, DType operand, ThreadPool& threads)
    : source_(std::move(source)), scales_(elements_of<float>(source_.scales, DType::kF32, threads)) {
  const DType code = source_.codes.tensor.dtype();
  format_.bits = is_float(code) ? bit_width(code) : std::max<int64_t>(source_.bits, 4);
  format_.block = std::gcd(source_.block_size, kBlockStepTerms);
  if (is_float(code)) {
    const scalar::Minifloat layout = minifloat_format(code);
    format_.exponent_bits = layout.exponent_bits;
    for (float& scale : scales_) scale *= static_cast<float>(1 << (kFloat16Bias - layout.bias));
  }
  if (source_.zeros) zeros_ = elements_of<float>(*source_.zeros, DType::kF32, threads);
  const auto middle = static_cast<float>(1 << (source_.bits - 1));
  format_.has_zeros = std::ranges::any_of(zeros_, [&](float zero) { return zero != middle; });
  if (operand == DType::kF16 && fits_float16()) format_.parameter = DType::kF16;
}

int64_t BlockWeights::steps() const { return divide_up(source_.terms, kBlockStepTerms); }

bool BlockWeights::fits_float16() const {
  for (int64_t column = 0; column < columns(); ++column) {
    if (!are_float16_scales(std::span(scales_).subspan(column * blocks(), blocks()))) return false;
  }
  return std::ranges::all_of(zeros_, [](float zero) { return is_whole(zero) && std::abs(zero) < 256; });
}

/// As many codes as fit, in their own order. Those past the column's end are zeros.
uint32_t BlockWeights::code_word(std::span<const uint8_t> codes, int64_t first_term) const {
  uint32_t word = 0;
  const int64_t first_byte = first_term * source_.bits / 8;
  if (source_.bits == format_.bits && first_byte + 4 <= std::ssize(codes)) {
    std::memcpy(&word, &codes[first_byte], sizeof word);
    return word;
  }
  const uint32_t mask = (1 << std::min(source_.bits, format_.bits)) - 1;
  // Two-bit codes move to the middle of four bits.
  const uint32_t lift = source_.bits == 2 && !format_.has_zeros ? 6 : 0;
  for (int64_t i = 0; i < 32 / format_.bits; ++i) {
    const int64_t bit = (first_term + i) * source_.bits;
    if (bit / 8 < std::ssize(codes)) word |= ((codes[bit / 8] >> bit % 8 & mask) + lift) << i * format_.bits;
  }
  return word;
}

void BlockWeights::pack_column(std::span<const uint8_t> codes, int64_t column, std::byte* target) const {
  std::vector<float> parameters;
  for (int64_t term = 0; term < steps() * kBlockStepTerms; term += format_.block) {
    const int64_t block = column * blocks() + std::min(term / source_.block_size, blocks() - 1);
    parameters.push_back(term < source_.terms ? scales_[block] : 0);
    if (format_.has_zeros) parameters.push_back(zeros_[block]);
  }
  // The kernels would read that code as a number. One NaN anywhere gives the column the same results.
  if (source_.codes.tensor.dtype() == DType::kF8E4M3 && std::ranges::any_of(codes, is_nan_code)) parameters[0] = NAN;
  std::vector<std::byte> stored(parameters.size() * element_size(format_.parameter));
  convert(parameters.data(), DType::kF32, stored.data(), format_.parameter, parameters.size());

  const int64_t code_bytes = format_.code_bytes();
  const int64_t parameter_bytes = format_.column_bytes() - code_bytes;
  const int64_t step_bytes = round_up(columns(), kColumnGroup) * format_.column_bytes();
  const int64_t position = packed_position(column) % kColumnGroup;
  std::byte* group = target + column / kColumnGroup * kColumnGroup * format_.column_bytes();
  const int64_t word_terms = 32 / format_.bits;
  for (int64_t step = 0, term = 0; step < steps(); ++step, group += step_bytes) {
    for (int64_t byte = 0; byte < code_bytes; byte += 4, term += word_terms) {
      const uint32_t word = even_terms_first(code_word(codes, term), format_.bits);
      std::memcpy(group + position * code_bytes + byte, &word, sizeof word);
    }
    std::memcpy(group + kColumnGroup * code_bytes + position * parameter_bytes, &stored[step * parameter_bytes],
                parameter_bytes);
  }
}

PackedWeights BlockWeights::pack(Weights& weights) const {
  const int64_t padded_columns = round_up(columns(), kColumnGroup);
  const int64_t bytes = (steps() * padded_columns + kWidestTile) * format_.column_bytes();
  const auto fill = [&](void* target) {
    std::memset(target, 0, bytes);
    const auto codes = elements_of<uint8_t>(source_.codes, source_.codes.tensor.dtype(), weights.threads());
    const int64_t length = std::ssize(codes) / columns();
    weights.threads().parallel_for(padded_columns / kColumnGroup, [&](int64_t group, int) {
      for (int64_t column = group * kColumnGroup; column < std::min(columns(), (group + 1) * kColumnGroup); ++column) {
        pack_column(std::span(codes).subspan(column * length, length), column, static_cast<std::byte*>(target));
      }
    });
  };
  const std::string layout =
      camshaft::format("{} {} {} {} {} {}", format_.type_name(""), source_.bits, source_.block_size, source_.terms,
                       checksum(std::as_bytes(std::span(scales_))), checksum(std::as_bytes(std::span(zeros_))));
  return {weights.packed(source_.codes, layout, bytes, fill), padded_columns};
}

}  // namespace camshaft::cuda
