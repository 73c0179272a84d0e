// Products with block-quantized weights. With one row they take as long as reading the weights does, so products of one
// input share a kernel, and each thread fetches ahead from one product into the next.
#include "backend/cpu/block_matmul.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/block_weights.h"
#include "backend/cpu/packed_operands.h"
#include "backend/cpu/small_product.h"
#include "backend/cpu/work_sharing.h"
#include "base/idle_fetch.h"
#include "ops/quantization.h"

namespace camshaft::cpu {
namespace {

constexpr int64_t kMaxBlockRows = 144;
/// So many decoded rows of weights stay in the first-level cache.
constexpr int64_t kPartDepth = 128;
/// The results that go through an epilogue together, if there are few rows.
constexpr int64_t kStripElements = 2048;
/// Well within the second-level cache.
constexpr int64_t kIdleFetchBytes = 384 << 10;
/// Longer shares of the work are cut up, so that a faster thread can help a slower one.
constexpr int64_t kTaskMultiplyAdds = 2'000'000;

BlockPanel layout_of(const ops::BlockMatMul& operands) {
  return {nullptr, operands.weights.dim(1).value(), operands.block_size * operands.bits / 32,
          static_cast<bool>(operands.zero_points)};
}

Packing packing_of(const ops::BlockMatMul& operands, int64_t width) {
  const BlockPanel layout = layout_of(operands);
  const int64_t columns = operands.weights.dim(0).value();
  const int64_t row_bytes = width * 4;
  const int64_t block_bytes = layout.rows_per_block() * row_bytes;
  const auto fill = [=, copy = find_copy(4)](const Frame& frame, std::span<const ViewRef> views, int64_t panel,
                                             std::byte* target) {
    const int64_t first = panel * width;
    const int64_t count = std::min(width, columns - first);
    for (int64_t block = 0; block < layout.blocks; ++block) {
      copy({views[0].at<std::byte>(frame, first, block), 4, views[0].stride(frame, 0)},
           {target + block * block_bytes, row_bytes, 4}, layout.words, count);
    }
    for (size_t i = 1; i < views.size(); ++i) {
      copy(views[i].matrix(frame, first, 0).transposed(), {target + (layout.words + i - 1) * row_bytes, block_bytes, 4},
           layout.blocks, count);
    }
  };
  return {{'B', width}, divide_up(columns, width), layout.blocks * block_bytes, fill};
}

/// A thread prepares a block of rows in its scratch memory, and multiplies that by its share of each product's panels.
class BlockMatMulKernel final : public Kernel {
 public:
  BlockMatMulKernel(std::span<const Step> steps, Compilation& compilation)
      : left_(steps[0].inputs[0], compilation.context()),
        rows_(compilation.context().sizes.add(product(std::span(steps[0].result_shape).first(left_.rank() - 1)))),
        depth_(steps[0].inputs[0].shape.back().value()),
        block_size_(ops::BlockMatMul::of(*steps[0].node).block_size),
        blocks_(divide_up(depth_, block_size_)),
        routines_(find_block_routines(ops::BlockMatMul::of(*steps[0].node).bits)) {
    for (const Step& step : steps) {
      const ops::BlockMatMul operands = ops::BlockMatMul::of(*step.node);
      const Packing packing = packing_of(operands, routines_.width);
      products_.push_back({layout_of(operands),
                           operands.weights.dim(0).value(),
                           packing.pieces,
                           {step, std::span(step.inputs).subspan(1), packing, compilation},
                           {step, compilation.context()}});
      panels_ += packing.pieces;
    }
  }

  /// All that it reads, apart from what its epilogues do.
  std::vector<View> inputs_beside(std::vector<View> inputs) const {
    for (const Product& product : products_) inputs = product.weights.reads_beside(inputs);
    return inputs;
  }

  /// `next` is the following kernel of this kind.
  void fetch_ahead_for(const BlockMatMulKernel& next) { next_ = &next.products_.front(); }

  void run(const Frame& frame) const override {
    const int64_t rows = frame[rows_];
    if (rows == 0) return;
    const int64_t column_work = panels_ * routines_.width * depth_;
    const int64_t threads = is_worth_sharing((rows + 2) * column_work / 2) ? pool_of(frame).size() : 1;
    Plan plan{.rows = rows, .row_blocks = divide_up(rows, kMaxBlockRows), .threads = threads};
    if (plan.row_blocks > 1) plan.row_blocks = std::min(round_up(plan.row_blocks, threads), rows);
    else plan.shares = threads * std::clamp<int64_t>(column_work / threads / kTaskMultiplyAdds, 1, 8);
    const Scratch scratch = queue_of(frame).scratch(scratch_floats(divide_up(rows, plan.row_blocks)) * sizeof(float));
    const auto run = [&](int64_t task, int thread) {
      run_task(frame, plan, task, scratch.of(thread));
      fetch_next_when_idle(frame, thread, threads);
    };
    if (threads > 1) return pool_of(frame).parallel_for(plan.row_blocks * plan.shares, run);
    for (int64_t task = 0; task < plan.row_blocks * plan.shares; ++task) run(task, 0);
  }

 private:
  struct Product {
    BlockPanel layout;
    int64_t columns;
    int64_t panels;
    PackedOperands weights;
    Epilogue epilogue;

    /// Where the `share`-th of `shares` begins.
    int64_t first_panel(int64_t share, int64_t shares) const { return panels * share / shares; }
    BlockPanel panel(const Frame& frame, int64_t index) const {
      return {weights.piece<uint32_t>(frame, index), layout.blocks, layout.words, layout.has_zero_points};
    }
  };

  /// A task is one share of the columns in one block of rows.
  struct Plan {
    int64_t rows = 0;
    int64_t row_blocks = 1;
    int64_t shares = 1;
    int64_t threads = 1;
  };

  /// Some prepared rows times the panels [first, end) of one product.
  struct Strip {
    const float* x;
    int64_t rows;
    int64_t first;
    int64_t end;
    Rows<float> results;
  };

  int64_t padded_depth() const { return blocks_ * block_size_; }
  /// A row, then the summaries of its blocks.
  int64_t row_stride() const { return padded_depth() + round_up<int64_t>(blocks_ * BlockRoutines::kSummary, 16); }
  int64_t part_blocks() const { return divide_up(kPartDepth, block_size_); }
  bool is_direct(int64_t rows) const { return rows <= routines_.most_direct_rows; }
  int64_t strip_columns(int64_t rows) const {
    return round_up(is_direct(rows) ? kStripElements / rows : product_.panel, routines_.width);
  }

  /// Prepared rows, a strip of results, and decoded weights.
  int64_t scratch_floats(int64_t rows) const {
    return rows * (row_stride() + strip_columns(rows)) + part_blocks() * block_size_ * strip_columns(kMaxBlockRows);
  }

  void run_task(const Frame& frame, const Plan& plan, int64_t task, float* scratch) const {
    const int64_t share = task % plan.shares;
    const int64_t first_row = plan.rows * (task / plan.shares) / plan.row_blocks;
    const int64_t rows = plan.rows * (task / plan.shares + 1) / plan.row_blocks - first_row;
    for (int64_t row = 0; row < rows; ++row) prepare(frame, first_row + row, rows, scratch + row * row_stride());
    const int64_t width = routines_.width;
    Strip strip{.x = scratch, .rows = rows, .results = {scratch + rows * row_stride(), strip_columns(rows)}};
    for (const Product& product : products_) {
      const int64_t end = product.first_panel(share + 1, plan.shares);
      for (strip.first = product.first_panel(share, plan.shares); strip.first < end; strip.first = strip.end) {
        strip.end = std::min(strip.first + strip.results.stride / width, end);
        if (!is_direct(rows)) multiply_decoded(frame, product, strip);
        else if (strip.end < end) multiply_directly(frame, product, strip, product.panel(frame, strip.end).data);
        else multiply_directly(frame, product, strip, after(frame, plan, product, share));
        product.epilogue.run(frame, {strip.results.data, strip.results.stride, first_row, rows, strip.first * width,
                                     std::min(strip.end * width, product.columns) - strip.first * width});
      }
    }
  }

  /// Between two products the other threads wait for small steps, while memory would stand idle.
  void fetch_next_when_idle(const Frame& frame, int thread, int64_t threads) const {
    if (next_ == nullptr || !next_->weights.is_constant()) return;
    const uint32_t* first = next_->panel(frame, next_->first_panel(thread, threads)).data;
    const uint32_t* end = next_->panel(frame, next_->first_panel(thread + 1, threads)).data;
    fetch_when_idle(first, std::min<int64_t>((end - first) * sizeof(uint32_t), kIdleFetchBytes));
  }

  /// What a thread probably reads when it is done with a share of `product`.
  const void* after(const Frame& frame, const Plan& plan, const Product& product, int64_t share) const {
    const auto start = [&](const Product& next, int64_t index, int64_t count) {
      return next.panel(frame, next.first_panel(index, count)).data;
    };
    if (&product != &products_.back()) return start((&product)[1], share, plan.shares);
    const int64_t per_thread = divide_up(plan.shares, plan.threads);
    if ((share + 1) % per_thread != 0) return start(products_.front(), share + 1, plan.shares);
    return next_ != nullptr && next_->weights.is_constant() ? start(*next_, share / per_thread, plan.threads)
                                                            : start(product, share, plan.shares);
  }

  void prepare(const Frame& frame, int64_t row, int64_t rows, float* x) const {
    int64_t position = 0;
    for (int axis = left_.rank() - 2; axis > 0; row /= left_.size(frame, axis--))
      position += row % left_.size(frame, axis) * left_.stride(frame, axis);
    const Block source{left_.element(frame, position + row * left_.stride(frame, 0)), 0, left_.element_bytes};
    if (widen_ == nullptr) std::memcpy(x, source.data, depth_ * sizeof(float));
    else widen_({1, depth_, {reinterpret_cast<std::byte*>(x)}, {source}, left_.dtype, DType::kF32});
    std::fill(x + depth_, x + padded_depth(), 0.0F);
    if (is_direct(rows)) routines_.prepare_row(x, blocks_, block_size_, x + padded_depth());
  }

  void multiply_directly(const Frame& frame, const Product& product, const Strip& strip, const void* upcoming) const {
    for (int64_t index = strip.first; index < strip.end; ++index) {
      const void* next = index + 1 < strip.end ? product.panel(frame, index + 1).data : upcoming;
      for (int64_t row = 0; row < strip.rows; ++row) {
        const float* x = strip.x + row * row_stride();
        routines_.multiply_row(x, x + padded_depth(), product.panel(frame, index), next,
                               strip.results.at(row, (index - strip.first) * routines_.width).data);
      }
    }
  }

  void multiply_decoded(const Frame& frame, const Product& product, const Strip& strip) const {
    const int64_t columns = (strip.end - strip.first) * routines_.width;
    float* decoded = strip.results.at(strip.rows, 0).data;
    for (int64_t block = 0; block < blocks_; block += part_blocks()) {
      const int64_t count = std::min(part_blocks(), blocks_ - block);
      for (int64_t index = strip.first; index < strip.end; ++index) {
        BlockPanel part = product.panel(frame, index);
        part.data += block * part.rows_per_block() * routines_.width;
        part.blocks = count;
        routines_.decode(part, decoded + (index - strip.first) * routines_.width, columns);
      }
      product_.multiply({strip.rows, count * block_size_, columns, strip.x + block * block_size_, row_stride(), 1,
                         decoded, columns, strip.results.data, strip.results.stride, block > 0});
    }
  }

  ViewRef left_;
  SizeRef rows_;
  int64_t depth_;
  int64_t block_size_;
  int64_t blocks_;
  BlockRoutines routines_;
  SmallProductKernel product_ = find_small_product();
  MapFunction widen_ = left_.dtype == DType::kF32 ? nullptr : find_conversion(left_.dtype, DType::kF32);
  std::vector<Product> products_;
  int64_t panels_ = 0;
  const Product* next_ = nullptr;
};

bool is_block_matmul(const Step& step) {
  return step.kind == Step::Kind::kComposite && step.node->name == "block_matmul";
}

/// Whether `step` needs of `earlier` at most the very elements that the same task has just stored.
bool can_follow(const Step& step, const Step& earlier) {
  const std::vector<BufferId> written = earlier.writes();
  const auto is_written = [&](const Access& access) { return std::ranges::count(written, access.buffer) > 0; };
  const auto is_ready = [&](const Instruction& load) {
    if (!load.reads_memory() || !is_written(load.access)) return true;
    return load.kind == Instruction::Kind::kLoad && step.loop.sizes == earlier.loop.sizes &&
           step.result_shape == earlier.result_shape &&
           std::ranges::any_of(earlier.loop.code, [&](const Instruction& store) {
             return store.kind == Instruction::Kind::kStore && store.access == load.access;
           });
  };
  return std::ranges::none_of(step.inputs, is_written) && std::ranges::all_of(step.loop.code, is_ready);
}

bool can_join(const Step& step, std::span<const Step> group) {
  if (!is_block_matmul(step)) return false;
  const View& x = group[0].inputs[0];
  const auto agrees = [&](std::string_view name) {
    return step.node->attributes.integer(name) == group[0].node->attributes.integer(name);
  };
  return step.inputs[0] == x && step.inputs[0].shape == x.shape && agrees("bits") && agrees("block_size") &&
         std::ranges::all_of(group, [&](const Step& earlier) { return can_follow(step, earlier); });
}

}  // namespace

Support block_matmul_support(const Node& node) {
  const ops::BlockMatMul operands = ops::BlockMatMul::of(node);
  const std::optional<Sizes> weights = constant_sizes(operands.weights.shape());
  return {.has_kernel = computing_type(operands.x.dtype()) == DType::kF32 && operands.block_size % 16 == 0 && weights &&
                        element_count(*weights) > 0 && operands.x.dim(-1).is_constant(),
          .takes_epilogue = true,
          .unit_stride_inputs = 0b11};
}

size_t add_block_matmuls(std::span<const Step> steps, Compilation& compilation) {
  constexpr size_t kMostProducts = 8;
  if (!is_block_matmul(steps[0])) return 0;
  size_t count = 1;
  while (count < std::min(steps.size(), kMostProducts) && can_join(steps[count], steps.first(count))) ++count;
  auto kernel = std::make_unique<BlockMatMulKernel>(steps.first(count), compilation);
  if (auto* previous = compilation.last_kernel<BlockMatMulKernel>()) previous->fetch_ahead_for(*kernel);
  std::vector<const Step*> covered;
  for (const Step& step : steps.first(count)) covered.push_back(&step);
  const std::vector<View> inputs = kernel->inputs_beside({steps[0].inputs[0]});
  Kernel& added = compilation.add(std::move(kernel), covered, inputs);
  for (const Step& step : steps.first(count - 1)) {
    for (const BufferId buffer : step.writes()) {
      if (std::ranges::count(added.writes, buffer) == 0) added.writes.push_back(buffer);
    }
  }
  return count;
}

void add_block_matmul(const Step& step, Compilation& compilation) { add_block_matmuls({&step, 1}, compilation); }

}  // namespace camshaft::cpu
