// A network's first convolution, which has too few channels for a matrix product's rows. It reads padded copies of a
// few rows of the image, in which every window lies at a fixed distance from the first.
#include <algorithm>
#include <array>

#include "backend/cpu/conv.h"
#include "backend/cpu/dispatch.h"
#include "backend/cpu/view_ref.h"
#include "backend/cpu/work_sharing.h"
#include "passes/view.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/stem_conv.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

// The sums of two vectors for each fill the registers.
constexpr int kPixels = kVectorRegisters / 2 - 2;
constexpr int64_t kBandRows = 4;

/// One row of outputs for one panel.
struct Line {
  const float* cells;
  /// For each row of `weights`: where its factor lies, counted from the window's first cell.
  std::span<const int64_t> offsets;
  const float* weights;
  int64_t pixels;
  int64_t columns;
};

/// Neighbouring windows lie `kStep` floats apart.
template <int kStep, int kVectors>
HWY_FLATTEN void convolve_line(const Line line, const Destination& destination) {
  const Finishing finishing(destination);
  const VectorWriter writer(finishing);
  for (int64_t first = 0; first < line.pixels; first += kPixels) {
    F sums[kVectors][kPixels];
    CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) {
      const F bias = writer.bias(j * kLanes, line.columns - j * kLanes);
      CAMSHAFT_UNROLL for (F& sum : sums[j]) sum = bias;
    }
    const float* weights = line.weights;
    for (const int64_t offset : line.offsets) {
      const float* cells = line.cells + first * kStep;
      advance(cells, offset);
      F row[kVectors];
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j, weights += kLanes) row[j] = hn::Load(kF, weights);
      CAMSHAFT_UNROLL for (int i = 0; i < kPixels; ++i) {
        const F factor = hn::Set(kF, cells[i * kStep]);
        CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) sums[j][i] = hn::MulAdd(factor, row[j], sums[j][i]);
      }
    }
    const int64_t count = std::min<int64_t>(kPixels, line.pixels - first);
    if (count == kPixels && line.columns == kVectors * kLanes) {
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) writer.write(sums[j], kPixels, first, j * kLanes, kLanes);
      continue;
    }
    // The rest goes through memory, which keeps the code short.
    F spilled[kVectors * kPixels][1];
    CAMSHAFT_UNROLL for (int i = 0; i < kVectors * kPixels; ++i) spilled[i][0] = sums[i % kVectors][i / kVectors];
    for (int64_t i = 0; i < kVectors * count; ++i) {
      const int64_t column = i % kVectors * kLanes;
      writer.write(spilled[i], 1, first + i / kVectors, column, line.columns - column);
    }
  }
  if (finishing.has_rest) finish(finishing.rest, 0, line.pixels, line.columns);
}

/// For panels of one and of two vectors.
using LineFunctions = std::array<void (*)(Line, const Destination&), 2>;

template <int... kSteps>
std::optional<LineFunctions> functions_for(int64_t step) {
  std::optional<LineFunctions> found;
  ((found = step == kSteps ? LineFunctions{convolve_line<kSteps, 1>, convolve_line<kSteps, 2>} : found), ...);
  return found;
}

class StemKernel final : public Kernel {
 public:
  /// `input` is [N, H, W, C] with dense rows, of single channels or else of whole pixels.
  StemKernel(const Step& step, const View& input, const Filters& filters, const LineFunctions& functions,
             Compilation& compilation)
      : geometry_(step, input, compilation.context().sizes),
        input_(input, compilation.context()),
        writer_(step, compilation.context()),
        functions_(functions),
        cell_(input.strides[2].value()),
        planes_(filters.depth() / cell_),
        columns_(filters.shape[0]) {
    Gemm gemm = compilation.float_gemm();
    gemm.panel_width = 2 * kLanes;
    packed_ = &compilation.pack(filters, gemm);
  }

  void run(const Frame& frame) const override {
    Plan plan{.images = geometry_.layout(frame), .destination = writer_.destination(frame)};
    const auto& [pixels, count, y, x] = plan.images;
    if (x.output == 0) return;
    plan.row_floats = ((round_up<int64_t>(x.output, kPixels) - 1) * x.stride + x.taps) * cell_;
    const int64_t padded_floats = ((kBandRows - 1) * y.stride + y.taps) * planes_ * plan.row_floats;
    const int64_t sums = writer_.is_direct() ? 0 : x.output * columns_;
    const Scratch scratch =
        queue_of(frame).scratch(packed_->depth * sizeof(int64_t) + (padded_floats + sums) * sizeof(float));
    const int64_t work = plan.images.output_pixels() * packed_->size();
    share_work(
        frame, count * y.output, work,
        [&](int64_t begin, int64_t end, int thread) {
          const std::span offsets(scratch.of<int64_t>(thread), packed_->depth);
          auto* padded = reinterpret_cast<float*>(offsets.data() + offsets.size());
          fill_offsets(plan, offsets);
          for (int64_t line = begin, rows = 0; line < end; line += rows) {
            rows = std::min({kBandRows, end - line, plan.images.y.output - line % plan.images.y.output});
            pad_rows(frame, plan, line, rows, padded);
            for (int64_t i = 0; i < rows; ++i) {
              const float* cells = padded + i * plan.images.y.stride * planes_ * plan.row_floats;
              convolve(frame, plan, line + i, cells, offsets, padded + padded_floats);
            }
          }
        },
        /*max_ranges_per_thread=*/4);
  }

 private:
  struct Plan {
    Images images;
    Destination destination;
    /// Of one plane of a padded row.
    int64_t row_floats = 0;
  };

  void fill_offsets(const Plan& plan, std::span<int64_t> offsets) const {
    auto offset = offsets.begin();
    for (int64_t y = 0; y < plan.images.y.taps; ++y) {
      for (int64_t x = 0; x < plan.images.x.taps; ++x) {
        for (int64_t plane = 0; plane < planes_; ++plane) {
          for (int64_t i = 0; i < cell_; ++i) *offset++ = (y * planes_ + plane) * plan.row_floats + x * cell_ + i;
        }
      }
    }
  }

  /// Copies what `rows` rows of outputs read, from `line` on, which counts the rows of all images.
  void pad_rows(const Frame& frame, const Plan& plan, int64_t line, int64_t rows, float* target) const {
    const auto& [pixels, count, y, x] = plan.images;
    const int64_t begin = std::clamp<int64_t>(x.padding * cell_, 0, plan.row_floats);
    const int64_t end = std::clamp((x.padding + x.input) * cell_, begin, plan.row_floats);
    const int64_t first = y.start(line % y.output);
    for (int64_t row = first; row < first + (rows - 1) * y.stride + y.taps; ++row) {
      for (int64_t plane = 0; plane < planes_; ++plane, target += plan.row_floats) {
        float* rest = target;
        if (y.contains(row) && begin < end) {
          const float* source = input_.at<float>(frame, line / y.output, row, 0, plane) + begin - x.padding * cell_;
          rest = std::copy_n(source, end - begin, std::fill_n(target, begin, 0.0F));
        }
        std::fill(rest, target + plan.row_floats, 0.0F);
      }
    }
  }

  void convolve(const Frame& frame, const Plan& plan, int64_t line, const float* cells,
                std::span<const int64_t> offsets, float* sums) const {
    const int64_t pixels = plan.images.x.output;
    const Destination to =
        writer_.is_direct() ? plan.destination.at(line * pixels, 0) : Destination{.output = {sums, columns_}};
    for (int64_t position = 0; position < packed_->panels.count(); ++position) {
      const Panel panel = packed_->panels[position];
      functions_[panel.width / kLanes - 1]({cells, offsets, packed_->of(panel), pixels, panel.columns},
                                           to.at(0, panel.first_column));
    }
    if (!writer_.is_direct()) writer_.store(frame, {sums, columns_, line * pixels, pixels, 0, columns_});
  }

  ConvGeometry geometry_;
  ViewRef input_;
  ResultWriter writer_;
  LineFunctions functions_;
  /// A pixel's channels are `cell_` neighbouring floats in each of `planes_` planes.
  int64_t cell_;
  int64_t planes_;
  int64_t columns_;
  const PackedWeights* packed_ = nullptr;
};

}  // namespace

std::unique_ptr<Kernel> stem_kernel(const Step& step, const View& input, const Filters& filters,
                                    Compilation& compilation) {
  const int64_t step_floats = step.node->attributes.integers("strides")[1] * input.strides[2].value();
  const std::optional<LineFunctions> functions = functions_for<1, 2, 3, 6>(step_floats);
  return functions ? std::make_unique<StemKernel>(step, input, filters, *functions, compilation) : nullptr;
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {
namespace {

/// If `copier` only turns planes of channels into the dense `images`, those planes.
std::optional<View> planes_before(const Step& copier, const View& images, const Compilation& compilation) {
  const Loop& loop = copier.loop;
  if (copier.kind != Step::Kind::kLoop || loop.code.size() != 2 || loop.code[0].kind != Instruction::Kind::kLoad)
    return std::nullopt;
  const Access& source = loop.code[0].access;
  const Access& target = loop.code[1].access;
  if (target.buffer != images.buffer || target.offset != images.offset || !compilation.is_private(images.buffer) ||
      compilation.dtype_of({source}) != DType::kF32 || product(loop.sizes) != product(images.shape)) {
    return std::nullopt;
  }
  const Dim pixels = images.shape[1] * images.shape[2];
  const Dim& channels = images.shape[3];
  View planes{{source.buffer, {0, images.shape[2], 1, 0}, source.offset}, images.shape};
  for (size_t axis = 0; axis < loop.sizes.size(); ++axis) {
    const auto is = [&](const Dim& size, const Dim& stride) {
      return loop.sizes[axis] == size && target.strides[axis] == stride;
    };
    if (is(images.shape[0], pixels * channels)) planes.strides[0] = source.strides[axis];
    else if (is(channels, 1)) planes.strides[3] = source.strides[axis];
    else if (!is(pixels, channels) || source.strides[axis] != Dim(1)) return std::nullopt;
  }
  return planes;
}

bool is_stem(const Step& step, const Filters& filters, const Compilation& compilation) {
  // With more outputs a matrix product is as fast, and with fewer rows there are too few tasks.
  constexpr int64_t kMostChannels = 4;
  constexpr int64_t kLeastOutputs = 9;
  constexpr int64_t kMostOutputs = 64;
  constexpr int64_t kLeastSide = 8;
  const ConvAxis y = typical_axis(step, 0);
  const ConvAxis x = typical_axis(step, 1);
  return filters.groups == 1 && filters.depth() <= kMostChannels && filters.shape[0] <= kMostOutputs &&
         filters.shape[0] >= kLeastOutputs && std::min(y.output, x.output) >= kLeastSide && y.stride <= y.taps &&
         y.dilation == 1 && x.dilation == 1 && is_dense(step.inputs[0]) &&
         compilation.dtype_of(step.inputs[0]) == DType::kF32;
}

}  // namespace

size_t add_stem(std::span<const Step> steps, Compilation& compilation) {
  const size_t count = steps[0].kind == Step::Kind::kLoop ? 2 : 1;
  if (count > steps.size() || steps[count - 1].kind != Step::Kind::kConv) return 0;
  const Step& step = steps[count - 1];
  const std::optional<Filters> filters =
      compilation.constant_filters(step.inputs[1], step.node->attributes.integer("groups"));
  if (!filters || !is_stem(step, *filters, compilation)) return 0;
  View images = step.inputs[0];
  images.strides = dense_strides(images.shape);
  const std::optional<View> input = count == 2 ? planes_before(steps[0], images, compilation) : images;
  std::unique_ptr<Kernel> kernel =
      input ? CAMSHAFT_DISPATCH(stem_kernel)(step, *input, *filters, compilation) : nullptr;
  if (kernel == nullptr) return 0;
  const std::array covered = {steps.data(), &step};
  compilation.add(std::move(kernel), std::span(covered).last(count), {{*input}});
  return count;
}

}  // namespace camshaft::cpu
#endif
