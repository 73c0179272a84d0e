// Attention without the full matrix of scores. Keys and values are read where they lie, unless they are
// to be rounded to bfloat16.
//
// With many queries, each lane of a vector is one query: scoresᵀ = key queryᵀ and resultᵀ += valueᵀ weightsᵀ, a block
// of keys at a time, so the softmax needs no sums across lanes. With a few, as in decoding, lanes run along the head,
// and the queries that share keys go through them together.
#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "backend/cpu/attention_softmax.h"
#include "backend/cpu/compilation.h"
#include "backend/cpu/epilogue.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/rounded_head.h"
#include "backend/cpu/small_product.h"
#include "backend/cpu/tile_primitives.h"
#include "backend/cpu/view_ref.h"
#include "backend/cpu/work_sharing.h"
#include "ops/attention.h"

namespace camshaft::cpu {
namespace {

using Causal = ops::Attention::Causal;

constexpr float kHidden = -std::numeric_limits<float>::infinity();
/// The scores of this many keys stay in the first-level cache beside the queries. A multiple of the product's 6 rows.
constexpr int64_t kKeyBlock = 96;
/// The last block may be half as long again.
constexpr int64_t kMaxKeyBlock = kKeyBlock + kKeyBlock / 2;
/// With fewer, rounding the keys and values costs more than it saves.
constexpr int64_t kLeastRoundedQueries = 160;
/// How many queries go through the keys together when lanes run along the head.
constexpr int64_t kQueryGroup = 8;

/// A mask or bias, which may have any layout and type.
class ScoreOperand {
 public:
  ScoreOperand() = default;
  ScoreOperand(const View& view, const CompileContext& context)
      : view_(view, context),
        computing_(view_.dtype == DType::kBool ? DType::kI32 : DType::kF32),
        convert_(view_.dtype == computing_ ? nullptr : find_conversion(view_.dtype, computing_)),
        copy_stored_(find_copy(view_.element_bytes)),
        copy_words_(find_copy(4)) {}

  explicit operator bool() const { return static_cast<bool>(view_); }

  /// [queries, keys] from this position on.
  Block locate(const Frame& frame, int64_t batch, int64_t head, int64_t query, int64_t key) const {
    return view_.matrix(frame, batch, head, query, key);
  }

  /// `source` as an operand of a map, in four-byte elements. `room` has space for four times as many.
  Block read(Block source, int64_t rows, int64_t columns, float* room) const {
    if (source.row_stride == 0) rows = 1;
    if (source.column_stride == 0) columns = 1;
    const auto dense = [&](int part, int64_t bytes) {
      return Block{reinterpret_cast<std::byte*>(room + part * rows * columns), rows > 1 ? columns * bytes : 0,
                   columns > 1 ? bytes : 0};
    };
    const int64_t bytes = view_.element_bytes;
    const auto is_dense = [](const Block& block, int64_t step) {
      return block.column_stride == step || block.column_stride == 0;
    };
    if (convert_ != nullptr) {
      // Converted along the axis that is dense in memory, since only four-byte elements transpose quickly.
      const bool flips = source.row_stride == bytes;
      if (flips) std::swap(rows, columns);
      if (flips) source = source.transposed();
      if (!is_dense(source, bytes))
        copy_stored_(std::exchange(source, dense(2, bytes)), dense(2, bytes), rows, columns);
      convert_({rows, columns, dense(1, 4), {source}, view_.dtype, computing_});
      source = flips ? dense(1, 4).transposed() : dense(1, 4);
      if (flips) std::swap(rows, columns);
    }
    if (!is_dense(source, 4)) copy_words_(std::exchange(source, dense(0, 4)), dense(0, 4), rows, columns);
    return source;
  }

 private:
  ViewRef view_;
  DType computing_ = DType::kF32;
  MapFunction convert_ = nullptr;
  CopyFunction copy_stored_ = nullptr;
  CopyFunction copy_words_ = nullptr;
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
    has_few_queries ? run_along_heads(job) : run_along_queries(job);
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

  /// `scores` is [queries, keys], or the transpose of that.
  void apply_mask_and_bias(const Job& job, const Queries& queries, int64_t first_key, int64_t keys, const Block& scores,
                           bool is_transposed, float* room) const {
    const int64_t rows = is_transposed ? keys : queries.count;
    const int64_t columns = is_transposed ? queries.count : keys;
    const auto read = [&](const ScoreOperand& operand) {
      const Block source = operand.locate(job.frame, queries.batch, queries.head, queries.first, first_key);
      return operand.read(is_transposed ? source.transposed() : source, rows, columns, room);
    };
    if (mask_) select_({rows, columns, scores, {read(mask_), scores, floats_at(&fill_, 0, 0)}});
    if (bias_) add_({rows, columns, scores, {scores, read(bias_)}});
  }

  void run_along_queries(const Job& job) const {
    const int64_t vectors = divide_up(job.queries, product_.lanes);
    const int64_t blocks = divide_up(job.queries, product_.panel);
    // Reading a mask takes four more blocks of scores.
    const int64_t floats =
        (2 + job.depth + job.value_size + std::max(job.value_size, 5 * kMaxKeyBlock)) * product_.panel;
    const bool rounds = gemm_.format == GemmFormat::kBf16 && job.queries >= kLeastRoundedQueries;
    const RoundedHead::Extent extent{job.keys, job.depth, job.value_size, kMaxKeyBlock};
    const Scratch scratch =
        queue_of(job.frame).scratch((floats + (rounds ? extent.floats(product_.panel) : 0)) * sizeof(float));
    share_work(job.frame, job.batches * job.heads * blocks, job.work(), [&](int64_t begin, int64_t end, int thread) {
      std::optional<RoundedHead> rounded;
      if (rounds) rounded.emplace(gemm_, extent, scratch.of(thread) + floats);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t head = task / blocks;
        const int64_t first = vectors * (task % blocks) / blocks * product_.lanes;
        const int64_t last = std::min(job.queries, vectors * (task % blocks + 1) / blocks * product_.lanes);
        attend_block(job, {head / job.heads, head % job.heads, first, last - first}, scratch.of(thread), rounded);
      }
    });
  }

  void attend_block(const Job& job, const Queries& queries, float* room, std::optional<RoundedHead>& rounded) const {
    const Frame& frame = job.frame;
    const int64_t width = round_up(queries.count, product_.lanes);
    const RunningSoftmax running{width, room, room + width, room + 2 * width, job.value_size};
    float* query = running.values + job.value_size * width;
    float* scores = query + job.depth * width;
    if (width > queries.count) std::fill_n(query, job.depth * width, 0.0F);
    copy_(floats_at(query_.at<float>(frame, queries.batch, queries.head, queries.first), 1, query_.stride(frame, 2)),
          floats_at(query, width), job.depth, queries.count);
    multiply_({1, job.depth * width, floats_at(query, 0), {floats_at(query, 0), floats_at(&scale_, 0, 0)}});

    const int64_t length = key_length(job, queries.batch);
    const int64_t reach = queries.first + causal_reach(job, length);
    const int64_t end = std::min(length, reach + queries.count);
    if (end <= 0) {
      std::fill_n(running.values, job.value_size * width, 0.0F);
      std::fill_n(running.total, width, job.keys == 0 ? 1.0F : 0.0F);
    }
    const int64_t key_head = queries.head / job.group;
    const Rows<const float> key{key_.at<float>(frame, queries.batch, key_head), key_.stride(frame, 2)};
    const Rows<const float> value{value_.at<float>(frame, queries.batch, key_head), value_.stride(frame, 2)};
    if (rounded) {
      rounded->load(queries.batch * job.heads + key_head, key, value, length, copy_);
      rounded->set_queries(query, width);
    }
    for (int64_t first = 0, keys = 0; first < end; first += keys) {
      keys = end - first <= kMaxKeyBlock ? end - first : kKeyBlock;
      if (rounded) rounded->score(first, keys, scores);
      else
        product_.multiply({keys, job.depth, width, key.at(first, 0).data, key.stride, 1, query, width, scores, width});
      apply_mask_and_bias(job, queries, first, keys, floats_at(scores, width), true, scores + keys * width);
      for (int64_t hidden = std::max(first, reach + 1); hidden < first + keys; ++hidden) {
        std::fill_n(scores + (hidden - first) * width, hidden - reach, kHidden);
      }
      softmax_.add_keys(running, scores, keys, first == 0);
      if (rounded) rounded->add_values(first, keys, scores, running.values);
      else
        product_.multiply({job.value_size, keys, width, value.at(first, 0).data, 1, value.stride, scores, width,
                           running.values, width, first > 0});
    }
    softmax_.finish(running, zeroes_nan_rows_);
    copy_(floats_at(running.values, 1, width), floats_at(scores, job.value_size), queries.count, job.value_size);
    epilogue_.run(frame,
                  {scores, job.value_size, (queries.batch * job.heads + queries.head) * job.queries + queries.first,
                   queries.count, 0, job.value_size});
  }

  void run_along_heads(const Job& job) const {
    const int64_t floats = kQueryGroup * (job.depth + job.value_size) + (kQueryGroup + 4) * score_stride(job);
    const Scratch scratch = queue_of(job.frame).scratch(floats * sizeof(float));
    const int64_t rows_per_key_head = job.group * job.queries;
    // One range for each thread, since smaller ones would each read their keys again.
    const auto run_range = [&](int64_t row, int64_t end, int thread) {
      for (int64_t count = 0; row < end; row += count) {
        count = std::min({end - row, rows_per_key_head - row % rows_per_key_head, kQueryGroup});
        attend_rows(job, row, count, scratch.of(thread));
      }
    };
    share_work(job.frame, job.rows(), job.work(), run_range, 1);
  }

  static int64_t score_stride(const Job& job) { return round_up<int64_t>(job.keys, 16); }

  /// Rows of the result that share their keys.
  void attend_rows(const Job& job, int64_t first_row, int64_t count, float* room) const {
    const Frame& frame = job.frame;
    const auto query_of = [&](int64_t row) {
      const int64_t head = (first_row + row) / job.queries;
      return Queries{head / job.heads, head % job.heads, (first_row + row) % job.queries, 1};
    };
    float* result = room + count * job.depth;
    float* scores = result + count * job.value_size;
    const int64_t stride = score_stride(job);
    for (int64_t row = 0; row < count; ++row) {
      const Queries query = query_of(row);
      multiply_(
          {1,
           job.depth,
           floats_at(room + row * job.depth, 0),
           {floats_at(query_.at<float>(frame, query.batch, query.head, query.first), 0), floats_at(&scale_, 0, 0)}});
    }
    const int64_t batch = query_of(0).batch;
    const int64_t key_head = query_of(0).head / job.group;
    const int64_t length = key_length(job, batch);
    product_.multiply_transposed({count, job.depth, length, room, job.depth, 1, key_.at<float>(frame, batch, key_head),
                                  key_.stride(frame, 2), scores, stride});
    for (int64_t row = 0; row < count && length > 0; ++row) {
      const Queries query = query_of(row);
      float* line = scores + row * stride;
      apply_mask_and_bias(job, query, 0, length, floats_at(line, 0), false, scores + count * stride);
      std::fill(line + std::clamp<int64_t>(query.first + causal_reach(job, length) + 1, 0, length), line + length,
                kHidden);
      softmax_.normalize_row(line, length, zeroes_nan_rows_);
    }
    product_.multiply({count, length, job.value_size, scores, stride, 1, value_.at<float>(frame, batch, key_head),
                       value_.stride(frame, 2), result, job.value_size});
    if (length == 0 && job.keys > 0 && !zeroes_nan_rows_) {
      std::fill_n(result, count * job.value_size, std::numeric_limits<float>::quiet_NaN());
    }
    epilogue_.run(frame, {result, job.value_size, first_row, count, 0, job.value_size});
  }

  Gemm gemm_;
  ViewRef query_;
  ViewRef key_;
  ViewRef value_;
  ScoreOperand mask_;
  ScoreOperand bias_;
  ViewRef key_lengths_;
  Epilogue epilogue_;
  float scale_ = 1;
  float fill_ = kHidden;
  Causal causal_ = Causal::kNone;
  bool zeroes_nan_rows_ = false;
  SmallProductKernel product_ = find_small_product();
  AttentionSoftmax softmax_ = find_attention_softmax();
  CopyFunction copy_ = find_copy(sizeof(float));
  MapFunction select_ = find_map(Fn::kSelect, DType::kF32);
  MapFunction add_ = find_map(Fn::kAdd, DType::kF32);
  MapFunction multiply_ = find_map(Fn::kMul, DType::kF32);
};

}  // namespace

Support attention_support(const Node& node) {
  return {.has_kernel = computing_type(node.inputs[0].dtype()) == DType::kF32,
          .takes_epilogue = true,
          .unit_stride_inputs = 0b111};
}

void add_attention(const Step& step, Compilation& compilation) {
  Step widened = step;
  for (View& input : std::span(widened.inputs).first(3)) {
    if (compilation.dtype_of(input) != DType::kF32) input = compilation.copy(step, input, DType::kF32);
  }
  const Gemm gemm = compilation.gemm_for(step, step.inputs[0].shape.back());
  compilation.add(std::make_unique<AttentionKernel>(widened, compilation.context(), gemm), widened);
}

}  // namespace camshaft::cpu
