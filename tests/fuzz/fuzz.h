// A fuzzer includes this and defines `fuzz`. Throwing Error is a right answer to any input; all else is a finding.
#pragma once

#include "base/file.h"
#include "camshaft/error.h"

namespace camshaft {

void fuzz(Bytes input);

inline void ignoring_errors(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error&) {
  }
}

}  // namespace camshaft

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  camshaft::ignoring_errors([&] { camshaft::fuzz({data, size}); });
  return 0;
}
