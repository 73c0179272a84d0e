#include <algorithm>

#include "backend/cpu/conv.h"
#include "backend/cpu/depthwise_math.h"
#include "backend/cpu/work_sharing.h"

namespace camshaft::cpu {
namespace {

// Longer rows are cut, so that threads can share a single one. A multiple of the pixels that are computed together.
constexpr int64_t kRowPiece = 112;

class DepthwiseKernel final : public Kernel {
 public:
  DepthwiseKernel(const Step& step, const View& input, const Filters& filters, Compilation& compilation)
      : geometry_(step, input, compilation.context().sizes),
        writer_(step, compilation.context()),
        filters_(compilation.pack_depthwise(filters)),
        channels_(filters.shape[0]),
        math_(choose_depthwise()) {}

  void run(const Frame& frame) const override {
    const Images images = geometry_.images(frame);
    const Destination destination = writer_.destination(frame);
    const int64_t across = divide_up(images.x.output, kRowPiece);
    // Two whole rows share most of their input.
    const int64_t rows = across == 1 ? 2 : 1;
    const int64_t sums = writer_.is_direct() ? 0 : rows * std::min(images.x.output, kRowPiece) * channels_;
    const Scratch scratch = queue_of(frame).scratch(sums * sizeof(float));
    const int64_t work = images.output_pixels() * channels_ * filters_.group_size * images.y.taps * images.x.taps / 2;
    share_work(
        frame, images.count * images.y.output * across, work,
        [&](int64_t begin, int64_t end, int thread) {
          filters_.prefetch(images, channels_);
          for (int64_t piece = begin; piece < end;) {
            const int64_t row = piece / across % images.y.output;
            const int64_t column = piece % across * kRowPiece;
            const int64_t count = std::min({rows, end - piece, images.y.output - row});
            const Patch patch{row, row + count, column, std::min(column + kRowPiece, images.x.output), channels_};
            convolve(frame, images, piece / across / images.y.output, patch, destination, scratch.of(thread));
            piece += count;
          }
        },
        /*max_ranges_per_thread=*/1);
  }

 private:
  void convolve(const Frame& frame, const Images& images, int64_t image, const Patch& patch,
                const Destination& destination, float* sums) const {
    const DepthwiseInput input{{images.at(image, 0, 0), images.pixels.stride}};
    const int64_t pixel = (image * images.y.output + patch.first_row) * images.x.output + patch.first_column;
    if (writer_.is_direct()) return math_.convolve(images, input, patch, filters_, destination.at(pixel, 0));
    math_.convolve(images, input, patch, filters_, {.output = {sums, channels_}});
    const int64_t pixels = (patch.end_row - patch.first_row) * (patch.end_column - patch.first_column);
    writer_.store(frame, {sums, channels_, pixel, pixels, 0, channels_});
  }

  ConvGeometry geometry_;
  ResultWriter writer_;
  DepthwiseFilters filters_;
  int64_t channels_;
  DepthwiseMath math_;
};

}  // namespace

bool is_depthwise(const Filters& filters, const Compilation& compilation) {
  const int64_t lanes = compilation.float_gemm().lanes;
  const int64_t group_size = filters.shape[3];
  return filters.shape[0] == filters.groups * group_size && lanes % group_size == 0 && filters.shape[0] >= lanes &&
         may_skip_padding(filters);
}

std::unique_ptr<Kernel> make_depthwise_kernel(const Step& step, const View& input, const Filters& filters,
                                              Compilation& compilation) {
  return std::make_unique<DepthwiseKernel>(step, input, filters, compilation);
}

}  // namespace camshaft::cpu
