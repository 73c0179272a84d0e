// Hands a run's kernels to streams, so that independent neighbours run side by side.
#pragma once

#include "backend/backend.h"
#include "backend/cuda/runtime.h"

namespace camshaft::cuda {

/// A wave is a run of consecutive kernels of which none writes memory that another touches. Its kernels go to separate
/// streams as far as there are any.
class Launcher {
 public:
  /// Uses `count` streams beside the main one: those `given`, then its own.
  void use_auxiliary_streams(int count, std::span<const Stream> given);
  int auxiliary_streams() const { return static_cast<int>(lanes_.size()); }
  bool has_given_streams() const { return has_given_streams_; }
  /// As GpuQueue has it.
  void trace(std::function<const char*(const Kernel&)> name_of) { name_of_ = std::move(name_of); }

  /// All the work follows what `main` holds, and what is added to `main` later follows all of it.
  void run(const Launch& launch, const Frame& frame, cudaStream_t main);
  /// The stream of the kernel that `run` is launching.
  std::optional<cudaStream_t> current() const { return current_; }

 private:
  struct Lane {
    cudaStream_t stream = nullptr;
    OwnedStream own_stream;
    OwnedEvent done;
  };

  void run_wave(std::span<const Kernel* const> wave, const Frame& frame, cudaStream_t main);
  void run_on(cudaStream_t stream, std::span<const Kernel* const> wave, size_t first, const Frame& frame);

  std::vector<Lane> lanes_;
  bool has_given_streams_ = false;
  std::function<const char*(const Kernel&)> name_of_;
  OwnedEvent forked_;
  std::optional<cudaStream_t> current_;
};

}  // namespace camshaft::cuda
