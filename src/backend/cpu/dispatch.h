// Compiles one Highway source for each instruction set. Such a source reads:
//
//   #include "backend/cpu/dispatch.h"  // Before any Highway header, and beside all other ordinary headers.
//   #undef HWY_TARGET_INCLUDE
//   #define HWY_TARGET_INCLUDE "backend/cpu/example.cc"
//   #include <hwy/foreach_target.h>
//   #include <hwy/highway.h>
//
//   HWY_BEFORE_NAMESPACE();
//   namespace camshaft::cpu::HWY_NAMESPACE { void scale(float* x) {...} }
//   HWY_AFTER_NAMESPACE();
//
//   #if HWY_ONCE
//   namespace camshaft::cpu { ScaleFunction choose_scale() { return CAMSHAFT_DISPATCH(scale); } }
//   #endif
#pragma once

#include "backend/cpu/instruction_set.h"

#define HWY_DISABLE_PCLMUL_AES

#if defined(__x86_64__)
#define HWY_BASELINE_TARGETS HWY_SSE4
/// The version of `name` for instruction_set().
#define CAMSHAFT_DISPATCH(name)                                 \
  (instruction_set() == InstructionSet::kAvx512 ? &N_AVX3::name \
   : instruction_set() == InstructionSet::kAvx2 ? &N_AVX2::name \
                                                : &N_SSE4::name)
#else
#define HWY_COMPILE_ONLY_STATIC
#define HWY_BASELINE_TARGETS HWY_NEON
#define CAMSHAFT_DISPATCH(name) (&N_NEON::name)
#endif
