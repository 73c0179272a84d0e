#include "backend/cuda/tensor_core/tensor_map.h"

#include <cuda.h>

#include <algorithm>

#include "backend/cuda/runtime.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

// The copy engine's limits for windows.
constexpr int64_t kMaxCorner = 127;
constexpr int64_t kMaxStride = 8;

/// Where the first and the last window start along an axis, from the input's first and last pixel.
std::array<Dim, 2> corners(const WindowGeometry& windows, int axis) {
  const Dim& size = windows.input.shape[axis + 1];
  const Dim& padding = windows.padding[axis];
  // Any end before the next window's start would do. Those of the usual paddings hold for every size.
  const int64_t reach = (windows.kernel[axis] - 1) * windows.dilations[axis];
  for (const Dim& end : {padding - reach, Dim(-reach), padding + 1 - reach}) {
    if (floor_div(size - 1 + end + padding, windows.strides[axis]) + 1 == windows.output[axis]) return {-padding, end};
  }
  return {-padding, (windows.output[axis] - 1) * windows.strides[axis] - padding - (size - 1)};
}

bool has_mappable_axis(const WindowGeometry& windows, int axis) {
  const int64_t stride = windows.strides[axis];
  const int64_t reach = (windows.kernel[axis] - 1) * windows.dilations[axis];
  const auto is_near = [](const Dim& corner) { return corner.lower() >= -kMaxCorner && corner.upper() <= kMaxCorner; };
  const auto [first, last] = corners(windows, axis);
  // A map has no empty axis, so an empty input must give no windows.
  const bool has_cells = windows.input.shape[axis + 1].lower() > 0 || (last - first).upper() <= 0;
  return has_cells && stride <= kMaxStride && reach <= kMaxCorner && is_near(first) && is_near(last);
}

/// The sizes and byte strides of a view, innermost first, as the driver takes them.
class Extents {
 public:
  Extents(SizeTable& sizes, const View& view, DType dtype)
      : dtype_(dtype),
        buffer_(view.buffer),
        offset_(sizes.add(view.offset)),
        shape_(sizes.add(view.shape)),
        strides_(sizes.add(view.strides)) {}

  /// The engine rounds float32 to TF32 on the way.
  CUtensorMapDataType type() const {
    if (element_size(dtype_) == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    return dtype_ == DType::kF32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  }
  cuuint32_t depth() const { return step_depth(dtype_); }
  void* address(const Frame& frame) const {
    return static_cast<std::byte*>(frame.addresses[buffer_]) + frame[offset_] * element_size(dtype_);
  }
  std::array<cuuint64_t, 4> sizes(const Frame& frame) const { return reversed(frame, shape_, 1); }
  std::array<cuuint64_t, 4> pitches(const Frame& frame) const {
    return reversed(frame, std::span(strides_).first(strides_.size() - 1), element_size(dtype_));
  }

 private:
  static std::array<cuuint64_t, 4> reversed(const Frame& frame, std::span<const SizeRef> values, int64_t factor) {
    std::array<cuuint64_t, 4> result = {};
    std::transform(values.rbegin(), values.rend(), result.begin(), [&](SizeRef size) { return frame[size] * factor; });
    return result;
  }

  DType dtype_;
  BufferId buffer_;
  SizeRef offset_;
  std::vector<SizeRef> shape_;
  std::vector<SizeRef> strides_;
};

void require_encoded(CUresult status) {
  if (status != CUDA_SUCCESS) fail(Code::kInternal, "cannot describe a tensor to the GPU: error {}", int{status});
}

ArgumentWriter matrix_writer(const Extents& extents, cuuint32_t tile_rows) {
  return [=](const Frame& frame, void* target) {
    static const auto encode =
        reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(driver_function("cuTensorMapEncodeTiled"));
    const cuuint32_t box[] = {extents.depth(), tile_rows};
    const cuuint32_t steps[] = {1, 1};
    require_encoded(encode(static_cast<CUtensorMap*>(target), extents.type(), 2, extents.address(frame),
                           extents.sizes(frame).data(), extents.pitches(frame).data(), box, steps,
                           CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  };
}

ArgumentWriter windows_writer(SizeTable& sizes, const Extents& extents, const WindowGeometry& windows,
                              cuuint32_t tile_rows) {
  const std::vector<SizeRef> vertical = sizes.add(corners(windows, 0));
  const std::vector<SizeRef> horizontal = sizes.add(corners(windows, 1));
  const std::array<cuuint32_t, 4> steps = {1, static_cast<cuuint32_t>(windows.strides[1]),
                                           static_cast<cuuint32_t>(windows.strides[0]), 1};
  return [=](const Frame& frame, void* target) {
    static const auto encode =
        reinterpret_cast<decltype(&cuTensorMapEncodeIm2col)>(driver_function("cuTensorMapEncodeIm2col"));
    const auto corner = [&](int end) {
      return std::array{static_cast<int>(frame[horizontal[end]]), static_cast<int>(frame[vertical[end]])};
    };
    require_encoded(encode(static_cast<CUtensorMap*>(target), extents.type(), 4, extents.address(frame),
                           extents.sizes(frame).data(), extents.pitches(frame).data(), corner(0).data(),
                           corner(1).data(), extents.depth(), tile_rows, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                           CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                           CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  };
}

}  // namespace

bool is_mappable(const Target& target, const Product& product) {
  if (target.architecture != 90 || product.fill || product.experts) return false;
  return !product.windows || (has_mappable_axis(*product.windows, 0) && has_mappable_axis(*product.windows, 1));
}

std::string add_tensor_map(KernelSource& source, const Product& product, int tile_rows) {
  SizeTable& sizes = source.compilation().sizes;
  const Extents extents(sizes, product.left(), product.operand);
  return source.argument("TensorMap", sizeof(CUtensorMap), alignof(CUtensorMap),
                         product.windows ? windows_writer(sizes, extents, *product.windows, tile_rows)
                                         : matrix_writer(extents, tile_rows));
}

}  // namespace camshaft::cuda
