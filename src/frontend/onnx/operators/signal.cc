#include <numbers>

#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "ops/signal.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

/// constant - first * cos(angle) + second * cos(2 * angle), over one turn.
Value cosine_window(const Call& call, double constant, double first, double second) {
  const Dim size = call.size_input(0);
  const Value positions = iota(call.module(), size, DType::kF32);
  const Value period = scalar_like(positions, call.flag("periodic", true) ? size : size - 1);
  const Value angles = positions * (2 * std::numbers::pi / period);
  const Value window =
      constant - first * elementwise(Fn::kCos, {angles}) + second * elementwise(Fn::kCos, {angles * 2.0});
  return cast(window, call.dtype("output_datatype", DType::kF32));
}

Value hamming_window(const Call& call) {
  if (call.opset() < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(call, call.real("alpha", 0.54), call.real("beta", 0.46), 0);
}

Value fourier_transform(const Call& call) {
  const Value x = call.input(0);
  const int64_t given = call.has_input(2) ? static_integers(as_scalar(call.input(2)), "its axis")[0]
                                          : call.integer("axis", call.opset() < 20 ? 1 : -2);
  const int axis = normalize_axis(given, x.rank());
  const bool restores_real = call.flag("inverse") && call.flag("onesided");
  const Dim length = call.has_input(1) ? call.size_input(1) : (restores_real ? (x.dim(axis) - 1) * 2 : x.dim(axis));
  if (restores_real) return inverse_onesided_dft(x, axis, length);
  return call.flag("onesided") ? onesided_dft(x, axis, length) : dft(x, axis, length, call.flag("inverse"));
}

Value short_time_transform(const Call& call) {
  const Value signal = call.input(0).rank() == 2 ? unsqueeze(call.input(0), {2}) : call.input_of_rank(0, 3);
  const Dim hop = call.size_input(1);
  require(call.module(), hop, Relation::kAtLeast, 1, "the frame step");
  Dim length = call.has_input(2) ? call.input_of_rank(2, 1).dim(0) : signal.dim(1);
  if (call.has_input(3) && call.has_input(2)) {
    require(call.module(), call.size_input(3), Relation::kEqual, length, "the frame length, by the window");
  } else if (call.has_input(3)) {
    length = call.size_input(3);
  }
  require(call.module(), signal.dim(1), Relation::kAtLeast, length, "length of the signal");
  const Dim count = max(floor_div(signal.dim(1) - length, hop) + 1, 0);
  const Value samples =
      iota_along(call.module(), count, 0, 2) * from_dim(call.module(), hop) + iota(call.module(), length);
  Value frames = gather(signal, samples, 1);
  if (call.has_input(2)) frames = frames * unsqueeze(call.input(2), {1});
  return call.flag("onesided", true) ? onesided_dft(frames, 2, length) : dft(frames, 2, length, false);
}

/// Triangles between corners that are evenly spaced in mels and rounded down to bins.
Value mel_weights(const Call& call) {
  constexpr double kKneeHertz = 700;
  const auto real = [&](size_t position) { return cast(as_scalar(call.input(position)), DType::kF64); };
  const Dim bands = call.size_input(0);
  const Value low = elementwise(Fn::kLog1p, {real(3) / kKneeHertz});
  const Value step = (elementwise(Fn::kLog1p, {real(4) / kKneeHertz}) - low) / (real(0) + 2.0);
  const auto corner = [&](double offset) {
    const Value hertz =
        kKneeHertz * elementwise(Fn::kExpm1, {(iota(call.module(), bands, DType::kF64) + offset) * step + low});
    return floor((real(1) + 1.0) * hertz / real(2));
  };
  const Value bins = iota_along(call.module(), floor_div(call.size_input(1), 2) + 1, 0, 2, DType::kF64);
  const Value peak = corner(1);
  const Value foot = where(less(bins, peak), corner(0), corner(2));
  const Value weights =
      keep_where(~equal(bins, peak), keep_where(~equal(foot, peak), relu((bins - foot) / (peak - foot))), 1);
  return cast(weights, call.dtype("output_datatype", DType::kF32));
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"BlackmanWindow", "output_datatype periodic", [](const Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }},
    {"DFT", "axis inverse onesided", fourier_transform},
    {"HammingWindow", "alpha beta output_datatype periodic", hamming_window},
    {"HannWindow", "output_datatype periodic", [](const Call& call) { return cosine_window(call, 0.5, 0.5, 0); }},
    {"MelWeightMatrix", "output_datatype", mel_weights},
    {"STFT", "onesided", short_time_transform},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
