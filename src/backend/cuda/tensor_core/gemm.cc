#include "backend/cuda/tensor_core/gemm.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/kernels.h"
#include "backend/cuda/loop_function.h"
#include "backend/cuda/scalar_code.h"
#include "backend/cuda/tensor_core/gemm_plan.h"
#include "backend/cuda/tensor_core/loop_layout.h"
#include "backend/cuda/tensor_core/norm_folding.h"
#include "backend/cuda/tensor_core/tensor_map.h"
#include "base/format.h"
#include "base/memory.h"

namespace camshaft::cuda {
namespace {

/// Columns per call of an epilogue.
constexpr int kRun = 8;
/// Fewer would mostly be padding in a chunk.
constexpr int64_t kFewestChunkedChannels = 8;
/// Single elements are fetched quickly only while the main loop is unrolled.
constexpr int64_t kMostGatheredSteps = 6;
constexpr int64_t kSmallestTile = 64;
constexpr size_t kTunedPlans = 8;

/// Mapped taps are padded to whole steps, which wastes too much on fewer channels.
int64_t fewest_mapped_channels(DType operand) { return element_size(operand) == 1 ? 65 : 17; }

bool is_patchwise(const WindowGeometry& windows) {
  const auto tiles_axis = [&](int axis) {
    return windows.kernel[axis] == windows.strides[axis] && windows.dilations[axis] == 1 &&
           windows.padding[axis] == Dim(0) &&
           windows.output[axis] == floor_div(windows.input.shape[axis + 1], windows.strides[axis]);
  };
  return tiles_axis(0) && tiles_axis(1);
}

bool is_gathered(const Product& product) {
  return product.windows && product.channels() < kFewestChunkedChannels &&
         product.windows->taps() * product.channels() <= kMostGatheredSteps * step_depth(product.operand);
}

/// A size is never negative in a run, though the bounds of its formula may allow that.
bool is_forward(Dim stride, const Shape& sizes) {
  for (const Dim& size : sizes) {
    if (stride.lower() < 0 && !size.is_constant()) stride = exact_div(stride, size).value_or(stride);
  }
  return stride.lower() >= 0;
}

bool is_ready(const Compilation& compilation, const Product& product) {
  const View& left = product.left();
  return compilation.buffer(left.buffer).dtype == product.operand &&
         compilation.is_aligned(left, static_cast<int>(chunk_depth(product.operand))) &&
         std::ranges::all_of(left.strides, [&](const Dim& stride) { return is_forward(stride, left.shape); });
}

/// Copies the left operand to where it is aligned and of the operand type, and points the product there.
KernelPtr stage_left_operand(Compilation& compilation, Product& product) {
  View source = product.left();
  int64_t terms = product.channels();
  int term_axes = 1;
  if (product.windows && is_patchwise(*product.windows)) {
    const WindowGeometry windows = *std::exchange(product.windows, std::nullopt);
    const Shape strides = source.strides;
    source.shape = {windows.batch(), windows.output[0], windows.output[1], windows.kernel[0], windows.kernel[1], terms};
    source.strides = {
        strides[0], strides[1] * windows.strides[0], strides[2] * windows.strides[1], strides[1], strides[2],
        strides[3]};
    terms *= windows.taps();
    term_axes = 3;
  }
  const auto outer_shape = std::span(source.shape).first(source.shape.size() - term_axes);
  const int64_t pitch = round_up(terms, chunk_depth(product.operand));
  Access target = {compilation.schedule.add_temporary(product.operand, camshaft::product(outer_shape) * pitch)};
  target.strides = row_major_strides(outer_shape, pitch);
  std::ranges::copy(row_major_strides(std::span(source.shape).last(term_axes), 1), std::back_inserter(target.strides));

  if (product.windows) {
    product.windows->input = {target, source.shape};
  } else {
    product.matrix = {{target.buffer, {pitch, 1}}, {camshaft::product(outer_shape), terms}};
  }
  return make_kernel(loop_calls(
      compilation, copy_loop(source, target, element_size(product.operand) == 1 ? product.operand : DType::kF32)));
}

std::string known_moments(KernelSource& source, const RowMoments& moments, const Product& product,
                          const PackedWeights& weights) {
  if (moments.known == nullptr) return "KnownMoments<0, false>{}";
  std::string fields = source.read(*moments.known) + ", " + literal(DType::kF32, moments.epsilon, 0);
  if (moments.is_operand) {
    fields += ", " + source.read(product.matrix);
    fields += format(", {}, {}", source.weights(weights.address, product.operand), weights.padded_columns);
  }
  return format("KnownMoments<{}, {}>{{{}}}", moments.known->shape[1].value(), moments.is_operand, fields);
}

std::string measuring_function(KernelSource& source, const RowMoments& moments) {
  std::string body;
  if (const View* view = moments.wanted) {
    const size_t row_axes = view->shape.size() - 2;
    const int64_t groups = view->shape[row_axes].value();
    body = "u64 place = 0;\n";
    for (size_t axis = row_axes; axis-- > 0;) {
      const std::string size = axis > 0 ? source.size(view->shape[axis]) : "";
      body += format("place += u64(row{}) * {};\n", axis > 0 ? format(" % u32({})", size) : "",
                     source.size(exact_div(view->strides[axis], groups * 2).value()));
      if (axis > 0) body += format("row /= u32({});\n", size);
    }
    const std::string matrix = source.write(moments.measured);
    body += format("store_measured<{}>({}, {}, place, column, run);\n", groups, matrix, source.write(*view));
  }
  return format("[&](u32 row, u32 column, const float* run) {{\n{}}}", body);
}

class GemmWriter {
 public:
  GemmWriter(Compilation& compilation, std::vector<Product> siblings)
      : compilation_(compilation), siblings_(std::move(siblings)), first_(siblings_.front()) {
    const int64_t channels = first_.channels();
    if (is_gathered(first_)) {
      problem_.fetch = Fetch::kElements;
    } else if (!is_mappable(compilation.target, first_) ||
               (first_.windows && channels < fewest_mapped_channels(first_.operand))) {
      problem_.fetch = Fetch::kChunks;
    }
    const int64_t step = step_depth(first_.operand);
    const bool pads_taps = first_.windows && problem_.fetch != Fetch::kElements;
    tap_depth_ = pads_taps ? round_up(channels, problem_.fetch == Fetch::kMapped ? step : chunk_depth(first_.operand))
                           : channels;
    problem_.steps = divide_up(element_count(first_.weights.shape) / first_.columns() / channels * tap_depth_, step);
    problem_.row_blocks = std::max<int64_t>(first_.row_blocks().hint(), 1);
    if (first_.blocks) problem_.code_bytes = static_cast<int>(first_.blocks->format().column_bytes());
    if (first_.operand == DType::kF8E4M3 && compilation.target.architecture == 90) problem_.sum_sets = 2;
    for (const Product& product : siblings_) {
      problem_.columns.push_back(product.columns());
      weights_.push_back(product.pack(compilation.weights, tap_depth_));
    }
  }

  GemmProblem problem(int64_t rows) const {
    GemmProblem sized = problem_;
    sized.rows = rows;
    return sized;
  }

  Call call(const GemmPlan& plan) const {
    KernelSource source(compilation_);
    source.include("gemm.cuh");
    source.define(config(plan));
    const int64_t column_tiles = plan.column_tiles(problem_);
    const Dim tiles = ceil_div(first_.rows, plan.rows) * column_tiles;
    const int multiprocessors = compilation_.target.multiprocessors;
    const Dim blocks = plan.is_persistent ? min(tiles, multiprocessors * plan.resident_blocks) : tiles * plan.split;
    std::string body = format("Gemm<Config> gemm({}, {});\n", source.size(first_.rows), column_tiles);
    body += producer(source, plan);
    body += consumer(source, plan);
    return source.finish(first_.windows ? "conv" : "gemm", body,
                         {.grid = {blocks, first_.row_blocks(), 1},
                          .threads = plan.threads(problem_.fetch),
                          .shared_bytes = plan.shared_bytes(),
                          .cluster = {plan.split, 1, 1},
                          .resident_blocks = plan.resident_blocks,
                          .maximizes_shared_memory = true,
                          .is_alone = plan.resident_blocks == 1});
  }

 private:
  /// The runs whose operands fit in registers beside the sums, and so are loaded before the main loop.
  int epilogues_ahead(const GemmPlan& plan) const {
    constexpr int kRegistersPerScheduler = 512;
    constexpr int kOtherRegisters = 36;
    const int warps_per_scheduler = divide_up(plan.threads(problem_.fetch) / 32 * plan.resident_blocks, 4);
    const int spare =
        kRegistersPerScheduler / warps_per_scheduler - plan.columns / 2 * problem_.sum_sets - kOtherRegisters;
    ptrdiff_t loads = 1;
    for (const Product& product : siblings_) {
      loads = std::max(loads, std::ranges::count_if(product.epilogue.code, &Instruction::reads_memory));
    }
    return std::clamp(spare / static_cast<int>(loads * (kRun + 2)), 1, 3) * 2;
  }

  std::string config(const GemmPlan& plan) const {
    return format(R"(struct Config {{
{}
static constexpr int kRows = {}, kColumns = {}, kStages = {}, kSplit = {}, kSteps = {}, kEpiloguesAhead = {};
static constexpr Fetch kFetch = Fetch({});
static constexpr bool kIsHopper = {}, kIsPersistent = {};
}};
)",
                  first_.type_declarations(), plan.rows, plan.columns, plan.stages, plan.split, problem_.steps,
                  epilogues_ahead(plan), static_cast<int>(problem_.fetch), compilation_.target.architecture == 90,
                  plan.is_persistent);
  }

  std::string image_axis(KernelSource& source, int axis) const {
    const WindowGeometry& windows = *first_.windows;
    const Shape sizes = {windows.input.shape[axis + 1], windows.output[axis], windows.padding[axis],
                         windows.input.strides[axis + 1]};
    std::vector<std::string> texts;
    for (const Dim& size : sizes) texts.push_back(source.size(size));
    return format("{{u32({}), u32({}), {}, {}, {}, int({}), {}}}", texts[0], texts[1], windows.kernel[axis],
                  windows.strides[axis], windows.dilations[axis], texts[2], texts[3]);
  }

  std::string left_operand(KernelSource& source) const {
    const View& left = first_.left();
    std::string text = format("{}<{}>{{{}, ", first_.windows ? "ImageWindows" : "MatrixRows",
                              storage_type(compilation_.buffer(left.buffer).dtype), first_.left_code(source));
    text += source.size(left.strides[0]);
    if (!first_.windows) return text + format(", u32({})}}", source.size(left.shape[1]));
    for (const int axis : {0, 1}) text += ", " + image_axis(source, axis);
    text += format(", {}, {}, {}", first_.channels(), tap_depth_, source.size(left.strides[3]));
    return text + format(", {}}}", first_.fill ? source.read(*first_.fill) : "nullptr");
  }

  /// Runs `statement(sibling, first_tile)` for the sibling whose columns the tile has.
  template <class Statement>
  std::string by_sibling(const GemmPlan& plan, Statement statement) const {
    std::string text;
    int64_t first_tile = 0;
    for (size_t i = 0; i < siblings_.size(); ++i) {
      const int64_t end = first_tile + divide_up<int64_t>(siblings_[i].columns(), plan.columns);
      const std::string action = statement(i, std::exchange(first_tile, end));
      text += i + 1 < siblings_.size() ? format("if (gemm.column_tile() < {}) {}\nelse ", end, action) : action + "\n";
    }
    return text;
  }

  std::string producer(KernelSource& source, const GemmPlan& plan) const {
    const bool is_mapped = problem_.fetch == Fetch::kMapped;
    std::string operands = left_operand(source);
    if (is_mapped) operands += ", " + add_tensor_map(source, first_, plan.rows);
    const std::string choose_weights = by_sibling(plan, [&](size_t i, int64_t first_tile) {
      return format("weights = {{{}, {}, {}}};", siblings_[i].weights_code(source, weights_[i]),
                    weights_[i].padded_columns, first_tile);
    });
    return format(R"(if (gemm.is_producer()) {{
if ({}) do {{
PackedWeights weights;
{}gemm.produce({}, weights);
}} while (gemm.advance());
return;
}}
)",
                  is_mapped ? "is_elected()" : "true", choose_weights, operands);
  }

  std::string consumer(KernelSource& source, const GemmPlan& plan) const {
    const std::string consume = by_sibling(plan, [&](size_t i, int64_t first_tile) {
      const Product& product = siblings_[i];
      const RowMoments moments = RowMoments::of(compilation_.step(product.id));
      const std::string epilogue = define_loop_function(source, product.epilogue,
                                                        {.width = kRun,
                                                         .returned = moments.measured,
                                                         .unstored = {moments.measured},
                                                         .rows_fit_32_bits = true,
                                                         .is_paired = true,
                                                         .first_row = product.first_row_code(source)});
      const std::string known = known_moments(source, moments, product, weights_[i]);
      return format("gemm.consume<{}>(a, {}, {}, {}, {});", epilogue, product.columns(), first_tile, known,
                    measuring_function(source, moments));
    });
    return format("do {{\n{}}} while (gemm.advance());\n", consume);
  }

  Compilation& compilation_;
  std::vector<Product> siblings_;
  const Product& first_;
  GemmProblem problem_;
  int64_t tap_depth_ = 0;
  std::vector<PackedWeights> weights_;
};

/// The numbers of rows that get a plan of their own. The typical one comes first.
std::vector<int64_t> design_points(const Dim& rows, int64_t fewest) {
  const int64_t lowest = std::clamp(rows.lower(), fewest, kSmallSize);
  const int64_t highest = std::clamp(rows.upper(), lowest, kSmallSize);
  const int64_t typical = std::clamp(rows.hint() < kSmallestTile / 2 ? kSmallestTile : rows.hint(), lowest, highest);
  std::vector<int64_t> points;
  for (const int64_t factor : {1, 4, 16, 64}) points.push_back(std::min(typical * factor, highest));
  return points;
}

/// `typical` serves the typical number of rows. Plans for other numbers join it where they are clearly faster.
KernelPtr make_variants(Compilation& compilation, const GemmWriter& writer, const Dim& rows,
                        const std::vector<int64_t>& points, const GemmPlan& typical) {
  constexpr double kWorthwhile = 0.93;
  const Target target = compilation.target;
  const auto fastest = [target](const std::vector<GemmPlan>& plans, const GemmProblem& problem) {
    return std::ranges::min_element(plans, {},
                                    [&](const GemmPlan& plan) { return expected_microseconds(target, problem, plan); });
  };
  std::vector<GemmPlan> plans = {typical};
  for (size_t i = points.size() - 1; i > 0; --i) {
    if (points[i] == points[0]) break;
    const GemmProblem problem = writer.problem(points[i]);
    const GemmPlan best = ranked_plans(target, problem).front();
    const double so_far = expected_microseconds(target, problem, *fastest(plans, problem));
    if (expected_microseconds(target, problem, best) < so_far * kWorthwhile) plans.push_back(best);
  }
  std::vector<Kernels> options(plans.size());
  for (size_t i = 0; i < plans.size(); ++i) options[i].push_back(make_kernel(writer.call(plans[i])));
  return make_choice(compilation.sizes.add(rows), std::move(options),
                     [=, designed = writer.problem(points[0])](int64_t actual) -> size_t {
                       if (divide_up(actual, kSmallestTile) == divide_up(designed.rows, kSmallestTile)) return 0;
                       GemmProblem problem = designed;
                       problem.rows = actual;
                       return fastest(plans, problem) - plans.begin();
                     });
}

}  // namespace

bool gathers_left_operand(const Product& product) {
  return is_gathered(product) ||
         (product.windows && product.channels() < kFewestChunkedChannels && is_patchwise(*product.windows));
}

KernelPtr make_gemm(Compilation& compilation, std::vector<Product> siblings, int64_t fewest_rows) {
  Product& first = siblings.front();
  const Dim rows = first.rows;
  std::vector<Kernels> only(1);
  if (!is_gathered(first) && (gathers_left_operand(first) || !is_ready(compilation, first))) {
    only[0].push_back(stage_left_operand(compilation, first));
  }
  std::vector<StepId> steps;
  for (const Product& product : siblings) steps.push_back(product.id);

  const GemmWriter writer(compilation, std::move(siblings));
  const std::vector<int64_t> points = design_points(rows, fewest_rows);
  const std::vector<GemmPlan> plans = ranked_plans(compilation.target, writer.problem(points[0]));
  std::vector<std::function<KernelPtr()>> candidates;
  // Tuning runs at the typical size, which another kernel may have.
  const size_t tried = rows.hint() < fewest_rows ? 1 : std::min(plans.size(), kTunedPlans);
  for (const GemmPlan& plan : std::span(plans).first(tried)) {
    candidates.emplace_back([&] { return make_variants(compilation, writer, rows, points, plan); });
  }
  only[0].push_back(compilation.choose(steps, candidates));
  return make_choice(compilation.sizes.add(rows), std::move(only), [](int64_t) { return size_t{0}; });
}

}  // namespace camshaft::cuda
