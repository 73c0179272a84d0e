// Depthwise convolution of bytes. The cells of a window's column are put side by side in one 32-bit word, so that a
// dot product takes several taps at once.
#include "backend/cpu/integer_depthwise.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cpu/conv_geometry.h"
#include "backend/cpu/dispatch.h"
#include "backend/cpu/packed_operands.h"
#include "backend/cpu/work_sharing.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/integer_depthwise.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/integer_dot-inl.h"
#include "backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

/// One vector of bytes makes so many of words.
constexpr int kBlockVectors = 4;
constexpr int64_t kBlockChannels = kBlockVectors * kLanes;
constexpr int64_t kTilePixels = 64;
/// The words under so many outputs stay in the first-level cache.
constexpr int64_t kSegmentPixels = 32;
/// So many outputs share each load of weights. The last few of a line may lie beyond it, in spare room.
constexpr int kOutputsAtOnce = kVectorRegisters / 8;

/// One input row under some neighbouring outputs. A row that pads repeats a single cell.
struct Row {
  const uint8_t* cells;
  int64_t step;
};

/// Makes one word of each column of `kRows` rows, for each of `channels`. With `kGroup` 2 the cells are widened.
template <int kGroup, int kRows, int kVectors>
HWY_NOINLINE void interleave(const Row* rows, int64_t channels, int64_t count, I* words) {
  const hn::ScalableTag<uint8_t> bytes;
  // Interleaving keeps within each 128 bits, so the channels are first dealt out to those.
  static constexpr auto kOrder = [] {
    std::array<int32_t, kLanes> order;
    for (int i = 0; i < kLanes; ++i) order[i] = i / 4 + i % 4 * kLanes / 4;
    return order;
  }();
  const auto order = hn::SetTableIndices(kI, kOrder.data());
  Row next[kRows];
  CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) next[i] = rows[i];
  for (const I* end = words + count * kVectors; words != end; words += kVectors) {
    hn::Vec<decltype(bytes)> cells[4] = {hn::Zero(bytes), hn::Zero(bytes), hn::Zero(bytes), hn::Zero(bytes)};
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) {
      const I quads = hn::BitCast(kI, load_first(bytes, next[i].cells, channels));
      cells[i * 4 / kGroup] = hn::BitCast(bytes, hn::TableLookupLanes(quads, order));
      next[i].cells += next[i].step;
    }
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; v += 2) {
      const auto pairs = [&](int i) HWY_ATTR {
        return hn::BitCast(kI16, v == 0 ? hn::InterleaveLower(bytes, cells[i], cells[i + 1])
                                        : hn::InterleaveUpper(bytes, cells[i], cells[i + 1]));
      };
      words[v] = hn::BitCast(kI, hn::InterleaveLower(kI16, pairs(0), pairs(2)));
      words[v + 1] = hn::BitCast(kI, hn::InterleaveUpper(kI16, pairs(0), pairs(2)));
    }
  }
}

/// `words` are rows `row_words` apart of [columns, kVectors], and `weights` is [word rows, taps, kBlockVectors].
template <int kGroup, int kVectors>
HWY_NOINLINE void sum_segment(const ConvAxis& x, const I* words, int64_t word_rows, int64_t row_words, const I* weights,
                              int64_t count, I* sums) {
  const int64_t taps = x.taps;
  const int64_t stride = x.stride * kVectors;
  const int64_t dilation = x.dilation * kVectors;
  for (; count > 0; count -= kOutputsAtOnce, words += kOutputsAtOnce * stride, sums += kOutputsAtOnce * kBlockVectors) {
    I totals[kOutputsAtOnce * kVectors];
    CAMSHAFT_UNROLL for (I& total : totals) total = hn::Zero(kI);
    const I* weight = weights;
    for (int64_t row = 0; row < word_rows; ++row) {
      const I* column = words + row * row_words;
      for (int64_t tap = 0; tap < taps; ++tap, column += dilation, weight += kBlockVectors) {
        CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
          CAMSHAFT_UNROLL for (int i = 0; i < kOutputsAtOnce; ++i) {
            I& total = totals[i * kVectors + v];
            total = add_dot_products<kGroup>(column[i * stride + v], weight[v], total);
          }
        }
      }
    }
    CAMSHAFT_UNROLL for (int i = 0; i < kOutputsAtOnce * kVectors; ++i) {
      sums[i / kVectors * kBlockVectors + i % kVectors] = totals[i];
    }
  }
}

/// `kGroup` taps go into a word.
template <int kGroup>
class IntegerDepthwiseKernel final : public Kernel {
 public:
  IntegerDepthwiseKernel(const Step& step, Compilation& compilation)
      : input_(step.inputs[0], compilation.context()),
        fill_(step.inputs[2], compilation.context()),
        geometry_(step, step.inputs[0], compilation.context().sizes),
        channels_(step.inputs[1].shape[0].value()),
        word_rows_(divide_up<int64_t>(step.inputs[1].shape[1].value(), kGroup)),
        weights_(step, std::span(step.inputs).subspan(1, 1), packing(*constant_sizes(step.inputs[1].shape)),
                 compilation),
        epilogue_(step, compilation.context()) {}

  const PackedOperands& weights() const { return weights_; }

  void run(const Frame& frame) const override {
    const Images images = geometry_.layout(frame);
    const int64_t pixels = images.output_pixels();
    if (pixels == 0) return;
    const int64_t width = images.x.output;
    const int64_t tile =
        width <= kTilePixels ? kTilePixels / width * width : divide_up(width, divide_up(width, kTilePixels));
    const int64_t blocks = divide_up(channels_, kBlockChannels);
    const Scratch scratch = queue_of(frame).scratch(sizeof(Room) + word_rows_ * words_per_row(images) * sizeof(I) +
                                                    images.y.taps * sizeof(Row));
    const auto run_range = [&](int64_t begin, int64_t end, int thread) {
      Room& room = *scratch.of<Room>(thread);
      std::memset(room.fill, *fill_.at<uint8_t>(frame), sizeof(room.fill));
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task / blocks * tile;
        const int64_t channel = task % blocks * kBlockChannels;
        const ResultTile result{room.sums, kBlockChannels,
                                first,     std::min(tile, pixels - first),
                                channel,   std::min(kBlockChannels, channels_ - channel)};
        if (result.columns > kBlockChannels / 2) sum_tile<kBlockVectors>(frame, images, result, room);
        else sum_tile<kBlockVectors / 2>(frame, images, result, room);
        epilogue_.run(frame, result);
      }
    };
    share_work(frame, divide_up(pixels, tile) * blocks, pixels * channels_ * (word_rows_ * images.x.taps + 4),
               run_range);
  }

 private:
  /// A thread's words and rows follow it.
  struct alignas(kAlignment) Room {
    int32_t sums[(kTilePixels + kOutputsAtOnce) * kBlockChannels];
    uint8_t fill[kBlockChannels];
  };

  /// For each block of channels, [word rows, tap columns, channels] words.
  static Packing packing(const Sizes& shape) {
    using Element = std::conditional_t<kGroup == 4, int8_t, int16_t>;
    const auto fill = [=](const Frame& frame, std::span<const ViewRef> views, int64_t block, std::byte* target) {
      const ViewRef& weights = views[0];
      for (int64_t channel = 0; channel < std::min(kBlockChannels, shape[0] - block * kBlockChannels); ++channel) {
        for (int64_t tap = 0; tap < shape[1] * shape[2]; ++tap) {
          const int64_t y = tap / shape[2];
          const std::byte* weight = weights.at<std::byte>(frame, block * kBlockChannels + channel, y, tap % shape[2]);
          const int64_t word = (y / kGroup * shape[2] + tap % shape[2]) * kBlockChannels + channel;
          reinterpret_cast<Element*>(target)[word * kGroup + y % kGroup] =
              static_cast<Element>(weights.dtype == DType::kI8 ? *reinterpret_cast<const int8_t*>(weight)
                                                               : *reinterpret_cast<const int16_t*>(weight));
        }
      }
    };
    const int64_t words = divide_up<int64_t>(shape[1], kGroup) * shape[2] * kBlockChannels;
    return {{'D', kGroup}, divide_up(shape[0], kBlockChannels), words * 4, fill};
  }

  static int64_t words_per_row(const Images& images) {
    return ((kSegmentPixels - 1) * images.x.stride + images.x.span()) * kBlockVectors;
  }

  template <int kVectors>
  void sum_tile(const Frame& frame, const Images& images, const ResultTile& tile, Room& room) const {
    static constexpr std::array kInterleave = {interleave<kGroup, 1, kVectors>, interleave<kGroup, 2, kVectors>,
                                               interleave<kGroup, std::min(3, kGroup), kVectors>,
                                               interleave<kGroup, kGroup, kVectors>};
    const ConvAxis& x = images.x;
    const int64_t row_words = words_per_row(images);
    auto* words = reinterpret_cast<I*>(&room + 1);
    auto* rows = reinterpret_cast<Row*>(words + word_rows_ * row_words);
    const I fill = hn::Set(kI, static_cast<int32_t>(room.fill[0] * (kGroup == 4 ? 0x01010101U : 0x00010001U)));
    const uint8_t* input = input_.at<uint8_t>(frame) + tile.first_column;
    const std::array strides = {input_.stride(frame, 0), input_.stride(frame, 1), input_.stride(frame, 2)};
    const I* weights = weights_.piece<I>(frame, tile.first_column / kBlockChannels);
    int64_t first = tile.first_row % x.output;
    int64_t line = tile.first_row / x.output % images.y.output;
    int64_t image = tile.first_row / x.output / images.y.output;
    for (int64_t done = 0, count = 0; done < tile.rows; done += count) {
      count = std::min({tile.rows - done, x.output - first, kSegmentPixels});
      const int64_t length = (count - 1) * x.stride + x.span();
      const int64_t before = std::clamp<int64_t>(-x.start(first), 0, length);
      const int64_t inside = std::clamp<int64_t>(x.input - x.start(first) - before, 0, length - before);
      for (int64_t tap = 0; tap < images.y.taps; ++tap) {
        const int64_t y = images.y.start(line) + tap * images.y.dilation;
        const int64_t position = image * strides[0] + y * strides[1] + (x.start(first) + before) * strides[2];
        rows[tap] = images.y.contains(y) && inside > 0 ? Row{input + position, strides[2]} : Row{room.fill, 0};
      }
      for (int64_t row = 0; row < word_rows_; ++row) {
        I* target = words + row * row_words;
        for (int64_t i = 0; i < before * kVectors; ++i) target[i] = fill;
        for (int64_t i = (before + inside) * kVectors; i < length * kVectors; ++i) target[i] = fill;
        kInterleave[std::min<int64_t>(images.y.taps - row * kGroup, kGroup) - 1](rows + row * kGroup, tile.columns,
                                                                                 inside, target + before * kVectors);
      }
      sum_segment<kGroup, kVectors>(x, words, word_rows_, row_words, weights, count,
                                    reinterpret_cast<I*>(room.sums) + done * kBlockVectors);
      if ((first += count) == x.output) first = 0, ++line;
      if (line == images.y.output) line = 0, ++image;
    }
  }

  ViewRef input_;
  ViewRef fill_;
  ConvGeometry geometry_;
  int64_t channels_;
  int64_t word_rows_;
  PackedOperands weights_;
  Epilogue epilogue_;
};

template <int kGroup>
void add_kernel(const Step& step, Compilation& compilation) {
  auto kernel = std::make_unique<IntegerDepthwiseKernel<kGroup>>(step, compilation);
  const std::vector<View> inputs = kernel->weights().reads_beside({step.inputs[0], step.inputs[2]});
  compilation.add(std::move(kernel), std::array{&step}, inputs);
}

}  // namespace

void add_integer_depthwise_kernel(const Step& step, Compilation& compilation) {
#if HWY_TARGET == HWY_AVX3
  if (has_byte_dot_product() && step.node->inputs[1].dtype() == DType::kI8) return add_kernel<4>(step, compilation);
#endif
  add_kernel<2>(step, compilation);
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

bool is_integer_depthwise(const Node& node) {
  if (node.name != "integer_grouped_conv") return false;
  // A thread holds every column that its windows span.
  constexpr int64_t kMaxStep = 64;
  const Value weights = node.inputs[1];
  return weights.dim(3) == 1 && weights.dim(0) == node.inputs[0].dim(3) &&
         node.attributes.integers("strides")[1] <= kMaxStep && node.attributes.integers("dilations")[1] <= kMaxStep;
}

void add_integer_depthwise(const Step& step, Compilation& compilation) {
  CAMSHAFT_DISPATCH(add_integer_depthwise_kernel)(step, compilation);
}

}  // namespace camshaft::cpu
#endif
