#include "backend/cpu/conv.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>

#include "backend/cpu/conv_geometry.h"
#include "backend/cpu/product.h"
#include "backend/cpu/work_sharing.h"
#include "base/convert.h"
#include "passes/view.h"

namespace camshaft::cpu {
namespace {

// With fewer channels, a run of one tap is too short for its overhead.
constexpr int64_t kLeastTapDepth = 32;

/// A row of the product is a window, and a run is one of its taps or, with few channels, a whole row of taps.
class ConvKernel final : public ProductKernel {
 public:
  ConvKernel(const Step& step, const Compilation& compilation, const Gemm& gemm, const View& input,
             const Extent& extent, const PackedWeights* packed, const View& right)
      : ProductKernel(step, compilation, gemm, extent, packed, right),
        geometry_(step, input, compilation.context().sizes),
        channels_(input.shape[3].value()),
        runs_(extent.runs.value()),
        taps_per_run_(extent.depth.value() * extent.groups / channels_),
        fill_(is_integer(gemm.format) ? ViewRef(step.inputs[2], compilation.context()) : ViewRef()),
        fill_repeater_(gemm.depth_per_float() == 4 ? 0x01010101 : 0x00010001) {}

  static Extent extent_of(const Step& step, const View& input, int64_t groups) {
    const Shape& filters = step.inputs[1].shape;
    const int64_t channels = input.shape[3].value();
    const bool has_adjacent_taps =
        groups == 1 && step.node->attributes.integers("dilations")[1] == 1 && pixel_stride(input) == Dim(channels);
    const int64_t taps_per_run = has_adjacent_taps && channels < kLeastTapDepth ? filters[2].value() : 1;
    return {.rows = input.shape[0] * product(step.node->attributes.dims("output")),
            .runs = filters[1].value() * filters[2].value() / taps_per_run,
            .depth = channels / groups * taps_per_run,
            .groups = groups,
            .columns = filters[0]};
  }

 private:
  int64_t run_floats() const { return taps_per_run_ * channels_; }

  /// What lies outside the image. For integers that is the code of zero.
  float zero(const Frame& frame) const {
    return fill_ ? std::bit_cast<float>(*fill_.at<uint8_t>(frame) * fill_repeater_) : 0.0F;
  }

  /// The table, a run of zeros, and room to pad each run that lies partly outside the image.
  size_t left_bytes(const Frame&, int64_t rows) const override {
    const int64_t spare_runs = 1 + (taps_per_run_ > 1 ? rows * runs_ : 0);
    return rows * runs_ * sizeof(float*) + spare_runs * run_floats() * sizeof(float);
  }

  LeftRows left_rows(const Frame& frame, int64_t, int64_t first_row, int64_t rows, std::byte* scratch) const override {
    const Images images = geometry_.images(frame);
    const auto table = reinterpret_cast<const float**>(scratch);
    const auto zeros = reinterpret_cast<float*>(table + rows * runs_);
    float* spare = std::fill_n(zeros, run_floats(), zero(frame));
    for (int64_t done = 0; done < rows;) {
      const int64_t line = (first_row + done) / images.x.output;
      const int64_t first = (first_row + done) % images.x.output;
      const int64_t count = std::min(rows - done, images.x.output - first);
      const float** entries = table + done;
      for (int64_t tap_y = 0; tap_y < images.y.taps; ++tap_y) {
        const int64_t y = images.y.start(line % images.y.output) + tap_y * images.y.dilation;
        const float* pixels = images.y.contains(y) ? images.at(line / images.y.output, y, 0) : nullptr;
        for (int64_t tap_x = 0; tap_x < images.x.taps; tap_x += taps_per_run_, entries += rows) {
          if (pixels == nullptr) {
            std::fill_n(entries, count, zeros);
          } else {
            point_at_runs(images, pixels, images.x.start(first) + tap_x * images.x.dilation, {entries, entries + count},
                          zeros, spare);
          }
        }
      }
      done += count;
    }
    return {.stride = rows, .table = table, .runs = runs_};
  }

  /// For consecutive windows, of which the first has this run at `x` in the row `pixels`.
  void point_at_runs(const Images& images, const float* pixels, int64_t x, std::span<const float*> entries,
                     const float* zeros, float*& spare) const {
    const int64_t last_inside = images.x.input - taps_per_run_;
    for (const float*& entry : entries) {
      if (x >= 0 && x <= last_inside) [[likely]] {
        entry = pixels + x * images.pixels.stride;
      } else if (const int64_t begin = std::max<int64_t>(x, 0), end = std::min(x + taps_per_run_, images.x.input);
                 begin < end) {
        std::copy_n(zeros, run_floats(), spare);
        std::copy(pixels + begin * channels_, pixels + end * channels_, spare + (begin - x) * channels_);
        entry = std::exchange(spare, spare + run_floats());
      } else {
        entry = zeros;
      }
      x += images.x.stride;
    }
  }

  ConvGeometry geometry_;
  int64_t channels_;
  int64_t runs_;
  int64_t taps_per_run_;
  ViewRef fill_;
  uint32_t fill_repeater_;
};

/// Merged groups multiply each other's channels by zero. Images in which that may give NaN go to another kernel.
class MergedGroupsKernel final : public Kernel {
 public:
  MergedGroupsKernel(const Step& step, const View& input, std::unique_ptr<Kernel> merged,
                     std::unique_ptr<Kernel> separate, SizeTable& sizes)
      : geometry_(step, input, sizes),
        channels_(input.shape[3].value()),
        has_extremes_(choose_depthwise().has_extremes),
        merged_(std::move(merged)),
        separate_(std::move(separate)) {}

  void run(const Frame& frame) const override {
    const Images images = geometry_.images(frame);
    const int64_t pixels = images.count * images.y.input * images.x.input;
    std::atomic<bool> found = false;
    share_work(frame, pixels, pixels * channels_, [&](int64_t begin, int64_t end, int) {
      if (has_extremes_(images.pixels.at(begin, 0), end - begin, channels_)) found = true;
    });
    (found ? separate_ : merged_)->run(frame);
  }

 private:
  ConvGeometry geometry_;
  int64_t channels_;
  decltype(DepthwiseMath::has_extremes) has_extremes_;
  std::unique_ptr<Kernel> merged_;
  std::unique_ptr<Kernel> separate_;
};

/// The most groups that divide their number and together fit one vector.
int64_t groups_to_merge(const Filters& filters, int64_t lanes) {
  int64_t count = std::max<int64_t>(lanes / (filters.shape[0] / filters.groups), 1);
  while (filters.groups % count != 0) --count;
  return count;
}

std::unique_ptr<Kernel> make_product_kernel(const Step& step, const View& input, const Filters& filters,
                                            const Gemm& gemm, Compilation& compilation) {
  return std::make_unique<ConvKernel>(step, compilation, gemm, input,
                                      ConvKernel::extent_of(step, input, filters.packed_groups()),
                                      &compilation.pack_balanced(filters, gemm), View());
}

std::unique_ptr<Kernel> make_merged_kernel(const Step& step, const View& input, const Filters& filters,
                                           Compilation& compilation) {
  const Gemm& gemm = compilation.float_gemm();
  Filters merged = filters;
  merged.merged_groups = groups_to_merge(filters, gemm.lanes);
  std::unique_ptr<Kernel> separate = make_product_kernel(step, input, filters, gemm, compilation);
  return std::make_unique<MergedGroupsKernel>(step, input,
                                              suits_winograd(step, merged, compilation)
                                                  ? make_winograd_kernel(step, input, merged, compilation)
                                                  : make_product_kernel(step, input, merged, gemm, compilation),
                                              std::move(separate), compilation.context().sizes);
}

void add_with_constant_filters(const Step& step, const Filters& filters, Compilation& compilation) {
  const auto add = [&](const auto& make) {
    const View input = compilation.left_operand(step, step.inputs[0], compilation.float_gemm());
    compilation.add(make(step, input, filters, compilation), {{&step}}, {{input}});
  };
  if (is_narrow_conv(step, filters, compilation)) return add(make_narrow_conv_kernel);
  if (is_depthwise(filters, compilation)) return add(make_depthwise_kernel);
  if (groups_to_merge(filters, compilation.float_gemm().lanes) > 1) return add(make_merged_kernel);
  if (suits_dilated_conv(step, filters)) return add(make_dilated_conv_kernel);
  if (suits_winograd(step, filters, compilation)) return add(make_winograd_kernel);
  const Gemm gemm = compilation.gemm_for(step, filters.depth());
  const View input = compilation.left_operand(step, step.inputs[0], gemm);
  compilation.add(make_product_kernel(step, input, filters, gemm, compilation), {{&step}}, {{input}});
}

void add_with_integer_filters(const Step& step, const Filters& filters, Compilation& compilation) {
  const Gemm gemm = compilation.gemm_for(step, filters.depth());
  Filters merged = filters;
  merged.merged_groups = groups_to_merge(filters, gemm.lanes);
  const View input = compilation.left_operand(step, step.inputs[0], gemm);
  compilation.add(make_product_kernel(step, input, merged, gemm, compilation), {{&step}}, {{input, step.inputs[2]}});
}

}  // namespace

bool may_skip_padding(const Filters& filters) {
  const bool is_whole = filters.constant.size() == element_count(filters.shape);
  const Tensor weights = convert(
      is_whole ? filters.constant : gather_strided(filters.constant, filters.shape, filters.strides, filters.offset),
      DType::kF32);
  return !choose_depthwise().has_extremes({static_cast<const float*>(weights.data())}, 1, weights.size());
}

void add_conv(const Step& step, Compilation& compilation) {
  const int64_t groups = step.node->attributes.integer("groups");
  if (const std::optional<Filters> filters = compilation.constant_filters(step.inputs[1], groups)) {
    const bool is_real = is_float(step.node->inputs[0].dtype());
    return (is_real ? add_with_constant_filters : add_with_integer_filters)(step, *filters, compilation);
  }
  const Gemm gemm = compilation.gemm_for(step, step.inputs[0].shape[3].value() / groups);
  const View input = compilation.left_operand(step, step.inputs[0], gemm);
  View filters = step.inputs[1];
  if (compilation.dtype_of(filters) != DType::kF32 || !is_dense(filters))
    filters = compilation.copy(step, filters, DType::kF32);
  const Dim depth = product(std::span(filters.shape).subspan(1));
  const View right = {{filters.buffer, {1, depth}, filters.offset}, {depth, filters.shape[0]}};
  compilation.add(std::make_unique<ConvKernel>(step, compilation, gemm, input,
                                               ConvKernel::extent_of(step, input, groups), nullptr, right),
                  {{&step}}, {{input, filters, step.inputs.size() > 2 ? step.inputs[2] : input}});
}

}  // namespace camshaft::cpu
