// The steps of a recurrent layer. The hidden units are cut into chunks, each with its own packed weights.
#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/packed_operands.h"
#include "backend/cpu/recurrent_gates.h"
#include "backend/cpu/small_product.h"
#include "backend/cpu/tile_primitives.h"
#include "backend/cpu/work_sharing.h"
#include "ops/recurrent.h"

namespace camshaft::cpu {
namespace {

using ops::Cell;

/// What another core has written is slow to come, so all of it is asked for at once.
void prefetch(const float* data, int64_t count) {
  for (int64_t i = 0; i < count; i += kAlignment / sizeof(float)) __builtin_prefetch(data + i);
}

/// A piece of the packed weights is one direction's [gates, units, width] for one chunk.
struct Chunking {
  Chunking(const ops::Recurrence& operands, const SmallProductKernel& product, int threads)
      : directions(operands.weights.dim(0).value()),
        gates(ops::gate_count(operands.options.cell)),
        units(operands.weights.dim(2).value()) {
    const int64_t panels = divide_up(units, product.panel);
    width = round_up(divide_up(units, panels == 1 ? 1 : round_up<int64_t>(panels, threads)), product.lanes);
    chunks = divide_up(units, width);
  }

  int64_t length(int64_t chunk) const { return std::min(width, units - chunk * width); }

  Packing packing() const {
    const auto fill = [*this](const Frame& frame, std::span<const ViewRef> weights, int64_t piece, std::byte* target) {
      const int64_t chunk = piece % chunks;
      for (int64_t gate = 0; gate < gates; ++gate) {
        const Block source = weights[0].matrix(frame, piece / chunks, gate * units + chunk * width, 0);
        find_copy(4)(source.transposed(), {target + gate * units * width * 4, width * 4, 4}, units, length(chunk));
      }
    };
    return {{'R', width}, directions * chunks, round_up<int64_t>(gates * units * width * 4, kAlignment), fill};
  }

  int64_t directions;
  int64_t gates;
  int64_t units;
  int64_t width;
  int64_t chunks;
};

class RecurrenceKernel final : public Kernel {
 public:
  RecurrenceKernel(const Step& step, const ops::Recurrence& operands, Compilation& compilation)
      : options_(operands.options),
        layout_(operands, product_, compilation.threads()),
        weights_(step, std::span(step.inputs).subspan(1, 1), layout_.packing(), compilation) {
    const CompileContext& context = compilation.context();
    projections_ = {step.inputs[0], context};
    initial_hidden_ = {step.inputs[2], context};
    if (options_.cell == Cell::kLstm) initial_cell_ = {step.inputs[3], context};
    if (options_.cell == Cell::kGru) candidate_bias_ = {step.inputs[3], context};
    if (operands.lengths) lengths_ = {step.inputs.back(), context};
    for (const View& output : step.outputs) results_.emplace_back(output, context);
    plan_phases();
  }

  const PackedOperands& weights() const { return weights_; }

  void run(const Frame& frame) const override {
    const int64_t items = projections_.size(frame, 1);
    const int64_t threads = pool_of(frame).size();
    const int64_t step_work = layout_.gates * layout_.units * layout_.units;
    const int64_t block = std::min(items, kItemBlock);
    const Scratch scratch =
        queue_of(frame).scratch((3 * state_size(block) + layout_.gates * block * layout_.width) * sizeof(float));
    // Threads that share each step keep their own weights in cache, but must meet after every step.
    const int64_t sequences = layout_.directions * items;
    const bool shares_steps = threads > 1 && layout_.chunks > 1 && sequences < kItemsToHideWeights * threads &&
                              step_work >= (sequences < threads ? kWeightsWorthSharing : kWeightsInCache);
    const auto run_sequences = [&](int64_t begin, int64_t end, int thread) {
      for (int64_t count = 0; begin < end; begin += count) {
        count = std::min({end - begin, items - begin % items, block});
        run_items({frame, scratch, begin / items, begin % items, count, thread, shares_steps});
      }
    };
    if (shares_steps) return run_sequences(0, sequences, 0);
    share_work(frame, sequences, sequences * projections_.size(frame, 0) * step_work, run_sequences, 1);
  }

 private:
  static constexpr int64_t kItemBlock = 48;
  static constexpr int64_t kItemsToHideWeights = 6;
  static constexpr int64_t kWeightsWorthSharing = 48 << 10;
  static constexpr int64_t kWeightsInCache = 160 << 10;

  /// Products for some gates, then their arithmetic. Every chunk ends one phase before any begins the next.
  struct Phase {
    int first_gate;
    int end_gate;
    GateFunction update;
    bool multiplies_cell = false;
  };

  /// Some items of the batch, in one direction. Their state lies in the scratch memory of thread `owner`.
  struct Items {
    const Frame& frame;
    Scratch scratch;
    int64_t direction;
    int64_t first;
    int64_t count;
    int owner;
    bool shares_steps;
  };

  struct State {
    float* hidden;
    float* next_hidden;
    float* cell;
  };

  void plan_phases() {
    const RecurrentGates gates = find_recurrent_gates();
    if (options_.cell == Cell::kRnn) phases_ = {{0, 1, options_.activations.empty() ? gates.tanh_rnn : gates.relu_rnn}};
    else if (options_.cell == Cell::kLstm) phases_ = {{0, 4, gates.lstm}};
    else if (options_.resets_after_product) phases_ = {{0, 3, gates.gru}};
    else phases_ = {{1, 2, gates.gru_reset}, {0, 3, gates.gru_update, true}};
  }

  /// Chunks start on their own cache lines.
  int64_t state_stride() const { return layout_.chunks * layout_.width; }
  int64_t state_size(int64_t items) const { return items * state_stride(); }

  void run_items(const Items& items) const {
    const Frame& frame = items.frame;
    float* room = items.scratch.of(items.owner);
    State state{room, room + state_size(items.count), room + 2 * state_size(items.count)};
    const auto rows = [&](float* data) { return Block{reinterpret_cast<std::byte*>(data), state_stride() * 4, 4}; };
    const auto of_items = [&](const ViewRef& view) { return view.matrix(frame, items.direction, items.first, 0); };
    copy_(of_items(initial_hidden_), rows(state.hidden), items.count, layout_.units);
    if (initial_cell_) copy_(of_items(initial_cell_), rows(state.cell), items.count, layout_.units);
    const int64_t steps = projections_.size(frame, 0);
    const int64_t parts = items.shares_steps ? std::min<int64_t>(pool_of(frame).size(), layout_.chunks) : 1;
    for (int64_t step = 0; step < steps; ++step, std::swap(state.hidden, state.next_hidden)) {
      const int64_t time = options_.is_backward(items.direction) ? steps - 1 - step : step;
      for (const Phase& phase : phases_) {
        pool_of(frame).parallel_for(parts, [&](int64_t part, int thread) {
          float* products = items.scratch.of(parts > 1 ? thread : items.owner) + 3 * state_size(items.count);
          const int64_t first = layout_.chunks * part / parts;
          const int64_t count = layout_.chunks * (part + 1) / parts - first;
          for (int64_t i = 0; i < items.count; ++i) prefetch(state.hidden + i * state_stride(), layout_.units);
          // To and fro, so that the weights read last are read again while they are in cache.
          for (int64_t i = 0; i < count; ++i) {
            run_chunk(items, phase, state, time, first + (step % 2 == 0 ? i : count - 1 - i), products);
          }
        });
      }
    }
    copy_(rows(state.hidden), of_items(results_[1]), items.count, layout_.units);
    if (initial_cell_) copy_(rows(state.cell), of_items(results_[2]), items.count, layout_.units);
  }

  void run_chunk(const Items& items, const Phase& phase, const State& state, int64_t time, int64_t chunk,
                 float* products) const {
    const Frame& frame = items.frame;
    const int64_t width = layout_.width;
    const auto* weights = weights_.piece<float>(frame, items.direction * layout_.chunks + chunk);
    const int64_t unit = chunk * width;
    for (int64_t gate = phase.first_gate; gate < phase.end_gate; ++gate) {
      for (int64_t item = items.first; item < items.first + items.count; ++item) {
        prefetch(projections_.at<float>(frame, time, item, items.direction) + gate * layout_.units + unit, width);
      }
      // The phase that multiplies the cell is past the reset gate, and does so for the candidate alone.
      if (phase.multiplies_cell && gate == 1) continue;
      product_.multiply({items.count, layout_.units, width,
                         phase.multiplies_cell && gate == 2 ? state.cell : state.hidden, state_stride(), 1,
                         weights + gate * layout_.units * width, width, products + gate * items.count * width, width});
    }
    for (int64_t i = 0; i < items.count; ++i) {
      const int64_t item = items.first + i;
      const int64_t offset = i * state_stride() + unit;
      const GateUnits units{
          .count = layout_.length(chunk),
          .projections = projections_.at<float>(frame, time, item, items.direction) + unit,
          .projection_stride = layout_.units,
          .products = products + i * width,
          .product_stride = items.count * width,
          .candidate_bias = candidate_bias_ ? candidate_bias_.at<float>(frame, items.direction) + unit : nullptr,
          .hidden = state.hidden + offset,
          .cell = state.cell + offset,
          .next_hidden = state.next_hidden + offset,
          .output = results_[0].at<float>(frame, time, item, items.direction) + unit};
      if (!lengths_ || time < *lengths_.at<int32_t>(frame, item)) {
        phase.update(units);
      } else {
        std::copy_n(units.hidden, units.count, units.next_hidden);
        std::fill_n(units.output, units.count, 0.0F);
      }
    }
  }

  SmallProductKernel product_ = find_small_product();
  CopyFunction copy_ = find_copy(sizeof(float));
  ops::RecurrentOptions options_;
  Chunking layout_;
  PackedOperands weights_;
  std::vector<Phase> phases_;
  ViewRef projections_;
  ViewRef initial_hidden_;
  ViewRef initial_cell_;
  ViewRef candidate_bias_;
  ViewRef lengths_;
  std::vector<ViewRef> results_;
};

}  // namespace

Support recurrence_support(const Node& node) {
  const ops::Recurrence operands = ops::Recurrence::of(node);
  const ops::RecurrentOptions& options = operands.options;
  const std::optional<Sizes> shape = constant_sizes(operands.weights.shape());
  return {.has_kernel =
              operands.is_plain() && operands.weights.dtype() == DType::kF32 && shape && element_count(*shape) > 0,
          .unit_stride_inputs = options.cell == Cell::kGru ? 0b1001U : 0b1U};
}

void add_recurrence(const Step& step, Compilation& compilation) {
  auto kernel = std::make_unique<RecurrenceKernel>(step, ops::Recurrence::of(*step.node), compilation);
  std::vector<View> inputs = step.inputs;
  inputs.erase(inputs.begin() + 1);
  inputs = kernel->weights().reads_beside(inputs);
  compilation.add(std::move(kernel), std::array{&step}, inputs);
}

}  // namespace camshaft::cpu
