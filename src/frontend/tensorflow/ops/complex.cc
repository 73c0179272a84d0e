// Between operations a value has its complex type. Within one it is a pair of real parts, and the bitcasts between
// consecutive operations cancel.
#include "frontend/tensorflow/call.h"
#include "ops/reinterpret.h"
#include "ops/signal.h"

namespace camshaft::tf {
namespace {

using namespace ops;

/// These are linear over the reals, so they apply to each part on its own.
constexpr std::string_view kPartwise =
    "Add AddV2 AddN Sub Neg Sum Mean Cumsum BiasAdd Select SelectV2 Fill ZerosLike EnsureShape Reshape Squeeze "
    "ExpandDims "
    "Transpose BroadcastTo Tile Concat ConcatV2 Pack Unpack Split SplitV Slice StridedSlice Pad PadV2 MirrorPad "
    "Reverse "
    "ReverseV2 Roll Gather GatherV2 GatherNd ScatterNd TensorScatterUpdate TensorScatterAdd MatrixBandPart MatrixDiag "
    "MatrixDiagV3 MatrixDiagPart MatrixDiagPartV3 Diag DiagPart SegmentSum UnsortedSegmentSum";

struct Parts {
  Value real;
  Value imaginary;

  Parts operator*(const Parts& b) const {
    return {real * b.real - imaginary * b.imaginary, real * b.imaginary + imaginary * b.real};
  }
  Parts conjugate() const { return {real, -imaginary}; }
  Value angle() const { return elementwise(Fn::kAtan2, {imaginary, real}); }
  /// Scaled first, so that the squares neither overflow nor vanish.
  Value magnitude() const {
    const Value large = maximum(abs(real), abs(imaginary)), small = minimum(abs(real), abs(imaginary));
    const Value ratio = where(equal(large, small), scalar_like(large, 1.0), small / large);
    return large * sqrt(1.0 + ratio * ratio);
  }
  Parts reciprocal() const {
    const Value size = magnitude();
    return {real / size / size, -imaginary / size / size};
  }
  Parts logarithm() const { return {log(magnitude()), angle()}; }
};

Parts polar(Value magnitude, Value angle) {
  return {magnitude * elementwise(Fn::kCos, {angle}), magnitude * elementwise(Fn::kSin, {angle})};
}

/// A real tensor gets a last axis of 1.
Value pairs_of(Value x) {
  return is_complex(x.dtype()) ? bitcast(x, x.dtype() == DType::kC64 ? DType::kF32 : DType::kF64) : unsqueeze(x, {-1});
}
Value from_pairs(Value pairs) { return bitcast(pairs, pairs.dtype() == DType::kF64 ? DType::kC128 : DType::kC64); }

Parts parts_of(Value x) {
  if (!is_complex(x.dtype())) return {x, zeros(x.module(), x.dtype(), x.shape())};
  return {element_at(pairs_of(x), -1, 0), element_at(pairs_of(x), -1, 1)};
}

Value from_parts(const Parts& parts) {
  const Shape shape = broadcast_shapes(parts.real.shape(), parts.imaginary.shape());
  return from_pairs(stack({broadcast_to(parts.real, shape), broadcast_to(parts.imaginary, shape)}, -1));
}

Values lower_partwise(const Call& call) {
  Values real = call.inputs(), imaginary = real;
  for (size_t i = 0; i < real.size(); ++i) {
    if (!is_complex(call[i].dtype())) continue;
    const Parts parts = parts_of(call[i]);
    real[i] = parts.real;
    imaginary[i] = parts.imaginary;
  }
  real = lower_as(call.op(), call, real);
  imaginary = lower_as(call.op(), call, imaginary);
  for (size_t i = 0; i < real.size(); ++i) {
    if (real[i]) real[i] = from_parts({real[i], imaginary[i]});
  }
  return real;
}

Value multiply_matrices(const Call& call) {
  const auto operand = [&](size_t index, std::string_view transposes, std::string_view adjoins) {
    const Parts x = call.flag(adjoins) ? parts_of(call[index]).conjugate() : parts_of(call[index]);
    return call.flag(transposes) || call.flag(adjoins)
               ? Parts{swap_axes(x.real, -1, -2), swap_axes(x.imaginary, -1, -2)}
               : x;
  };
  const Parts a = operand(0, "transpose_a", "adj_x"), b = operand(1, "transpose_b", "adj_y");
  return from_parts({matmul(a.real, b.real) - matmul(a.imaginary, b.imaginary),
                     matmul(a.real, b.imaginary) + matmul(a.imaginary, b.real)});
}

Value cast_parts(const Parts& x, DType target) {
  if (target == DType::kBool) return cast(x.real, target) | cast(x.imaginary, target);
  if (!is_complex(target)) return cast(x.real, target);
  const DType part = target == DType::kC64 ? DType::kF32 : DType::kF64;
  return from_parts({cast(x.real, part), cast(x.imaginary, part)});
}

/// Absent for an operation that has no rule of its own.
Value lower_arithmetic(const Call& call) {
  const auto is = [&](std::string_view names) { return is_among(call.op(), names); };
  if (is("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")) return multiply_matrices(call);
  if (is("Mul Div RealDiv Pow Equal NotEqual")) {
    const Parts a = parts_of(call[0]), b = parts_of(call[1]);
    if (is("Mul")) return from_parts(a * b);
    if (is("Div RealDiv")) return from_parts(a * b.reciprocal());
    if (is("Pow")) {
      const Parts exponent = a.logarithm() * b;
      return from_parts(polar(exp(exponent.real), exponent.imaginary));
    }
    const Value same = equal(a.real, b.real) & equal(a.imaginary, b.imaginary);
    return is("Equal") ? same : ~same;
  }
  if (!is("Square Reciprocal Inv Exp Log Sqrt Cast OnesLike ConjugateTranspose")) return {};
  const Parts x = parts_of(call[0]);
  if (is("Square")) return from_parts(x * x);
  if (is("Reciprocal Inv")) return from_parts(x.reciprocal());
  if (is("Exp")) return from_parts(polar(exp(x.real), x.imaginary));
  if (is("Log")) return from_parts(x.logarithm());
  if (is("Sqrt")) return from_parts(polar(sqrt(x.magnitude()), x.angle() * 0.5));
  if (is("Cast")) return cast_parts(x, call.dtype("DstT"));
  if (is("OnesLike")) return from_parts(parts_of(full(call.module(), x.real.dtype(), x.real.shape(), 1)));
  return from_parts({transpose(x.real, call.static_integers(1)), -transpose(x.imaginary, call.static_integers(1))});
}

/// FFT, IFFT2D, RFFT3D and so on: the name tells the direction, whether one side is real, and the number of axes.
Value fourier(const Call& call) {
  const std::string& op = call.op();
  const int count = op.ends_with('D') ? op.end()[-2] - '0' : 1;
  const bool is_inverse = op.starts_with('I'), is_real = call.has_input(1);
  const Shape lengths = is_real ? call.dims(1) : sub_shape(call[0].shape(), call[0].rank() - count);
  if (std::ssize(lengths) != count) reject("number of lengths: expected {}, got {}", count, lengths.size());
  Value x = pairs_of(call[0]);
  if (!is_inverse) x = is_real ? onesided_dft(x, -2, lengths.back()) : dft(x, -2, lengths.back(), false);
  for (int i = 0; i < count - 1; ++i) x = dft(x, i - count - 1, lengths[i], is_inverse);
  if (is_inverse && is_real) return squeeze(inverse_onesided_dft(x, -2, lengths.back()), {-1});
  return from_pairs(is_inverse ? dft(x, -2, lengths.back(), true) : x);
}

constexpr Definition kDefinitions[] = {
    {"Complex", "real:T imag:T -> out:Tout; T=Float Tout=Complex64",
     [](const Call& call) { return from_parts({call[0], call[1]}); }},
    {"Real", "input:T -> output:Tout; T=Complex64 Tout=Float", [](const Call& call) { return parts_of(call[0]).real; }},
    {"Imag", "input:T -> output:Tout; T=Complex64 Tout=Float",
     [](const Call& call) { return parts_of(call[0]).imaginary; }},
    {"Angle", "input:T -> output:Tout; T=Complex64 Tout=Float",
     [](const Call& call) { return parts_of(call[0]).angle(); }},
    {"ComplexAbs", "x:T -> y:Tout; T=Complex64 Tout=Float",
     [](const Call& call) { return parts_of(call[0]).magnitude(); }},
    {"Conj", "input:T -> output:T; T=Complex64",
     [](const Call& call) { return from_parts(parts_of(call[0]).conjugate()); }},
    {"FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", "input:Tcomplex -> output:Tcomplex; Tcomplex=Complex64", fourier},
    {"RFFT RFFT2D RFFT3D", "input:Treal fft_length:Int32 -> output:Tcomplex; Treal=Float Tcomplex=Complex64", fourier},
    {"IRFFT IRFFT2D IRFFT3D", "input:Tcomplex fft_length:Int32 -> output:Treal; Treal=Float Tcomplex=Complex64",
     fourier},
};
const Registration kRegistration("Complex numbers", kDefinitions);

}  // namespace

std::optional<Values> lower_complex(const Call& call) {
  if (std::ranges::none_of(call.inputs(), [](Value x) { return is_complex(x.dtype()); })) return std::nullopt;
  if (is_among(call.op(), kPartwise)) return lower_partwise(call);
  const Value result = lower_arithmetic(call);
  return result ? std::optional(Values{result}) : std::nullopt;
}

}  // namespace camshaft::tf
