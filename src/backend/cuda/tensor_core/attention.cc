// Chooses among the attention kernels: device/single_query_attention.cuh and device/attention.cuh.
#include "ops/attention.h"

#include <algorithm>

#include "backend/cuda/kernels.h"
#include "backend/cuda/loop_function.h"
#include "backend/cuda/scalar_code.h"
#include "backend/cuda/tensor_core/product.h"
#include "backend/cuda/tensor_core/selectors.h"
#include "base/format.h"
#include "base/memory.h"
#include "ops/composite.h"

namespace camshaft::cuda {
namespace {

/// A query's results must fit in registers.
constexpr int64_t kMostDepth = 256;
constexpr int kSingleQueryWarps = 8;
constexpr int kMostHeadsTogether = 4;

struct Tiling {
  int query_warps;
  int key_warps;
  int warp_keys;
  int stages;
  bool is_alone = false;
  bool uses_groups = false;
};

class AttentionWriter {
 public:
  AttentionWriter(Compilation& compilation, const Step& step)
      : compilation_(compilation),
        step_(step),
        attention_(ops::Attention::of(*step.node)),
        operand_(operand_type(compilation.target, *step.node)) {
    std::ranges::copy_n(step.inputs.begin(), 3, views_.begin());
    size_t next = 3;
    for (size_t i = 3; const Value optional : {attention_.mask, attention_.bias, attention_.key_lengths}) {
      views_[i++] = optional ? step.inputs[next++] : View();
    }
  }

  /// Exactly one of them runs.
  std::vector<Call> calls() {
    const Dim is_single = is_less(queries(), 2);
    const int64_t places = compilation_.target.multiprocessors;
    const auto fits = [](const Dim& count, int64_t limit) { return is_less(count, limit + 1); };
    // With blocks to spare, heads that share their keys also share a block, which reads those once.
    const int together = heads_together();
    if (compilation_.target.has_clusters()) {
      offer(is_single * fits(heads() * 8, places), [&] { return single_query(8, 1, 2); });
      offer(is_single * fits(heads() * 4, 2 * places), [&] { return single_query(4, 1, 3); });
      if (together > 1)
        offer(is_single * fits(heads() * 4, 2 * places * together), [&] { return single_query(4, together, 3); });
    }
    offer(is_single, [&] { return single_query(1, together, together > 1 ? 3 : 4); });

    const auto offer_tiling = [&](const Dim& condition, const Tiling& tiling) {
      if (shared_bytes(tiling) > compilation_.target.shared_bytes / 2) return;
      offer(condition, [&] { return tiled(tiling); });
    };
    const auto blocks = [&](int block_queries) { return heads() * ceil_div(queries(), block_queries); };
    if (operand_) {
      const Dim is_short = fits(keys(), 128);
      offer_tiling(is_short * fits(blocks(16), places), {1, 4, 32, 1, true});
      offer_tiling(is_short * fits(blocks(16), 2 * places), {1, 4, 32, 1});
      offer_tiling((1 - is_short) * fits(blocks(32), (suits_groups() ? 1 : 3) * places), {2, 4, 64, 1});
      if (suits_groups()) {
        offer_tiling((1 - is_short) * fits(blocks(64), 2 * places), {4, 2, 64, 2, false, true});
        offer_tiling(1, {4, 1, 64, 2, false, true});
      }
    } else {
      offer_tiling(fits(blocks(16), places), {1, 4, 32, 1, true});
      offer_tiling(fits(blocks(32), places), {2, 4, 32, 1, true});
      offer_tiling(fits(blocks(32), 4 * places), {2, 4, 32, 1});
    }
    if (std::max(depth(0), depth(2)) <= 128) offer_tiling(1, {4, 1, 64, 2});
    offer_tiling(1, {4, 1, 32, 2});
    offer(1, [&] { return tiled({2, 1, 16, 1}); });
    return std::move(calls_);
  }

 private:
  const Dim& queries() const { return views_[0].shape[2]; }
  const Dim& keys() const { return views_[1].shape[2]; }
  /// Across the batch.
  Dim heads() const { return views_[0].shape[0] * views_[0].shape[1]; }
  int64_t depth(int view) const { return views_[view].shape[3].value(); }

  /// Groups work on panels of 64 columns.
  bool suits_groups() const {
    return compilation_.target.architecture == 90 && is_half(*operand_) && std::min(depth(0), depth(2)) > 32 &&
           std::max(depth(0), depth(2)) <= 128;
  }

  Dim heads_per_key_head() const { return exact_div(views_[0].shape[1], views_[1].shape[1]).value_or(1); }

  int heads_together() const {
    int count = kMostHeadsTogether;
    while (count > 1 && !is_multiple(heads_per_key_head(), count)) --count;
    return count;
  }

  /// The call runs if `condition` is 1 and that of no earlier one is.
  template <class Make>
  void offer(const Dim& condition, Make make) {
    if (is_settled_ || condition == Dim(0)) return;
    Call& call = calls_.emplace_back(make());
    call.require(compilation_.sizes.add(condition));
    for (const SizeRef earlier : declined_) call.require(earlier);
    declined_.push_back(compilation_.sizes.add(1 - condition));
    is_settled_ = condition == Dim(1);
  }

  std::string element_type(int view) const {
    return views_[view].buffer < 0 ? "float" : storage_type(compilation_.buffer(views_[view].buffer).dtype);
  }

  bool is_aligned(int view) const { return compilation_.is_aligned(views_[view], 8) && depth(view) % 8 == 0; }

  static std::string view_argument(KernelSource& source, const View& view) {
    if (view.buffer < 0) return "{}";
    const std::string data = source.read(view);
    return format("{{{}, {}}}", data, join(view.strides, ", ", [&](const Dim& stride) { return source.size(stride); }));
  }

  Call finish(const std::string& kernel, const std::string& file, const std::string& settings, int width,
              const LaunchShape& shape) const {
    KernelSource source(compilation_);
    source.include(file + ".cuh");
    source.define(format(R"(struct Config {{
using Operand = {};
using Query = {};
using Key = {};
using Value = {};
using Bias = {};
static constexpr int kDepth = {}, kValueDepth = {}, {};
static constexpr bool kHasMask = {}, kHasBias = {}, kHasKeyLengths = {}, kZeroesNanRows = {};
static constexpr bool kIsAligned[] = {{{}, {}, {}}};
static constexpr Causal kCausal = Causal({});
}};
)",
                         storage_type(operand_.value_or(DType::kF32)), element_type(0), element_type(1),
                         element_type(2), element_type(4), depth(0), depth(2), settings, views_[3].buffer >= 0,
                         views_[4].buffer >= 0, views_[5].buffer >= 0, attention_.zeroes_nan_rows, is_aligned(0),
                         is_aligned(1), is_aligned(2), static_cast<int>(attention_.causal)));
    const Shape sizes = {views_[0].shape[1], heads_per_key_head(), queries(), keys()};
    // NVRTC 13.0 crashes if a kernel's first argument is an `int` that also starts another aggregate.
    if (!sizes[0].is_constant() && sizes[0].upper() <= kSmallSize)
      source.argument("int", sizeof(int), alignof(int), [](const Frame& /*frame*/, void* /*unused*/) {});
    std::string operands = join(sizes, ", ", [&](const Dim& size) { return format("u32({})", source.size(size)); });
    for (const double factor : {attention_.scale, attention_.fill}) {
      operands += format(", __uint_as_float({}u)", std::bit_cast<uint32_t>(static_cast<float>(factor)));
    }
    for (const View& view : views_) operands += ", " + view_argument(source, view);
    const std::string epilogue =
        define_loop_function(source, epilogue_of(compilation_, step_), {.width = width, .rows_fit_32_bits = true});
    return source.finish(
        file, format("{}<Config>(AttentionOperands<Config>{{{}}}).run<{}>(a);\n", kernel, operands, epilogue), shape);
  }

  Call single_query(int split, int together, int team_keys) const {
    constexpr int kMessageBytes = 32;
    const auto messages =
        static_cast<int>(1 + (kSingleQueryWarps + split) * together * divide_up<int64_t>(depth(2), 4));
    return finish(
        "SingleQueryAttention", "single_query_attention",
        format("kWarps = {}, kSplit = {}, kHeads = {}, kTeamKeys = {}", kSingleQueryWarps, split, together, team_keys),
        4,
        {.grid = {floor_div(heads(), together) * queries() * split, 1, 1},
         .threads = kSingleQueryWarps * 32,
         .shared_bytes = messages * kMessageBytes,
         .cluster = {split, 1, 1}});
  }

  int64_t shared_bytes(const Tiling& tiling) const {
    const auto padded = [&](int view) { return round_up<int64_t>(depth(view), tiling.uses_groups ? 64 : 16); };
    const auto pitch = [&](int view) {
      return padded(view) * static_cast<int64_t>(element_size(operand_.value_or(DType::kF32))) +
             (tiling.uses_groups ? 0 : 16);
    };
    const int64_t queries = tiling.query_warps * 16;
    const int64_t keys = tiling.stages * tiling.key_warps * tiling.warp_keys;
    const int64_t results = tiling.key_warps * queries * (padded(2) + 8);
    return std::max(queries * pitch(0) + keys * (pitch(0) + pitch(2)), results * int64_t{sizeof(float)});
  }

  Call tiled(const Tiling& tiling) const {
    return finish(
        "TiledAttention", "attention",
        format(
            "kQueryWarps = {}, kKeyWarps = {}, kWarpKeys = {}, kStages = {}, kUsesTensorCores = {}, kUsesGroups = {}",
            tiling.query_warps, tiling.key_warps, tiling.warp_keys, tiling.stages, operand_.has_value(),
            tiling.uses_groups),
        8,
        {.grid = {heads() * ceil_div(queries(), tiling.query_warps * 16), 1, 1},
         .threads = tiling.query_warps * tiling.key_warps * 32,
         .shared_bytes = static_cast<int>(shared_bytes(tiling)),
         .maximizes_shared_memory = true,
         .is_alone = tiling.is_alone});
  }

  Compilation& compilation_;
  const Step& step_;
  ops::Attention attention_;
  std::optional<DType> operand_;
  /// Query, key, value, mask, bias and key lengths. An absent one has no buffer.
  std::array<View, 6> views_;
  std::vector<Call> calls_;
  std::vector<SizeRef> declined_;
  bool is_settled_ = false;
};

}  // namespace

Support attention_support(const Node& node) {
  const ops::Attention attention = ops::Attention::of(node);
  const auto has_depth = [](Value x) {
    return x.dim(3).is_constant() && x.dim(3).value() > 0 && x.dim(3).value() <= kMostDepth;
  };
  const bool has_types = is_computed_in_float(attention.query.dtype()) &&
                         (!attention.bias || is_computed_in_float(attention.bias.dtype()));
  if (!has_types || !has_depth(attention.query) || !has_depth(attention.value)) return {};
  return {.has_kernel = true, .takes_epilogue = true, .unit_stride_inputs = 0b111, .narrow_inputs = 0b111};
}

Selection select_attention(Compilation& compilation, StepId first) {
  const Step& step = compilation.step(first);
  if (step.kind != Step::Kind::kComposite || !ops::is_composite(*step.node, "attention")) return {};
  return {make_kernel(AttentionWriter(compilation, step).calls()), {first}};
}

}  // namespace camshaft::cuda
