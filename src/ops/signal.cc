#include "ops/signal.h"

#include <bit>
#include <complex>
#include <numbers>

#include "base/convert.h"
#include "ir/host_operation.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

/// Up to this length a product with the transform's matrix is faster than a scalar FFT, and it stays on the device.
constexpr int64_t kLongestProduct = 512;

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

/// e^(-2 pi i step / period).
Complex twiddle(int64_t step, int64_t period) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(step % period) / static_cast<double>(period));
}

/// The forward transform of any length, as a convolution of a power-of-two length (Bluestein's algorithm) if need be.
class Fft {
 public:
  explicit Fft(size_t length) : padded_(std::has_single_bit(length) ? length : std::bit_ceil(2 * length)) {
    for (size_t i = 0; i < padded_ / 2; ++i) twiddles_.push_back(twiddle(i, padded_));
    if (padded_ == length) return;
    filter_.resize(padded_);
    for (size_t i = 0; i < length; ++i) {
      chirp_.push_back(twiddle(i * i, 2 * length));
      filter_[i] = filter_[(padded_ - i) % padded_] = std::conj(chirp_[i]) / static_cast<double>(padded_);
    }
    butterflies(filter_);
  }

  void transform(std::span<Complex> signal) const {
    if (chirp_.empty()) return butterflies(signal);
    Signal work(padded_);
    for (size_t i = 0; i < signal.size(); ++i) work[i] = signal[i] * chirp_[i];
    butterflies(work);
    for (size_t i = 0; i < padded_; ++i) work[i] = std::conj(work[i] * filter_[i]);
    butterflies(work);
    for (size_t i = 0; i < signal.size(); ++i) signal[i] = std::conj(work[i]) * chirp_[i];
  }

 private:
  void butterflies(std::span<Complex> signal) const {
    for (size_t i = 1, reversed = 0; i < padded_; ++i) {
      reversed ^= padded_ - (padded_ >> (std::countr_zero(i) + 1));
      if (i < reversed) std::swap(signal[i], signal[reversed]);
    }
    for (size_t half = 1; half < padded_; half *= 2) {
      for (size_t start = 0; start < padded_; start += 2 * half) {
        for (size_t i = 0, step = padded_ / (2 * half); i < half; ++i) {
          const Complex odd = signal[start + half + i] * twiddles_[i * step];
          signal[start + half + i] = signal[start + i] - odd;
          signal[start + i] += odd;
        }
      }
    }
  }

  size_t padded_;
  Signal twiddles_;
  Signal chirp_;
  Signal filter_;
};

std::vector<Datum> run_fft(const HostCall& call) {
  const Tensor& x = call.tensor(0);
  if (x.size() == 0) return {x.clone()};
  const Tensor parts = convert(x, DType::kF64).clone();
  const std::span signals(static_cast<Complex*>(parts.data()), parts.size() / 2);
  const size_t length = x.shape().at(x.rank() - 2);
  const Fft fft(length);
  for (size_t start = 0; start < signals.size(); start += length) fft.transform(signals.subspan(start, length));
  return {convert(parts, x.dtype())};
}

const HostOperationRegistration kFft("fft", {.run = run_fft});

/// [length * parts, terms * 2].
Tensor transform_matrix(DType dtype, int64_t length, int64_t parts, int64_t terms) {
  Signal matrix;
  for (int64_t row = 0; row < length * parts; ++row) {
    const Complex unit = row % parts == 0 ? Complex(1, 0) : Complex(0, 1);
    for (int64_t term = 0; term < terms; ++term) matrix.push_back(unit * twiddle(row / parts * term, length));
  }
  return convert(Tensor::borrow(DType::kF64, {length * parts, terms * 2}, matrix.data()), dtype).clone();
}

/// Cuts `axis` to `length`, or pads it with zeros.
Value fit(Value x, int64_t axis, const Dim& length) {
  x = slice(x, axis, 0, min(x.dim(axis), length));
  Shape after(x.rank(), 0);
  after[normalize_axis(axis, x.rank())] = length - x.dim(axis);
  return pad(x, Shape(x.rank(), 0), after);
}

Value conjugate(Value x) {
  if (x.dim(-1) == 1) return x;
  return x * constant(x.module(), from_doubles(x.dtype(), {2}, std::vector<double>{1, -1}));
}

/// The first `terms` of the forward transform, widened.
Value forward(Value x, int64_t axis, const Dim& length, const Dim& terms) {
  Module& module = x.module();
  axis = normalize_axis(axis, x.rank());
  if (axis == x.rank() - 1) reject("the last axis holds real and imaginary parts, and cannot be transformed");
  if (x.dim(-1) != 1) x = require_dim(x, x.rank() - 1, 2, "size of the axis of real and imaginary parts");
  require(module, length, Relation::kAtLeast, 1, "length of the transform");
  const Value signals = move_axis(fit(widen(x), axis, length), axis, -2);
  if (length.is_constant() && length.value() <= kLongestProduct) {
    Shape shape = signals.shape();
    shape.end()[-2] = terms;
    shape.back() = 2;
    const Tensor matrix = transform_matrix(signals.dtype(), length.value(), x.dim(-1).value(), terms.value());
    return move_axis(reshape(matmul(flatten_to_matrix(signals, x.rank() - 2), constant(module, matrix)), shape), -2,
                     axis);
  }
  const Value pairs = fit(signals, -1, 2);
  return move_axis(slice(host_call(module, "fft", {pairs}, {pairs.type()})[0], -2, 0, terms), -2, axis);
}

}  // namespace

Value dft(Value x, int64_t axis, const Dim& length, bool inverse) {
  if (!inverse) return cast(forward(x, axis, length, length), x.dtype());
  const Value sums = conjugate(forward(conjugate(x), axis, length, length));
  return cast(sums / scalar_like(sums, length), x.dtype());
}

Value onesided_dft(Value x, int64_t axis, const Dim& length) {
  return cast(forward(x, axis, length, floor_div(length, 2) + 1), x.dtype());
}

Value inverse_onesided_dft(Value x, int64_t axis, const Dim& length) {
  const Value half = fit(x, axis, floor_div(length, 2) + 1);
  const Value mirror = conjugate(reverse(slice(half, axis, 1, floor_div(length - 1, 2)), axis));
  return slice(dft(concat({half, mirror}, axis), axis, length, /*inverse=*/true), -1, 0, 1);
}

}  // namespace camshaft::ops
