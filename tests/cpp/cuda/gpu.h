#pragma once

#include <cstdlib>

#include "backend/backend.h"
#include "support/testing.h"

namespace camshaft::test {

inline Options gpu_options(Precision precision = Precision::kFp32, const std::string& arch = "") {
  return {.device = Device::cuda(), .precision = precision, .arch = arch};
}

inline bool has_gpu() { return std::getenv("CAMSHAFT_TEST_CUDA") != nullptr; }

/// False where the project was built without a CUDA toolkit.
inline bool has_cuda_backend() {
  try {
    return create_backend(gpu_options(Precision::kFp32, "sm_90")) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace camshaft::test
