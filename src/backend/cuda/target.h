#pragma once

#include <optional>

#include "camshaft/options.h"

namespace camshaft::cuda {

/// The GPU that kernels are compiled for. It depends on the architecture alone, so an engine built without a GPU holds
/// the very kernels that one built with it would.
struct Target {
  /// 90 for sm_90, which is compiled as sm_90a.
  int architecture = 80;
  /// Of the architecture's largest card. For speed only: no kernel may rely on its blocks running together.
  int multiprocessors = 108;
  /// The most that one block may ask for.
  int shared_bytes = 99 * 1024;
  Precision precision = Precision::kFp32;
  /// Absent when building on a machine without that GPU.
  std::optional<int> device;

  bool has_clusters() const { return architecture >= 90; }
  /// float16 or bfloat16, under those precisions.
  std::optional<DType> narrow_type() const;
};

/// Throws unless the GPU is there, and is of Options::arch if that is given.
void require_device(const Options& options);
/// Throws if the GPU is absent and Options::arch names none to build for.
Target find_target(const Options& options);

}  // namespace camshaft::cuda
