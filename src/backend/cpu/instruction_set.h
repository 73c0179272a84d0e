#pragma once

#include <cstdint>

namespace camshaft::cpu {

/// The baseline has 128-bit vectors: SSE4 on x86-64 and NEON on AArch64.
enum class InstructionSet : uint8_t { kBaseline, kAvx2, kAvx512 };

/// The best that this CPU has, capped by CAMSHAFT_CPU (baseline, avx2 or avx512). The variable is read at each call,
/// so choose kernels while compiling, not while running.
InstructionSet instruction_set();

/// Whether `instruction_set()` comes with the bfloat16 dot product.
bool has_bf16_dot_product();
bool has_byte_dot_product();
/// Whether one instruction looks bytes up in a table of two vectors.
bool has_byte_tables();

/// Whether vectors can be added at full rate while others are multiplied at full rate.
bool has_separate_adders();

}  // namespace camshaft::cpu
