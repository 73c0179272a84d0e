#include "backend/cpu/instruction_set.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "base/format.h"

namespace camshaft::cpu {
namespace {

InstructionSet best_available() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("sse4.2")) fail(Code::kFailedPrecondition, "this CPU lacks SSE4.2, which is required");
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return InstructionSet::kBaseline;
  }
  const bool has_avx512 =
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return has_avx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
#else
  return InstructionSet::kBaseline;
#endif
}

InstructionSet best_allowed() {
  const char* variable = std::getenv("CAMSHAFT_CPU");
  const std::string_view name = variable == nullptr ? "" : variable;
  if (name.empty() || name == "avx512") return InstructionSet::kAvx512;
  if (name == "avx2") return InstructionSet::kAvx2;
  if (name == "baseline") return InstructionSet::kBaseline;
  reject("CAMSHAFT_CPU: expected baseline, avx2 or avx512, got '{}'", name);
}

}  // namespace

InstructionSet instruction_set() { return std::min(best_available(), best_allowed()); }

bool has_byte_dot_product() {
#if defined(__x86_64__)
  return instruction_set() == InstructionSet::kAvx512 && __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

bool has_byte_tables() {
#if defined(__x86_64__)
  return instruction_set() == InstructionSet::kAvx512 && __builtin_cpu_supports("avx512vbmi");
#else
  return false;
#endif
}

bool has_bf16_dot_product() {
#if defined(__x86_64__)
  return instruction_set() == InstructionSet::kAvx512 && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

bool has_separate_adders() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace camshaft::cpu
