// The host's side of device/recurrence.cuh.
#include <algorithm>
#include <bit>

#include "backend/cuda/kernels.h"
#include "base/format.h"
#include "base/memory.h"
#include "ops/composite.h"
#include "ops/recurrent.h"

namespace camshaft::cuda {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kMaxRanks = 8;
/// Weights that fit in one block's registers with room to spare.
constexpr int64_t kWeightsPerBlock = 16 << 10;
/// Beyond this, a block reads its weights more slowly than the whole GPU runs a step as separate kernels.
constexpr int64_t kMaxWeightsPerBlock = 320 << 10;
constexpr int kRegistersPerBlock = 64 << 10;
constexpr int kOtherRegisters = 60;

struct Layout {
  int ranks;
  int units_per_block;
  int lanes;
  int threads;
};

Layout layout_for(const Target& target, int64_t gates, int64_t units) {
  const int64_t wanted = divide_up(gates * units * units, kWeightsPerBlock);
  const auto ranks =
      static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(wanted, target.has_clusters() ? kMaxRanks : 1)));
  const auto share = static_cast<int>(divide_up<int64_t>(units, ranks));
  const auto lanes = static_cast<int>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(std::min<int64_t>(kMaxThreads / share, units / 8), 1, 32)));
  return {ranks, share, lanes, round_up(share * lanes, 32)};
}

std::string_view cell_name(const ops::RecurrentOptions& options) {
  if (options.cell == ops::Cell::kRnn) return options.activations.empty() ? "kTanh" : "kRelu";
  if (options.cell == ops::Cell::kLstm) return "kLstm";
  return options.resets_after_product ? "kGruResettingAfterProduct" : "kGru";
}

/// A pointer to the element at `indices`.
std::string element(KernelSource& source, std::string address, const View& view,
                    const std::vector<std::string>& indices) {
  for (size_t axis = 0; axis < indices.size(); ++axis)
    address += format(" + {} * i64({})", indices[axis], source.size(view.strides[axis]));
  return address;
}

}  // namespace

Support recurrence_support(const Target& target, const Node& node) {
  const ops::Recurrence operands = ops::Recurrence::of(node);
  const std::optional<Sizes> shape = constant_sizes(operands.weights.shape());
  if (!operands.is_plain() || operands.weights.dtype() != DType::kF32 || !shape || element_count(*shape) == 0)
    return {};
  const Layout layout = layout_for(target, gate_count(operands.options.cell), (*shape)[2]);
  return {
      .has_kernel = layout.threads <= kMaxThreads && (*shape)[1] * (*shape)[2] <= kMaxWeightsPerBlock * layout.ranks,
      .unit_stride_inputs = 0b10};
}

Selection select_recurrence(Compilation& compilation, StepId first) {
  const Step& step = compilation.step(first);
  if (step.kind != Step::Kind::kComposite || !ops::is_composite(*step.node, "recurrence")) return {};
  const ops::Recurrence operands = ops::Recurrence::of(*step.node);
  const View& projections = step.inputs[0];
  const View& weights = step.inputs[1];
  const int64_t directions = weights.shape[0].value();
  const int64_t units = weights.shape[2].value();
  const int gates = gate_count(operands.options.cell);
  const Layout layout = layout_for(compilation.target, gates, units);
  const int64_t quads = divide_up<int64_t>(units, 4 * layout.lanes);
  const int spare_registers = std::min(kRegistersPerBlock / round_up(layout.threads, 128), 248) - kOtherRegisters;

  KernelSource source(compilation);
  source.include("recurrence.cuh");
  const auto input = [&](const View& view, const std::vector<std::string>& indices) {
    return element(source, source.read(view), view, indices);
  };
  const auto output = [&](const View& view, const std::vector<std::string>& indices) {
    return element(source, source.write(view), view, indices);
  };
  const std::vector<std::string> state = {"direction", "item", "own"};
  const std::vector<std::string> first_step = {"0", "item", "direction", "own"};
  const std::string steps = source.size(projections.shape[0]);
  const std::string body = format(
      R"(const u32 direction = blockIdx.x / {0} % {1}, item = blockIdx.x / {0} / {1};
const int index = threadIdx.x / {2} < {3} ? blockIdx.x % {0} * {3} + threadIdx.x / {2} : {4};
const int own = scalar::min(index, {4} - 1);
take_turn();
recurrence::Unit unit = {{{5}, {6}, {7}, {8}, {9}, {10}, {11}, {12}, scalar::min<i64>({12}, scalar::max<i64>(0, {13})),
{14} || direction == 1, *({15}), {16}, {17}}};
recurrence::Layer<recurrence::{18}, {4}, {0}, {2}, {19}>(unit, index).run();
if (index >= {4} || threadIdx.x % {2} != 0) return;
*({20}) = unit.hidden;
{21})",
      layout.ranks, directions, layout.lanes, layout.units_per_block, units, input(projections, first_step),
      input(weights, {"direction", "own"}), output(step.outputs[0], first_step), source.size(projections.strides[0]),
      source.size(projections.strides[3] * units), source.size(weights.strides[1] * units),
      source.size(step.outputs[0].strides[0]), steps,
      operands.lengths ? format("*({})", input(step.inputs.back(), {"item"})) : steps, operands.options.runs_backward,
      input(step.inputs[2], state), operands.cell ? format("*({})", input(step.inputs[3], state)) : "0",
      operands.candidate_bias ? format("*({})", input(step.inputs[3], {"direction", "own"})) : "0",
      cell_name(operands.options), std::min<int64_t>(quads, spare_registers / (4 * gates)),
      output(step.outputs[1], state),
      operands.cell ? format("*({}) = unit.cell;\n", output(step.outputs[2], state)) : "");
  const LaunchShape shape = {.grid = {projections.shape[1] * (directions * layout.ranks), 1, 1},
                             .threads = layout.threads,
                             .shared_bytes = static_cast<int>(2 * quads * layout.lanes * 4 * sizeof(float)),
                             .cluster = {layout.ranks, 1, 1},
                             .resident_blocks = 1};
  return {make_kernel(source.finish("recurrence", body, shape)), {first}};
}

}  // namespace camshaft::cuda
