// Attention for one query per head, as in decoding, in float32. A block or a cluster takes one head, or a few that
// share their keys. It spreads the keys over teams of lanes, which read eight columns each.
#pragma once

#include "attention_operands.cuh"

/// Config also has kWarps, kSplit (blocks in a cluster), kHeads (per block) and kTeamKeys (keys that a team loads at
/// once).
template <class Config>
class SingleQueryAttention {
 public:
  INLINE explicit SingleQueryAttention(const AttentionOperands<Config>& operands)
      : operands_(operands), first_head_(blockIdx.x / kSplit * kHeads), rank_(blockIdx.x % kSplit) {
    operands_.select(first_head_);
  }

  template <class Epilogue, class Arguments>
  INLINE void run(const Arguments& arguments) const {
    if constexpr (kSplit > 1) {
      if (threadIdx.x == 0) received().initialize(1);
      synchronize_cluster();
      __syncthreads();
      if (threadIdx.x == 0) received().arrive_expecting(kSplit * kHeads * kRuns * sizeof(Message));
    }
    // A cache outlives the run, so it is likely to have left the L2 cache.
    UNROLL for (int i = 0; i < kTeamKeys; ++i) {
      if (const u32 key = key_of(0, i); key < operands_.keys) {
        if (column() < Config::kDepth) prefetch_to_l2(operands_.key.at(key, column()));
        if (column() < Config::kValueDepth) prefetch_to_l2(operands_.value.at(key, column()));
      }
    }
    take_turn();

    Partial<8> partials[kHeads];
    attend(partials);
    UNROLL for (int head = 0; head < kHeads; ++head) publish(partials[head], head);
    __syncthreads();
    if (threadIdx.x >= kHeads * kRuns) return;
    Result result = Result::template merge<Config::kWarps>([&](int warp) { return read(warp); });
    if constexpr (kSplit > 1) {
      const u32 target = shared_address(message(Config::kWarps + rank_, threadIdx.x));
      const float statistics[4] = {result.peak, result.total};
      send_to_block(0, target, result.sums.lanes, received());
      send_to_block(0, target + 16, statistics, received());
      if (rank_ != 0) return;
      received().wait(0);
      result = Result::template merge<kSplit>([&](int rank) { return read(Config::kWarps + rank); });
    }
    Epilogue::run(arguments, first_head_ + threadIdx.x / kRuns, threadIdx.x % kRuns * 4,
                  result.normalized(operands_).lanes);
  }

 private:
  using Result = Partial<4>;
  struct Message {
    Vector<float, 4> sums;
    Vector<float, 2> statistics;
  };

  static constexpr int team_size(int size = 1) {
    return size * 8 >= Config::kDepth && size * 8 >= Config::kValueDepth ? size : team_size(size * 2);
  }
  static constexpr int kSplit = Config::kSplit;
  static constexpr int kHeads = Config::kHeads;
  static constexpr int kTeamKeys = Config::kTeamKeys;
  static constexpr int kTeamSize = team_size();
  static constexpr int kTeams = Config::kWarps * 32 / kTeamSize;
  static constexpr int kRuns = (Config::kValueDepth + 3) / 4;

  INLINE static Barrier received() { return {shared_address(shared_memory)}; }
  /// From each warp, then from each block.
  INLINE static Message* message(u32 sender, u32 run) {
    return reinterpret_cast<Message*>(shared_memory) + 1 + sender * kHeads * kRuns + run;
  }
  INLINE static Result read(u32 sender) {
    const Message source = *message(sender, threadIdx.x);
    return {source.statistics[0], source.statistics[1], source.sums};
  }
  INLINE static u32 column() { return threadIdx.x % kTeamSize * 8; }
  INLINE int key_of(int first, int i) const { return first + (i * kSplit + rank_) * kTeams + threadIdx.x / kTeamSize; }

  /// The operands of one of this block's heads.
  INLINE AttentionOperands<Config> of_head(int head) const {
    AttentionOperands<Config> result = operands_;
    result.query.data += head * result.query.head_stride;
    result.mask.data += head * result.mask.head_stride;
    result.bias.data += head * result.bias.head_stride;
    return result;
  }

  INLINE void attend(Partial<8> (&partials)[kHeads]) const {
    Vector<typename Config::Query, 8> queries[kHeads];
    UNROLL for (int head = 0; head < kHeads; ++head) {
      queries[head] = load_run<8, Config::kDepth, Config::kIsAligned[0]>(of_head(head).query, 0, column(), true);
    }
    const int end = operands_.visible_keys(0, operands_.key_length());
    for (int first = 0; first < end; first += kTeamKeys * kSplit * kTeams) {
      Vector<typename Config::Key, 8> keys[kTeamKeys];
      Vector<typename Config::Value, 8> values[kTeamKeys];
      typename AttentionOperands<Config>::Adjustment adjustments[kHeads][kTeamKeys];
      UNROLL for (int i = 0; i < kTeamKeys; ++i) {
        const int key = key_of(first, i);
        keys[i] = load_run<8, Config::kDepth, Config::kIsAligned[1]>(operands_.key, key, column(), key < end);
        values[i] = load_run<8, Config::kValueDepth, Config::kIsAligned[2]>(operands_.value, key, column(), key < end);
        UNROLL for (int head = 0; head < kHeads; ++head) adjustments[head][i] =
            of_head(head).adjustment(0, key, key < end);
      }
      UNROLL for (int head = 0; head < kHeads; ++head) {
        float scores[kTeamKeys];
        UNROLL for (int i = 0; i < kTeamKeys; ++i) {
          scores[i] =
              operands_.score(team_product(queries[head], keys[i]), adjustments[head][i], key_of(first, i) < end);
        }
        partials[head] = extended(partials[head], scores, values);
      }
    }
  }

  template <class Query, class Key>
  INLINE static float team_product(const Query& query, const Key& key) {
    float product = 0;
    UNROLL for (int j = 0; j < 8; ++j) product = fmaf(to_float(query[j]), to_float(key[j]), product);
    UNROLL for (int distance = 1; distance < kTeamSize; distance *= 2) product +=
        __shfl_xor_sync(~0u, product, distance);
    return product;
  }

  template <class Value>
  INLINE static Partial<8> extended(const Partial<8>& partial, const float* scores, const Value* values) {
    Partial<8> next = {partial.peak};
    UNROLL for (int i = 0; i < kTeamKeys; ++i) next.peak = fmaxf(next.peak, scores[i]);
    next.add(partial, next.peak);
    UNROLL for (int i = 0; i < kTeamKeys; ++i) {
      const float weight = softmax_weight(scores[i], next.peak);
      next.total += weight;
      UNROLL for (int j = 0; j < 8; ++j) next.sums[j] = fmaf(weight, to_float(values[i][j]), next.sums[j]);
    }
    return next;
  }

  /// Merges the teams of a warp.
  INLINE static void publish(const Partial<8>& partial, int head) {
    Partial<8> merged = {partial.peak};
    UNROLL for (int distance = kTeamSize; distance < 32; distance *= 2) {
      merged.peak = fmaxf(merged.peak, __shfl_xor_sync(~0u, merged.peak, distance));
    }
    merged.add(partial, merged.peak);
    UNROLL for (int distance = kTeamSize; distance < 32; distance *= 2) {
      merged.total += __shfl_xor_sync(~0u, merged.total, distance);
      UNROLL for (int j = 0; j < 8; ++j) merged.sums[j] += __shfl_xor_sync(~0u, merged.sums[j], distance);
    }
    UNROLL for (int half = 0; half < 2; ++half) {
      const float* sums = merged.sums.lanes + half * 4;
      if (const u32 run = threadIdx.x % 32 * 2 + half; run < kRuns) {
        *message(threadIdx.x / 32, head * kRuns + run) = {{sums[0], sums[1], sums[2], sums[3]},
                                                          {merged.peak, merged.total}};
      }
    }
  }

  AttentionOperands<Config> operands_;
  u32 first_head_;
  u32 rank_;
};
