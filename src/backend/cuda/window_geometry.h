#pragma once

#include <array>

#include "backend/cuda/kernel_source.h"

namespace camshaft::cuda {

/// Where the windows of a convolution or pooling step lie. Each pair is (vertical, horizontal).
struct WindowGeometry {
  explicit WindowGeometry(const Step& step);

  View input;
  std::array<int64_t, 2> kernel;
  std::array<int64_t, 2> strides;
  std::array<int64_t, 2> dilations;
  std::array<Dim, 2> padding;
  std::array<Dim, 2> output;
  Dim filters;
  int64_t groups = 1;

  const Dim& batch() const { return input.shape[0]; }
  const Dim& channels() const { return input.shape[3]; }
  Dim pixels() const { return batch() * output[0] * output[1]; }
  int64_t taps() const { return kernel[0] * kernel[1]; }
  /// 1x1, with every input pixel used.
  bool is_pointwise() const;
  bool is_depthwise() const { return channels() == Dim(groups) && filters == Dim(groups); }
};

/// Defines a struct for the window of one output pixel, and gives its name:
///
///     struct Name {
///       static constexpr int kRows, kColumns;  // Of taps.
///       using Element = ...;
///       void place(const Args& a, u64 pixel);
///       void place(const Args& a, i64 image, int y, int x);
///       bool has(const Args& a, int row, int column) const;  // Whether that tap lies inside the input.
///       const Element* at(const Args& a, int row, int column) const;  // Its first channel.
///     };
std::string define_window(KernelSource& source, const WindowGeometry& geometry);

}  // namespace camshaft::cuda
