// Convolutions with too few outputs in a group to fill a vector. Its lanes hold neighbouring pixels instead.
#include <algorithm>

#include "backend/cpu/conv.h"
#include "backend/cpu/conv_geometry.h"
#include "backend/cpu/plane_filter.h"
#include "backend/cpu/tile_primitives.h"
#include "backend/cpu/work_sharing.h"
#include "base/convert.h"

namespace camshaft::cpu {
namespace {

// The planes of one patch stay in L2.
constexpr int64_t kPatchFloats = 48 << 10;
constexpr int64_t kMaxPatchPixels = 2048;
constexpr int64_t kMaxPatchColumns = 256;
constexpr int64_t kMaxPhases = 16;

/// How many further positions of one phase a window reaches.
int64_t overhang(const ConvAxis& axis) { return (axis.span() - 1) / axis.stride; }

/// A patch of the input is laid out as one plane for each channel and phase of the strides, padding included. A tap is
/// then the same distance from every output, even from one row to the next.
class NarrowConvKernel final : public Kernel {
 public:
  NarrowConvKernel(const Step& step, const View& input, const Filters& filters, Compilation& compilation)
      : geometry_(step, input, compilation.context().sizes),
        writer_(step, compilation.context()),
        weights_(by_channel(filters)),
        outputs_(filters.shape[0]),
        groups_(filters.groups),
        channels_(input.shape[3].value()),
        depth_(filters.taps() * filters.shape[3]) {}

  void run(const Frame& frame) const override {
    const Images images = geometry_.images(frame);
    if (images.output_pixels() == 0) return;
    const Layout layout = layout_for(images, pool_of(frame).size());
    const int64_t across = divide_up(images.x.output, layout.columns);
    const int64_t per_image = divide_up(images.y.output, layout.rows) * across;
    const Scratch scratch = queue_of(frame).scratch(
        depth_ * sizeof(int64_t) + (layout.channel * channels_ + 2 * layout.plane * outputs_) * sizeof(float));
    const int64_t work = images.output_pixels() * outputs_ * depth_;
    share_work(frame, images.count * per_image, work, [&](int64_t begin, int64_t end, int thread) {
      auto* offsets = scratch.of<int64_t>(thread);
      find_taps(images, layout, offsets);
      for (int64_t i = begin; i < end; ++i) {
        const Corner corner{i / per_image, i % per_image / across * layout.rows, i % across * layout.columns};
        convolve(frame, images, layout, corner, offsets, reinterpret_cast<float*>(offsets + depth_));
      }
    });
  }

 private:
  struct Layout {
    /// Of a patch of outputs.
    int64_t rows = 0;
    int64_t columns = 0;
    /// In floats: from one row of a plane to the next, and the sizes of a plane and of a channel's planes.
    int64_t pitch = 0;
    int64_t plane = 0;
    int64_t channel = 0;
  };
  struct Corner {
    int64_t image;
    int64_t row;
    int64_t column;
  };

  /// As float32 [outputs, channels of a group, tap rows, tap columns].
  static Tensor by_channel(const Filters& filters) {
    const auto reordered = [](const Sizes& axes) { return Sizes{axes[0], axes[3], axes[1], axes[2]}; };
    return convert(
        gather_strided(filters.constant, reordered(filters.shape), reordered(filters.strides), filters.offset),
        DType::kF32);
  }

  Layout layout_for(const Images& images, int threads) const {
    const auto even_part = [](int64_t size, int64_t limit) {
      return divide_up(size, divide_up(size, std::max<int64_t>(limit, 1)));
    };
    const int64_t phases = images.y.stride * images.x.stride;
    const int64_t pixels = std::clamp(std::min(kPatchFloats / (channels_ * phases), images.output_pixels() / threads),
                                      2 * kPlaneFilterStep, kMaxPatchPixels);
    // Neighbouring patches read the same borders, so a patch should be several windows high.
    const int64_t least_rows = std::min(images.y.output, 4 * overhang(images.y) + 1);
    Layout layout;
    layout.columns = even_part(images.x.output,
                               std::max(pixels / least_rows, std::min(kMaxPatchColumns, 16 * overhang(images.x) + 16)));
    layout.rows = even_part(images.y.output, std::max(pixels / layout.columns, least_rows));
    layout.pitch = layout.columns + overhang(images.x);
    // An odd number of cache lines keeps the planes from competing for the same few places in L1.
    layout.plane = round_up<int64_t>((layout.rows + overhang(images.y)) * layout.pitch + kPlaneFilterStep, 32) + 16;
    layout.channel = layout.plane * phases;
    return layout;
  }

  void find_taps(const Images& images, const Layout& layout, int64_t* offsets) const {
    const ConvAxis& y = images.y;
    const ConvAxis& x = images.x;
    for (int64_t channel = 0; channel < channels_ / groups_; ++channel) {
      for (int64_t down = 0; down < y.span(); down += y.dilation) {
        for (int64_t right = 0; right < x.span(); right += x.dilation) {
          const int64_t phase = down % y.stride * x.stride + right % x.stride;
          *offsets++ =
              channel * layout.channel + phase * layout.plane + down / y.stride * layout.pitch + right / x.stride;
        }
      }
    }
  }

  void fill_planes(const Images& images, const Layout& layout, const Corner& corner, float* planes) const {
    const ConvAxis& y = images.y;
    const ConvAxis& x = images.x;
    std::fill_n(planes, layout.channel * channels_, 0.0F);
    for (int64_t phase = 0; phase < y.stride * x.stride; ++phase) {
      const int64_t left = x.start(corner.column) + phase % x.stride;
      const auto [begin, end] = x.inside(left, layout.pitch);
      for (int64_t row = 0; row < layout.rows + overhang(y) && begin < end; ++row) {
        const int64_t source_row = y.start(corner.row + row) + phase / x.stride;
        if (!y.contains(source_row)) continue;
        copy_(block(images.at(corner.image, source_row, left + begin * x.stride), 1, images.pixels.stride * x.stride),
              block(planes + phase * layout.plane + row * layout.pitch + begin, layout.channel, 1), channels_,
              end - begin);
      }
    }
  }

  void convolve(const Frame& frame, const Images& images, const Layout& layout, const Corner& corner,
                const int64_t* offsets, float* planes) const {
    const int64_t rows = std::min(layout.rows, images.y.output - corner.row);
    const int64_t columns = std::min(layout.columns, images.x.output - corner.column);
    const int64_t per_group = outputs_ / groups_;
    float* sums = planes + layout.channel * channels_;
    float* pixels = sums + layout.plane * outputs_;
    fill_planes(images, layout, corner, planes);
    for (int64_t group = 0; group < groups_; ++group) {
      filter_planes({.source = planes + group * (channels_ / groups_) * layout.channel,
                     .offsets = {offsets, offsets + depth_},
                     .weights = weights_.values<float>().data() + group * per_group * depth_,
                     .sums = {sums + group * per_group * layout.plane, layout.plane},
                     .outputs = per_group,
                     .length = (rows - 1) * layout.pitch + columns});
    }
    for (int64_t row = 0; row < rows; ++row) {
      copy_(block(sums + row * layout.pitch, 1, layout.plane), block(pixels, outputs_, 1), columns, outputs_);
      const int64_t first = (corner.image * images.y.output + corner.row + row) * images.x.output + corner.column;
      writer_.store(frame, {pixels, outputs_, first, columns, 0, outputs_});
    }
  }

  static Block block(const float* data, int64_t row_stride, int64_t column_stride) {
    constexpr int64_t kBytes = sizeof(float);
    return {reinterpret_cast<std::byte*>(const_cast<float*>(data)), row_stride * kBytes, column_stride * kBytes};
  }

  ConvGeometry geometry_;
  ResultWriter writer_;
  Tensor weights_;
  int64_t outputs_;
  int64_t groups_;
  int64_t channels_;
  /// Products for each output.
  int64_t depth_;
  CopyFunction copy_ = find_copy(sizeof(float));
};

}  // namespace

bool is_narrow_conv(const Step& step, const Filters& filters, const Compilation& compilation) {
  const Attributes& attributes = step.node->attributes;
  const int64_t outputs = filters.shape[0];
  const int64_t idle_lanes = compilation.float_gemm().lanes - outputs;
  // Laying out the planes and the result costs about so many operations for each channel and each output.
  const int64_t overhead = 8 * filters.shape[3] * filters.groups + 40 * outputs;
  return 2 * outputs <= compilation.float_gemm().lanes &&
         filters.taps() * filters.shape[3] * filters.groups * idle_lanes > 2 * overhead &&
         element_count(attributes.integers("strides")) <= kMaxPhases &&
         element_count(attributes.integers("dilations")) <= kMaxPhases &&
         product(attributes.dims("output")).hint() >= kPlaneFilterStep;
}

std::unique_ptr<Kernel> make_narrow_conv_kernel(const Step& step, const View& input, const Filters& filters,
                                                Compilation& compilation) {
  return std::make_unique<NarrowConvKernel>(step, input, filters, compilation);
}

}  // namespace camshaft::cpu
