#include "camshaft/options.h"

#include <array>
#include <charconv>

#include "base/format.h"
#include "base/option_names.h"

namespace camshaft {
namespace {

constexpr std::array<std::string_view, 4> kPrecisionNames = {"fp32", "tf32", "fp16", "bf16"};
constexpr std::array<std::string_view, 4> kLevelNames = {"none", "basic", "extended", "all"};

template <class Enum>
Enum parse_name(std::string_view what, std::span<const std::string_view> names, std::string_view text) {
  const auto found = std::ranges::find(names, text);
  if (found == names.end()) reject("{}: expected one of {}, got '{}'", what, join(names, ", ", std::identity()), text);
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::string_view to_string(Precision precision) { return kPrecisionNames[static_cast<size_t>(precision)]; }

Precision parse_precision(std::string_view text) { return parse_name<Precision>("precision", kPrecisionNames, text); }

std::string_view to_string(OptimizationLevel level) { return kLevelNames[static_cast<size_t>(level)]; }

OptimizationLevel parse_optimization_level(std::string_view text) {
  return parse_name<OptimizationLevel>("optimization", kLevelNames, text);
}

Device Device::parse(std::string_view text) {
  constexpr std::string_view kNumbered = "cuda:";
  if (text == "cpu") return cpu();
  if (text == "cuda") return cuda();
  if (text.starts_with(kNumbered)) {
    int index = -1;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data() + kNumbered.size(), end, index).ptr == end && index >= 0) return cuda(index);
  }
  reject("device: expected cpu, cuda or cuda:N, got '{}'", text);
}

std::string to_string(Device device) { return device.is_cpu() ? "cpu" : format("cuda:{}", device.index); }

}  // namespace camshaft
