// Attention with a running softmax, so that scores never reach memory. It runs on the tensor cores or, in full float32,
// as plain multiply-adds whose sums lie in the same lanes.
//
// A block takes 16 queries per query warp, and passes over the keys in rounds. With several key warps, each takes a
// share of every round, which shortens the critical path of small problems. Large ones on Hopper multiply in groups of
// four warps, which read the keys and values in shared memory once for all four.
#pragma once

#include "attention_operands.cuh"
#include "loop.cuh"

/// Config also has kQueryWarps, kKeyWarps, kWarpKeys, kStages (1 or 2), kUsesTensorCores and kUsesGroups. Groups have
/// four query warps and 64 keys.
template <class Config>
class TiledAttention {
 public:
  INLINE explicit TiledAttention(const AttentionOperands<Config>& operands) : operands_(operands) {
    const u32 tiles = (operands.queries + kQueries - 1) / kQueries;
    head_ = blockIdx.x / tiles;
    // Under a causal mask the last queries have the most work, so they start first.
    first_query_ = (tiles - 1 - blockIdx.x % tiles) * kQueries;
    operands_.select(head_);
  }

  template <class Epilogue, class Arguments>
  INLINE void run(const Arguments& arguments) {
    const Fetcher<Config::kDepth, Config::kIsAligned[0], typename Config::Query> queries(operands_.query, first_query_,
                                                                                         operands_.queries);
    const Fetcher<Config::kDepth, Config::kIsAligned[1], typename Config::Key> keys(operands_.key, 0, operands_.keys);
    const Fetcher<Config::kValueDepth, Config::kIsAligned[2], typename Config::Value> values(operands_.value, 0,
                                                                                             operands_.keys);
    take_turn();
    length_ = operands_.key_length();
    const int end = operands_.visible_keys(min(first_query_ + kQueries, operands_.queries) - 1, length_);
    const auto fetch_round = [&](int stage, int first) {
      keys.template fetch<kKeys>(keys_at(stage), first, end);
      values.template fetch<kKeys>(values_at(stage), first, end);
      commit_copies();
    };
    queries.template fetch<kQueries>(base(), 0, operands_.queries - first_query_);
    fetch_round(0, 0);
    for (int first = 0, stage = 0; first < end; first += kKeys, stage = (stage + 1) % Config::kStages) {
      const int first_key = first + key_warp() * kWarpKeys;
      Adjustment adjustments[kWarpKeys / 2];
      UNROLL for (int i = 0; i < kWarpKeys / 2; ++i) {
        adjustments[i] = operands_.adjustment(query_of(i), first_key + key_of(i), is_visible(i, first_key));
      }
      await_copies<0>();
      if constexpr (kUsesGroups) fence_async_proxy();
      __syncthreads();
      if (Config::kStages > 1 && first + kKeys < end) fetch_round(stage ^ 1, first + kKeys);
      if (first_key < end && (kUsesGroups || first_query_ + query_warp() * 16 < operands_.queries)) {
        attend(stage, first_key, adjustments);
      }
      if (Config::kStages == 1 && first + kKeys < end) {
        __syncthreads();
        fetch_round(0, first + kKeys);
      }
    }
    await_copies<0>();
    __syncthreads();
    publish();
    __syncthreads();
    finish<Epilogue>(arguments);
  }

 private:
  using T = typename Config::Operand;
  using Adjustment = typename AttentionOperands<Config>::Adjustment;
  static constexpr bool kUsesGroups = Config::kUsesGroups;
  static constexpr int padded(int depth) { return kUsesGroups ? (depth + 63) / 64 * 64 : (depth + 15) / 16 * 16; }
  /// In bytes. The extra chunk moves each row to other banks. Groups have swizzled panels of 64 columns instead.
  static constexpr int pitch(int depth) { return padded(depth) * sizeof(T) + (kUsesGroups ? 0 : 16); }

  static constexpr bool kRoundsWeights = !kIsSame<T, float>;
  static constexpr int kThreads = Config::kQueryWarps * Config::kKeyWarps * 32;
  static constexpr int kQueries = Config::kQueryWarps * 16;
  static constexpr int kWarpKeys = Config::kWarpKeys;
  static constexpr int kKeys = Config::kKeyWarps * kWarpKeys;
  static constexpr int kKeyPitch = pitch(Config::kDepth);
  static constexpr int kValuePitch = pitch(Config::kValueDepth);
  static constexpr int kColumns = padded(Config::kValueDepth);
  /// In floats: a row of results, then its peak and total.
  static constexpr int kResultPitch = kColumns + 8;

  INLINE static u32 lane() { return threadIdx.x % 32; }
  INLINE static u32 query_warp() { return threadIdx.x / 32 % Config::kQueryWarps; }
  /// The shuffle shows the compiler that a whole warp takes the same branches.
  INLINE static u32 key_warp() {
    const u32 index = Config::kKeyWarps == 1 ? 0 : threadIdx.x / 32 / Config::kQueryWarps;
    return kUsesGroups && Config::kKeyWarps > 1 ? __shfl_sync(~0u, index, 0) : index;
  }
  INLINE static u32 base() { return shared_address(shared_memory); }
  INLINE static u32 keys_at(int stage) {
    return base() + kQueries * kKeyPitch + stage * kKeys * (kKeyPitch + kValuePitch);
  }
  INLINE static u32 values_at(int stage) { return keys_at(stage) + kKeys * kKeyPitch; }
  INLINE static float* result_row(u32 key_warp, u32 row) {
    return reinterpret_cast<float*>(shared_memory) + (key_warp * kQueries + row) * kResultPitch;
  }

  // Where this lane's i-th score lies.
  INLINE u32 query_of(int i) const { return first_query_ + query_warp() * 16 + i / 2 % 2 * 8 + lane() / 4; }
  INLINE static int key_of(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }
  INLINE bool is_visible(int i, int first_key) const {
    const int end = query_of(i) < operands_.queries ? operands_.visible_keys(query_of(i), length_) : 0;
    return key_of(i) < end - first_key;
  }

  /// This thread's part in fetching rows of kDepth elements: one chunk of every kRowsAtOnce-th row.
  template <int kDepth, bool kIsAligned, class Stored>
  class Fetcher {
   public:
    INLINE Fetcher(const HeadView<Stored>& view, u32 first_row, u32 rows) : view_(view) {
      view_.data = view.at(first_row + row(), 0);
      // Needing the address now keeps its arithmetic from being put off until the previous kernel has finished.
      if (first_row + row() < rows && column() < kDepth) prefetch_to_l2(view_.at(0, column()));
    }

    /// Rows from `end` on are zeros. Both count from the first row.
    template <int kRows>
    INLINE void fetch(u32 tile, u32 first, int end) const {
      if (kThreads % kChunks != 0 && row() >= kRowsAtOnce) return;
      HeadView<Stored> view = view_;
      view.data = view_.at(first, 0);
      const int left = column() < kDepth ? end - int(first + row()) : 0;
      const auto has_row = [&](int i) { return i + kRowsAtOnce <= kRows || i + row() < kRows; };
      const auto target = [&](int i) {
        return kUsesGroups ? tile + (column() / 64 * kRows + i) * 128 + swizzled(row(), column() / 8)
                           : tile + (i + row()) * pitch(kDepth) + column() * sizeof(T);
      };
      if constexpr (kIsAligned && kIsSame<T, Stored>) {
        UNROLL for (int i = 0; i < kRows; i += kRowsAtOnce) {
          if (has_row(i)) copy_async(target(i), view.at(i, column()), i < left ? 16 : 0);
        }
      } else {
        UNROLL for (int top = 0; top < kRows; top += kRunsAtOnce * kRowsAtOnce) {
          Run runs[kRunsAtOnce];
          load(view, top, min(left, kRows - int(row())), runs);
          UNROLL for (int j = 0, i = top; j < kRunsAtOnce; ++j, i += kRowsAtOnce) {
            if (i >= kRows || !has_row(i)) break;
            if constexpr (Config::kUsesTensorCores) store_shared(target(i), narrow_chunk<T>(runs[j].vector));
            else store_shared(target(i), runs[j].words[0]);
          }
        }
      }
    }

   private:
    static constexpr int kChunks = padded(kDepth) / kChunk<T>;
    static constexpr int kRowsAtOnce = kThreads / kChunks;
    static constexpr int kRunsAtOnce = 4;
    using Run = VectorWords<Stored, kChunk<T>>;

    INLINE static u32 row() { return threadIdx.x / kChunks; }
    INLINE static u32 column() { return threadIdx.x % kChunks * kChunk<T>; }

    /// One test of the alignment serves all the runs, so that their loads are in flight together.
    INLINE static void load(const HeadView<Stored>& view, int top, int left, Run (&runs)[kRunsAtOnce]) {
      constexpr int kBytes = alignof(Vector<Stored, kChunk<T>>);
      const bool is_whole =
          kDepth % kChunk<T> == 0 && (u64(view.data) | view.row_stride * sizeof(Stored)) % kBytes == 0;
      UNROLL for (int j = 0; j < kRunsAtOnce; ++j) runs[j] = {};
      const auto for_runs = [&](auto visit) {
        UNROLL for (int j = 0; j < kRunsAtOnce; ++j) {
          if (top + j * kRowsAtOnce < left) visit(runs[j], view.at(top + j * kRowsAtOnce, column()));
        }
      };
      if (kIsAligned || is_whole) return for_runs([](Run& run, const Stored* source) { fetch_aligned(run, source); });
      for_runs([](Run& run, const Stored* source) {
        UNROLL for (int l = 0; l < kChunk<T>; ++l) {
          if (kDepth % kChunk<T> == 0 || column() + l < kDepth) run.vector[l] = source[l];
        }
      });
    }

    HeadView<Stored> view_;
  };

  INLINE static const float* floats_at(u32 address) {
    return reinterpret_cast<const float*>(shared_memory + (address - base()));
  }

  INLINE void attend(int stage, int first_key, const Adjustment* adjustments) {
    float scores[kWarpKeys / 2] = {};
    if constexpr (kUsesGroups) multiply_keys_in_group(stage, scores);
    else if constexpr (Config::kUsesTensorCores) multiply_keys(stage, scores);
    else multiply_keys_in_full(stage, scores);
    if (kUsesGroups && first_key + kWarpKeys <= operands_.visible_keys(first_query_, length_)) {
      UNROLL for (int i = 0; i < kWarpKeys / 2; ++i) scores[i] = operands_.score(scores[i], adjustments[i], true);
    } else {
      UNROLL for (int i = 0; i < kWarpKeys / 2; ++i) {
        scores[i] = operands_.score(scores[i], adjustments[i], is_visible(i, first_key));
      }
    }
    UNROLL for (int half = 0; half < 2; ++half) to_weights(scores, half);
    if constexpr (!Config::kUsesTensorCores) add_values_in_full(stage, scores);
    else if constexpr (kIsSame<T, float>) add_wide_values(stage, scores);
    else add_values(stage, scores);
  }

  INLINE static void multiply_keys_in_full(int stage, float* scores) {
    constexpr int kPitch = kKeyPitch / sizeof(float);
    const float* queries = floats_at(base()) + (query_warp() * 16 + lane() / 4) * kPitch;
    const float* keys = floats_at(keys_at(stage)) + key_warp() * kWarpKeys * kPitch;
#pragma unroll 2
    for (int k = 0; k < Config::kDepth; k += 4) {
      UNROLL for (int i = 0; i < kWarpKeys / 2; ++i) {
        const auto query = load_aligned<4>(queries + i / 2 % 2 * 8 * kPitch + k);
        const auto key = load_aligned<4>(keys + key_of(i) * kPitch + k);
        UNROLL for (int l = 0; l < 4; ++l) scores[i] = fmaf(query[l], key[l], scores[i]);
      }
    }
  }

  /// The four lanes that share two queries take turns to hand out their weights.
  INLINE void add_values_in_full(int stage, const float* scores) {
    constexpr int kPitch = kValuePitch / sizeof(float);
    const float* values = floats_at(values_at(stage)) + key_warp() * kWarpKeys * kPitch + lane() % 4 * 2;
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner, values += 2 * kPitch) {
      UNROLL for (int i = 0; i < kWarpKeys / 2; ++i) {
        const float weight = __shfl_sync(~0u, scores[i], owner, 4);
        UNROLL for (int column = 0; column < kColumns; column += 8) {
          const auto pair = load_aligned<2>(values + (i / 4 * 8 + i % 2) * kPitch + column);
          float* const sums = sums_ + column / 2 + i / 2 % 2 * 2;
          UNROLL for (int l = 0; l < 2; ++l) sums[l] = fmaf(weight, pair[l], sums[l]);
        }
      }
    }
  }

  INLINE static void multiply_keys(int stage, float* scores) {
    const u32 queries = base() + (query_warp() * 16 + lane() % 16) * kKeyPitch + lane() / 16 * 16;
    const u32 keys =
        keys_at(stage) + (key_warp() * kWarpKeys + lane() / 16 * 8 + lane() % 8) * kKeyPitch + lane() / 8 % 2 * 16;
    UNROLL for (int k = 0; k < Config::kDepth; k += 2 * kChunk<T>) {
      const uint4 a = load_matrices(queries + k * sizeof(T));
      UNROLL for (int key = 0; key < kWarpKeys; key += 16) {
        const uint4 b = load_matrices(keys + key * kKeyPitch + k * sizeof(T));
        warp_multiply<T>(scores + key / 2, a, b.x, b.y);
        warp_multiply<T>(scores + key / 2 + 4, a, b.z, b.w);
      }
    }
  }

  /// The instruction's terms t and t + 4 stand for keys 2t and 2t + 1, whose weights lane 4g + t already holds.
  INLINE void add_wide_values(int stage, const float* scores) {
    constexpr int kPitch = kValuePitch / sizeof(float);
    const u32* values = reinterpret_cast<const u32*>(shared_memory + (values_at(stage) - base())) +
                        (key_warp() * kWarpKeys + lane() % 4 * 2) * kPitch + lane() / 4;
    UNROLL for (int key = 0; key < kWarpKeys; key += 8) {
      const float* weights = scores + key / 2;
      const uint4 a = narrow_chunk<T, float>({weights[0], weights[2], weights[1], weights[3]});
      UNROLL for (int column = 0; column < kColumns; column += 8) {
        warp_multiply<T>(sums_ + column / 2, a, values[key * kPitch + column], values[(key + 1) * kPitch + column]);
      }
    }
  }

  INLINE static void multiply_keys_in_group(int stage, float (&scores)[kWarpKeys / 2]) {
    const u64 queries = matrix_descriptor(base());
    const u64 keys = matrix_descriptor(keys_at(stage) + key_warp() * kWarpKeys * 128);
    pin_registers(scores);
    begin_group_multiplies();
    UNROLL for (int k = 0; k < Config::kDepth; k += 16) {
      group_multiply<T>(scores, queries + (k / 64 * kQueries * 8 + k % 64 / 8),
                        keys + (k / 64 * kKeys * 8 + k % 64 / 8));
    }
    commit_group_multiplies();
    await_group_multiplies<0>();
    pin_registers(scores);
  }

  /// The totals are those of the weights as rounded, so that their errors cancel. Each of four lanes gets a quarter.
  INLINE void add_values(int stage, const float* scores) {
    const u32 quarters = pack_pair<T>(0.25f, 0.25f);
    u32 pairs[kWarpKeys / 4];
    UNROLL for (int i = 0; i < kWarpKeys / 4; ++i) pairs[i] = pack_pair<T>(scores[2 * i], scores[2 * i + 1]);
    if constexpr (kUsesGroups) start_values_in_group(stage, pairs);
    else add_values_in_warp(stage, pairs);
    float totals[4] = {};
    UNROLL for (int key = 0; key < kWarpKeys; key += 16)
        warp_multiply<T>(totals, weights_at(pairs, key), quarters, quarters);
    UNROLL for (int half = 0; half < 2; ++half) totals_[half] += totals[half * 2];
    if constexpr (kUsesGroups) {
      await_group_multiplies<0>();
      pin_registers(sums_);
    }
  }

  INLINE static uint4 weights_at(const u32* pairs, int key) {
    return {pairs[key / 4], pairs[key / 4 + 1], pairs[key / 4 + 2], pairs[key / 4 + 3]};
  }

  INLINE void add_values_in_warp(int stage, const u32* pairs) {
    const u32 values = values_at(stage) + (key_warp() * kWarpKeys + lane() % 16) * kValuePitch + lane() / 16 * 16;
    UNROLL for (int key = 0; key < kWarpKeys; key += 16) {
      UNROLL for (int column = 0; column < kColumns; column += 16) {
        const uint4 b = load_transposed_matrices(values + key * kValuePitch + column * 2);
        warp_multiply<T>(sums_ + column / 2, weights_at(pairs, key), b.x, b.y);
        warp_multiply<T>(sums_ + column / 2 + 4, weights_at(pairs, key), b.z, b.w);
      }
    }
  }

  INLINE void start_values_in_group(int stage, u32 (&pairs)[kWarpKeys / 4]) {
    const u64 values = matrix_descriptor(values_at(stage) + key_warp() * kWarpKeys * 128);
    pin_registers(pairs);
    pin_registers(sums_);
    begin_group_multiplies();
    UNROLL for (int key = 0; key < kWarpKeys; key += 16) {
      UNROLL for (int panel = 0; panel < kColumns / 64; ++panel) {
        group_multiply_rows<T>(sums_ + panel * 32, weights_at(pairs, key), values + (panel * kKeys + key) * 8);
      }
    }
    commit_group_multiplies();
  }

  /// Turns the scores of one of this lane's two queries into weights, and rescales what that query has so far.
  INLINE void to_weights(float (&scores)[kWarpKeys / 2], int half) {
    float peak = peaks_[half];
    UNROLL for (int i = half * 2; i < kWarpKeys / 2; i += 4) peak = fmaxf(peak, fmaxf(scores[i], scores[i + 1]));
    UNROLL for (int distance = 1; distance < 4; distance *= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, distance));
    const float decay = softmax_weight(peaks_[half], peak);
    peaks_[half] = peak;
    totals_[half] *= decay;
    UNROLL for (int i = 0; i < kColumns / 4; ++i) sums_[i / 2 * 4 + half * 2 + i % 2] *= decay;
    UNROLL for (int i = 0; i < kWarpKeys / 4; ++i) {
      float& score = scores[i / 2 * 4 + half * 2 + i % 2];
      score = softmax_weight(score, peak);
      if (!kRoundsWeights) totals_[half] += score;
    }
  }

  INLINE void publish() const {
    UNROLL for (int half = 0; half < 2; ++half) {
      float* row = result_row(key_warp(), query_warp() * 16 + half * 8 + lane() / 4);
      UNROLL for (int column = 0; column < kColumns; column += 8) {
        const float* pair = sums_ + column / 2 + half * 2;
        store_aligned<2>(row + column + lane() % 4 * 2, {pair[0], pair[1]});
      }
      float total = totals_[half];
      UNROLL for (int distance = 1; distance < 4; distance *= 2) total += __shfl_xor_sync(~0u, total, distance);
      if (lane() % 4 == 0) store_aligned<2>(row + kColumns, {peaks_[half], total});
    }
  }

  template <class Epilogue, class Arguments>
  INLINE void finish(const Arguments& arguments) const {
    constexpr int kWidth = Epilogue::kWidth;
    constexpr int kRuns = (Config::kValueDepth + kWidth - 1) / kWidth;
    for (u32 index = threadIdx.x; index < kQueries * kRuns; index += kThreads) {
      const u32 row = index / kRuns;
      const u32 column = index % kRuns * kWidth;
      if (first_query_ + row >= operands_.queries) return;
      const auto merged = Partial<kWidth>::template merge<Config::kKeyWarps>([&](int warp) {
        const float* source = result_row(warp, row);
        return Partial<kWidth>{source[kColumns], source[kColumns + 1], load_aligned<kWidth>(source + column)};
      });
      Epilogue::run(arguments, head_ * operands_.queries + first_query_ + row, column,
                    merged.normalized(operands_).lanes);
    }
  }

  AttentionOperands<Config> operands_;
  u32 head_;
  u32 first_query_;
  int length_ = 0;
  float peaks_[2] = {NEGATIVE_INFINITY, NEGATIVE_INFINITY};
  float totals_[2] = {};
  float sums_[kColumns / 2] = {};
};
