// Attention without the full matrix of scores: a block of queries at a time goes through both products and the softmax.
//
// With many queries, each thread packs the keys and values of the head that it is on. With a few, as in decoding, it
// reads them where they lie, and the queries that share keys go through them together.
#include <algorithm>

#include "backend/cpu/attention_head.h"
#include "backend/cpu/attention_softmax.h"
#include "backend/cpu/compilation.h"
#include "backend/cpu/epilogue.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/small_product.h"
#include "backend/cpu/tile_primitives.h"
#include "backend/cpu/view_ref.h"
#include "backend/cpu/work_sharing.h"
#include "ops/attention.h"

namespace camshaft::cpu {
namespace {

using Causal = ops::Attention::Causal;

/// Enough to hide the fetching of keys and values.
constexpr int64_t kQueryBlock = 60;
/// If a head fits the second-level cache, blocks shrink until their scores fit beside it.
constexpr int64_t kCachedFloats = 224 * 1024;
constexpr int64_t kLeastQueryBlock = 24;
/// With fewer, rounding the keys and values costs more than it saves.
constexpr int64_t kLeastRoundedQueries = 32;
/// How many queries go through keys that are not packed together.
constexpr int64_t kQueryGroup = 8;
constexpr int64_t kLine = kAlignment / sizeof(float);

/// A mask or bias, which may have any type.
class ScoreOperand {
 public:
  ScoreOperand() = default;
  ScoreOperand(const View& view, const CompileContext& context)
      : view_(view, context),
        computing_(view_.dtype == DType::kBool ? DType::kI32 : DType::kF32),
        convert_(view_.dtype == computing_ ? nullptr : find_conversion(view_.dtype, computing_)) {}

  /// The memory of those rows, if there is little else between them.
  Upcoming extent(const Frame& frame, int64_t batch, int64_t head, int64_t query, int64_t rows, int64_t keys) const {
    const int64_t stride = view_ ? view_.stride(frame, 2) : 0;
    if (stride <= 0 || stride > 2 * keys) return {};
    return {view_.at<float>(frame, batch, head, query), rows * stride * view_.element_bytes / int64_t{sizeof(float)}};
  }

  bool needs_room() const { return convert_ != nullptr; }

  /// The rows from this query on as int32 or float32, or nothing if there is no such operand.
  template <class T>
  Rows<const T> read(const Frame& frame, int64_t batch, int64_t head, int64_t query, int64_t rows, int64_t keys,
                     float* room) const {
    if (!view_) return {};
    const Block source = view_.matrix(frame, batch, head, query, 0);
    if (convert_ == nullptr) return {source.row<T>(0), view_.stride(frame, 2)};
    const int64_t stride = source.row_stride == 0 ? 0 : keys;
    const Block target{reinterpret_cast<std::byte*>(room), stride * 4, 4};
    convert_({stride == 0 ? 1 : rows, keys, target, {source}, view_.dtype, computing_});
    return {target.row<T>(0), stride};
  }

 private:
  ViewRef view_;
  DType computing_ = DType::kF32;
  MapFunction convert_ = nullptr;
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Step& step, const CompileContext& context, const Gemm& gemm)
      : gemm_(gemm),
        query_(step.inputs[0], context),
        key_(step.inputs[1], context),
        value_(step.inputs[2], context),
        epilogue_(step, context) {
    const ops::Attention operands = ops::Attention::of(*step.node);
    auto input = step.inputs.begin() + 3;
    if (operands.mask) mask_ = ScoreOperand(*input++, context);
    if (operands.bias) bias_ = ScoreOperand(*input++, context);
    if (operands.key_lengths) key_lengths_ = ViewRef(*input, context);
    scale_ = static_cast<float>(operands.scale);
    fill_ = static_cast<float>(operands.fill);
    causal_ = operands.causal;
    zeroes_nan_rows_ = operands.zeroes_nan_rows;
  }

  void run(const Frame& frame) const override {
    const Job job{frame,
                  query_.size(frame, 0),
                  query_.size(frame, 1),
                  query_.size(frame, 2),
                  query_.size(frame, 3),
                  key_.size(frame, 2),
                  value_.size(frame, 3),
                  query_.size(frame, 1) / std::max<int64_t>(key_.size(frame, 1), 1)};
    if (job.rows() == 0 || job.value_size == 0) return;
    const int64_t lanes = product_.lanes;
    const bool has_few_queries = job.queries <= lanes / 4 && job.depth % lanes == 0 && job.value_size % lanes == 0;
    has_few_queries ? run_unpacked(job) : run_packed(job);
  }

 private:
  struct Job {
    const Frame& frame;
    int64_t batches;
    int64_t heads;
    int64_t queries;
    int64_t depth;
    int64_t keys;
    int64_t value_size;
    /// Query heads for each key head.
    int64_t group;

    int64_t rows() const { return batches * heads * queries; }
    int64_t work() const { return rows() * (keys + 1) * (depth + value_size); }
  };

  /// Consecutive queries of one head.
  struct Queries {
    int64_t batch;
    int64_t head;
    int64_t first;
    int64_t count;
  };

  int64_t key_length(const Job& job, int64_t batch) const {
    return key_lengths_ ? std::clamp<int64_t>(*key_lengths_.at<int32_t>(job.frame, batch), 0, job.keys) : job.keys;
  }

  /// Query i sees key j if j - i is at most this.
  int64_t causal_reach(const Job& job, int64_t length) const {
    return causal_ == Causal::kNone ? length : causal_ == Causal::kUpperLeft ? 0 : length - job.queries;
  }

  /// What a thread needs for so many rows of the result at a time.
  struct Workspace {
    Rows<float> scores;
    Rows<float> sums;
    float* totals = nullptr;
    float* mask = nullptr;
    float* bias = nullptr;
    /// For the queries or the packed head.
    float* rest = nullptr;
    size_t bytes = 0;
  };

  Workspace workspace(const Job& job, int64_t rows, int64_t rest, float* start) const {
    int64_t used = 0;
    const auto take = [&](int64_t floats) {
      float* place = start == nullptr ? nullptr : start + used;
      used += round_up(floats, kLine);
      return place;
    };
    // An odd number of cache lines spreads the rows over the cache's sets.
    const int64_t stride = (divide_up(job.keys, kLine) | 1) * kLine;
    const int64_t sums_stride = round_up(job.value_size, kLine);
    Workspace memory{{take(rows * stride), stride},
                     {take(rows * sums_stride), sums_stride},
                     take(rows + 3),
                     take(mask_.needs_room() ? rows * stride : 0),
                     take(bias_.needs_room() ? rows * stride : 0),
                     take(rest)};
    memory.bytes = used * sizeof(float);
    return memory;
  }

  /// Turns the products of `queries` with the first `keys` keys, which lie from `row` on, into weights.
  void weigh(const Job& job, const Queries& queries, int64_t keys, const Workspace& memory, int64_t row) const {
    const auto [batch, head, first, count] = queries;
    softmax_.weigh({memory.scores.at(row, 0), count, keys, first + causal_reach(job, key_length(job, batch)), scale_,
                    fill_, mask_.read<int32_t>(job.frame, batch, head, first, count, keys, memory.mask),
                    bias_.read<float>(job.frame, batch, head, first, count, keys, memory.bias)},
                   memory.totals + row);
  }

  void store(const Job& job, const Workspace& memory, int64_t first_row, int64_t rows) const {
    // A sum over no keys at all is zero, and not NaN as when all are hidden.
    softmax_.divide(memory.sums, rows, job.value_size, memory.totals, zeroes_nan_rows_ || job.keys == 0);
    epilogue_.run(job.frame, {memory.sums.data, memory.sums.stride, first_row, rows, 0, job.value_size});
  }

  /// How many tasks share the blocks of one head.
  static int64_t shares_of_a_head(const Job& job, int64_t threads) {
    const int64_t heads = job.batches * job.heads;
    return heads % threads == 0 || heads >= 8 * threads ? 1 : std::min(threads, divide_up(job.queries, 2 * kTileRows));
  }

  void run_packed(const Job& job) const {
    const Frame& frame = job.frame;
    const Gemm& gemm = job.queries * job.group >= kLeastRoundedQueries ? gemm_ : float_gemm_;
    const int64_t shares = shares_of_a_head(job, pool_of(frame).size());
    const int64_t fitting = kCachedFloats / std::max<int64_t>(job.keys, 1) - job.depth - job.value_size;
    const int64_t most = fitting < 0 ? kQueryBlock : std::clamp(fitting, kLeastQueryBlock, kQueryBlock);
    const int64_t blocks = round_up(divide_up(job.queries, most), shares);
    const int64_t block = round_up(divide_up(job.queries, blocks), 2 * kTileRows);
    const PackedHead::Extent extent{job.keys, job.depth, job.value_size, block};
    const Scratch scratch = queue_of(frame).scratch(workspace(job, block, PackedHead::floats(extent), nullptr).bytes);
    const auto run_range = [&](int64_t begin, int64_t end, int thread) {
      const Workspace memory = workspace(job, block, 0, scratch.of(thread));
      PackedHead packed(gemm, extent, memory.rest);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t head = task / shares;
        // Shares take turns, since under a causal mask later blocks take longer.
        for (int64_t first = task % shares * block; first < job.queries; first += shares * block) {
          attend_block(job, {head / job.heads, head % job.heads, first, std::min(block, job.queries - first)}, memory,
                       packed);
        }
      }
    };
    share_work(frame, job.batches * job.heads * shares, job.work(), run_range, 4);
  }

  void attend_block(const Job& job, const Queries& queries, const Workspace& memory, PackedHead& packed) const {
    const Frame& frame = job.frame;
    const auto [batch, head, first, count] = queries;
    const int64_t length = key_length(job, batch);
    const int64_t keys = std::clamp<int64_t>(first + causal_reach(job, length) + count, 0, length);
    const int64_t key_head = head / job.group;
    packed.load(batch * job.heads + key_head, {key_.at<float>(frame, batch, key_head), key_.stride(frame, 2)},
                {value_.at<float>(frame, batch, key_head), value_.stride(frame, 2)}, length);
    packed.score({query_.at<float>(frame, batch, head, first), query_.stride(frame, 2)}, count, keys, memory.scores,
                 bias_.extent(frame, batch, head, first, count, keys));
    weigh(job, queries, keys, memory, 0);
    packed.add_values(memory.scores, count, keys, memory.sums);
    store(job, memory, (batch * job.heads + head) * job.queries + first, count);
  }

  void run_unpacked(const Job& job) const {
    const Scratch scratch =
        queue_of(job.frame).scratch(workspace(job, kQueryGroup, kQueryGroup * job.depth, nullptr).bytes);
    const int64_t rows_per_key_head = job.group * job.queries;
    // One range for each thread, since smaller ones would each read their keys again.
    const auto run_range = [&](int64_t row, int64_t end, int thread) {
      const Workspace memory = workspace(job, kQueryGroup, 0, scratch.of(thread));
      for (int64_t count = 0; row < end; row += count) {
        count = std::min({end - row, rows_per_key_head - row % rows_per_key_head, kQueryGroup});
        attend_rows(job, row, count, memory);
      }
    };
    share_work(job.frame, job.rows(), job.work(), run_range, 1);
  }

  /// Rows of the result that share their keys.
  void attend_rows(const Job& job, int64_t first_row, int64_t count, const Workspace& memory) const {
    const Frame& frame = job.frame;
    const auto query_of = [&](int64_t row) {
      const int64_t head = (first_row + row) / job.queries;
      return Queries{head / job.heads, head % job.heads, (first_row + row) % job.queries, 1};
    };
    for (int64_t row = 0; row < count; ++row) {
      const Queries query = query_of(row);
      std::copy_n(query_.at<float>(frame, query.batch, query.head, query.first), job.depth,
                  memory.rest + row * job.depth);
    }
    const int64_t batch = query_of(0).batch;
    const int64_t key_head = query_of(0).head / job.group;
    const int64_t length = key_length(job, batch);
    const Rows<float> scores = memory.scores;
    product_.multiply_transposed({count, job.depth, length, memory.rest, job.depth, 1,
                                  key_.at<float>(frame, batch, key_head), key_.stride(frame, 2), scores.data,
                                  scores.stride});
    for (int64_t row = 0; row < count; ++row) weigh(job, query_of(row), length, memory, row);
    product_.multiply({count, length, job.value_size, scores.data, scores.stride, 1,
                       value_.at<float>(frame, batch, key_head), value_.stride(frame, 2), memory.sums.data,
                       memory.sums.stride});
    store(job, memory, first_row, count);
  }

  Gemm gemm_;
  Gemm float_gemm_ = choose_gemm();
  ViewRef query_;
  ViewRef key_;
  ViewRef value_;
  ScoreOperand mask_;
  ScoreOperand bias_;
  ViewRef key_lengths_;
  Epilogue epilogue_;
  float scale_ = 1;
  float fill_ = 0;
  Causal causal_ = Causal::kNone;
  bool zeroes_nan_rows_ = false;
  SmallProductKernel product_ = find_small_product();
  AttentionSoftmax softmax_ = find_attention_softmax();
};

}  // namespace

Support attention_support(const Node& node) {
  return {.has_kernel = computing_type(node.inputs[0].dtype()) == DType::kF32,
          .takes_epilogue = true,
          .unit_stride_inputs = 0b11111};
}

void add_attention(const Step& step, Compilation& compilation) {
  Step widened = step;
  for (View& input : std::span(widened.inputs).first(3)) {
    if (compilation.dtype_of(input) != DType::kF32) input = compilation.copy(step, input, DType::kF32);
  }
  Gemm gemm = compilation.gemm_for(step, step.inputs[0].shape.back());
  if (gemm.format != GemmFormat::kBf16) gemm = compilation.float_gemm();
  compilation.add(std::make_unique<AttentionKernel>(widened, compilation.context(), gemm), widened);
}

}  // namespace camshaft::cpu
