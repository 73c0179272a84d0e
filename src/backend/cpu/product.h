// What matrix products and convolutions share: cutting the work into cache-sized tasks for the threads.
#pragma once

#include "backend/cpu/compilation.h"
#include "backend/cpu/queue.h"
#include "backend/cpu/view_ref.h"

namespace camshaft::cpu {

/// Memory that will be read soon.
struct Upcoming {
  const float* data = nullptr;
  int64_t floats = 0;
};

/// The start of what `thread` reads of the weights that follow `weights`, if each thread takes its share of them.
Upcoming following_weights(const PackedWeights& weights, int64_t thread, int64_t threads);

/// Multiplies by a whole packed panel, in parts that fit the cache, and fetches `upcoming` towards the end.
void multiply_in_parts(const Gemm& gemm, const PanelProduct& product, Upcoming upcoming,
                       const Destination& destination);

/// Whether so many multiply-adds take longer than handing some of them to another thread.
inline bool is_worth_sharing_product(int64_t multiply_adds) { return multiply_adds >= 300'000; }

/// `batches` products of [rows, runs * depth] by [runs * depth, columns]. A subclass says where the rows lie.
class ProductKernel : public Kernel {
 public:
  void run(const Frame& frame) const final;

 protected:
  struct Extent {
    Dim batches = 1;
    Dim rows;
    Dim runs = 1;
    /// In the "floats" of the left operand.
    Dim depth;
    /// Group g reads each run from g * `depth` on, and has its share of the columns.
    int64_t groups = 1;
    Dim columns;
    /// `left_rows` computes them, so a thread should ask for the same ones only once.
    bool has_costly_rows = false;
  };

  /// The right operand is `packed` or else `right`, which is float32 [batch..., runs * depth, columns].
  ProductKernel(const Step& step, const Compilation& compilation, const Gemm& gemm, const Extent& extent,
                const PackedWeights* packed, const View& right);

  /// The scratch memory that `left_rows` needs.
  virtual size_t left_bytes(const Frame& frame, int64_t rows) const = 0;
  virtual LeftRows left_rows(const Frame& frame, int64_t batch, int64_t first_row, int64_t rows,
                             std::byte* scratch) const = 0;

  /// The one matrix from which `left_rows` takes them, if there is such a thing.
  virtual Rows<const float> left_in_memory(const Frame&) const { return {}; }

  /// Which matrix of `right` a batch uses or, if `packed` is the first of several, which of those.
  virtual int64_t right_matrix(const Frame& /*frame*/, int64_t batch) const { return packed_ != nullptr ? 0 : batch; }

 private:
  struct Plan;
  struct Task;
  struct RowBlock;

  Plan plan(const Frame& frame) const;
  void run_task(const Frame& frame, const Plan& plan, int64_t index, int thread) const;
  const RowBlock& rows_of(const Frame& frame, const Plan& plan, const Task& task) const;
  void run_strip(const Frame& frame, const Plan& plan, const Task& task, const RowBlock& block, int64_t first,
                 int64_t end, Upcoming upcoming) const;
  bool has_resident_weights() const;
  Upcoming after(const Frame& frame, const Plan& plan, const Task& task, int64_t panel, int thread) const;
  Rows<const float> right_panel(const Frame& frame, const Plan& plan, const Task& task, const Panel& panel) const;

  Gemm gemm_;
  std::optional<PairedGemm> paired_;
  ResultWriter writer_;
  const PackedWeights* packed_;
  ViewRef right_;
  SizeRef batches_;
  SizeRef rows_;
  SizeRef runs_;
  SizeRef depth_;
  SizeRef columns_;
  int64_t groups_;
  bool has_costly_rows_;
};

}  // namespace camshaft::cpu
