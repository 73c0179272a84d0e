#include "backend/cuda/tensor_core/matvec.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/loop_function.h"
#include "base/format.h"
#include "base/memory.h"

namespace camshaft::cuda {
namespace {

constexpr int64_t kTileColumns = 8;
constexpr int64_t kMostRows = 8;
/// Every block repeats the norm, so it pays for few rows only.
constexpr int64_t kMostNormalizedRows = 4;
constexpr int64_t kMostNormalizedBytes = 33 * 1024;
constexpr int64_t kMostWarps = 8;
constexpr int64_t kWarpsPerMultiprocessor = 16;
/// Small products leave registers for the next kernel to load its first weights. Those with more weights than this
/// gain more from filling all registers with their own.
constexpr int64_t kStreamingMegabytes = 4;
constexpr int64_t kResidentWarps = 24;
/// Steps of a strip that a warp has in flight.
constexpr int64_t kLoads = 3;
constexpr int64_t kStreamingLoads = 8;
/// With more steps of a tile than this for each warp, a block gets more warps.
constexpr int64_t kMostWarpSteps = 4;

/// In elements. Neighbouring rows start in different banks.
int64_t shared_pitch(const Product& product) {
  const int64_t step = step_depth(product.operand);
  return round_up(product.channels(), step) + step / 2;
}

int64_t shared_row_bytes(const Product& product) {
  return shared_pitch(product) * static_cast<int64_t>(element_size(product.operand));
}

int64_t weight_bytes(const Product& product) {
  return product.columns() * product.channels() * static_cast<int64_t>(element_size(product.operand));
}

int64_t strip_count(const ProductChain& chain) { return chain.gate || chain.rotation ? 2 : 1; }

int64_t strip_columns(const ProductChain& chain) { return chain.product.columns() / (chain.rotation ? 2 : 1); }

int64_t tile_count(const ProductChain& chain) { return round_up(strip_columns(chain), kColumnGroup) / kTileColumns; }

struct Part {
  std::string type;
  /// The column that it works on, in terms of `column`.
  std::string column;
};

/// A struct that runs several loop functions, `part0` and on, as one epilogue.
std::string define_combined(KernelSource& source, const std::vector<Part>& parts, const std::string& finish) {
  std::string members;
  std::string load_constants;
  std::string load;
  for (size_t i = 0; i < parts.size(); ++i) {
    members += format("{} part{};\n", parts[i].type, i);
    load_constants += format("part{}.load_constants(a, row, {});\n", i, parts[i].column);
    load += format("part{}.load(a, row, {});\n", i, parts[i].column);
  }
  const std::string name = source.fresh_name("Chain");
  source.define(format(R"(struct {} {{
{}INLINE void load_constants(const Args& a, u32 row, u32 column) {{
{}}}
INLINE void load(const Args& a, u32 row, u32 column) {{
{}}}
INLINE void finish(const Args& a, u32 row, u32 column, const float* result) {{
{}}}
}};
)",
                       name, members, load_constants, load, finish));
  return name;
}

class MatvecWriter {
 public:
  MatvecWriter(Compilation& compilation, const ProductGroup& group)
      : compilation_(compilation), group_(group), first_(group.first()), steps_(group.steps()), source_(compilation) {
    int64_t tiles = 0;
    int64_t bytes = 0;
    for (const ProductChain& chain : group.chains) {
      strips_ = std::max(strips_, strip_count(chain));
      tiles += tile_count(chain) * std::max<int64_t>(first_.row_blocks().hint(), 1);
      bytes += weight_bytes(chain.product) * (chain.gate ? 2 : 1);
    }
    is_streaming_ = bytes > kStreamingMegabytes << 20;
    const int64_t steps = divide_up(first_.channels(), first_.packed_terms());
    int64_t most_round_steps = (is_streaming_ ? kStreamingLoads : kLoads + strips_ - 1) / strips_;
    int64_t warp_steps = std::min(most_round_steps, kMostWarpSteps);
    if (first_.blocks) {
      // Codes take few registers, so the left operand sets the limit.
      const int64_t loads = is_streaming_ ? most_round_steps : kMostWarpSteps;
      warp_steps = most_round_steps = loads * step_depth(first_.operand) / kBlockStepTerms;
    }
    const int64_t most_warps = first_.blocks ? kWarpsPerMultiprocessor : kMostWarps;
    warps_ = std::clamp<int64_t>(std::bit_ceil<uint64_t>(divide_up(steps, warp_steps)), 2, most_warps);
    round_steps_ = divide_up(steps, warps_ * divide_up(steps, warps_ * most_round_steps));
    block_tiles_ = divide_up(tiles, compilation.target.multiprocessors * kWarpsPerMultiprocessor / warps_);
  }

  Call call() {
    source_.include("matvec.cuh");
    source_.define(format(R"(struct Config {{
{}
static constexpr int kDepth = {}, kWarps = {}, kRoundSteps = {};
static constexpr bool kHasManyTiles = {};
}};
)",
                          first_.type_declarations(), first_.channels(), warps_, round_steps_, block_tiles_ > 1));
    std::string body = format("const u32 rows = {};\n", source_.size(min(first_.rows, most_matvec_rows(group_))));
    body += group_.norm ? normalized_rows() : stored_rows();

    int64_t blocks = 0;
    for (const ProductChain& chain : group_.chains) {
      const int64_t count = divide_up(tile_count(chain), block_tiles_);
      body += chain_code(chain, blocks, count);
      blocks += count;
    }
    const int64_t row_bytes = shared_rows() * shared_row_bytes(first_);
    return source_.finish(
        "matvec", body,
        {.grid = {blocks, first_.row_blocks(), 1},
         .threads = threads(),
         .shared_bytes = static_cast<int>(partial_bytes() + row_bytes),
         .resident_blocks = static_cast<int>((is_streaming_ ? kWarpsPerMultiprocessor : kResidentWarps) / warps_)});
  }

 private:
  int threads() const { return static_cast<int>(warps_ * 32); }
  int64_t shared_rows() const {
    if (!group_.norm) return 0;
    return first_.rows.upper() == 1 ? 1 : most_matvec_rows(group_);
  }
  int64_t partial_bytes() const { return 2 * strips_ * warps_ * kMostRows * kTileColumns * int64_t{sizeof(float)}; }

  std::string stored_rows() {
    const View& left = first_.matrix;
    const int lanes = std::max(8, static_cast<int>(chunk_depth(first_.operand)));
    const bool is_aligned = compilation_.is_aligned(left, lanes) && first_.channels() % lanes == 0;
    const std::string data = first_.left_code(source_);
    return format(
        "const StoredRows<Config::Operand, {}, {}> left = {{{}, {}, Config::kDepth}};\nconst auto prologue = [] "
        "{{}};\n",
        storage_type(compilation_.buffer(left.buffer).dtype), is_aligned, data, source_.size(left.strides[0]));
  }

  /// The threads share out one row, or else all of them at once.
  std::string normalized_rows() {
    const auto normalize = [&](int64_t rows) {
      const int team = threads() / static_cast<int>(std::bit_ceil<uint64_t>(rows));
      const std::string function = define_row_function(source_, compilation_.step(*group_.norm).loop,
                                                       {.threads = team,
                                                        .block_threads = threads(),
                                                        .redirected = first_.matrix.buffer,
                                                        .target_type = first_.operand});
      return format(
          "{0}(a, min(threadIdx.x / {1}, rows - 1), threadIdx.x % {1}, false, left.start(threadIdx.x / {1}));\n",
          function, team);
    };
    std::string body = normalize(1);
    if (shared_rows() > 1) body = format("if (rows == 1) {}else {}", body, normalize(shared_rows()));
    return format(
        "const SharedRows<Config::Operand, {}, {}> left = {{}};\nconst auto prologue = [&] "
        "{{\n{}__syncthreads();\n}};\n",
        partial_bytes(), shared_pitch(first_), body);
  }

  std::string strip(const Product& product, int64_t first, int64_t run, int64_t pitch) {
    const PackedWeights weights = product.pack(compilation_.weights, product.channels());
    return format("{{{}, {}, {}, {}, {}}}", product.weights_code(source_, weights), weights.padded_columns, first, run,
                  pitch);
  }

  std::string define_epilogue(const Loop& loop, LoopFunctionOptions options) {
    options.rows_fit_32_bits = true;
    options.first_row = first_.first_row_code(source_);
    return define_loop_function(source_, loop, options);
  }

  /// The product's epilogue, which hands on what it would store to `link`.
  std::string linked_epilogue(const Product& product, BufferId link) {
    LoopFunctionOptions options = {.returned = link};
    if (compilation_.is_private(link, steps_)) options.unstored = {link};
    return define_epilogue(product.epilogue, options);
  }

  std::string gated_epilogue(const Product& product, const Gate& gate) {
    const std::string first = linked_epilogue(product, gate.link);
    const std::string second = define_epilogue(gate.product.epilogue, {.given = {gate.link}});
    return define_combined(source_, {{first, "column"}, {second, "column"}}, R"(part0.finish(a, row, column, result);
part1.given[0][0] = part0.out[0];
part1.finish(a, row, column, result + 1);
)");
  }

  std::string rotated_epilogue(const Product& product, const Rotation& rotation) {
    const std::string first = linked_epilogue(product, rotation.link);
    const std::string second = define_epilogue(rotation.loop, {.given = {rotation.link, rotation.partner}});
    const std::string low = format("column + column / {0} * {0}", rotation.distance);
    const std::string high = format("{} + {}", low, rotation.distance);
    return define_combined(source_, {{first, low}, {first, high}, {second, low}, {second, high}},
                           format(R"(part0.finish(a, row, {0}, result);
part1.finish(a, row, {1}, result + 1);
part2.given[0][0] = part3.given[1][0] = part0.out[0];
part2.given[1][0] = part3.given[0][0] = part1.out[0];
part2.finish(a, row, {0});
part3.finish(a, row, {1});
)",
                                  low, high));
  }

  std::string chain_code(const ProductChain& chain, int64_t first_block, int64_t blocks) {
    const Product& product = chain.product;
    const int64_t run = chain.rotation ? chain.rotation->distance : 1;
    std::string strips = strip(product, 0, run, chain.rotation ? 2 * run : 1);
    std::string epilogue;
    if (chain.rotation) {
      strips += ", " + strip(product, run, run, 2 * run);
      epilogue = rotated_epilogue(product, *chain.rotation);
    } else if (chain.gate) {
      strips += ", " + strip(chain.gate->product, 0, 1, 1);
      epilogue = gated_epilogue(product, *chain.gate);
    } else {
      epilogue = define_epilogue(product.epilogue, {});
    }
    return format(R"(if (blockIdx.x < {}) {{
const Strip strips[] = {{{}}};
return Matvec<Config, {}>(strips, rows, {}, blockIdx.x - {}, {}).run<{}>(a, left, prologue);
}}
)",
                  first_block + blocks, strips, strip_count(chain), strip_columns(chain), first_block, blocks,
                  epilogue);
  }

  Compilation& compilation_;
  const ProductGroup& group_;
  const Product& first_;
  std::vector<StepId> steps_;
  KernelSource source_;
  int64_t strips_ = 1;
  bool is_streaming_ = false;
  int64_t block_tiles_ = 0;
  int64_t warps_ = 0;
  int64_t round_steps_ = 0;
};

}  // namespace

std::vector<StepId> ProductGroup::steps() const {
  std::vector<StepId> ids;
  if (norm) ids.push_back(*norm);
  for (const ProductChain& chain : chains) {
    ids.push_back(chain.product.id);
    if (chain.gate) ids.push_back(chain.gate->product.id);
    if (chain.rotation) ids.push_back(chain.rotation->id);
  }
  std::ranges::sort(ids);
  return ids;
}

int64_t most_matvec_rows(const ProductGroup& group) {
  if (!group.norm) return kMostRows;
  return std::min<int64_t>(kMostNormalizedRows,
                           std::bit_floor<uint64_t>(kMostNormalizedBytes / shared_row_bytes(group.first())));
}

KernelPtr make_matvec(Compilation& compilation, const ProductGroup& group) {
  return make_kernel(MatvecWriter(compilation, group).call());
}

}  // namespace camshaft::cuda
