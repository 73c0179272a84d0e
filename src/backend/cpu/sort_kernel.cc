#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/cpu/kernels.h"
#include "backend/cpu/view_ref.h"
#include "backend/cpu/work_sharing.h"
#include "base/convert.h"

namespace camshaft::cpu {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

/// An integer that orders as the number does, with both zeros equal and NaN on top.
uint64_t key_of(double value) {
  if (std::isnan(value)) return ~uint64_t{0};
  const auto bits = std::bit_cast<uint64_t>(value + 0.0);
  return bits ^ (static_cast<uint64_t>(static_cast<int64_t>(bits) >> 63) | kSignBit);
}

/// Ties go by position, which makes any sort of these stable.
struct Entry {
  uint64_t key;
  int64_t position;

  bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

class SortKernel final : public Kernel {
 public:
  SortKernel(const Step& step, const CompileContext& context)
      : flip_(step.node->attributes.flag("descending") ? ~uint64_t{0} : 0),
        source_(step.inputs[0], context),
        target_(step.outputs[0], context) {}

  void run(const Frame& frame) const override {
    const int64_t rows = source_.size(frame, 0);
    const int64_t length = source_.size(frame, 1);
    const int64_t wanted = target_.size(frame, 1);
    if (wanted == 0) return;
    const int64_t room = std::min(length, 2 * wanted + kSpareEntries);
    const Scratch scratch = queue_of(frame).scratch(room * sizeof(Entry));
    constexpr int64_t kCostPerElement = 64;
    share_work(frame, rows, rows * length * kCostPerElement, [&](int64_t begin, int64_t end, int thread) {
      const std::span entries(scratch.of<Entry>(thread), room);
      for (int64_t row = begin; row < end; ++row) {
        select(source_.element(frame, row * length), length, wanted, entries);
        auto* positions = reinterpret_cast<int64_t*>(target_.element(frame, row * wanted));
        for (int64_t i = 0; i < wanted; ++i) positions[i] = entries[i].position;
      }
    });
  }

 private:
  static constexpr int64_t kChunk = 32;
  static constexpr int64_t kSpareEntries = 16;

  void read_keys(const std::byte* source, int64_t count, uint64_t* keys) const {
    if (source_.dtype == DType::kF32) {
      std::transform(reinterpret_cast<const float*>(source), reinterpret_cast<const float*>(source) + count, keys,
                     key_of);
    } else if (is_float(source_.dtype)) {
      std::array<double, kChunk> reals;
      convert(source, source_.dtype, reals.data(), DType::kF64, count);
      std::transform(reals.begin(), reals.begin() + count, keys, key_of);
    } else {
      convert(source, source_.dtype, keys, DType::kI64, count);
      for (int64_t i = 0; i < count && source_.dtype != DType::kU64; ++i) keys[i] ^= kSignBit;
    }
  }

  /// Of a whole chunk, which lets the compiler use vectors. A tie is worse, since it comes later, and NaN never is.
  bool are_all_worse(const float* values, float bound) const {
    const float sign = flip_ != 0 ? 1 : -1;
    int worse = 0;
    for (int64_t i = 0; i < kChunk; ++i) worse += sign * values[i] <= sign * bound;
    return worse == kChunk;
  }

  /// Sorts the first `wanted` elements of a row into `entries`. Whenever those fill up the best are kept, and the worst
  /// of them turns most later elements away at one comparison, so the time is linear in the row's length.
  void select(const std::byte* source, int64_t length, int64_t wanted, std::span<Entry> entries) const {
    std::array<uint64_t, kChunk> keys;
    const auto last_wanted = entries.begin() + wanted - 1;
    auto end = entries.begin();
    uint64_t worst = ~uint64_t{0};
    int64_t worst_position = -1;
    for (int64_t start = 0; start < length; start += kChunk) {
      const int64_t count = std::min(kChunk, length - start);
      if (source_.dtype == DType::kF32 && count == kChunk && worst_position >= 0) {
        const auto* values = reinterpret_cast<const float*>(source);
        if (are_all_worse(values + start, values[worst_position])) continue;
      }
      read_keys(source + start * source_.element_bytes, count, keys.data());
      for (int64_t i = 0; i < count; ++i) {
        const uint64_t key = keys[i] ^ flip_;
        if (key > worst) continue;
        if (end == entries.end()) {
          std::nth_element(entries.begin(), last_wanted, end);
          end = last_wanted + 1;
          worst = last_wanted->key;
          worst_position = last_wanted->position;
        }
        *end++ = {key, start + i};
      }
    }
    std::nth_element(entries.begin(), last_wanted, end);
    std::sort(entries.begin(), last_wanted);
  }

  uint64_t flip_;
  ViewRef source_;
  ViewRef target_;
};

}  // namespace

std::unique_ptr<Kernel> make_sort_kernel(const Step& step, const CompileContext& context) {
  return std::make_unique<SortKernel>(step, context);
}

}  // namespace camshaft::cpu
