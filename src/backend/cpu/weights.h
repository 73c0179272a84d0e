// Constant operands, laid out once per engine in the order in which kernels read them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "backend/cpu/paired_product.h"
#include "base/thread_pool.h"

namespace camshaft::cpu {

/// Neighbouring columns of one group.
struct Panel {
  int64_t group = 0;
  /// Counted through all groups.
  int64_t first_column = 0;
  int64_t columns = 0;
  /// The floats in one packed row, and the sum of that over the earlier panels.
  int64_t width = 0;
  int64_t position = 0;
};

/// How the columns of a product are cut into panels of nearly equal width.
class PanelLayout {
 public:
  PanelLayout() = default;
  /// `columns` are those of one group. Where it costs little, `threads` get the same number of panels each.
  PanelLayout(const Gemm& gemm, int64_t groups, int64_t columns, int threads);
  /// Narrower panels, of at least two vectors.
  static PanelLayout for_pairing(Gemm gemm, const PairedGemm& paired, int64_t columns, int threads);

  int64_t count() const { return groups_ * per_group_; }
  int64_t total_width() const { return groups_ * vectors_ * floats_per_vector_; }
  Panel operator[](int64_t index) const {
    const int64_t group = groups_ == 1 ? 0 : index / per_group_;
    index -= group * per_group_;
    const int64_t first = per_group_ == 1 ? 0 : index * vectors_ / per_group_;
    const int64_t end = per_group_ == 1 ? vectors_ : (index + 1) * vectors_ / per_group_;
    return {group, group * columns_ + first * lanes_, std::min(end * lanes_, columns_) - first * lanes_,
            (end - first) * floats_per_vector_, (group * vectors_ + first) * floats_per_vector_};
  }

 private:
  int64_t lanes_ = 0;
  int64_t floats_per_vector_ = 0;
  int64_t groups_ = 0;
  int64_t columns_ = 0;
  int64_t vectors_ = 0;
  int64_t per_group_ = 0;
};

/// What a paired product needs to know of its weights.
struct Pairing {
  /// The typical root mean square of a column, or 0 if none can be paired.
  float size = 0;
  /// By panel: whether it can.
  std::vector<bool> suits;
  /// By position in the panels' total width.
  std::vector<float> column_terms;
  /// Likewise, what undoes the scaling of columns of another size. Empty if there were none.
  std::vector<float> column_scales;

  /// Every product with `panel` needs them, paired or not.
  const float* scales_of(const Panel& panel) const {
    return column_scales.empty() ? nullptr : &column_scales[panel.position];
  }
};

/// Panels of [`depth`, width], one after another.
struct PackedWeights {
  float* data = nullptr;
  PanelLayout panels;
  int64_t depth = 0;
  /// What was packed next, and so is probably read next.
  const PackedWeights* next = nullptr;
  Pairing pairing;

  float* of(const Panel& panel) const { return data + panel.position * depth; }
  int64_t size() const { return panels.total_width() * depth; }
};

/// A constant seen as filters [columns, tap rows, tap columns, depth]. A plain matrix has one tap.
struct Filters {
  Tensor constant;
  Sizes shape;
  Sizes strides;
  int64_t offset = 0;
  int64_t groups = 1;
  /// So many neighbouring groups are packed as one, with zeros between them, to fill a vector.
  int64_t merged_groups = 1;
  /// Whether the kernel applies Pairing::column_scales.
  bool may_scale_columns = false;

  int64_t taps() const { return shape[1] * shape[2]; }
  /// Of one tap, as packed.
  int64_t depth() const { return shape[3] * merged_groups; }
  int64_t packed_groups() const { return groups / merged_groups; }
};

/// Turns a panel of [taps * depth, width] into one of [`taps` * depth, width].
struct FilterTransform {
  void (*apply)(const float* source, int64_t depth, int64_t width, float* target) = nullptr;
  int64_t taps = 0;
};

class WeightStore {
 public:
  explicit WeightStore(std::shared_ptr<ThreadPool> pool) : pool_(std::move(pool)) {}

  const PackedWeights& pack(const Filters& filters, const Gemm& gemm, FilterTransform transform,
                            const std::function<void(const Tensor&)>& release);
  /// As a dense [tap rows, depth, tap columns, columns].
  const float* pack_depthwise(const Filters& filters);
  /// Any other layout, which `fill` makes the first time that `key` is seen.
  const void* pack_bytes(const Sizes& key, int64_t bytes, const std::function<void(void*, ThreadPool&)>& fill);

 private:
  float* allocate(int64_t floats);
  Tensor to_float32(const Tensor& constant) const;
  /// With a float32 constant and no groups left to merge.
  Filters expand(const Filters& filters) const;

  std::shared_ptr<ThreadPool> pool_;
  std::map<Sizes, PackedWeights> packed_;
  PackedWeights* last_ = nullptr;
  std::vector<std::shared_ptr<void>> blocks_;
  std::byte* free_ = nullptr;
  size_t free_bytes_ = 0;
  size_t used_bytes_ = 0;
};

}  // namespace camshaft::cpu
