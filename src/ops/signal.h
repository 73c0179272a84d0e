// Fourier transforms. The last axis of each operand holds a real part and, unless its size is 1, an imaginary part.
// `axis` counts that one too, and is cut or padded with zeros to the length that the transform needs.
#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

/// The result's last size is 2. The inverse divides by `length`.
Value dft(Value x, int64_t axis, const Dim& length, bool inverse);
/// The first length / 2 + 1 terms of the forward transform.
Value onesided_dft(Value x, int64_t axis, const Dim& length);
/// The real signal, of `length` and with a last size of 1, whose onesided transform is x.
Value inverse_onesided_dft(Value x, int64_t axis, const Dim& length);

}  // namespace camshaft::ops
