// Products with block-quantized weights, and products of 8-bit integers.
#include <algorithm>
#include <cstring>

#include "backend/cpu/block_weights.h"
#include "backend/cpu/integer_product.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/packed_operands.h"
#include "backend/cpu/small_product.h"
#include "backend/cpu/window_axis.h"
#include "backend/cpu/work_sharing.h"
#include "ops/quantization.h"

namespace camshaft::cpu {
namespace {

/// All inputs but the first, and but a convolution's last.
std::span<const View> weights_of(const Step& step) {
  return std::span(step.inputs).subspan(1, step.node->name == "integer_conv" ? 1 : std::dynamic_extent);
}

/// Rows made from input 0, times weights that are packed in panels of columns. A thread prepares a block of
/// rows in its scratch memory, and multiplies that by one panel after another.
class PanelKernel : public Kernel {
 public:
  void run(const Frame& frame) const final {
    const int64_t rows = frame[rows_];
    if (rows == 0) return;
    const int64_t threads = pool_of(frame).size();
    int64_t blocks = divide_up(rows, kMaxBlockRows);
    if (blocks > 1 || (panels_ % threads != 0 && rows >= 16 * threads))
      blocks = std::min(round_up(blocks, threads), rows);
    const int64_t block_rows = divide_up(rows, blocks);
    const int64_t result_bytes = block_rows * width_ * 4;
    const Scratch scratch = queue_of(frame).scratch(result_bytes + room_bytes(block_rows));
    const auto run_range = [&](int64_t begin, int64_t end, int thread) {
      auto* result = scratch.of<std::byte>(thread);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = rows * (task / panels_) / blocks;
        const RowBlock block{first, rows * (task / panels_ + 1) / blocks - first, result + result_bytes};
        const int64_t column = task % panels_ * width_;
        if (task == begin || column == 0) prepare(frame, block);
        multiply(frame, block, weights_.piece<std::byte>(frame, task % panels_), result);
        epilogue_.run(frame, {reinterpret_cast<float*>(result), width_, first, block.count, column,
                              std::min(width_, columns_ - column)});
      }
    };
    share_work(frame, blocks * panels_, (rows + 2) * columns_ * depth_ / 2, run_range, rows == 1 ? 1 : 4);
  }

  const PackedOperands& weights() const { return weights_; }

 protected:
  struct RowBlock {
    int64_t first;
    int64_t count;
    std::byte* room;
  };

  PanelKernel(const Step& step, Compilation& compilation, const Dim& depth, int64_t width, Packing packing)
      : depth_(depth.value()),
        left_(step.inputs[0], compilation.context()),
        rows_(
            compilation.context().sizes.add(product(std::span(step.result_shape).first(step.result_shape.size() - 1)))),
        columns_(step.node->types[0].shape.back().value()),
        width_(width),
        panels_(packing.pieces),
        weights_(step, weights_of(step), std::move(packing), compilation),
        epilogue_(step, compilation.context()) {}

  virtual int64_t room_bytes(int64_t rows) const = 0;
  virtual void prepare(const Frame& frame, const RowBlock& block) const = 0;
  /// Gives a dense [rows, width] of four-byte elements.
  virtual void multiply(const Frame& frame, const RowBlock& block, const std::byte* panel, void* result) const = 0;

  std::byte* left_row(const Frame& frame, int64_t row) const {
    int64_t position = 0;
    for (int axis = left_.rank() - 2; axis > 0; row /= left_.size(frame, axis--)) {
      position += row % left_.size(frame, axis) * left_.stride(frame, axis);
    }
    return left_.element(frame, position + row * left_.stride(frame, 0));
  }

  int64_t depth_;
  ViewRef left_;

 private:
  static constexpr int64_t kMaxBlockRows = 144;

  SizeRef rows_;
  int64_t columns_;
  int64_t width_;
  int64_t panels_;
  PackedOperands weights_;
  Epilogue epilogue_;
};

class BlockMatMulKernel final : public PanelKernel {
 public:
  BlockMatMulKernel(const Step& step, Compilation& compilation, const ops::BlockMatMul& operands,
                    const BlockRoutines& routines)
      : PanelKernel(step, compilation, operands.x.dim(-1), routines.width, packing(operands, routines.width)),
        routines_(routines),
        layout_(layout_of(operands)),
        block_size_(operands.block_size),
        padded_depth_(layout_.blocks * block_size_),
        part_blocks_(divide_up(kPartDepth, block_size_)) {}

 private:
  /// With more rows than this, weights are decoded to memory and shared between the rows.
  static constexpr int64_t kMaxDirectRows = 3;
  /// So many decoded rows of a panel stay in the first-level cache.
  static constexpr int64_t kPartDepth = 128;

  static BlockPanel layout_of(const ops::BlockMatMul& operands) {
    return {nullptr, operands.weights.dim(1).value(), operands.block_size * operands.bits / 32,
            static_cast<bool>(operands.zero_points)};
  }

  static Packing packing(const ops::BlockMatMul& operands, int64_t width) {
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
        copy(views[i].matrix(frame, first, 0).transposed(),
             {target + (layout.words + i - 1) * row_bytes, block_bytes, 4}, layout.blocks, count);
      }
    };
    return {{'B', width}, divide_up(columns, width), layout.blocks * block_bytes, fill};
  }

  /// A row, then the sums of its blocks.
  int64_t row_stride() const { return padded_depth_ + round_up<int64_t>(layout_.blocks, 16); }

  int64_t room_bytes(int64_t rows) const override {
    return (rows * row_stride() + part_blocks_ * block_size_ * routines_.width) * int64_t{sizeof(float)};
  }

  void prepare(const Frame& frame, const RowBlock& block) const override {
    for (int64_t row = 0; row < block.count; ++row) {
      float* x = reinterpret_cast<float*>(block.room) + row * row_stride();
      const Block source{left_row(frame, block.first + row), 0, left_.element_bytes};
      if (widen_ == nullptr) std::memcpy(x, source.data, depth_ * sizeof(float));
      else widen_({1, depth_, {reinterpret_cast<std::byte*>(x)}, {source}, left_.dtype, DType::kF32});
      std::fill(x + depth_, x + padded_depth_, 0.0F);
      if (block.count <= kMaxDirectRows) routines_.prepare_row(x, layout_.blocks, block_size_, x + padded_depth_);
    }
  }

  void multiply(const Frame&, const RowBlock& block, const std::byte* data, void* result) const override {
    const int64_t width = routines_.width;
    auto* x = reinterpret_cast<float*>(block.room);
    auto* sums = static_cast<float*>(result);
    BlockPanel panel = layout_;
    panel.data = reinterpret_cast<const uint32_t*>(data);
    if (block.count <= kMaxDirectRows) {
      for (int64_t row = 0; row < block.count; ++row, x += row_stride()) {
        routines_.multiply_row(x, x + padded_depth_, panel, sums + row * width);
      }
      return;
    }
    float* decoded = x + block.count * row_stride();
    for (int64_t first = 0; first < layout_.blocks; first += part_blocks_) {
      panel.blocks = std::min(part_blocks_, layout_.blocks - first);
      routines_.decode(panel, decoded);
      product_.multiply({block.count, panel.blocks * block_size_, width, x + first * block_size_, row_stride(), 1,
                         decoded, width, sums, width, first > 0});
      panel.data += panel.blocks * panel.rows_per_block() * width;
    }
  }

  SmallProductKernel product_ = find_small_product();
  MapFunction widen_ = left_.dtype == DType::kF32 ? nullptr : find_conversion(left_.dtype, DType::kF32);
  BlockRoutines routines_;
  BlockPanel layout_;
  int64_t block_size_;
  int64_t padded_depth_;
  int64_t part_blocks_;
};

/// The routines multiply unsigned by signed bytes. Other operands are moved by 128, a = a' - α and b = b' + β, and then
/// Σ a b = Σ a' b' - α Σ b' + β Σ a. A panel begins with its columns' second term.
class IntegerMatMulKernel : public PanelKernel {
 public:
  IntegerMatMulKernel(const Step& step, Compilation& compilation, const IntegerRoutines& routines)
      : PanelKernel(step, compilation, depth_of(*step.node), routines.width, packing(*step.node, routines)),
        routines_(routines),
        steps_(divide_up(depth_, routines.group)),
        alpha_(alpha_of(*step.node)),
        beta_(beta_of(*step.node)) {}

 protected:
  /// `room` is for `depth_` bytes.
  virtual const std::byte* read_row(const Frame& frame, int64_t row, std::byte* /*room*/) const {
    return left_row(frame, row);
  }

 private:
  static int64_t alpha_of(const Node& node) { return node.inputs[0].dtype() == DType::kI8 ? 128 : 0; }
  static int64_t beta_of(const Node& node) { return node.inputs[1].dtype() == DType::kU8 ? 128 : 0; }

  static int64_t columns_of(const Node& node) { return node.types[0].shape.back().value(); }
  static int64_t depth_of(const Node& node) { return product(node.inputs[1].shape()).value() / columns_of(node); }

  /// [depth, columns] of a matrix, or [channels, columns] of one tap of the filters.
  static Block part_of(const Frame& frame, const ViewRef& weights, int64_t tap, int64_t column) {
    if (weights.rank() == 2) return weights.matrix(frame, 0, column);
    const int64_t tap_columns = weights.size(frame, 2);
    return {weights.at<std::byte>(frame, column, tap / tap_columns, tap % tap_columns), weights.stride(frame, 3),
            weights.stride(frame, 0)};
  }

  static Packing packing(const Node& node, const IntegerRoutines& routines) {
    const int64_t depth = depth_of(node);
    const int64_t channels = node.inputs[0].dim(-1).value();
    const int64_t columns = columns_of(node);
    const int64_t width = routines.width;
    const int64_t group = routines.group;
    const auto fill = [=, alpha = alpha_of(node), beta = beta_of(node)](
                          const Frame& frame, std::span<const ViewRef> views, int64_t panel, std::byte* target) {
      const int64_t count = std::min(width, columns - panel * width);
      auto* starts = reinterpret_cast<uint32_t*>(target);
      for (int64_t k = 0; k < depth; ++k) {
        const Block source = part_of(frame, views[0], k / channels, panel * width);
        int8_t* codes = reinterpret_cast<int8_t*>(starts + width) + k / group * group * width + k % group;
        for (int64_t n = 0; n < count; ++n) {
          const auto code = static_cast<int8_t>(source.at<uint8_t>(k % channels, n) - beta);
          codes[n * group] = code;
          starts[n] -= alpha * code;
        }
      }
    };
    const auto bytes = round_up<int64_t>(width * (4 + round_up(depth, group)), kAlignment);
    return {{'I', width, group, alpha_of(node), beta_of(node)}, divide_up(columns, width), bytes, fill};
  }

  int64_t room_bytes(int64_t rows) const override { return rows * (steps_ + 1) * int64_t{sizeof(int32_t)} + depth_; }

  void prepare(const Frame& frame, const RowBlock& block) const override {
    auto* left = reinterpret_cast<int32_t*>(block.room);
    std::byte* room = block.room + room_bytes(block.count) - depth_;
    for (int64_t row = 0; row < block.count; ++row) {
      const auto* source = reinterpret_cast<const uint8_t*>(read_row(frame, block.first + row, room));
      const int64_t sum = routines_.prepare_row(source, depth_, alpha_ != 0, left + row * steps_);
      left[block.count * steps_ + row] = static_cast<int32_t>(beta_ * (sum - alpha_ * depth_));
    }
  }

  void multiply(const Frame&, const RowBlock& block, const std::byte* panel, void* result) const override {
    const auto* left = reinterpret_cast<const int32_t*>(block.room);
    const auto* starts = reinterpret_cast<const int32_t*>(panel);
    routines_.multiply({block.count, steps_, left, reinterpret_cast<const int8_t*>(starts + routines_.width),
                        left + block.count * steps_, starts, static_cast<int32_t*>(result)});
  }

  IntegerRoutines routines_;
  int64_t steps_;
  int64_t alpha_;
  int64_t beta_;
};

/// Each row is the window of one output pixel.
class IntegerConvKernel final : public IntegerMatMulKernel {
 public:
  IntegerConvKernel(const Step& step, Compilation& compilation)
      : IntegerMatMulKernel(step, compilation, find_integer_routines()),
        height_(step, compilation.context(), 0),
        width_(step, compilation.context(), 1),
        fill_(step.inputs[2], compilation.context()) {}

 private:
  const std::byte* read_row(const Frame& frame, int64_t pixel, std::byte* room) const override {
    const int64_t channels = left_.size(frame, 3);
    const int64_t line = pixel / width_.output_size(frame);
    const Taps rows = height_.taps(frame, line % height_.output_size(frame));
    const Taps columns = width_.taps(frame, pixel % width_.output_size(frame));
    if (rows.count < height_.kernel() || columns.count < width_.kernel())
      std::fill_n(room, depth_, *fill_.element(frame));
    const std::byte* source =
        left_.at<std::byte>(frame, line / height_.output_size(frame)) + rows.start + columns.start;
    const int64_t run = columns.step == channels ? columns.count : 1;
    for (int64_t row = 0; row < rows.count; ++row, source += rows.step) {
      std::byte* target = room + ((rows.skipped + row) * width_.kernel() + columns.skipped) * channels;
      for (int64_t column = 0; column < columns.count; column += run) {
        std::memcpy(target + column * channels, source + column * columns.step, run * channels);
      }
    }
    return room;
  }

  WindowAxis height_;
  WindowAxis width_;
  ViewRef fill_;
};

bool has_fixed_weights(const Node& node) {
  const std::optional<Sizes> shape = constant_sizes(node.inputs[1].shape());
  return shape && element_count(*shape) > 0 && node.inputs[0].dim(-1).is_constant();
}

void add_panel_kernel(std::unique_ptr<PanelKernel> kernel, const Step& step, Compilation& compilation) {
  std::vector<View> inputs = step.inputs;
  inputs.erase(inputs.begin() + 1, inputs.begin() + 1 + std::ssize(weights_of(step)));
  inputs = kernel->weights().reads_beside(inputs);
  compilation.add(std::move(kernel), std::array{&step}, inputs);
}

}  // namespace

Support block_matmul_support(const Node& node) {
  const ops::BlockMatMul operands = ops::BlockMatMul::of(node);
  return {.has_kernel = computing_type(operands.x.dtype()) == DType::kF32 && operands.block_size % 16 == 0 &&
                        has_fixed_weights(node),
          .takes_epilogue = true,
          .unit_stride_inputs = 0b11};
}

void add_block_matmul(const Step& step, Compilation& compilation) {
  const ops::BlockMatMul operands = ops::BlockMatMul::of(*step.node);
  add_panel_kernel(std::make_unique<BlockMatMulKernel>(step, compilation, operands, find_block_routines(operands.bits)),
                   step, compilation);
}

Support integer_product_support(const Node& node) {
  return {.has_kernel = has_fixed_weights(node), .takes_epilogue = true, .unit_stride_inputs = 0b1};
}

void add_integer_matmul(const Step& step, Compilation& compilation) {
  add_panel_kernel(std::make_unique<IntegerMatMulKernel>(step, compilation, find_integer_routines()), step,
                   compilation);
}

void add_integer_conv(const Step& step, Compilation& compilation) {
  add_panel_kernel(std::make_unique<IntegerConvKernel>(step, compilation), step, compilation);
}

}  // namespace camshaft::cpu
