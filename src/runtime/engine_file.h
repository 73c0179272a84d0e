// The container around a portable program. docs/engine-format.md specifies it.
#pragma once

#include "runtime/program.h"

namespace camshaft {

inline constexpr uint32_t kEngineFormatVersion = 1;

struct EngineFile {
  PortableProgram program;
  /// What the engine was built with, and runs with unless its user asks otherwise.
  std::optional<Precision> precision;
  OptimizationLevel optimization = OptimizationLevel::kAll;
  TargetCache target_cache;
};

bool is_engine_file(Bytes bytes);
/// From the start of the header. 0 if the bytes are not an engine's.
uint32_t engine_format_version(Bytes bytes);
/// Checks every byte first. The weights point into `blob`.
EngineFile read_engine_file(const std::shared_ptr<const Blob>& blob, ThreadPool& pool);
void write_engine_file(const Program& program, const ByteSink& sink);

}  // namespace camshaft
