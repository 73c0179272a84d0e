#include "backend/cuda/target.h"

#include <algorithm>
#include <array>

#include "backend/cuda/runtime.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

constexpr int kKiB = 1024;
constexpr auto kTargets = std::to_array<Target>({
    {80, 108, 163 * kKiB},
    {86, 84, 99 * kKiB},
    {87, 16, 163 * kKiB},
    {89, 128, 99 * kKiB},
    {90, 132, 227 * kKiB},
    {100, 148, 227 * kKiB},
    {103, 148, 227 * kKiB},
    {110, 20, 227 * kKiB},
    {120, 170, 99 * kKiB},
    {121, 48, 99 * kKiB},
});

std::string name_of(const Target& target) { return format("sm_{}", target.architecture); }

Target target_named(const std::string& name) {
  const auto found = std::ranges::find(kTargets, name, name_of);
  if (found == kTargets.end())
    reject("GPU architecture: expected one of {}, got '{}'", join(kTargets, ", ", name_of), name);
  return *found;
}

std::string architecture_of(int device) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device), "query the GPU");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device), "query the GPU");
  return format("sm_{}{}", major, minor);
}

/// Empty if the GPU is there and fits.
std::string obstacle(const Options& options) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    return driver == 0 ? "no NVIDIA driver" : format("none that works: {}", cudaGetErrorString(status));
  }
  if (options.device.index < 0 || options.device.index >= count)
    return format("{} GPU{}", count, count == 1 ? "" : "s");
  const std::string found = architecture_of(options.device.index);
  return options.arch.empty() || options.arch == found ? "" : format("an {} GPU instead of {}", found, options.arch);
}

}  // namespace

std::optional<DType> Target::narrow_type() const {
  if (precision == Precision::kFp16) return DType::kF16;
  if (precision == Precision::kBf16) return DType::kBF16;
  return std::nullopt;
}

void require_device(const Options& options) {
  if (const std::string found = obstacle(options); !found.empty()) {
    fail(Code::kUnavailable, "device {}: expected an NVIDIA GPU with a driver for CUDA 13, found {}",
         to_string(options.device), found);
  }
}

Target find_target(const Options& options) {
  if (options.arch.empty() || options.tune) require_device(options);
  Target target = target_named(options.arch.empty() ? architecture_of(options.device.index) : options.arch);
  target.precision = options.precision.value_or(Precision::kFp32);
  if (obstacle(options).empty()) target.device = options.device.index;
  return target;
}

}  // namespace camshaft::cuda
