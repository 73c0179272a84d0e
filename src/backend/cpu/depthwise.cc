#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "backend/cpu/conv.h"
#include "backend/cpu/depthwise_row.h"
#include "backend/cpu/matmul.h"
#include "backend/cpu/product.h"
#include "backend/cpu/work_sharing.h"
#include "passes/view.h"

namespace camshaft::cpu {
namespace {

// Longer rows are cut, so that threads can share a single one. A multiple of the pixels that are computed together.
constexpr int64_t kRowPiece = 112;

/// Part of one row of the result.
struct Piece {
  int64_t image = 0;
  int64_t row = 0;
  int64_t first_pixel = 0;
  int64_t pixels = 0;
  int64_t first_channel = 0;
  int64_t channels = 0;
};

/// Rows of one input image, from `first_row` on, with the channels of a piece.
struct InputRows {
  Rows<const float> pixels;
  int64_t first_row = 0;
};

class DepthwiseKernel : public Kernel {
 public:
  DepthwiseKernel(const Step& step, const View& input, const Filters& filters, Compilation& compilation)
      : geometry_(step, input, compilation.context().sizes),
        writer_(step, compilation.context()),
        weights_(compilation.pack_depthwise(filters)),
        channels_(filters.groups),
        convolve_(choose_depthwise()) {}

  void run(const Frame& frame) const override {
    const Images images = geometry_.images(frame);
    const Destination destination = writer_.destination(frame);
    const int64_t per_row = divide_up(images.x.output, kRowPiece);
    const Scratch scratch = queue_of(frame).scratch(sums_floats(images, channels_) * sizeof(float));
    const int64_t work = images.output_pixels() * channels_ * images.y.taps * images.x.taps / 2;
    share_work(frame, images.count * images.y.output * per_row, work, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t line = index / per_row;
        const int64_t first = index % per_row * kRowPiece;
        const Piece piece{line / images.y.output,
                          line % images.y.output,
                          first,
                          std::min(kRowPiece, images.x.output - first),
                          0,
                          channels_};
        convolve(frame, images, {{images.at(piece.image, 0, 0), images.pixels.stride}}, piece, destination,
                 scratch.of(thread));
      }
    });
  }

 protected:
  /// The room that `convolve` needs at `sums`.
  int64_t sums_floats(const Images& images, int64_t channels) const {
    return writer_.is_direct() ? 0 : std::min(images.x.output, kRowPiece) * channels;
  }

  void convolve(const Frame& frame, const Images& images, const InputRows& input, const Piece& piece,
                const Destination& destination, float* sums) const {
    const WindowAxis& y = images.y;
    int64_t first_tap = 0;
    int64_t end_tap = y.taps;
    const auto row_of = [&](int64_t tap) { return y.start(piece.row) + tap * y.dilation; };
    while (first_tap < end_tap && !y.contains(row_of(first_tap))) ++first_tap;
    while (first_tap < end_tap && !y.contains(row_of(end_tap - 1))) --end_tap;
    const DepthwiseRow row{
        .pixels = input.pixels.at((row_of(first_tap) - input.first_row) * images.x.input, 0),
        .row_stride = y.dilation * images.x.input * input.pixels.stride,
        .tap_rows = end_tap - first_tap,
        .weights = {weights_ + first_tap * images.x.taps * channels_ + piece.first_channel, channels_},
        .x = images.x,
        .first = piece.first_pixel,
        .count = piece.pixels,
        .channels = piece.channels};
    const int64_t pixel = (piece.image * y.output + piece.row) * images.x.output + piece.first_pixel;
    if (writer_.is_direct()) return convolve_(row, destination.at(pixel, piece.first_channel));
    convolve_(row, {.output = {sums, piece.channels}});
    writer_.store(frame, {sums, piece.channels, pixel, piece.pixels, piece.first_channel, piece.channels});
  }

  ConvGeometry geometry_;
  ResultWriter writer_;

 private:
  const float* weights_;
  int64_t channels_;
  DepthwiseFunction convolve_;
};

/// Expands a few rows of one panel's channels at a time, and convolves them while they are in the cache.
class ExpandedDepthwiseKernel final : public DepthwiseKernel {
 public:
  ExpandedDepthwiseKernel(const Step& expansion, const View& narrow, const Gemm& gemm, const PackedWeights& packed,
                          const Step& step, const Filters& filters, Compilation& compilation)
      : DepthwiseKernel(step, step.inputs[0], filters, compilation),
        narrow_(narrow, compilation.context()),
        gemm_(gemm),
        packed_(packed),
        expansion_writer_(expansion, compilation.context()) {}

  void run(const Frame& frame) const override {
    Plan plan{geometry_.layout(frame), expansion_writer_.destination(frame), writer_.destination(frame)};
    const Images& images = plan.images;
    if (images.output_pixels() == 0) return;
    const int64_t row_floats = std::max<int64_t>(images.x.input, 1) * gemm_.panel_width;
    plan.rows_per_step = std::min(divide_up(kStepFloats, row_floats * images.y.stride), images.y.output);
    plan.sums_offset = ((plan.rows_per_step - 1) * images.y.stride + images.y.span()) * row_floats;
    plan.scratch = queue_of(frame).scratch((plan.sums_offset + sums_floats(images, gemm_.panel_width)) * sizeof(float));

    ThreadPool& pool = pool_of(frame);
    const int64_t panels = packed_.panels.count();
    // Neighbouring bands both expand the rows where they meet.
    const bool is_tall = images.y.input >= kRowsPerOverlap * (images.y.span() - images.y.stride) * pool.size();
    const int64_t shared = images.count * (is_tall ? 1 : panels);
    plan.bands = std::min(pool.size() / std::gcd<int64_t>(shared, pool.size()), images.y.output);
    if (!is_tall && shared >= 4 * pool.size()) plan.bands = 1;
    pool.parallel_for(images.count * plan.bands * panels, [&](int64_t task, int thread) {
      run_band(frame, plan, task / panels, task % panels, plan.scratch.of(thread));
    });
  }

 private:
  inline static const int64_t kStepFloats = getenv("SF") ? atoi(getenv("SF")) : 12 * 1024;
  inline static const int64_t kRowsPerOverlap = getenv("RO") ? atoi(getenv("RO")) : 7;

  struct Plan {
    Images images;
    Destination expanded;
    Destination destination;
    int64_t bands = 1;
    int64_t rows_per_step = 1;
    int64_t sums_offset = 0;
    Scratch scratch;
  };

  void run_band(const Frame& frame, const Plan& plan, int64_t band, int64_t position, float* rows) const {
    const WindowAxis& y = plan.images.y;
    const int64_t width = plan.images.x.input;
    const Panel panel = packed_.panels[position];
    const int64_t stride = round_up(panel.columns, gemm_.lanes);
    const Panel next = packed_.panels[(position + 1) % packed_.panels.count()];
    Upcoming upcoming{packed_.of(next), next.width * packed_.depth};
    Piece piece{.image = band / plan.bands, .first_channel = panel.first_column, .channels = panel.columns};
    const int64_t end_row = y.output * (band % plan.bands + 1) / plan.bands;
    // `rows` holds the input rows in [first, end).
    int64_t first = 0;
    int64_t end = 0;
    for (piece.row = y.output * (band % plan.bands) / plan.bands; piece.row < end_row;) {
      const int64_t step_end = std::min(piece.row + plan.rows_per_step, end_row);
      const int64_t new_first = std::clamp<int64_t>(y.start(piece.row), 0, y.input);
      const int64_t kept = std::max<int64_t>(end - new_first, 0);
      if (kept > 0) {
        std::memmove(rows, rows + (new_first - first) * width * stride, kept * width * stride * sizeof(float));
      }
      first = new_first;
      end = std::clamp<int64_t>(y.start(step_end - 1) + y.span(), 0, y.input);
      expand(frame, plan, panel, (piece.image * y.input + first + kept) * width, (end - first - kept) * width,
             {rows + kept * width * stride, stride}, std::exchange(upcoming, {}));
      for (; piece.row < step_end; ++piece.row) {
        for (piece.first_pixel = 0; piece.first_pixel < plan.images.x.output; piece.first_pixel += kRowPiece) {
          piece.pixels = std::min(kRowPiece, plan.images.x.output - piece.first_pixel);
          convolve(frame, plan.images, {{rows, stride}, first}, piece, plan.destination, rows + plan.sums_offset);
        }
      }
    }
  }

  void expand(const Frame& frame, const Plan& plan, const Panel& panel, int64_t first_pixel, int64_t pixels,
              Rows<float> target, Upcoming upcoming) const {
    if (pixels == 0) return;
    const int64_t stride = narrow_.stride(frame, 0);
    const float* narrow = static_cast<const float*>(frame.addresses[narrow_.buffer]) + frame[narrow_.offset];
    Destination destination = plan.expanded.at(first_pixel, panel.first_column);
    destination.output = target;
    multiply_in_parts(gemm_,
                      {.left = {.data = narrow + first_pixel * stride, .stride = stride},
                       .right = {packed_.of(panel), panel.width},
                       .rows = pixels,
                       .columns = panel.columns,
                       .depth = packed_.depth},
                      upcoming, destination);
  }

  ViewRef narrow_;
  Gemm gemm_;
  const PackedWeights& packed_;
  ResultWriter expansion_writer_;
};

bool is_depthwise(const Filters& filters, const Compilation& compilation) {
  return filters.shape[3] == 1 && filters.shape[0] == filters.groups &&
         filters.groups >= compilation.float_gemm().lanes;
}

/// Whether `step` stores its result, as a dense matrix, just where `images` reads it.
bool stores_exactly(const Step& step, const View& images) {
  const Shape matrix = {product(std::span(images.shape).first(3)), images.shape[3]};
  return step.loop.sizes == matrix && is_dense(images) &&
         std::ranges::any_of(step.loop.code, [&](const Instruction& instruction) {
           return instruction.kind == Instruction::Kind::kStore &&
                  instruction.access == Access{images.buffer, dense_strides(matrix), images.offset};
         });
}

}  // namespace

bool try_add_depthwise(const Step& step, const Filters& filters, Compilation& compilation) {
  if (!is_depthwise(filters, compilation)) return false;
  const View input = compilation.left_operand(step, step.inputs[0], compilation.float_gemm());
  compilation.add(std::make_unique<DepthwiseKernel>(step, input, filters, compilation), {{&step}}, {{input}});
  return true;
}

bool try_add_expanded_depthwise(const Step& expansion, const Step& step, Compilation& compilation) {
  if (expansion.kind != Step::Kind::kMatMul || step.kind != Step::Kind::kConv) return false;
  const std::optional<Filters> weights = matmul_filters(expansion, compilation);
  const std::optional<Filters> filters =
      compilation.constant_filters(step.inputs[1], step.node->attributes.integer("groups"));
  const View& images = step.inputs[0];
  if (!weights || !filters || !is_depthwise(*filters, compilation) || !stores_exactly(expansion, images) ||
      !compilation.is_private(images.buffer) || !simple_form(expansion.loop, compilation.context())) {
    return false;
  }
  const Gemm gemm = compilation.gemm_for(expansion, weights->depth());
  const PanelLayout panels(gemm, 1, filters->groups, compilation.threads());
  // A band of a single long row would not fit the cache.
  if (panels[panels.count() - 1].columns < gemm.lanes || images.shape[1] == Dim(1)) return false;
  const View narrow = compilation.left_operand(expansion, expansion.inputs[0], gemm);
  compilation.add(std::make_unique<ExpandedDepthwiseKernel>(expansion, narrow, gemm, compilation.pack(*weights, gemm),
                                                            step, *filters, compilation),
                  {{&expansion, &step}}, {{narrow}});
  return true;
}

}  // namespace camshaft::cpu
