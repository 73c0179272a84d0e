// It reads padded copies of a few rows of the image, in which every window lies at a fixed distance from the first.
#include "backend/cpu/stem.h"

#include <algorithm>
#include <array>

#include "backend/cpu/dispatch.h"
#include "backend/cpu/view_ref.h"
#include "backend/cpu/work_sharing.h"
#include "passes/view.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/stem.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

// The sums of two vectors for each fill the registers.
constexpr int kPixels = kVectorRegisters / 2 - 2;

/// One row of outputs for one panel.
struct Line {
  const float* cells;
  /// For each row of `weights`: where its factor lies, counted from the window's first cell.
  std::span<const int64_t> offsets;
  const float* weights;
  int64_t pixels;
  int64_t columns;
  /// Input that is read soon. Each tile fetches the next `upcoming_floats` of each of its planes.
  Rows<const float> upcoming;
  int64_t upcoming_planes;
  int64_t upcoming_floats;
};

/// Neighbouring windows lie `kStep` floats apart.
template <int kStep, int kVectors>
HWY_FLATTEN void convolve_line(const Line line, const Destination& destination) {
  const Finishing finishing(destination);
  const VectorWriter writer(finishing);
  for (int64_t first = 0; first < line.pixels; first += kPixels) {
    finishing.rest.output.at(first + kPixels, 0).prefetch(kPixels, kVectors * kLanes);
    line.upcoming.at(0, first / kPixels * line.upcoming_floats).prefetch(line.upcoming_planes, line.upcoming_floats);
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

template <int kStep>
constexpr LineFunctions kLineFunctions = {convolve_line<kStep, 1>, convolve_line<kStep, 2>};

/// `step` divides 6: a stride of 1 or 2, over planes or over pixels of three channels.
LineFunctions functions_for(int64_t step) {
  return step == 1   ? kLineFunctions<1>
         : step == 2 ? kLineFunctions<2>
         : step == 3 ? kLineFunctions<3>
                     : kLineFunctions<6>;
}

class PaddingStem final : public Stem {
 public:
  PaddingStem(const StemSteps& stem, int64_t step, Compilation& compilation)
      : geometry_(*stem.steps.back(), stem.input, compilation.context().sizes),
        input_(stem.input, compilation.context()),
        functions_(functions_for(step)),
        cell_(stem.input.strides[2].value()),
        planes_(stem.filters.depth() / cell_) {
    Gemm gemm = compilation.float_gemm();
    gemm.panel_width = 2 * kLanes;
    packed_ = &compilation.pack(stem.filters, gemm);
  }

  int64_t scratch_floats(const Frame& frame, int64_t rows) const override {
    const Plan plan = this->plan(frame);
    const ConvAxis& y = plan.images.y;
    return round_up<int64_t>(2 * packed_->depth + ((rows - 1) * y.stride + y.taps) * planes_ * plan.row_floats, kLanes);
  }

  void convolve(const Frame& frame, int64_t line, int64_t rows, const Destination& destination,
                float* scratch) const override {
    const Plan plan = this->plan(frame);
    const std::span offsets(reinterpret_cast<int64_t*>(scratch), packed_->depth);
    float* cells = scratch + 2 * packed_->depth;
    fill_offsets(plan, offsets);
    pad_rows(frame, plan, line, rows, cells);
    const auto& [source, count, y, x] = plan.images;
    const int64_t pixels = x.output;
    for (int64_t row = 0; row < rows; ++row, cells += y.stride * planes_ * plan.row_floats) {
      const int64_t later = y.start(line % y.output + rows + row) + y.taps - y.stride;
      const Rows<const float> upcoming{input_.at<float>(frame, line / y.output, later), input_.stride(frame, 3)};
      for (int64_t position = 0; position < packed_->panels.count(); ++position) {
        const Panel panel = packed_->panels[position];
        functions_[panel.width / kLanes - 1](
            {cells, offsets, packed_->of(panel), pixels, panel.columns, upcoming,
             position == 0 && y.contains(later) ? planes_ : 0, kPixels * x.stride * y.stride * cell_},
            destination.at(row * pixels, panel.first_column));
      }
    }
  }

 private:
  struct Plan {
    Images images;
    /// Of one plane of a padded row.
    int64_t row_floats = 0;
  };

  Plan plan(const Frame& frame) const {
    const Images images = geometry_.layout(frame);
    return {images, ((round_up<int64_t>(images.x.output, kPixels) - 1) * images.x.stride + images.x.taps) * cell_};
  }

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

  ConvGeometry geometry_;
  ViewRef input_;
  LineFunctions functions_;
  /// A pixel's channels are `cell_` neighbouring floats in each of `planes_` planes.
  int64_t cell_;
  int64_t planes_;
  const PackedWeights* packed_ = nullptr;
};

}  // namespace

std::unique_ptr<Stem> padding_stem(const StemSteps& stem, int64_t step, Compilation& compilation) {
  return std::make_unique<PaddingStem>(stem, step, compilation);
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {
namespace {

class StemKernel final : public Kernel {
 public:
  StemKernel(const StemSteps& stem, Compilation& compilation)
      : geometry_(*stem.steps.back(), stem.input, compilation.context().sizes),
        writer_(*stem.steps.back(), compilation.context()),
        stem_(make_stem(stem, compilation)),
        columns_(stem.filters.shape[0]),
        weights_(element_count(stem.filters.shape)) {}

  void run(const Frame& frame) const override {
    const Images images = geometry_.layout(frame);
    if (images.output_pixels() == 0) return;
    const int64_t height = images.y.output;
    const int64_t width = images.x.output;
    const int64_t sums = writer_.is_direct() ? 0 : Stem::kBandRows * width * columns_;
    const Scratch scratch =
        queue_of(frame).scratch((sums + stem_->scratch_floats(frame, Stem::kBandRows)) * sizeof(float));
    const Destination destination = writer_.destination(frame);
    const auto run_lines = [&](int64_t begin, int64_t end, int thread) {
      const Rows<float> results{scratch.of(thread), columns_};
      for (int64_t line = begin, rows = 0; line < end; line += rows) {
        rows = std::min({Stem::kBandRows, end - line, height - line % height});
        stem_->convolve(frame, line, rows, writer_.is_direct() ? destination.at(line * width, 0) : Destination{results},
                        results.data + sums);
        if (!writer_.is_direct())
          writer_.store(frame, {results.data, columns_, line * width, rows * width, 0, columns_});
      }
    };
    share_work(frame, images.count * height, images.output_pixels() * weights_, run_lines, /*max_ranges_per_thread=*/4);
  }

 private:
  ConvGeometry geometry_;
  ResultWriter writer_;
  std::unique_ptr<Stem> stem_;
  int64_t columns_;
  int64_t weights_;
};

/// The floats between neighbouring windows.
int64_t step_of(const Step& step, const View& input) {
  return step.node->attributes.integers("strides")[1] * input.strides[2].value();
}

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

std::optional<StemSteps> find_stem(std::span<const Step> steps, const Compilation& compilation) {
  const bool has_copier = steps[0].kind == Step::Kind::kLoop && steps.size() > 1;
  const Step& step = steps[has_copier ? 1 : 0];
  if (step.kind != Step::Kind::kConv) return std::nullopt;
  const std::optional<Filters> filters =
      compilation.constant_filters(step.inputs[1], step.node->attributes.integer("groups"));
  if (!filters || !is_stem(step, *filters, compilation)) return std::nullopt;
  View images = step.inputs[0];
  images.strides = dense_strides(images.shape);
  const std::optional<View> input = has_copier ? planes_before(steps[0], images, compilation) : images;
  if (!input || 6 % step_of(step, *input) != 0) return std::nullopt;
  return StemSteps{has_copier ? std::vector{steps.data(), &step} : std::vector{&step}, *input, *filters};
}

std::unique_ptr<Stem> make_stem(const StemSteps& stem, Compilation& compilation) {
  return CAMSHAFT_DISPATCH(padding_stem)(stem, step_of(*stem.steps.back(), stem.input), compilation);
}

void add_stem(const StemSteps& stem, Compilation& compilation) {
  compilation.add(std::make_unique<StemKernel>(stem, compilation), stem.steps, {{stem.input}});
}

}  // namespace camshaft::cpu
#endif
