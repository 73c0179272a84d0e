#include "backend/cuda/tensor_core/packed_weights.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/format.h"
#include "base/memory.h"

namespace camshaft::cuda {
namespace {

constexpr int64_t kChunkBytes = 16;
constexpr int64_t kStepBytes = 128;
/// Columns are converted in slabs of about this size, which stay in the processor's caches.
constexpr int64_t kSlabBytes = 8 << 20;

/// The tensor cores would cut off the last 13 bits, which shrinks every weight a little.
uint32_t rounded_to_tf32(uint32_t bits) {
  constexpr uint32_t kExponent = 0x7f80'0000;
  const uint32_t rounded = (bits + 0x1000) & ~uint32_t{0x1fff};
  return (bits & kExponent) == kExponent || (rounded & kExponent) == kExponent ? bits : rounded;
}

/// Writes `bytes` of terms, and zeros after them, as one step of the column at `position`.
void pack_step(const std::byte* terms, int64_t bytes, DType dtype, int64_t position, std::byte* target) {
  std::array<uint32_t, kStepBytes / 4> words = {};
  std::memcpy(words.data(), terms, std::min(bytes, kStepBytes));
  if (dtype == DType::kF32) std::ranges::transform(words, words.begin(), rounded_to_tf32);
  for (int64_t chunk = 0; chunk < kStepBytes / kChunkBytes; ++chunk) {
    std::memcpy(target + (chunk ^ position % 8) * kChunkBytes, &words[chunk * kChunkBytes / 4], kChunkBytes);
  }
}

void pack(const ConstantView& view, int64_t tap_depth, int64_t column_bytes, DType dtype, std::byte* target,
          ThreadPool& threads) {
  const int64_t columns = view.shape[0];
  const int64_t padded_columns = round_up(columns, kColumnGroup);
  const int64_t slab_columns = std::min(padded_columns, round_up(divide_up(kSlabBytes, column_bytes), kColumnGroup));
  const auto terms = std::make_unique_for_overwrite<std::byte[]>(slab_columns * column_bytes);
  for (int64_t first = 0; first < columns; first += slab_columns) {
    ConstantView slab = view;
    slab.shape[0] = std::min(slab_columns, columns - first);
    slab.offset += first * view.strides[0];
    lay_out(slab, dtype, tap_depth, terms.get(), threads);
    threads.parallel_for(divide_up(slab.shape[0], kColumnGroup), [&](int64_t group, int) {
      for (int64_t done = 0; done < column_bytes; done += kStepBytes) {
        for (int64_t column = group * kColumnGroup; column < (group + 1) * kColumnGroup; ++column) {
          const int64_t position = packed_position(first + column);
          pack_step(&terms[column * column_bytes + done], column < slab.shape[0] ? column_bytes - done : 0, dtype,
                    position, target + done * padded_columns + position * kStepBytes);
        }
      }
    });
  }
}

}  // namespace

PackedWeights pack_weights(Weights& weights, const ConstantView& view, int64_t tap_depth, DType dtype) {
  const int64_t taps = element_count(std::span(view.shape).subspan(1, view.shape.size() - 2));
  const int64_t column_bytes = taps * tap_depth * static_cast<int64_t>(element_size(dtype));
  const int64_t padded_columns = round_up(view.shape[0], kColumnGroup);
  const int64_t bytes = round_up(column_bytes, kStepBytes) * padded_columns;
  const int64_t overhang = kWidestTile * kStepBytes;
  const auto fill = [&](void* memory) {
    auto* const target = static_cast<std::byte*>(memory);
    pack(view, tap_depth, column_bytes, dtype, target, weights.threads());
    std::memset(target + bytes, 0, overhang);
  };
  const std::string layout = format("tiles {} {}", to_string(dtype), tap_depth);
  return {weights.packed(view, layout, bytes + overhang, fill), padded_columns};
}

}  // namespace camshaft::cuda
