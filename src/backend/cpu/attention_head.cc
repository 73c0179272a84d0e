#include "backend/cpu/attention_head.h"

#include <algorithm>
#include <utility>

#include "base/memory.h"

namespace camshaft::cpu {
namespace {

constexpr int64_t kLine = kAlignment / sizeof(float);

int64_t key_floats(const PackedHead::Extent& extent) { return round_up(extent.keys, kLine) * extent.depth; }
int64_t value_floats(const PackedHead::Extent& extent) { return extent.keys * round_up(extent.value_size, kLine); }

}  // namespace

int64_t PackedHead::floats(const Extent& extent) {
  // Before there are any queries, their place holds two rows of values.
  return key_floats(extent) + value_floats(extent) +
         std::max(extent.queries * round_up(extent.depth, kLine), 2 * round_up(extent.value_size, kLine));
}

PackedHead::PackedHead(const Gemm& gemm, const Extent& extent, float* room)
    : gemm_(gemm),
      extent_(extent),
      keys_(room),
      values_(keys_ + key_floats(extent)),
      queries_{values_ + value_floats(extent), round_up(extent.depth, kLine)} {}

int64_t PackedHead::panel_width(int64_t first, int64_t columns) const {
  return first + gemm_.panel_width <= columns ? gemm_.panel_width : round_up(columns - first, gemm_.lanes);
}

int64_t PackedHead::packed_rows(int64_t depth) const { return gemm_.depth_per_float() == 1 ? depth : (depth + 1) / 2; }

void PackedHead::load(int64_t id, Rows<const float> keys, Rows<const float> values, int64_t length) {
  if (std::exchange(id_, id) == id) return;
  length_ = length;
  for (int64_t first = 0; first < length; first += gemm_.panel_width) {
    gemm_.pack({keys.at(first, 0).data, 1, keys.stride}, extent_.depth, std::min(gemm_.panel_width, length - first),
               keys_ + first * packed_rows(extent_.depth));
  }
  for (int64_t first = 0; first < extent_.value_size; first += gemm_.panel_width) {
    pack_values(values.at(0, first), std::min(gemm_.panel_width, extent_.value_size - first),
                values_ + first * packed_rows(length));
  }
}

void PackedHead::pack_values(Rows<const float> values, int64_t columns, float* panel) const {
  const int64_t whole = length_ - length_ % gemm_.depth_per_float();
  gemm_.pack({values.data, values.stride, 1}, whole, columns, panel);
  if (whole == length_) return;
  // The last row of an odd number is paired with zeros.
  std::fill_n(std::copy_n(values.at(whole, 0).data, columns, queries_.data), columns, 0.0F);
  gemm_.pack({queries_.data, columns, 1}, 2, columns, panel + whole / 2 * round_up(columns, gemm_.lanes));
}

void PackedHead::score(Rows<const float> queries, int64_t count, int64_t keys, Rows<float> products,
                       Upcoming upcoming) const {
  gemm_.prepare(queries, count, extent_.depth, {.output = queries_});
  const int64_t depth = packed_rows(extent_.depth);
  const int64_t share = upcoming.floats / std::max<int64_t>(keys, 1);
  for (int64_t first = 0; first < keys; first += gemm_.panel_width) {
    const Rows<const float> panel{keys_ + first * depth, panel_width(first, length_)};
    const int64_t width = panel_width(first, keys);
    const Upcoming ahead = upcoming.floats > 0 ? Upcoming{upcoming.data + first * share, width * share}
                                               : Upcoming{panel.at(depth, 0).data, depth * panel.stride};
    gemm_.multiply({.left = {queries_.data, queries_.stride},
                    .right = panel,
                    .rows = count,
                    .columns = width,
                    .depth = depth,
                    .upcoming = ahead.data,
                    .upcoming_bytes = ahead.floats * int64_t{sizeof(float)}},
                   {.output = products.at(0, first)});
  }
}

void PackedHead::add_values(Rows<float> weights, int64_t count, int64_t keys, Rows<float> sums) const {
  if (gemm_.format == GemmFormat::kBf16)
    gemm_.prepare({weights.data, weights.stride}, count, keys, {.output = weights});
  for (int64_t first = 0; first < extent_.value_size; first += gemm_.panel_width) {
    const int64_t width = panel_width(first, extent_.value_size);
    multiply_in_parts(gemm_,
                      {.left = {weights.data, weights.stride},
                       .right = {values_ + first * packed_rows(length_), width},
                       .rows = count,
                       .columns = width,
                       .depth = packed_rows(keys)},
                      {}, {.output = sums.at(0, first)});
  }
}

}  // namespace camshaft::cpu
