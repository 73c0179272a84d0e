// Hands a run's kernels to streams, so that independent neighbours run side by side.
#pragma once

#include "backend/backend.h"
#include "backend/cuda/runtime.h"

namespace camshaft::cuda {

/// How one launch is queued.
struct Placement {
  cudaStream_t stream = nullptr;
  /// It may start before its predecessor has ended (programmatic dependent launch).
  bool starts_early = false;
  /// It needs nothing from the launches that may still be running then, so it does not wait for them.
  bool is_independent = false;
};

/// A wave is a run of consecutive kernels of which none writes memory that another touches. Its kernels go to separate
/// streams as far as there are any. On one stream they still overlap, if kernels start early there.
class Launcher {
 public:
  explicit Launcher(bool starts_early) : starts_early_(starts_early) {}

  /// Uses `count` streams beside the main one: those `given`, then its own.
  void use_auxiliary_streams(int count, std::span<const Stream> given);
  int auxiliary_streams() const { return static_cast<int>(lanes_.size()); }
  bool has_given_streams() const { return has_given_streams_; }
  /// As GpuQueue has it.
  void trace(std::function<const char*(const Kernel&)> name_of) { name_of_ = std::move(name_of); }

  /// All the work follows what `main` holds, and what is added to `main` later follows all of it.
  void run(const Launch& launch, const Frame& frame, cudaStream_t main);
  /// Called once for each launch. Outside `run`, a launch waits its turn on `main`.
  Placement place(cudaStream_t main);

 private:
  struct Lane {
    cudaStream_t stream = nullptr;
    OwnedStream own_stream;
    OwnedEvent done;
  };

  void run_wave(std::span<const Kernel* const> wave, const Frame& frame, cudaStream_t main);
  void run_on(cudaStream_t stream, std::span<const Kernel* const> wave, size_t first, const Frame& frame);

  bool starts_early_;
  std::vector<Lane> lanes_;
  bool has_given_streams_ = false;
  std::function<const char*(const Kernel&)> name_of_;
  OwnedEvent forked_;
  std::optional<cudaStream_t> current_;
  /// A launch of this wave is on the current stream. It waits for all earlier waves before it lets the next one start.
  bool has_leader_ = false;
  bool is_next_independent_ = false;
};

}  // namespace camshaft::cuda
