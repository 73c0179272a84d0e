#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backend/cuda/kernel_source.h"
#include "backend/cuda/runtime.h"

namespace camshaft::cuda {

/// One entry point, shared by all calls with the same source.
struct Function {
  std::string name;
  std::string source;
  int shared_bytes = 0;
  std::array<int, 3> cluster = {1, 1, 1};
  bool maximizes_shared_memory = false;

  // Set by Library::build.
  std::string cubin;
  Owned<cudaLibrary_t, cudaLibraryUnload> module;
  cudaKernel_t handle = nullptr;

  int cluster_blocks() const { return cluster[0] * cluster[1] * cluster[2]; }
};

/// The generated code of one engine, and what its kernels need from each queue.
class Library {
 public:
  Library(const Target& target, const TargetCache& cache) : target_(target), cache_(cache) {}

  std::shared_ptr<const Function> add(std::string_view name, std::string source, const LaunchShape& shape);
  /// Compiles what was added since the last call, in parallel, and loads it if there is a device.
  void build(ThreadPool& threads);
  /// Hands over the machine code of every function that is still in use.
  void save(TargetCache& cache);

  /// The position of `count` new counters.
  int reserve_counters(int count);
  int counter_count() const { return counter_count_; }

 private:
  void load(Function& function) const;

  const Target& target_;
  const TargetCache& cache_;
  /// By source key.
  std::map<std::string, std::weak_ptr<Function>> functions_;
  /// Counter 0 guards the record of faults.
  int counter_count_ = 1;
};

}  // namespace camshaft::cuda
