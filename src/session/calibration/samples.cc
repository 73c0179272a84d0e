#include "session/calibration/samples.h"

#include <cmath>

#include "base/convert.h"
#include "base/format.h"
#include "base/progress.h"

namespace camshaft {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<Tensor> split(const TensorInfo& info, const Tensor& stacked) {
  const Sizes& declared = info.shape.value();
  Sizes shape = stacked.shape();
  if (shape.size() == declared.size() + 1) {
    shape.erase(shape.begin());
  } else if (shape.size() == declared.size() && !shape.empty()) {
    shape[0] = std::max<int64_t>(declared[0], 1);
  } else {
    reject("calibration samples for '{}': expected {}, or one more axis in front, got {}", info.name,
           describe_type(info), describe_type(stacked));
  }
  const Tensor all = stacked.device().is_cpu() ? stacked : copy_to(stacked, Device::cpu());
  std::vector<Tensor> parts;
  for (int64_t count = all.shape()[0] / (shape.size() == all.shape().size() ? shape[0] : 1);
       std::ssize(parts) < count;) {
    const int64_t start = std::ssize(parts) * element_count(shape);
    parts.push_back(gather_strided(all, shape, dense_strides(shape), start));
  }
  return parts;
}

double relative_error(const Tensor& got, const Tensor& expected) {
  if (!expected || !is_float(expected.dtype())) return 0;
  if (got.shape() != expected.shape()) return kInfinity;
  const std::vector<double> a = to_doubles(got);
  const std::vector<double> b = to_doubles(expected);
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (std::isfinite(b[i])) size += b[i] * b[i];
    if (a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i]))) difference += (a[i] - b[i]) * (a[i] - b[i]);
  }
  if (difference == 0) return 0;
  return std::isfinite(difference) ? std::sqrt(difference / size) : kInfinity;
}

}  // namespace

std::vector<Sample> split_samples(const Engine& engine, const NamedData& stacked) {
  std::vector<Sample> samples;
  for (const auto& [name, value] : stacked) {
    const int input = engine.input_index(name);
    const std::vector<Tensor> parts = split(engine.inputs()[input], value.as_tensor());
    if (name == stacked.begin()->first) samples.assign(parts.size(), Sample(engine.inputs().size()));
    if (parts.size() != samples.size()) {
      reject("calibration samples for '{}': expected {} as for '{}', got {}", name, samples.size(),
             stacked.begin()->first, parts.size());
    }
    for (size_t i = 0; i < parts.size(); ++i) samples[i][input] = parts[i];
  }
  if (samples.size() < 2)
    reject("calibration samples: expected at least 2, so that some can be held out, got {}", samples.size());
  return samples;
}

std::vector<Sample> run_samples(const Engine& engine, std::span<const Sample> samples) {
  Context context = engine.create_context();
  std::vector<Sample> results;
  for (const Sample& sample : samples) {
    report_progress({});
    for (int input = 0; input < std::ssize(sample); ++input) {
      if (sample[input].kind != Datum::Kind::kNone) context.set_input(input, sample[input]);
    }
    context.run();
    Sample& outputs = results.emplace_back();
    for (int output = 0; output < std::ssize(engine.outputs()); ++output)
      outputs.push_back(context.take_output(output, /*to_host=*/true));
  }
  return results;
}

double worst_error(std::span<const Sample> got, std::span<const Sample> expected) {
  double worst = 0;
  for (size_t sample = 0; sample < got.size(); ++sample) {
    for (size_t output = 0; output < got[sample].size(); ++output) {
      worst = std::max(worst, relative_error(got[sample][output].tensor, expected[sample][output].tensor));
    }
  }
  return worst;
}

}  // namespace camshaft
