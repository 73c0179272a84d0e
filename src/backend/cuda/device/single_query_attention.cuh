// Attention for few queries, as in decoding, in float32. A block or a cluster takes one query, and spreads the keys
// over teams of lanes, which read eight columns each.
#pragma once

#include "attention_operands.cuh"

/// Config also has kWarps, kSplit (blocks in a cluster) and kTeamKeys (keys that a team loads at once).
template <class Config>
class SingleQueryAttention {
 public:
  INLINE explicit SingleQueryAttention(const AttentionOperands<Config>& operands)
      : operands_(operands), row_(blockIdx.x / kSplit), rank_(blockIdx.x % kSplit) {
    operands_.select(row_ / operands.queries);
  }

  template <class Epilogue, class Arguments>
  INLINE void run(const Arguments& arguments) const {
    if constexpr (kSplit > 1) {
      if (threadIdx.x == 0) received().initialize(1);
      synchronize_cluster();
      __syncthreads();
      if (threadIdx.x == 0) received().arrive_expecting(kSplit * kRuns * sizeof(Message));
    }
    // A cache outlives the run, so it is likely to have left the L2 cache.
    UNROLL for (int i = 0; i < Config::kTeamKeys; ++i) {
      if (const u32 key = key_of(0, i); key < operands_.keys) {
        if (column() < Config::kDepth) prefetch_to_l2(operands_.key.at(key, column()));
        if (column() < Config::kValueDepth) prefetch_to_l2(operands_.value.at(key, column()));
      }
    }
    take_turn();

    publish(attend());
    __syncthreads();
    if (threadIdx.x >= kRuns) return;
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
    Epilogue::run(arguments, row_, threadIdx.x * 4, result.normalized(operands_).lanes);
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
  static constexpr int kTeamSize = team_size();
  static constexpr int kTeams = Config::kWarps * 32 / kTeamSize;
  static constexpr int kRuns = (Config::kValueDepth + 3) / 4;

  INLINE static Barrier received() { return {shared_address(shared_memory)}; }
  /// From each warp, then from each block.
  INLINE static Message* message(u32 sender, u32 run) {
    return reinterpret_cast<Message*>(shared_memory) + 1 + sender * kRuns + run;
  }
  INLINE static Result read(u32 sender) {
    const Message source = *message(sender, threadIdx.x);
    return {source.statistics[0], source.statistics[1], source.sums};
  }
  INLINE static u32 column() { return threadIdx.x % kTeamSize * 8; }
  INLINE int key_of(int first, int i) const { return first + (i * kSplit + rank_) * kTeams + threadIdx.x / kTeamSize; }

  INLINE Partial<8> attend() const {
    constexpr int kCount = Config::kTeamKeys;
    const u32 row = row_ % operands_.queries;
    const auto query = load_run<8, Config::kDepth, Config::kIsAligned[0]>(operands_.query, row, column(), true);
    const int end = operands_.visible_keys(row, operands_.key_length());
    Partial<8> partial;
    for (int first = 0; first < end; first += kCount * kSplit * kTeams) {
      Vector<typename Config::Key, 8> keys[kCount];
      Vector<typename Config::Value, 8> values[kCount];
      typename AttentionOperands<Config>::Adjustment adjustments[kCount];
      UNROLL for (int i = 0; i < kCount; ++i) {
        const int key = key_of(first, i);
        keys[i] = load_run<8, Config::kDepth, Config::kIsAligned[1]>(operands_.key, key, column(), key < end);
        values[i] = load_run<8, Config::kValueDepth, Config::kIsAligned[2]>(operands_.value, key, column(), key < end);
        adjustments[i] = operands_.adjustment(row, key, key < end);
      }
      float scores[kCount];
      Partial<8> next = {partial.peak};
      UNROLL for (int i = 0; i < kCount; ++i) {
        float product = 0;
        UNROLL for (int j = 0; j < 8; ++j) product = fmaf(to_float(query[j]), to_float(keys[i][j]), product);
        UNROLL for (int distance = 1; distance < kTeamSize; distance *= 2) {
          product += __shfl_xor_sync(~0u, product, distance);
        }
        scores[i] = operands_.score(product, adjustments[i], key_of(first, i) < end);
        next.peak = fmaxf(next.peak, scores[i]);
      }
      next.add(partial, next.peak);
      UNROLL for (int i = 0; i < kCount; ++i) {
        const float weight = softmax_weight(scores[i], next.peak);
        next.total += weight;
        UNROLL for (int j = 0; j < 8; ++j) next.sums[j] = fmaf(weight, to_float(values[i][j]), next.sums[j]);
      }
      partial = next;
    }
    return partial;
  }

  /// Merges the teams of a warp.
  INLINE static void publish(const Partial<8>& partial) {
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
        *message(threadIdx.x / 32, run) = {{sums[0], sums[1], sums[2], sums[3]}, {merged.peak, merged.total}};
      }
    }
  }

  AttentionOperands<Config> operands_;
  u32 row_;
  u32 rank_;
};
