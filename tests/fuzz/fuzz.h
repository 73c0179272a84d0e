// A fuzzer includes this and defines `fuzz`. Throwing Error is a right answer to any input; all else is a finding.
#pragma once

#include "base/file.h"
#include "camshaft/error.h"

namespace camshaft {
void fuzz(Bytes input);
}

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  try {
    camshaft::fuzz({data, size});
  } catch (const camshaft::Error&) {
  }
  return 0;
}
