#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cpu/tile_primitives.h"

namespace camshaft::cpu {

/// A step's view as a kernel keeps it, with sizes that a Frame can answer for. A default one is absent.
struct ViewRef {
  ViewRef() = default;
  ViewRef(const View& view, const CompileContext& context)
      : buffer(view.buffer),
        dtype(context.schedule.buffers[view.buffer].dtype),
        element_bytes(static_cast<int64_t>(element_size(dtype))),
        offset(context.sizes.add(view.offset)),
        shape(context.sizes.add(view.shape)),
        strides(context.sizes.add(view.strides)) {}

  explicit operator bool() const { return buffer >= 0; }
  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size(const Frame& frame, int axis) const { return frame[shape[axis]]; }
  int64_t stride(const Frame& frame, int axis) const { return frame[strides[axis]]; }

  /// What lies `position` elements after the first.
  std::byte* element(const Frame& frame, int64_t position = 0) const {
    return static_cast<std::byte*>(frame.addresses[buffer]) + (frame[offset] + position) * element_bytes;
  }
  /// The element at these indices on the leading axes.
  template <class T, class... Indices>
  T* at(const Frame& frame, Indices... indices) const {
    [[maybe_unused]] int axis = 0;
    int64_t position = 0;
    ((position += indices * stride(frame, axis++)), ...);
    return reinterpret_cast<T*>(element(frame, position));
  }
  /// Where the `batch`-th matrix of [batch..., rows, columns] starts, if the strides count in T.
  template <class T>
  const T* batch_item(const Frame& frame, int64_t batch) const {
    int64_t position = frame[offset];
    for (int axis = rank() - 3; axis >= 0; --axis) {
      position += batch % size(frame, axis) * stride(frame, axis);
      batch /= size(frame, axis);
    }
    return static_cast<const T*>(frame.addresses[buffer]) + position;
  }
  /// The last two axes, from the element at these indices on.
  template <class... Indices>
  Block matrix(const Frame& frame, Indices... indices) const {
    return {at<std::byte>(frame, indices...), stride(frame, rank() - 2) * element_bytes,
            stride(frame, rank() - 1) * element_bytes};
  }

  BufferId buffer = -1;
  DType dtype = DType::kF32;
  int64_t element_bytes = 0;
  SizeRef offset;
  std::vector<SizeRef> shape;
  std::vector<SizeRef> strides;
};

}  // namespace camshaft::cpu
