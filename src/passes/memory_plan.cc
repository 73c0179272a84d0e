#include "passes/memory_plan.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/memory.h"
#include "ir/dim.h"

namespace camshaft {
namespace {

// Looking at more gaps would make planning quadratic when many buffers are alive.
constexpr int kMaxGapsTried = 64;
// Slots that take more than this beyond the compact arena would not stay in any cache.
constexpr int64_t kMaxSlotOverhead = int64_t{24} << 20;
constexpr int64_t kMaxBytes = int64_t{1} << 56;

int64_t padded(int64_t bytes) { return round_up(std::clamp<int64_t>(bytes, 1, kMaxBytes), MemoryPlan::kAlignment); }

}  // namespace

MemoryPlan::MemoryPlan(std::vector<Lifetime> lifetimes, bool keeps_owners) {
  std::ranges::stable_sort(lifetimes, {}, &Lifetime::first);
  if (keeps_owners) fill_slots(lifetimes);
  const auto typical = [&](size_t i) { return padded(std::min(lifetimes[i].typical_bytes, int64_t{1} << 40)); };
  std::vector<int64_t> offsets(lifetimes.size());
  std::vector<std::vector<int>> below(lifetimes.size());
  std::map<int64_t, size_t> live_by_offset;
  std::multimap<int, size_t> live_by_end;
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    while (!live_by_end.empty() && live_by_end.begin()->first < lifetimes[i].first) {
      live_by_offset.erase(offsets[live_by_end.extract(live_by_end.begin()).mapped()]);
    }
    const auto end_of_previous = [&](auto above) {
      return above == live_by_offset.begin() ? 0 : std::prev(above)->first + typical(std::prev(above)->second);
    };
    auto above = live_by_offset.begin();
    for (int tried = 0; above != live_by_offset.end() && above->first - end_of_previous(above) < typical(i); ++tried) {
      above = tried == kMaxGapsTried ? live_by_offset.end() : std::next(above);
    }
    // Live buffers stay one chain, so two neighbours are enough to order this one against all of them.
    offsets[i] = end_of_previous(above);
    if (above != live_by_offset.begin()) below[i].push_back(lifetimes[std::prev(above)->second].buffer);
    if (above != live_by_offset.end()) below[above->second].push_back(lifetimes[i].buffer);
    live_by_offset[offsets[i]] = i;
    live_by_end.emplace(lifetimes[i].last, i);
  }
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return offsets[i]; });
  for (const size_t i : order) {
    order_.push_back(lifetimes[i].buffer);
    below_.push_back(std::move(below[i]));
  }
}

void MemoryPlan::fill_slots(const std::vector<Lifetime>& lifetimes) {
  // By size, the slots by the last kernel that uses each.
  std::map<Fingerprint, std::multimap<int, size_t>> slots_by_size;
  for (const Lifetime& lifetime : lifetimes) {
    std::multimap<int, size_t>& by_end = slots_by_size[lifetime.size];
    const auto first_busy = by_end.lower_bound(lifetime.first);
    size_t slot = slots_.size();
    if (first_busy == by_end.begin()) {
      slots_.emplace_back();
    } else {
      slot = by_end.extract(std::prev(first_busy)).mapped();
    }
    slots_[slot].push_back(lifetime.buffer);
    by_end.emplace(lifetime.last, slot);
  }
}

int64_t MemoryPlan::place(std::span<const int64_t> bytes, std::span<int64_t> offsets) const {
  const int64_t compact = place_compactly(bytes, offsets);
  if (slots_.empty()) return compact;
  int64_t total = 0;
  for (const std::vector<int>& slot : slots_) total = saturating_add(total, padded(bytes[slot.front()]));
  // The spare room stays untouched. It is there so that larger sizes never need a smaller arena.
  if (total - compact > kMaxSlotOverhead) return compact + kMaxSlotOverhead;
  total = 0;
  for (const std::vector<int>& slot : slots_) {
    for (const int buffer : slot) offsets[buffer] = total;
    total = saturating_add(total, padded(bytes[slot.front()]));
  }
  return total;
}

int64_t MemoryPlan::place_compactly(std::span<const int64_t> bytes, std::span<int64_t> offsets) const {
  const auto end_of = [&](int buffer) { return saturating_add(offsets[buffer], padded(bytes[buffer])); };
  int64_t total = 0;
  for (size_t i = 0; i < order_.size(); ++i) {
    int64_t offset = 0;
    for (const int lower : below_[i]) offset = std::max(offset, end_of(lower));
    offsets[order_[i]] = offset;
    total = std::max(total, end_of(order_[i]));
  }
  return total;
}

}  // namespace camshaft
