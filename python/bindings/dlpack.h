#pragma once

#include "bindings.h"

namespace camshaft::python {

/// A tensor that Python cannot read in place, because it lies on a GPU.
struct DeviceArray {
  Tensor tensor;
};

bool has_dlpack(nb::handle value);

/// Work that the producer has queued on a GPU is ordered before CUDA's default stream.
Tensor from_dlpack(nb::handle value, bool writable);

}  // namespace camshaft::python
