#include "camshaft/dtype.h"

#include <array>

namespace camshaft {
namespace {

struct Description {
  std::string_view name;
  int bits;
};

constexpr std::array<Description, static_cast<size_t>(DType::kString) + 1> kDescriptions = {{
    {"bool", 8},           {"int2", 2},
    {"int4", 4},           {"int8", 8},
    {"int16", 16},         {"int32", 32},
    {"int64", 64},         {"uint2", 2},
    {"uint4", 4},          {"uint8", 8},
    {"uint16", 16},        {"uint32", 32},
    {"uint64", 64},        {"float4_e2m1fn", 4},
    {"float6_e2m3fn", 6},  {"float6_e3m2fn", 6},
    {"float8_e4m3fn", 8},  {"float8_e4m3fnuz", 8},
    {"float8_e5m2", 8},    {"float8_e5m2fnuz", 8},
    {"float8_e8m0fnu", 8}, {"float16", 16},
    {"bfloat16", 16},      {"float32", 32},
    {"float64", 64},       {"complex64", 64},
    {"complex128", 128},   {"string", 8 * sizeof(std::string)},
}};

}  // namespace

std::string_view to_string(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].name; }

std::optional<DType> dtype_from_name(std::string_view name) {
  for (size_t i = 0; i < kDescriptions.size(); ++i) {
    if (kDescriptions[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int bit_width(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].bits; }

size_t element_size(DType dtype) { return static_cast<size_t>(bit_width(dtype) + 7) / 8; }

}  // namespace camshaft
