// Expansion, depthwise convolution and projection in one pass over bands of rows, so that the wide values between them
// stay in one core's cache.
#include <algorithm>
#include <bit>
#include <numeric>

#include "backend/cpu/conv.h"
#include "backend/cpu/depthwise_math.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/matmul.h"
#include "backend/cpu/product.h"
#include "passes/view.h"

namespace camshaft::cpu {
namespace {

// A band is done in steps of about this many pixels.
constexpr int64_t kStepPixels = 112;

/// The steps of a block. All but `depthwise` may be absent.
struct BlockSteps {
  const Step* expansion = nullptr;
  const Step* depthwise = nullptr;
  const Step* projection = nullptr;
};

struct Pointwise {
  Pointwise(const Step& step, Compilation& compilation)
      : gemm(compilation.gemm_for(step, step.inputs[0].shape[1])),
        weights(compilation.pack(*matmul_filters(step, compilation), gemm)),
        writer(step, compilation.context()) {}

  void multiply(Rows<const float> left, int64_t rows, const Panel& panel, Upcoming upcoming,
                const Destination& to) const {
    multiply_in_parts(gemm,
                      {.left = {.data = left.data, .stride = left.stride},
                       .right = {weights.of(panel), panel.width},
                       .rows = rows,
                       .columns = panel.columns,
                       .depth = weights.depth},
                      upcoming, to);
  }

  /// The panel after that at `position`, or what follows the last.
  Upcoming after(int64_t position) const {
    if (position + 1 == weights.panels.count()) return following_weights(weights, 0, 1);
    const Panel next = weights.panels[position + 1];
    return {weights.of(next), next.width * weights.depth};
  }

  Gemm gemm;
  const PackedWeights& weights;
  ResultWriter writer;
};

/// Neighbouring bands both expand the rows where they meet, which costs more the deeper the expansion is.
bool suits_bands(int64_t height, int64_t overlap, int64_t expansion_depth, int threads) {
  const int64_t least_band = std::max<int64_t>(overlap * expansion_depth / 32, 6);
  return threads == 1 || height >= std::max(least_band, 3 * overlap) * threads;
}

class DepthwiseBlockKernel final : public Kernel {
 public:
  /// `input` is that of the first step. `totals` is a dense [images, threads, channels] for the sums of bands.
  DepthwiseBlockKernel(const BlockSteps& steps, const View& input, const Filters& filters, BufferId totals,
                       Compilation& compilation)
      : geometry_(*steps.depthwise, steps.depthwise->inputs[0], compilation.context().sizes),
        writer_(*steps.depthwise, compilation.context()),
        filters_(compilation.pack_depthwise(filters)),
        channels_(filters.shape[0]),
        math_(choose_depthwise()),
        input_(input, compilation.context()),
        totals_(totals) {
    if (steps.expansion != nullptr) expansion_.emplace(*steps.expansion, compilation);
    if (steps.projection != nullptr) projection_.emplace(*steps.projection, compilation);
  }

  void run(const Frame& frame) const override {
    const Plan plan = this->plan(frame);
    const int64_t tasks = plan.images.count * plan.bands * plan.shares;
    pool_of(frame).parallel_for(tasks, [&](int64_t task, int thread) {
      run_band(frame, plan, task / plan.shares, task % plan.shares, plan.scratch.of(thread));
    });
  }

 private:
  struct Plan {
    Images images;
    Destination expanded;
    Destination convolved;
    Destination projected;
    /// Each image is cut into bands, and the channels of a band into shares.
    int64_t bands = 1;
    int64_t shares = 1;
    int64_t step_rows = 1;
    int64_t ring_rows = 0;
    /// Scratch memory holds a ring of expanded rows for each panel, then what the projection reads, then its sums.
    int64_t ring_floats = 0;
    int64_t wide_offset = 0;
    int64_t rounded_offset = 0;
    int64_t sums_offset = 0;
    Scratch scratch;
  };

  /// Some rows of one image.
  struct Part {
    int64_t image = 0;
    Patch patch;
    /// The input rows that earlier parts have not expanded.
    int64_t first_input = 0;
    int64_t end_input = 0;
    /// It is the first of its band, so the weights are not yet in the cache.
    bool is_first = true;
  };

  int64_t panel_count() const { return expansion_ ? expansion_->weights.panels.count() : 1; }
  int64_t wide_stride() const { return round_up<int64_t>(channels_, kAlignment / sizeof(float)); }

  Plan plan(const Frame& frame) const {
    Plan plan{.images = expansion_ ? geometry_.layout(frame) : geometry_.images(frame)};
    const auto& [pixels, count, y, x] = plan.images;
    if (expansion_) plan.expanded = expansion_->writer.destination(frame);
    if (projection_) plan.projected = projection_->writer.destination(frame);
    plan.convolved = writer_.destination(frame);

    const int threads = pool_of(frame).size();
    plan.shares = projection_ ? 1 : panel_count();
    const bool prefers_bands =
        plan.shares == 1 || suits_bands(y.input, y.span() - y.stride, expansion_->weights.depth, threads);
    const int64_t tasks = prefers_bands ? count : count * plan.shares;
    if (tasks < 4 * threads) plan.bands = std::clamp<int64_t>(y.output, 1, threads / std::gcd<int64_t>(tasks, threads));

    const int64_t band_rows = std::max<int64_t>(divide_up(y.output, plan.bands), 1);
    plan.step_rows = divide_up(band_rows, divide_up(band_rows, divide_up(kStepPixels, std::max<int64_t>(x.output, 1))));
    if (expansion_) {
      plan.ring_rows = std::bit_ceil<uint64_t>(std::min((plan.step_rows - 1) * y.stride + y.span(), y.input));
      plan.ring_floats = plan.ring_rows * x.input * expansion_->gemm.panel_width;
    }
    const int64_t step_pixels = projection_ ? plan.step_rows * x.output : 0;
    plan.wide_offset = plan.ring_floats * (panel_count() / plan.shares);
    plan.rounded_offset = plan.wide_offset + step_pixels * wide_stride();
    plan.sums_offset = plan.rounded_offset + step_pixels * wide_stride() / 2;
    const int64_t sums = projection_ ? step_pixels * projection_->gemm.panel_width : 0;
    plan.scratch = queue_of(frame).scratch((plan.sums_offset + sums) * sizeof(float));
    return plan;
  }

  void run_band(const Frame& frame, const Plan& plan, int64_t index, int64_t share, float* scratch) const {
    const ConvAxis& y = plan.images.y;
    const int64_t band = index % plan.bands;
    const int64_t end_row = y.output * (band + 1) / plan.bands;
    const int64_t panels = panel_count() / plan.shares;
    Part part{.image = index / plan.bands, .patch = {.end_column = plan.images.x.output}};
    Patch& patch = part.patch;
    float* totals = start_totals(frame, plan, part.image, band, share);
    for (patch.first_row = y.output * band / plan.bands; patch.first_row < end_row; patch.first_row = patch.end_row) {
      patch.end_row = std::min(patch.first_row + plan.step_rows, end_row);
      part.first_input = std::max(part.end_input, y.start(patch.first_row));
      part.end_input = std::clamp<int64_t>(y.start(patch.end_row - 1) + y.span(), 0, y.input);
      const int64_t pixel = (part.image * y.output + patch.first_row) * patch.end_column;
      const int64_t pixels = (patch.end_row - patch.first_row) * patch.end_column;
      const Rows<float> wide{scratch + plan.wide_offset, wide_stride()};
      for (int64_t i = 0; i < panels; ++i) {
        const Panel panel = panel_at(share + i);
        const DepthwiseInput input = rows_of(frame, plan, part, share + i, scratch + i * plan.ring_floats);
        Destination to = plan.convolved.at(pixel, panel.first_column);
        if (projection_) to.output = wide.at(0, panel.first_column);
        patch.channels = panel.columns;
        math_.convolve(plan.images, input, patch, filters_.from(panel.first_column), to);
        if (totals != nullptr) math_.add_rows(to.output, pixels, panel.columns, totals);
      }
      if (projection_) project(frame, plan, pixel, pixels, part.is_first, scratch);
      part.is_first = false;
    }
  }

  Panel panel_at(int64_t position) const {
    return expansion_ ? expansion_->weights.panels[position] : Panel{.columns = channels_};
  }

  /// Clears this task's totals, and those of the bands that this run does not have.
  float* start_totals(const Frame& frame, const Plan& plan, int64_t image, int64_t band, int64_t share) const {
    if (totals_ < 0) return nullptr;
    const int slots = pool_of(frame).size();
    const Panel panel = panel_at(share);
    float* first = static_cast<float*>(frame.addresses[totals_]) + image * slots * channels_ + panel.first_column;
    for (int64_t slot = band; slot < slots; slot += plan.bands)
      std::fill_n(first + slot * channels_, panel.columns, 0.0F);
    return first + band * channels_;
  }

  /// What the convolution reads for one panel's channels.
  DepthwiseInput rows_of(const Frame& frame, const Plan& plan, const Part& part, int64_t position, float* ring) const {
    const Images& images = plan.images;
    if (!expansion_) return {{images.at(part.image, 0, 0), images.pixels.stride}};
    const Panel panel = panel_at(position);
    const Rows<const float> narrow{static_cast<const float*>(frame.addresses[input_.buffer]) + frame[input_.offset],
                                   input_.stride(frame, 0)};
    const Rows<float> expanded{ring, round_up(panel.columns, expansion_->gemm.lanes)};
    for (int64_t row = part.first_input, count = 0; row < part.end_input && images.x.input > 0; row += count) {
      const int64_t place = row & (plan.ring_rows - 1);
      count = std::min(part.end_input - row, plan.ring_rows - place);
      const int64_t pixel = (part.image * images.y.input + row) * images.x.input;
      Destination to = plan.expanded.at(pixel, panel.first_column);
      to.output = expanded.at(place * images.x.input, 0);
      expansion_->multiply(narrow.at(pixel, 0), count * images.x.input, panel,
                           part.is_first ? expansion_->after(position) : Upcoming(), to);
    }
    return {{expanded.data, expanded.stride}, plan.ring_rows - 1};
  }

  void project(const Frame& frame, const Plan& plan, int64_t pixel, int64_t pixels, bool fetches,
               float* scratch) const {
    if (pixels == 0) return;
    const auto& [gemm, weights, writer] = *projection_;
    Rows<const float> left{scratch + plan.wide_offset, wide_stride()};
    if (gemm.format == GemmFormat::kBf16) {
      const Rows<float> rounded{scratch + plan.rounded_offset, left.stride / 2};
      gemm.prepare(left, pixels, channels_, {.output = rounded});
      left = {rounded.data, rounded.stride};
    }
    const Rows<float> sums{scratch + plan.sums_offset, gemm.panel_width};
    for (int64_t position = 0; position < weights.panels.count(); ++position) {
      const Panel panel = weights.panels[position];
      projection_->multiply(
          left, pixels, panel, fetches ? projection_->after(position) : Upcoming(),
          writer.is_direct() ? plan.projected.at(pixel, panel.first_column) : Destination{.output = sums});
      if (!writer.is_direct())
        writer.store(frame, {sums.data, sums.stride, pixel, pixels, panel.first_column, panel.columns});
    }
  }

  ConvGeometry geometry_;
  ResultWriter writer_;
  DepthwiseFilters filters_;
  int64_t channels_;
  DepthwiseMath math_;
  ViewRef input_;
  BufferId totals_;
  std::optional<Pointwise> expansion_;
  std::optional<Pointwise> projection_;
};

/// Where a step with a simple epilogue stores its result, as [pixels, channels].
std::optional<View> stored_matrix(const Step& step, const Compilation& compilation) {
  if (!simple_form(step.loop, compilation.context())) return std::nullopt;
  const auto store = std::ranges::find(step.loop.code, Instruction::Kind::kStore, &Instruction::kind);
  return View{store->access, step.loop.sizes};
}

/// Whether `reader`, which is dense, is the only use of `stored`.
bool is_only_reader(const View& reader, const std::optional<View>& stored, const Compilation& compilation) {
  return stored && reader.buffer == stored->buffer && reader.offset == stored->offset && is_dense(reader) &&
         is_dense(*stored) && reader.shape.back() == stored->shape[1] &&
         product(reader.shape) == product(stored->shape) && compilation.is_private(reader.buffer);
}

bool is_pointwise(const Step& step, const Compilation& compilation) {
  return step.kind == Step::Kind::kMatMul && matmul_filters(step, compilation);
}

bool is_expansion(const Step& step, const Step& depthwise, const Compilation& compilation) {
  if (!is_pointwise(step, compilation) ||
      !is_only_reader(depthwise.inputs[0], stored_matrix(step, compilation), compilation)) {
    return false;
  }
  const Gemm& gemm = compilation.float_gemm();
  const PanelLayout panels(gemm, 1, step.inputs[1].shape[1].value(), compilation.threads());
  return panels[panels.count() - 1].columns >= gemm.lanes;
}

/// If `step` sums `stored` over the pixels of each image, the same step over totals [images, slots, channels].
std::optional<Step> sum_of_totals(Step step, const View& stored, const Shape& result_shape, int slots) {
  Loop& loop = step.loop;
  const Dim& channels = stored.shape[1];
  const Dim pixels = result_shape[1] * result_shape[2];
  Shape sizes = {result_shape[0], channels, pixels};
  Shape strides = {pixels * stored.strides[0], 1, stored.strides[0]};
  Shape total_strides = {channels * slots, 1, channels};
  if (sizes[0] == Dim(1)) {
    for (Shape* shape : {&sizes, &strides, &total_strides}) shape->erase(shape->begin());
  }
  const auto is_per_pixel = [](const Instruction& instruction) { return !instruction.is_per_row; };
  const auto is_reduce = [](const Instruction& instruction) { return instruction.kind == Instruction::Kind::kReduce; };
  if (step.kind != Step::Kind::kLoop || loop.sizes != sizes || loop.inner_axes != 1 ||
      std::ranges::count_if(loop.code, is_per_pixel) != 1 || std::ranges::count_if(loop.code, is_reduce) != 1) {
    return std::nullopt;
  }
  const Instruction& reduce = *std::ranges::find_if(loop.code, is_reduce);
  Instruction& load = loop.code[reduce.operands[0]];
  if (reduce.fn != Fn::kAdd || load.kind != Instruction::Kind::kLoad ||
      load.access != Access{stored.buffer, strides, stored.offset}) {
    return std::nullopt;
  }
  load.access = {.strides = total_strides};
  loop.sizes.back() = slots;
  return step;
}

}  // namespace

size_t add_depthwise_block(std::span<const Step> steps, Compilation& compilation) {
  const size_t middle = steps[0].kind == Step::Kind::kMatMul ? 1 : 0;
  if (middle >= steps.size() || steps[middle].kind != Step::Kind::kConv) return 0;
  const Step& depthwise = steps[middle];
  const View& images = depthwise.inputs[0];
  const std::optional<Filters> filters =
      compilation.constant_filters(depthwise.inputs[1], depthwise.node->attributes.integer("groups"));
  // A band of a single long row would not fit the cache.
  if (!filters || !is_depthwise(*filters, compilation) || images.shape[1] == Dim(1) ||
      compilation.dtype_of(images) != DType::kF32)
    return 0;
  const std::optional<View> stored = stored_matrix(depthwise, compilation);
  if (!stored || (middle == 1 && !is_expansion(steps[0], depthwise, compilation))) return 0;

  BlockSteps block{.expansion = middle == 1 ? steps.data() : nullptr, .depthwise = &depthwise};
  std::optional<Step> sum;
  if (middle + 1 < steps.size()) {
    const Step& next = steps[middle + 1];
    const int64_t overlap =
        block.expansion != nullptr ? filters->shape[1] - depthwise.node->attributes.integers("strides")[0] : 0;
    if (is_pointwise(next, compilation) && is_only_reader(next.inputs[0], stored, compilation) &&
        suits_bands(depthwise.result_shape[1].hint(), overlap, steps[0].inputs[0].shape.back().hint(),
                    compilation.threads())) {
      block.projection = &next;
    }
    sum = sum_of_totals(next, *stored, depthwise.result_shape, compilation.threads());
  }
  std::vector<const Step*> covered = {block.expansion, block.depthwise, block.projection};
  std::erase(covered, nullptr);
  if (covered.size() == 1 && !sum) return 0;

  const CompileContext& context = compilation.context();
  const View input = middle == 0
                         ? images
                         : compilation.left_operand(steps[0], steps[0].inputs[0],
                                                    compilation.gemm_for(steps[0], steps[0].inputs[0].shape[1]));
  const BufferId totals =
      sum ? context.schedule.add_temporary(DType::kF32, images.shape[0] * compilation.threads() * filters->shape[0])
          : -1;
  Kernel& kernel = compilation.add(std::make_unique<DepthwiseBlockKernel>(block, input, *filters, totals, compilation),
                                   covered, {{input}});
  if (!sum) return covered.size();
  kernel.writes.push_back(totals);
  std::ranges::find(sum->loop.code, false, &Instruction::is_per_row)->access.buffer = totals;
  compilation.add(make_loop_kernel(*sum, context), *sum);
  return covered.size() + 1;
}

}  // namespace camshaft::cpu
