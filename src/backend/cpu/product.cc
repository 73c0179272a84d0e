#include "backend/cpu/product.h"

#include <algorithm>
#include <utility>

namespace camshaft::cpu {
namespace {

// A part of a panel, the part that is being fetched and a block of rows share the second-level cache.
constexpr int64_t kPartDepth = 768;
// Paired panels are half as wide.
constexpr int64_t kPairedPartDepth = 2 * kPartDepth;
constexpr int64_t kBlockFloats = 128 * 1024;
// Weights of this size stay there from block to block.
constexpr int64_t kResidentFloats = 64 * 1024;
// Fewer rows would not hide the time that it takes to fetch a panel.
constexpr int64_t kLeastBlockRows = 120;
constexpr int64_t kMostBlockRows = 240;
// Claiming a task should cost next to nothing beside doing it.
constexpr int64_t kTaskMultiplyAdds = 500'000;
constexpr int64_t kPieceFloats = 2048;
// Threads that share more columns than these lose little by each reading all the rows.
constexpr int64_t kFewColumns = 256;

// Neighbouring panels go through the parts of a deep product together, and then through a fused epilogue.
constexpr int64_t kStripColumns = 128;

/// How a product is cut along its depth.
class Parts {
 public:
  explicit Parts(const PanelProduct& product) : run_step_(product.left.runs), depth_step_(product.depth) {
    const int64_t runs = product.left.runs;
    const int64_t depth = product.depth;
    const int64_t most = product.column_terms != nullptr ? kPairedPartDepth : kPartDepth;
    if (runs * depth <= most || product.rows <= kTileRows) return;
    run_step_ = divide_up(runs, divide_up(runs, std::max<int64_t>(most / depth, 1)));
    depth_step_ = round_up(divide_up(depth, divide_up(depth, most)), kPairedGroup);
    per_run_ = divide_up(depth, depth_step_);
    count_ = divide_up(runs, run_step_) * per_run_;
  }

  int64_t count() const { return count_; }

  PanelProduct of(PanelProduct product, int64_t index) const {
    if (count_ == 1) return product;
    const int64_t run = index / per_run_ * run_step_;
    const int64_t k = index % per_run_ * depth_step_;
    product.left.runs = std::min(run_step_, product.left.runs - run);
    product.left.offset += k;
    if (product.left.table != nullptr) product.left.table += run * product.left.stride;
    product.right = product.right.at(run * product.depth + k, 0);
    product.depth = std::min(depth_step_, product.depth - k);
    product.is_first = index == 0;
    product.is_last = index + 1 == count_;
    return product;
  }

 private:
  int64_t run_step_;
  int64_t depth_step_;
  int64_t per_run_ = 1;
  int64_t count_ = 1;
};

/// Does the `count` products that `product_of(i)` gives, a part of all at a time, through `multiply(part, i)`.
template <class ProductOf, class Multiply>
void multiply_strip(int64_t count, ProductOf product_of, Upcoming upcoming, Multiply multiply) {
  const auto run = [&](PanelProduct& part, int64_t i, Upcoming ahead) {
    part.upcoming = ahead.data;
    part.upcoming_bytes = ahead.floats * int64_t{sizeof(float)};
    multiply(part, i);
  };
  PanelProduct part = product_of(0);
  const Parts parts(part);
  if (parts.count() > 1) part = parts.of(part, 0);
  for (int64_t index = 0, i = 0; i + 1 < count || !part.is_last;) {
    const int64_t current = std::exchange(i, i + 1 < count ? i + 1 : 0);
    if (i == 0) ++index;
    const PanelProduct next = parts.of(product_of(i), index);
    run(part, current, {next.right.data, part.rows > kTileRows ? next.left.runs * next.depth * next.right.stride : 0});
    part = next;
  }
  run(part, count - 1, upcoming);
}

int64_t part_floats(const PackedWeights& weights, const Panel& panel) {
  return std::min(weights.depth, weights.pairing.size > 0 ? kPairedPartDepth : kPartDepth) * panel.width;
}

}  // namespace

Upcoming following_weights(const PackedWeights& weights, int64_t thread, int64_t threads) {
  const PackedWeights* next = weights.next;
  if (next == nullptr || next->panels.count() == 0) return {};
  const Panel panel = next->panels[next->panels.count() * thread / threads];
  return {next->of(panel), part_floats(*next, panel)};
}

void multiply_in_parts(const Gemm& gemm, const PanelProduct& product, Upcoming upcoming,
                       const Destination& destination) {
  multiply_strip(
      1, [&](int64_t) { return product; }, upcoming,
      [&](const PanelProduct& part, int64_t) { gemm.multiply(part, destination); });
}

struct ProductKernel::Plan {
  // As an aggregate it would be cleared and then filled from copies, which takes as long as a tiny product does.
  Plan(const ProductKernel& kernel, const Frame& frame)
      : rows(frame[kernel.rows_]),
        runs(frame[kernel.runs_]),
        depth(frame[kernel.depth_]),
        destination(kernel.writer_.destination(frame)) {}

  int64_t rows;
  int64_t runs;
  int64_t depth;
  PanelLayout panels;
  int64_t row_blocks = 1;
  int64_t panel_blocks = 1;
  /// The most panels in a strip.
  int64_t strip = 1;
  int64_t tasks = 0;
  int threads = 1;
  bool pairs = false;
  Destination destination;
  /// Each thread's holds a RowBlock, what `left_rows` needs, rows prepared for pairing, sums for an epilogue, and a
  /// panel packed at run time.
  Scratch scratch;
  size_t paired_offset = 0;
  size_t sums_offset = 0;
  size_t panel_offset = 0;
};

struct ProductKernel::Task {
  int64_t index = 0;
  int64_t batch = 0;
  int64_t right_matrix = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_panel = 0;
  int64_t end_panel = 0;
  std::byte* scratch = nullptr;
};

/// The rows that a thread worked on last. Its next task mostly has the same ones.
struct alignas(kAlignment) ProductKernel::RowBlock {
  int64_t index = -1;
  LeftRows plain;
  /// Without data if they cannot be paired.
  Rows<const float> paired;
};

ProductKernel::ProductKernel(const Step& step, const Compilation& compilation, const Gemm& gemm, const Extent& extent,
                             const PackedWeights* packed, const View& right)
    : gemm_(gemm),
      paired_(choose_paired_gemm(gemm)),
      writer_(step, compilation.context()),
      packed_(packed),
      right_(packed != nullptr ? ViewRef() : ViewRef(right, compilation.context())),
      batches_(compilation.context().sizes.add(extent.batches)),
      rows_(compilation.context().sizes.add(extent.rows)),
      runs_(compilation.context().sizes.add(extent.runs)),
      depth_(compilation.context().sizes.add(extent.depth)),
      columns_(compilation.context().sizes.add(extent.columns)),
      groups_(extent.groups),
      has_costly_rows_(extent.has_costly_rows) {}

bool ProductKernel::has_resident_weights() const { return packed_ != nullptr && packed_->size() <= kResidentFloats; }

ProductKernel::Plan ProductKernel::plan(const Frame& frame) const {
  Plan plan(*this, frame);
  const int64_t batches = frame[batches_];
  if (batches == 0 || plan.rows == 0 || frame[columns_] == 0) return plan;
  const int threads = pool_of(frame).size();
  plan.panels = packed_ != nullptr ? packed_->panels : PanelLayout(gemm_, groups_, frame[columns_] / groups_, threads);

  // A product with few rows takes as long as reading its weights does.
  const int64_t column_work = std::max<int64_t>(plan.runs * plan.depth, 1) * plan.panels.total_width();
  if (is_worth_sharing_product(batches * std::max(plan.rows, kTileRows) * column_work)) plan.threads = threads;
  plan.pairs = paired_ && packed_ != nullptr && packed_->pairing.size > 0 && plan.rows >= kLeastPairedRows;
  if (packed_ != nullptr && (!writer_.is_direct() || plan.pairs))
    plan.strip = divide_up(kStripColumns, round_up(plan.panels[0].columns, gemm_.lanes));
  if (plan.rows > kLeastBlockRows) {
    const int64_t fitting = kBlockFloats / std::max<int64_t>(plan.depth * (plan.pairs ? plan.runs : groups_), 1);
    plan.row_blocks = divide_up(plan.rows, std::clamp(fitting, kLeastBlockRows, kMostBlockRows));
  }
  if (plan.threads > 1) {
    // Threads that keep to their own rows find them in their own caches in the next step too. But each then reads all
    // the weights, which takes more rows to hide the more threads there are.
    const int64_t hiding_rows = (frame[columns_] > kFewColumns ? 3 : 2) * kTileRows * threads;
    const bool splits_rows = plan.rows / threads >= hiding_rows || plan.row_blocks >= threads ||
                             (plan.panels.count() < threads && plan.rows >= kTileRows * threads);
    if (splits_rows && batches < threads) plan.row_blocks = round_up<int64_t>(plan.row_blocks, threads);
    const int64_t block_work = std::max(plan.rows / plan.row_blocks, kTileRows) * column_work;
    const int64_t least = batches * plan.row_blocks < threads ? threads : 1;
    const int64_t wanted =
        std::min(divide_up(block_work, kTaskMultiplyAdds), divide_up(plan.panels.count(), plan.strip));
    plan.panel_blocks = std::min(has_costly_rows_ ? least : round_up(wanted, least), plan.panels.count());
  }
  plan.tasks = batches * plan.row_blocks * plan.panel_blocks;
  // Threads that share rows each prepare them, for just their part of the columns.
  if (batches * plan.row_blocks < plan.threads && frame[columns_] < kLeastPairedColumns * plan.threads)
    plan.pairs = false;

  const int64_t rows = plan.row_blocks == 1 ? plan.rows : divide_up(plan.rows, plan.row_blocks);
  plan.paired_offset = sizeof(RowBlock) + round_up(left_bytes(frame, rows), kAlignment);
  plan.sums_offset = plan.paired_offset + (plan.pairs ? rows * paired_row_stride(packed_->depth) * sizeof(float) : 0);
  plan.panel_offset =
      plan.sums_offset + (writer_.is_direct() ? 0 : rows * plan.strip * gemm_.panel_width * sizeof(float));
  const size_t panel_bytes = packed_ != nullptr ? 0 : plan.runs * plan.depth * gemm_.panel_width * sizeof(float);
  plan.scratch = queue_of(frame).scratch(plan.panel_offset + panel_bytes);
  return plan;
}

void ProductKernel::run(const Frame& frame) const {
  const Plan plan = this->plan(frame);
  if (plan.tasks == 0) return;
  for (int thread = 0; thread < plan.threads; ++thread) new (plan.scratch.of<void>(thread)) RowBlock;
  if (plan.threads > 1) {
    return pool_of(frame).parallel_for(plan.tasks,
                                       [&](int64_t task, int thread) { run_task(frame, plan, task, thread); });
  }
  for (int64_t task = 0; task < plan.tasks; ++task) run_task(frame, plan, task, 0);
}

void ProductKernel::run_task(const Frame& frame, const Plan& plan, int64_t index, int thread) const {
  Task task{.index = index,
            .rows = plan.rows,
            .end_panel = plan.panels.count(),
            .scratch = plan.scratch.of<std::byte>(thread)};
  if (plan.tasks > 1) {
    const int64_t panel_block = index % plan.panel_blocks;
    const int64_t row_block = index / plan.panel_blocks % plan.row_blocks;
    task.batch = index / plan.panel_blocks / plan.row_blocks;
    task.first_row = plan.rows * row_block / plan.row_blocks;
    task.rows = plan.rows * (row_block + 1) / plan.row_blocks - task.first_row;
    task.first_panel = plan.panels.count() * panel_block / plan.panel_blocks;
    task.end_panel = plan.panels.count() * (panel_block + 1) / plan.panel_blocks;
  }
  task.right_matrix = right_matrix(frame, task.batch);
  const RowBlock& block = rows_of(frame, plan, task);
  for (int64_t first = task.first_panel; first < task.end_panel; first += plan.strip) {
    const int64_t end = std::min(first + plan.strip, task.end_panel);
    run_strip(frame, plan, task, block, first, end, after(frame, plan, task, end - 1, thread));
  }
}

void ProductKernel::run_strip(const Frame& frame, const Plan& plan, const Task& task, const RowBlock& block,
                              int64_t first, int64_t end, Upcoming upcoming) const {
  const Pairing* pairing = block.paired ? &packed_[task.right_matrix].pairing : nullptr;
  for (int64_t position = first; position < end && pairing != nullptr; ++position) {
    if (!pairing->suits[position]) pairing = nullptr;
  }
  const int64_t result_row = task.batch * plan.rows + task.first_row;
  const Panel last = plan.panels[end - 1];
  const int64_t first_column = end - first == 1 ? last.first_column : plan.panels[first].first_column;
  const int64_t columns = last.first_column + last.columns - first_column;
  const Rows<float> sums{reinterpret_cast<float*>(task.scratch + plan.sums_offset), round_up(columns, gemm_.lanes)};
  const auto product_of = [&](int64_t i) {
    const Panel panel = plan.panels[first + i];
    PanelProduct product{block.plain, right_panel(frame, plan, task, panel), task.rows, panel.columns, plan.depth};
    product.left.offset = panel.group * plan.depth;
    if (packed_ != nullptr) product.column_scales = packed_[task.right_matrix].pairing.scales_of(panel);
    if (pairing != nullptr) {
      product.left = {.data = block.paired.data, .stride = block.paired.stride};
      product.depth = packed_->depth;
      product.column_terms = &pairing->column_terms[panel.position];
    }
    return product;
  };
  const auto multiply = pairing != nullptr ? paired_->multiply : gemm_.multiply;
  multiply_strip(end - first, product_of, upcoming, [&](const PanelProduct& part, int64_t i) {
    const int64_t column = i == 0 ? first_column : plan.panels[first + i].first_column;
    multiply(part, writer_.is_direct() ? plan.destination.at(result_row, column)
                                       : Destination{.output = sums.at(0, column - first_column)});
  });
  if (!writer_.is_direct())
    writer_.store(frame, {sums.data, sums.stride, result_row, task.rows, first_column, columns});
}

const ProductKernel::RowBlock& ProductKernel::rows_of(const Frame& frame, const Plan& plan, const Task& task) const {
  auto& block = *reinterpret_cast<RowBlock*>(task.scratch);
  const int64_t index = task.batch * plan.rows + task.first_row;
  if (block.index == index) return block;
  const auto take_rows = [&](int64_t first, int64_t count) {
    return left_rows(frame, task.batch, task.first_row + first, count, task.scratch + sizeof(RowBlock));
  };
  int64_t piece = task.rows;
  if (plan.pairs && task.rows >= kLeastPairedRows) {
    const Pairing& pairing = packed_[task.right_matrix].pairing;
    // Rows that are computed only to be prepared go through the nearest cache.
    if (has_costly_rows_ && std::ranges::count(pairing.suits, false) == 0)
      piece = std::min(round_up<int64_t>(divide_up(kPieceFloats, plan.depth), 4), piece);
    const Rows<float> paired{reinterpret_cast<float*>(task.scratch + plan.paired_offset),
                             paired_row_stride(packed_->depth)};
    bool pairs = pairing.size > 0;
    for (int64_t first = 0; first < task.rows && pairs; first += piece) {
      const int64_t count = std::min(piece, task.rows - first);
      block.plain = take_rows(first, count);
      pairs = paired_->prepare(block.plain, count, plan.depth, pairing.size, paired.at(first, 0).data);
    }
    if (pairs) return block = {index, block.plain, {paired.data, paired.stride}};
  }
  return *new (&block) RowBlock{index, take_rows(0, task.rows)};
}

Upcoming ProductKernel::after(const Frame& frame, const Plan& plan, const Task& task, int64_t panel, int thread) const {
  if (packed_ == nullptr || task.rows <= kTileRows) return {};
  const bool ends_share = panel + 1 == task.end_panel && task.index + 1 == plan.tasks * (thread + 1) / plan.threads;
  if (ends_share) return following_weights(*packed_, plan.row_blocks > 1 ? 0 : thread, plan.threads);
  if (has_resident_weights() && task.index >= plan.tasks * thread / plan.threads + plan.panel_blocks) {
    // Each panel fetches a share of the next block's largest input.
    const Rows<const float> left = left_in_memory(frame);
    const Rows<const float>& residual = plan.destination.residual;
    const Rows<const float> input = residual && residual.stride > left.stride ? residual : left;
    const int64_t floats = task.rows * input.stride / plan.panels.count();
    if (!input || floats <= 0) return {};
    return {input.at(task.first_row + task.rows, panel * floats).data, floats};
  }
  const Panel next = plan.panels[panel + 1 == plan.panels.count() ? 0 : panel + 1];
  return {packed_[task.right_matrix].of(next), part_floats(*packed_, next)};
}

Rows<const float> ProductKernel::right_panel(const Frame& frame, const Plan& plan, const Task& task,
                                             const Panel& panel) const {
  if (packed_ != nullptr) return {packed_[task.right_matrix].of(panel), panel.width};
  const int64_t depth_stride = right_.stride(frame, right_.rank() - 2);
  const int64_t column_stride = right_.stride(frame, right_.rank() - 1);
  const float* first = right_.batch_item<float>(frame, task.right_matrix) + panel.first_column * column_stride;
  const bool is_readable = gemm_.format == GemmFormat::kFloat && column_stride == 1 && panel.columns == panel.width;
  if (is_readable && (task.rows <= kTileRows || depth_stride == panel.width)) return {first, depth_stride};
  auto* packed = reinterpret_cast<float*>(task.scratch + plan.panel_offset);
  gemm_.pack({first, depth_stride, column_stride}, plan.runs * plan.depth * gemm_.depth_per_float(), panel.columns,
             packed);
  return {packed, panel.width};
}

}  // namespace camshaft::cpu
