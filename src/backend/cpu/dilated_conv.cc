// A convolution whose taps lie mostly in the padding, as with a large dilation on a small image. Each tap is multiplied
// only where it lies inside.
#include <algorithm>

#include "backend/cpu/conv.h"
#include "backend/cpu/product.h"

namespace camshaft::cpu {
namespace {

// A part of a panel and the part that is being fetched share the second-level cache with the input of a band.
constexpr int64_t kPartDepth = 512;
constexpr int64_t kBandPixels = 256;

/// The outputs for which `tap` lies inside the image.
Reach reach_of(const ConvAxis& axis, int64_t tap) {
  return axis.inside(axis.start(0) + tap * axis.dilation, axis.output);
}

class DilatedConvKernel final : public Kernel {
 public:
  DilatedConvKernel(const Step& step, const View& input, const Filters& filters, Compilation& compilation)
      : geometry_(step, input, compilation.context().sizes),
        writer_(step, compilation.context()),
        gemm_(compilation.float_gemm()),
        packed_(compilation.pack(filters, gemm_)),
        depth_(filters.depth()) {}

  void run(const Frame& frame) const override {
    const Images images = geometry_.images(frame);
    if (images.output_pixels() == 0) return;
    const int64_t bands = divide_up(images.y.output, divide_up(kBandPixels, images.x.output));
    const int64_t panels = packed_.panels.count();
    const int64_t band_pixels = divide_up(images.y.output, bands) * images.x.output;
    const Scratch scratch = queue_of(frame).scratch(band_pixels * gemm_.panel_width * sizeof(float));
    pool_of(frame).parallel_for(images.count * bands * panels, [&](int64_t task, int thread) {
      const int64_t band = task / panels % bands;
      const Task work{.image = task / panels / bands,
                      .rows = {images.y.output * band / bands, images.y.output * (band + 1) / bands},
                      .panel = packed_.panels[task % panels],
                      .sums = {scratch.of(thread), gemm_.panel_width}};
      run_task(frame, images, work);
    });
  }

 private:
  struct Task {
    int64_t image;
    Reach rows;
    Panel panel;
    Rows<float> sums;
  };

  void run_task(const Frame& frame, const Images& images, const Task& task) const {
    const int64_t pixels = task.rows.count() * images.x.output;
    std::fill_n(task.sums.data, pixels * task.sums.stride, 0.0F);
    for (int64_t tap = 0; tap < images.y.taps * images.x.taps; ++tap) add_tap(images, task, tap);
    const int64_t first = (task.image * images.y.output + task.rows.first) * images.x.output;
    writer_.store(frame,
                  {task.sums.data, task.sums.stride, first, pixels, task.panel.first_column, task.panel.columns});
  }

  void add_tap(const Images& images, const Task& task, int64_t tap) const {
    const auto& [pixels, count, y, x] = images;
    const Reach columns = reach_of(x, tap % x.taps);
    Reach rows = reach_of(y, tap / x.taps);
    rows = {std::max(rows.first, task.rows.first), std::min(rows.end, task.rows.end)};
    if (rows.count() == 0 || columns.count() == 0) return;
    const int64_t left = x.start(columns.first) + tap % x.taps * x.dilation;
    const int64_t step = divide_up(depth_, divide_up(depth_, kPartDepth));
    for (int64_t k = 0; k < depth_; k += step) {
      const float* weights = packed_.of(task.panel) + (tap * depth_ + k) * task.panel.width;
      const int64_t depth = std::min(step, depth_ - k);
      // Each row fetches its share of the next part.
      const int64_t share = divide_up(step * task.panel.width, rows.count());
      for (int64_t row = rows.first; row < rows.end; ++row) {
        const float* first = images.at(task.image, y.start(row) + tap / x.taps * y.dilation, left);
        gemm_.multiply({.left = {first + task.panel.group * depth_ + k, x.stride * pixels.stride},
                        .right = {weights, task.panel.width},
                        .rows = columns.count(),
                        .columns = task.panel.columns,
                        .depth = depth,
                        .is_first = false,
                        .upcoming = weights + depth * task.panel.width + (row - rows.first) * share,
                        .upcoming_bytes = share * int64_t{sizeof(float)}},
                       {.output = task.sums.at((row - task.rows.first) * x.output + columns.first, 0)});
      }
    }
  }

  ConvGeometry geometry_;
  ResultWriter writer_;
  Gemm gemm_;
  const PackedWeights& packed_;
  int64_t depth_;
};

}  // namespace

bool suits_dilated_conv(const Step& step, const Filters& filters) {
  // Shorter runs or rows would not be worth a product each.
  constexpr int64_t kLeastDepth = 32;
  constexpr int64_t kLeastWidth = 8;
  constexpr double kMostShareInside = 0.6;
  if (filters.depth() < kLeastDepth || typical_axis(step, 1).output < kLeastWidth) return false;
  double share = 1;
  for (const ConvAxis& axis : {typical_axis(step, 0), typical_axis(step, 1)}) {
    int64_t inside = 0;
    for (int64_t tap = 0; tap < axis.taps; ++tap) inside += reach_of(axis, tap).count();
    share *= static_cast<double>(inside) / static_cast<double>(axis.taps * axis.output);
  }
  return share <= kMostShareInside && may_skip_padding(filters);
}

std::unique_ptr<Kernel> make_dilated_conv_kernel(const Step& step, const View& input, const Filters& filters,
                                                 Compilation& compilation) {
  return std::make_unique<DilatedConvKernel>(step, input, filters, compilation);
}

}  // namespace camshaft::cpu
