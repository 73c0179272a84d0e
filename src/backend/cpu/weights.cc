#include "backend/cpu/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/convert.h"
#include "base/memory.h"

namespace camshaft::cpu {
namespace {

// A large constant is let go of in parts, so that it is never in memory twice.
constexpr int64_t kWaveElements = 1 << 22;

// Packing less than this takes no longer than waking a thread.
constexpr int64_t kSharedElements = 1 << 16;

Sizes key_of(const Filters& filters, int64_t format, int64_t taps) {
  Sizes key = {reinterpret_cast<intptr_t>(filters.constant.data()),
               static_cast<int64_t>(filters.constant.dtype()),
               filters.offset,
               filters.groups,
               filters.merged_groups,
               filters.may_scale_columns,
               format,
               taps};
  key.insert(key.end(), filters.shape.begin(), filters.shape.end());
  key.insert(key.end(), filters.strides.begin(), filters.strides.end());
  return key;
}

void pack_filters(const Filters& filters, const Gemm& gemm, const Panel& panel, float* target) {
  const Sizes& strides = filters.strides;
  const float* first = static_cast<const float*>(filters.constant.data()) + filters.offset;
  for (int64_t tap = 0; tap < filters.taps(); ++tap) {
    const int64_t offset =
        panel.first_column * strides[0] + tap / filters.shape[2] * strides[1] + tap % filters.shape[2] * strides[2];
    gemm.pack({first + offset, strides[3], strides[0]}, filters.depth(), panel.columns,
              target + tap * filters.depth() / gemm.depth_per_float() * panel.width);
  }
}

bool is_balanced(std::span<const float> sizes, float usual) {
  constexpr float kMostImbalance = 4;
  return std::ranges::all_of(
      sizes, [&](float size) { return size >= usual / kMostImbalance && size <= usual * kMostImbalance; });
}

/// Scales a panel's columns to about `pairing.size`.
void balance_panel(PackedWeights& weights, const Panel& panel, std::span<const float> sizes, const PairedGemm& paired) {
  Pairing& pairing = weights.pairing;
  pairing.column_scales.resize(weights.panels.total_width(), 1);
  std::vector<float> factors(panel.width, 1);
  for (int64_t n = 0; n < panel.columns; ++n) {
    if (sizes[n] > 0) factors[n] = std::exp2(std::round(std::log2(pairing.size / sizes[n])));
    // A column of zeros must not give rounding errors.
    pairing.column_scales[panel.position + n] = sizes[n] > 0 ? 1 / factors[n] : 0;
    pairing.column_terms[panel.position + n] *= factors[n] * factors[n];
  }
  paired.scale_columns(weights.of(panel), weights.depth, panel.width, factors.data());
}

/// Given the panels that passed their survey, and the sizes of their columns. Most must have.
void choose_paired_panels(PackedWeights& weights, std::span<const uint8_t> passed, std::span<const float> sizes,
                          const PairedGemm& paired, bool may_scale) {
  std::vector<float> live;
  std::ranges::copy_if(sizes, std::back_inserter(live), [](float size) { return size > 0; });
  if (2 * std::ranges::count(passed, true) <= std::ssize(passed) || live.empty()) return;
  const auto median = live.begin() + std::ssize(live) / 2;
  std::ranges::nth_element(live, median);
  weights.pairing.size = *median;
  weights.pairing.suits.assign(passed.begin(), passed.end());
  for (int64_t index = 0; index < std::ssize(passed); ++index) {
    const Panel panel = weights.panels[index];
    const std::span<const float> own = sizes.subspan(panel.position, panel.columns);
    if (!passed[index] || is_balanced(own, *median)) continue;
    if (may_scale) balance_panel(weights, panel, own, paired);
    else weights.pairing.suits[index] = false;
  }
}

}  // namespace

PanelLayout::PanelLayout(const Gemm& gemm, int64_t groups, int64_t columns, int threads)
    : lanes_(gemm.lanes),
      floats_per_vector_(gemm.floats_per_vector()),
      groups_(groups),
      columns_(columns),
      vectors_(divide_up(columns, lanes_)),
      per_group_(divide_up(columns, gemm.panel_width)) {
  const auto even = round_up<int64_t>(per_group_, threads);
  if (groups == 1 && 4 * vectors_ * lanes_ >= 3 * even * gemm.panel_width) per_group_ = even;
}

PanelLayout PanelLayout::for_pairing(Gemm gemm, const PairedGemm& paired, int64_t columns, int threads) {
  gemm.panel_width = paired.panel_width;
  PanelLayout layout(gemm, 1, columns, 1);
  if (const auto even = round_up<int64_t>(layout.per_group_, threads); 2 * even <= layout.vectors_)
    layout.per_group_ = even;
  return layout;
}

const PackedWeights& WeightStore::pack(const Filters& filters, const Gemm& gemm, FilterTransform transform,
                                       const std::function<void(const Tensor&)>& release) {
  Sizes key = key_of(filters, static_cast<int64_t>(gemm.format), transform.taps);
  key.push_back(gemm.panel_width);
  if (const auto found = packed_.find(key); found != packed_.end()) return found->second;

  const Filters source = expand(filters);
  const int64_t columns = source.shape[0] / source.groups;
  const int64_t depth = (transform.apply ? transform.taps : source.taps()) * source.depth() / gemm.depth_per_float();
  const bool may_pair =
      !transform.apply && source.groups == 1 && depth >= kLeastPairedDepth && columns >= kLeastPairedColumns;
  const std::optional<PairedGemm> paired = may_pair ? choose_paired_gemm(gemm) : std::nullopt;
  PackedWeights weights{.panels = paired ? PanelLayout::for_pairing(gemm, *paired, columns, pool_->size())
                                         : PanelLayout(gemm, source.groups, columns, pool_->size()),
                        .depth = depth};
  weights.data = allocate(weights.size());
  const int64_t count = weights.panels.count();
  std::vector<uint8_t> passed(count);
  std::vector<float> sizes(paired ? weights.panels.total_width() : 0);
  weights.pairing.column_terms.resize(sizes.size());
  const int64_t waves = divide_up(weights.size() + 1, kWaveElements);
  for (int64_t wave = 0; wave < waves; ++wave) {
    const int64_t first = count * wave / waves;
    const int64_t end = count * (wave + 1) / waves;
    const int64_t tasks = weights.size() < kSharedElements ? 1 : end - first;
    pool_->parallel_for(tasks, [&](int64_t task, int) {
      for (int64_t index = first + task; index < end; index += tasks) {
        const Panel panel = weights.panels[index];
        std::vector<float> plain(transform.apply ? source.taps() * source.depth() * panel.width : 0);
        pack_filters(source, gemm, panel, transform.apply ? plain.data() : weights.of(panel));
        if (transform.apply) transform.apply(plain.data(), source.depth(), panel.width, weights.of(panel));
        if (!paired) continue;
        passed[index] = paired->survey(weights.of(panel), weights.depth, panel.width,
                                       &weights.pairing.column_terms[panel.position], &sizes[panel.position]);
      }
    });
    release(filters.constant);
  }
  if (paired) choose_paired_panels(weights, passed, sizes, *paired, filters.may_scale_columns);
  PackedWeights& stored = packed_[key] = std::move(weights);
  if (last_ != nullptr) last_->next = &stored;
  last_ = &stored;
  return stored;
}

const float* WeightStore::pack_depthwise(const Filters& filters) {
  float*& data = packed_[key_of(filters, -1, 0)].data;
  if (data != nullptr) return data;
  const Sizes& shape = filters.shape;
  const Sizes& strides = filters.strides;
  const Tensor dense = gather_strided(filters.constant, {shape[1], shape[3], shape[2], shape[0]},
                                      {strides[1], strides[3], strides[2], strides[0]}, filters.offset);
  data = allocate(dense.size());
  convert(dense.data(), dense.dtype(), data, DType::kF32, dense.size());
  return data;
}

const void* WeightStore::pack_bytes(const Sizes& key, int64_t bytes,
                                    const std::function<void(void*, ThreadPool&)>& fill) {
  float*& data = packed_[key].data;
  if (data == nullptr) fill(data = allocate(divide_up<int64_t>(bytes, sizeof(float))), *pool_);
  return data;
}

float* WeightStore::allocate(int64_t floats) {
  // Weights share blocks, so that small ones lie on huge pages too. What stays untouched of a block costs nothing.
  constexpr size_t kSmallModel = size_t{1} << 20;
  constexpr size_t kBlock = size_t{128} << 20;
  const size_t bytes = round_up(floats * sizeof(float), kAlignment);
  used_bytes_ += bytes;
  if (bytes > free_bytes_ || free_ == nullptr) {
    free_bytes_ = used_bytes_ < kSmallModel ? bytes : std::max(bytes, kBlock);
    free_ = static_cast<std::byte*>(blocks_.emplace_back(allocate_host(free_bytes_)).get());
  }
  free_bytes_ -= bytes;
  return reinterpret_cast<float*>(std::exchange(free_, free_ + bytes));
}

Tensor WeightStore::to_float32(const Tensor& constant) const {
  if (constant.dtype() == DType::kF32) return constant;
  Tensor result = Tensor::uninitialized(DType::kF32, constant.shape());
  pool_->parallel_for(divide_up(constant.size(), kSharedElements), [&](int64_t task, int) {
    const int64_t first = task * kSharedElements;
    convert(static_cast<const std::byte*>(constant.data()) + first * element_size(constant.dtype()), constant.dtype(),
            static_cast<float*>(result.data()) + first, DType::kF32,
            std::min(kSharedElements, constant.size() - first));
  });
  return result;
}

Filters WeightStore::expand(const Filters& filters) const {
  Filters result = filters;
  result.constant = to_float32(filters.constant);
  if (filters.merged_groups == 1) return result;

  const Tensor narrow = gather_strided(result.constant, filters.shape, filters.strides, filters.offset);
  const Sizes shape = {filters.shape[0], filters.shape[1], filters.shape[2], filters.depth()};
  const Tensor wide(DType::kF32, shape);
  const int64_t depth = filters.shape[3];
  for (int64_t row = 0; row < shape[0] * filters.taps(); ++row) {
    const int64_t group = row / filters.taps() / (shape[0] / filters.groups);
    copy_elements(narrow, row * depth, wide, row * filters.depth() + group % filters.merged_groups * depth, depth);
  }
  return {wide, shape, dense_strides(shape), 0, filters.packed_groups()};
}

}  // namespace camshaft::cpu
