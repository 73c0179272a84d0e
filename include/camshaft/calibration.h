#pragma once

#include <optional>
#include <string>
#include <vector>

#include "camshaft/session.h"

namespace camshaft {

struct Calibration {
  /// Typical inputs. Axis 0 of each counts the samples, be it the model's batch axis or one more in front.
  NamedData samples;
  /// The relative L2 error to allow in each float output. Absent means int8 wherever it applies, whatever the error.
  std::optional<double> tolerance;
};

struct LayerPrecision {
  std::string node;
  /// "fp32", "bf16", "fp16" or "int8".
  std::string precision;
};

struct CalibratedEngine {
  Engine engine;
  /// The products, convolutions and attentions, in order.
  std::vector<LayerPrecision> layers;
  /// The worst relative L2 error on the half of the samples that no range was taken from.
  double error = 0;
};

/// The fastest engine for the same device that stays within the tolerance. Weights are quantized per channel. On a GPU
/// the choice is between fp16 and fp32.
CalibratedEngine calibrate(const Engine& engine, const Calibration& calibration);

}  // namespace camshaft
