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
// More weights than this do not stay in the cache from step to step, so steps are longer and fetch them again.
constexpr int64_t kResidentFloats = 96 * 1024;

/// The steps of a block. All but `depthwise` may be absent, and a stem stands in for the expansion.
struct BlockSteps {
  const StemSteps* stem = nullptr;
  const Step* expansion = nullptr;
  const Step* depthwise = nullptr;
  const Step* projection = nullptr;
};

/// The rows of a pointwise product, in each form that its panels may need.
struct PointwiseRows {
  Rows<const float> plain;
  Rows<const float> paired;

  PointwiseRows from(int64_t row) const { return {plain.at(row, 0), paired.at(row, 0)}; }
};

struct Pointwise {
  Pointwise(const Step& step, Compilation& compilation)
      : gemm(compilation.gemm_for(step, step.inputs[0].shape[1])),
        weights(compilation.pack_balanced(*matmul_filters(step, compilation), gemm)),
        paired(weights.pairing.size > 0 ? choose_paired_gemm(gemm) : std::nullopt),
        writer(step, compilation.context()) {}

  /// The floats that `prepare` needs.
  int64_t room(int64_t rows) const { return paired ? rows * paired_row_stride(weights.depth) : 0; }

  PointwiseRows prepare(Rows<const float> left, int64_t rows, float* room) const {
    const bool pairs = paired && rows >= kLeastPairedRows &&
                       paired->prepare({left.data, left.stride}, rows, weights.depth, weights.pairing.size, room);
    return {left, {pairs ? room : nullptr, paired_row_stride(weights.depth)}};
  }

  void multiply(const PointwiseRows& left, int64_t rows, int64_t position, Upcoming upcoming,
                const Destination& to) const {
    const Panel panel = weights.panels[position];
    PanelProduct product{
        {left.plain.data, left.plain.stride}, {weights.of(panel), panel.width}, rows, panel.columns, weights.depth};
    product.column_scales = weights.pairing.scales_of(panel);
    Gemm routines = gemm;
    if (left.paired && rows >= kLeastPairedRows && weights.pairing.suits[position]) {
      product.left = {left.paired.data, left.paired.stride};
      product.column_terms = &weights.pairing.column_terms[panel.position];
      routines.multiply = paired->multiply;
    }
    multiply_in_parts(routines, product, upcoming, to);
  }

  Upcoming panel_at(int64_t position) const {
    const Panel panel = weights.panels[position];
    return {weights.of(panel), panel.width * weights.depth};
  }

  Gemm gemm;
  const PackedWeights& weights;
  std::optional<PairedGemm> paired;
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
    if (steps.stem != nullptr) {
      stem_ = make_stem(*steps.stem, compilation);
      stem_writer_.emplace(*steps.stem->steps.back(), compilation.context());
    }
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
    /// Scratch memory holds a ring of expanded rows for each panel, rows prepared for a product, what the projection
    /// reads, and its sums.
    int64_t ring_floats = 0;
    int64_t prepared_offset = 0;
    int64_t wide_offset = 0;
    int64_t sums_offset = 0;
    Scratch scratch;
  };

  /// Some rows and some panels' channels of one image.
  struct Part {
    int64_t image = 0;
    int64_t first_panel = 0;
    int64_t end_panel = 0;
    Patch patch;
    /// The input rows that earlier parts have not expanded.
    int64_t first_input = 0;
    int64_t end_input = 0;
    /// Whether the weights are not in the cache.
    bool fetches = true;
    /// The first weights that are read after this part's.
    Upcoming following;
  };

  int64_t panel_count() const { return expansion_ ? expansion_->weights.panels.count() : 1; }
  int64_t wide_stride() const { return round_up<int64_t>(channels_, kAlignment / sizeof(float)); }

  Plan plan(const Frame& frame) const {
    Plan plan{.images = expansion_ || stem_ ? geometry_.layout(frame) : geometry_.images(frame)};
    const auto& [pixels, count, y, x] = plan.images;
    if (expansion_) plan.expanded = expansion_->writer.destination(frame);
    if (stem_) plan.expanded = stem_writer_->destination(frame);
    if (projection_) plan.projected = projection_->writer.destination(frame);
    plan.convolved = writer_.destination(frame);

    const int threads = pool_of(frame).size();
    const bool prefers_bands = projection_ || panel_count() == 1 ||
                               suits_bands(y.input, y.span() - y.stride, expansion_->weights.depth, threads);
    const int64_t cuts = count < 4 * threads ? threads / std::gcd<int64_t>(count, threads) : 1;
    if (!prefers_bands) plan.shares = std::min(cuts, panel_count());
    plan.bands = std::clamp<int64_t>(y.output, 1, cuts / plan.shares);

    const int64_t band_rows = std::max<int64_t>(divide_up(y.output, plan.bands), 1);
    const int64_t wanted_pixels = keeps_weights(plan) && plan.shares == 1 ? kStepPixels : 2 * kStepPixels;
    // Two rows share most of their input, but their expansion would not fit the cache.
    const int64_t wanted_rows =
        std::max<int64_t>(divide_up(wanted_pixels, std::max<int64_t>(x.output, 1)), expansion_ ? 1
                                                                                    : stem_    ? Stem::kBandRows
                                                                                               : 2);
    plan.step_rows = divide_up(band_rows, divide_up(band_rows, wanted_rows));
    lay_out_scratch(frame, plan, /*has_one_step=*/plan.step_rows == band_rows);
    return plan;
  }

  void lay_out_scratch(const Frame& frame, Plan& plan, bool has_one_step) const {
    const auto& [pixels, count, y, x] = plan.images;
    const int64_t step_pixels = projection_ ? plan.step_rows * x.output : 0;
    int64_t prepared = 0;
    if (expansion_ || stem_) {
      const int64_t input_rows = std::min((plan.step_rows - 1) * y.stride + y.span(), y.input);
      plan.ring_rows = std::bit_ceil<uint64_t>(input_rows);
      const int64_t ring_floats = plan.ring_rows * x.input * (stem_ ? wide_stride() : expansion_->gemm.panel_width);
      // A band of one step needs nothing of a panel once that is convolved.
      plan.ring_floats = has_one_step ? 0 : ring_floats;
      plan.prepared_offset = plan.ring_floats * (divide_up(panel_count(), plan.shares) - 1) + ring_floats;
      prepared = stem_ ? stem_->scratch_floats(frame, input_rows) : expansion_->room(input_rows * x.input);
    }
    if (projection_) prepared = std::max({prepared, projection_->room(step_pixels), step_pixels * wide_stride() / 2});
    plan.wide_offset = plan.prepared_offset + round_up<int64_t>(prepared, kAlignment / sizeof(float));
    plan.sums_offset = plan.wide_offset + step_pixels * wide_stride();
    const int64_t sums = projection_ ? step_pixels * projection_->gemm.panel_width : 0;
    plan.scratch = queue_of(frame).scratch((plan.sums_offset + sums) * sizeof(float));
  }

  bool keeps_weights(const Plan& plan) const {
    const auto size = [](const std::optional<Pointwise>& product) { return product ? product->weights.size() : 0; };
    return size(expansion_) / plan.shares + size(projection_) <= kResidentFloats;
  }

  void run_band(const Frame& frame, const Plan& plan, int64_t index, int64_t share, float* scratch) const {
    const ConvAxis& y = plan.images.y;
    const int64_t band = index % plan.bands;
    const int64_t end_row = y.output * (band + 1) / plan.bands;
    Part part{.image = index / plan.bands,
              .first_panel = panel_count() * share / plan.shares,
              .end_panel = panel_count() * (share + 1) / plan.shares,
              .patch = {.end_column = plan.images.x.output}};
    Patch& patch = part.patch;
    float* totals = start_totals(frame, plan, part, band);
    for (patch.first_row = y.output * band / plan.bands; patch.first_row < end_row; patch.first_row = patch.end_row) {
      patch.end_row = std::min(patch.first_row + plan.step_rows, end_row);
      part.first_input = std::max(part.end_input, y.start(patch.first_row));
      part.end_input = std::clamp<int64_t>(y.start(patch.end_row - 1) + y.span(), 0, y.input);
      if (expansion_ || projection_) {
        const Pointwise& first = expansion_ ? *expansion_ : *projection_;
        const Pointwise& last = projection_ ? *projection_ : *expansion_;
        part.following = patch.end_row == end_row ? following_weights(last.weights, share, plan.shares)
                                                  : first.panel_at(part.first_panel);
      }
      run_part(frame, plan, part, totals, scratch);
      part.fetches = !keeps_weights(plan);
    }
  }

  void run_part(const Frame& frame, const Plan& plan, const Part& part, float* totals, float* scratch) const {
    Patch patch = part.patch;
    const int64_t pixel = (part.image * plan.images.y.output + patch.first_row) * patch.end_column;
    const int64_t pixels = (patch.end_row - patch.first_row) * patch.end_column;
    const Rows<float> wide{scratch + plan.wide_offset, wide_stride()};
    const PointwiseRows narrow = narrow_rows(frame, plan, part, scratch + plan.prepared_offset);
    for (int64_t position = part.first_panel; position < part.end_panel; ++position) {
      const Panel panel = panel_at(position);
      if (part.fetches) {
        filters_.from(panel.first_column).prefetch(plan.images, panel.columns);
        plan.convolved.bias.at(0, panel.first_column).prefetch(1, panel.columns);
      }
      const DepthwiseInput input =
          stem_ ? stem_rows(frame, plan, part, scratch)
                : rows_of(plan, part, narrow, position, scratch + (position - part.first_panel) * plan.ring_floats);
      Destination to = plan.convolved.at(pixel, panel.first_column);
      if (projection_) to.output = wide.at(0, panel.first_column);
      patch.channels = panel.columns;
      math_.convolve(plan.images, input, patch, filters_.from(panel.first_column), to);
      if (totals != nullptr) math_.add_rows(to.output, pixels, panel.columns, totals + panel.first_column);
    }
    if (projection_ && pixels > 0) project(frame, plan, part, pixel, pixels, scratch);
  }

  Panel panel_at(int64_t position) const {
    return expansion_ ? expansion_->weights.panels[position] : Panel{.columns = channels_};
  }

  /// Clears this task's totals, and those of the bands that this run does not have.
  float* start_totals(const Frame& frame, const Plan& plan, const Part& part, int64_t band) const {
    if (totals_ < 0) return nullptr;
    const int slots = pool_of(frame).size();
    const int64_t begin = panel_at(part.first_panel).first_column;
    const Panel last = panel_at(part.end_panel - 1);
    float* first = static_cast<float*>(frame.addresses[totals_]) + part.image * slots * channels_;
    for (int64_t slot = band; slot < slots; slot += plan.bands)
      std::fill(first + slot * channels_ + begin, first + slot * channels_ + last.first_column + last.columns, 0.0F);
    return first + band * channels_;
  }

  /// What the expansion reads in this part.
  PointwiseRows narrow_rows(const Frame& frame, const Plan& plan, const Part& part, float* room) const {
    if (!expansion_) return {};
    const auto& [pixels, count, y, x] = plan.images;
    const Rows<const float> all{input_.at<const float>(frame), input_.stride(frame, 0)};
    return expansion_->prepare(all.at((part.image * y.input + part.first_input) * x.input, 0),
                               (part.end_input - part.first_input) * x.input, room);
  }

  /// What the convolution reads for one panel's channels.
  DepthwiseInput rows_of(const Plan& plan, const Part& part, const PointwiseRows& narrow, int64_t position,
                         float* ring) const {
    const Images& images = plan.images;
    if (!expansion_) return {{images.at(part.image, 0, 0), images.pixels.stride}};
    const Panel panel = panel_at(position);
    const Rows<float> expanded{ring, round_up(panel.columns, expansion_->gemm.lanes)};
    const Upcoming upcoming = position + 1 < part.end_panel ? expansion_->panel_at(position + 1)
                              : projection_                 ? projection_->panel_at(0)
                                                            : part.following;
    return fill_ring(plan, part, panel, expanded, [&](int64_t row, int64_t count, const Destination& to) {
      expansion_->multiply(narrow.from((row - part.first_input) * images.x.input), count * images.x.input, position,
                           part.fetches ? upcoming : Upcoming(), to);
    });
  }

  DepthwiseInput stem_rows(const Frame& frame, const Plan& plan, const Part& part, float* scratch) const {
    return fill_ring(
        plan, part, panel_at(0), {scratch, wide_stride()}, [&](int64_t row, int64_t count, const Destination& to) {
          stem_->convolve(frame, part.image * plan.images.y.input + row, count, to, scratch + plan.prepared_offset);
        });
  }

  /// Calls `compute(row, count, destination)` on the part's new input rows, in stretches that do not wrap around.
  template <class Compute>
  static DepthwiseInput fill_ring(const Plan& plan, const Part& part, const Panel& panel, Rows<float> ring,
                                  Compute compute) {
    const auto& [pixels, images, y, x] = plan.images;
    for (int64_t row = part.first_input, count = 0; row < part.end_input && x.input > 0; row += count) {
      const int64_t place = row & (plan.ring_rows - 1);
      count = std::min(part.end_input - row, plan.ring_rows - place);
      Destination to = plan.expanded.at((part.image * y.input + row) * x.input, panel.first_column);
      to.output = ring.at(place * x.input, 0);
      compute(row, count, to);
    }
    return {{ring.data, ring.stride}, plan.ring_rows - 1};
  }

  void project(const Frame& frame, const Plan& plan, const Part& part, int64_t pixel, int64_t pixels,
               float* scratch) const {
    const auto& [gemm, weights, paired, writer] = *projection_;
    const Rows<const float> wide{scratch + plan.wide_offset, wide_stride()};
    float* room = scratch + plan.prepared_offset;
    PointwiseRows left = projection_->prepare(wide, pixels, room);
    if (gemm.format == GemmFormat::kBf16) {
      gemm.prepare(wide, pixels, channels_, {.output = {room, wide.stride / 2}});
      left.plain = {room, wide.stride / 2};
    }
    const Rows<float> sums{scratch + plan.sums_offset, gemm.panel_width};
    for (int64_t position = 0; position < weights.panels.count(); ++position) {
      const Panel panel = weights.panels[position];
      const Upcoming upcoming =
          position + 1 < weights.panels.count() ? projection_->panel_at(position + 1) : part.following;
      projection_->multiply(
          left, pixels, position, part.fetches ? upcoming : Upcoming(),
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
  std::unique_ptr<Stem> stem_;
  std::optional<ResultWriter> stem_writer_;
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

size_t add_depthwise_block(std::span<const Step> steps, const std::optional<StemSteps>& stem,
                           Compilation& compilation) {
  const bool expands = steps[0].kind == Step::Kind::kMatMul;
  const size_t middle = stem ? stem->steps.size() : expands ? 1 : 0;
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
  if (!stored || (expands && !is_expansion(steps[0], depthwise, compilation))) return 0;
  if (stem && !is_only_reader(images, stored_matrix(steps[middle - 1], compilation), compilation)) return 0;

  BlockSteps block{
      .stem = stem ? &*stem : nullptr, .expansion = expands ? steps.data() : nullptr, .depthwise = &depthwise};
  std::optional<Step> sum;
  if (middle + 1 < steps.size()) {
    const Step& next = steps[middle + 1];
    const int64_t overlap =
        block.expansion != nullptr ? filters->shape[1] - depthwise.node->attributes.integers("strides")[0] : 0;
    if (is_pointwise(next, compilation) && is_only_reader(next.inputs[0], stored, compilation) &&
        suits_bands(depthwise.result_shape[1].hint(), overlap, expands ? steps[0].inputs[0].shape[1].hint() : 0,
                    compilation.threads())) {
      block.projection = &next;
    }
    sum = sum_of_totals(next, *stored, depthwise.result_shape, compilation.threads());
  }
  std::vector<const Step*> covered = {block.expansion, block.depthwise, block.projection};
  std::erase(covered, nullptr);
  if (stem) covered.insert(covered.begin(), stem->steps.begin(), stem->steps.end());
  if (covered.size() == 1 && !sum) return 0;

  const CompileContext& context = compilation.context();
  const View input = stem       ? stem->input
                     : !expands ? images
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
