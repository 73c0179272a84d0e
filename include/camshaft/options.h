#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "camshaft/device.h"
#include "camshaft/tensor.h"

namespace camshaft {

/// What products and convolutions may round their float32 operands to. Sums stay in float32.
enum class Precision : uint8_t { kFp32, kTf32, kFp16, kBf16 };

std::string_view to_string(Precision precision);
Precision parse_precision(std::string_view text);

enum class OptimizationLevel : uint8_t {
  kNone,      ///< Nodes run as written.
  kBasic,     ///< Dead and repeated nodes go.
  kExtended,  ///< Also rewrites and fusion.
  kAll,       ///< Also constants computed ahead of time.
};

/// The sizes that one input may take, and those to tune for.
struct ShapeRange {
  Sizes min;
  Sizes opt;
  Sizes max;
};

/// Ranges by input name.
using Profile = std::map<std::string, ShapeRange>;

/// How a model is compiled and run.
struct Options {
  Device device;
  /// 0 means one per core that this process may use.
  int threads = 0;
  /// Absent means the model's own types, or what an engine file was built with.
  std::optional<Precision> precision;
  OptimizationLevel optimization = OptimizationLevel::kAll;
  /// Inputs must lie within the selected profile. With none, every size is accepted.
  std::vector<Profile> profiles;
  /// A GPU architecture such as "sm_90" to compile for, which lets a machine with no GPU build. Empty: the device's.
  std::string arch;
  /// Choose GPU kernels by timing them. The choices are saved with the engine.
  bool tune = false;
  /// Reuse the memory of intermediate values, within a run and across runs.
  bool memory_pool = true;
};

}  // namespace camshaft
