#pragma once

#include <string>
#include <vector>

#include "backend/cuda/kernel_source.h"

namespace camshaft::cuda {

/// Prints a loop's instructions for one thread, which handles `width` consecutive indices (lanes) of the vector axis.
/// Instruction i is the variable `v<i>`: an array if it differs between lanes. Axis k's coordinate is `i<k>`, and
/// `count` is the number of lanes inside the loop.
class LoopPrinter {
 public:
  LoopPrinter(KernelSource& source, const Loop& loop, int vector_axis, int width);

  /// The number of threads' worth of indices in the axes [first, last).
  Dim extent(int first, int last) const;
  /// Defines the coordinates of the axes [first, last) from an unsigned position below their extent.
  std::string coordinates(int first, int last, const std::string& position, bool fits_32_bits = false) const;
  /// Defines one coordinate, given in threads' worth.
  std::string coordinate(int axis, const std::string& position) const;

  bool has_lanes(int i) const { return has_lanes_[i]; }
  /// Makes the value an array over lanes, as one must be that the caller sets. Call this before printing.
  void spread(int i);
  /// From now on the value is kept for each of `chunks` iterations of a loop over `c`.
  void keep_per_chunk(int i, int chunks) { chunks_[i] = chunks; }
  /// Threads 2k and 2k + 1 will store together, and have neighbouring indices of the vector axis.
  void store_in_pairs() { stores_in_pairs_ = true; }
  /// The value in lane `l`.
  std::string value(int i) const;
  /// The same, saturated if it is a float32 that might not fit the type in which it will be stored.
  std::string within_range(int i, DType stored) const;
  std::string declaration(int i) const;
  /// Sets the value to an expression of `l`.
  std::string assignment(int i, const std::string& expression) const;
  /// Sets the declared value, or stores. Not for a kReduce.
  std::string statement(int i) const;
  /// A kLoad in parts, so that work can go on while it is in flight: `fetch` starts it, into the variable that
  /// `fetched_declaration` declares, and `decode` sets the value.
  std::string fetched_declaration(int i) const;
  std::string fetch(int i) const;
  std::string decode(int i) const;
  /// Repeats a statement for each lane `l`.
  std::string for_lanes(const std::string& statement) const;
  /// Writes `value(i)` to consecutive elements of type `dtype`.
  std::string store_lanes(int i, const std::string& address, DType dtype, bool is_aligned) const;

  bool loads_constant(int i) const;

 private:
  void mark_lanes();
  bool is_full() const;
  std::string position(const Access& access) const;
  std::string lane_step(const Access& access) const;
  bool is_contiguous(const Access& access) const;
  bool is_aligned(const Access& access) const;
  std::string fetched(int i) const;
  std::string fetch(int i, const std::string& address) const;
  std::string load(int i, const std::string& address) const;
  std::string gather(int i) const;
  std::string stored_element(int i, DType stored) const;
  std::string store(int i) const;

  KernelSource& source_;
  const Loop& loop_;
  int vector_axis_;
  int width_;
  bool stores_in_pairs_ = false;
  std::vector<bool> has_lanes_;
  std::vector<int> chunks_;
};

/// The lanes that give the loop's accesses along `axis` their widest loads and stores.
int natural_width(const Compilation& compilation, const Loop& loop, int axis);
/// The largest power of two up to `limit` that provably divides `size`.
int dividing_width(const Dim& size, int limit);
/// "u32" if every position below `count` fits one, else "u64".
std::string position_type(const Dim& count);
/// The running thread's number among those of the grid's first axis, which has `count` useful threads.
std::string thread_position(const Dim& count, int threads, const std::string& block = "blockIdx.x");

}  // namespace camshaft::cuda
