#pragma once

#include <map>
#include <unordered_map>

#include "passes/schedule.h"

namespace camshaft {

/// Appends steps to a schedule, one operation each. Fusion joins them later.
class StepBuilder {
 public:
  /// A view of this pseudo-buffer reads each element's own position, as int64. It costs no memory.
  static constexpr BufferId kPositions = -1;

  explicit StepBuilder(Schedule& schedule) : schedule_(schedule) {}

  /// For the steps added from now on.
  void set_origin(const Origin* origin) { origin_ = origin; }

  DType dtype_of(const View& view) const;
  bool is_constant(const View& view) const;
  View constant(const Tensor& tensor);
  /// A new temporary, row-major or with its axes in `order`.
  View allocate(DType dtype, const Shape& shape);
  View allocate(DType dtype, const Shape& shape, const Sizes& order);

  // Each appends to `loop` and gives the position of the value.
  static int append(Loop& loop, Instruction instruction);
  int load(Loop& loop, const View& view) const;
  static int cast(Loop& loop, int value, DType dtype);

  /// Adds `loop` as a step that stores `value` to `target`.
  void store(Loop loop, int value, const Access& target);
  void copy(const View& source, const View& target, bool is_alias_copy = false);
  /// Adds a step whose epilogue stores its result, in row-major order, to a new temporary.
  View add_with_epilogue(Step step, DType dtype, const Shape& result_shape);
  void add(Step step);

  /// A copy in a new temporary, row-major or with its axes in `order`.
  View copied(const View& view);
  View copied(const View& view, const Sizes& order);
  /// These copy only if they must.
  View in_memory(const View& view);
  View dense(const View& view);
  View reshaped(const View& view, const Shape& shape);
  View with_unit_stride(const View& view);
  View with_even_pixels(const View& view);
  View padded(const View& view, const Shape& before, const Shape& after, const View& fill);

 private:
  /// A row-major copy of what differs: what `view` repeats along its leading axes stays repeated. A constant is copied
  /// now.
  View copied_once(const View& view, size_t leading_axes);

  Schedule& schedule_;
  const Origin* origin_ = nullptr;
  std::map<std::tuple<const void*, DType, int64_t>, BufferId> constants_;
  /// Buffers that are a short formula of their position, which is cheaper to redo than to load.
  std::unordered_map<BufferId, Loop> formulas_;
};

/// The part of `view` that starts at `start` along `axis`.
View narrowed(View view, size_t axis, const Dim& start, const Dim& size);

}  // namespace camshaft
