// A product with packed weights (see tensor_core/packed_weights.h) on the tensor cores, tile by tile.
//
// Producer threads fill a ring of stages in shared memory, starting on the weights before the previous kernel has
// finished. Each group of four consumer warps multiplies 64 rows and runs the epilogue from its registers. With a
// split, the blocks of a cluster take a range of steps each, and send each part of their sums to the block that owns
// it. Weights in blocks reach a stage as codes, which the consumers decode while the last step is multiplied.
#pragma once

#include "gemm_operands.cuh"
#include "row_moments.cuh"
#include "weight_formats.cuh"

struct PackedWeights {
  const void* data;
  /// In each step.
  u32 padded_columns;
  /// Sibling products share a launch, and each has a range of its column tiles.
  u32 first_tile;
};

/// Config has Operand, Format, kRows, kColumns, kStages, kSplit, kSteps, kFetch, kIsHopper, kIsPersistent and
/// kEpiloguesAhead.
template <class Config>
class Gemm {
 public:
  INLINE Gemm(u32 rows, u32 column_tiles)
      : rows_(rows),
        column_tiles_(column_tiles),
        rank_(blockIdx.x % kSplit),
        first_step_(rank_ * Config::kSteps / kSplit),
        steps_(Config::kSteps % kSplit == 0 ? Config::kSteps / kSplit
                                            : (rank_ + 1) * Config::kSteps / kSplit - first_step_),
        warp_(__shfl_sync(~0u, threadIdx.x / 32, 0)),
        base_(shared_address(shared_memory)),
        tile_(blockIdx.x / kSplit) {
    if (threadIdx.x < kStages) {
      full(threadIdx.x).initialize((kIsMapped ? 0 : kFetchThreads) + (Config::kIsHopper ? 1 : kFetchThreads));
      empty(threadIdx.x).initialize(kWarps);
    }
    if constexpr (kSplit > 1) {
      if (threadIdx.x == 0) received().initialize(1);
      synchronize_cluster();
    }
    if constexpr (Config::kIsHopper) fence_async_proxy();
    __syncthreads();
    if constexpr (kSplit > 1) {
      if (threadIdx.x == 0) received().arrive_expecting((kParts - rank_ + kSplit - 1) / kSplit * kSplit * kPartBytes);
    }
  }

  INLINE bool is_producer() const { return warp_ >= kWarps; }
  INLINE u32 column_tile() const { return tile_ % column_tiles_; }

  /// Moves on to this block's next tile, if it has one.
  INLINE bool advance() {
    if constexpr (!Config::kIsPersistent) return false;
    tile_ += gridDim.x;
    return first_row() < rows_;
  }

  template <class Source>
  INLINE void produce(const Source& source, const TensorMap& map, const PackedWeights& weights) {
    if (is_first_tile()) map.prefetch();
    run_ring(weights, [&](u32 stage, u32 k) { source.copy_mapped(map, left(stage), first_row(), k, full(stage)); });
  }

  template <class Source>
  INLINE void produce(const Source& source, const PackedWeights& weights) {
    const auto run = [&](const auto& fetcher) {
      run_ring(weights, [&](u32 stage, u32 k) { fetcher.fetch(left(stage), k, full(stage)); });
    };
    if constexpr (Config::kFetch == Fetch::kChunks) {
      run(ChunkFetcher<T, kRows, Source>(source, first_row(), rows_, producer_thread()));
    } else {
      run(ElementFetcher<T, kRows, Source>(source, first_row(), rows_, producer_thread()));
    }
    await_copies<0>();
  }

  /// The epilogue's results 1 to 3 are the Statistics of tensor_core/norm_folding.cc. `measure` gets its `out`.
  template <class Epilogue, class Arguments, int kGroups, bool kIsOperand, class Measure>
  INLINE void consume(const Arguments& arguments, u32 columns, u32 first_tile, KnownMoments<kGroups, kIsOperand> known,
                      Measure measure) {
    const u32 tile = column_tile() - first_tile;
    Epilogue epilogues[kOwnedRuns];
    // Loads are made at a clamped position rather than skipped, so that they need no branch and equal ones merge.
    const auto row = [&](int i) { return min(row_of(i), rows_ - 1); };
    const auto column = [&](int i) { return min(column_of(i, tile), (columns - 1) / 8 * 8); };

    UNROLL for (int i = 0; i < loaded_before(0); ++i) epilogues[i].load_constants(arguments, row(i), column(i));
    take_turn();
    UNROLL for (int i = 0; i < loaded_before(0); ++i) epilogues[i].load(arguments, row(i), column(i));
    RowMoments<kGroups> parts[kOwnedRows];
    UNROLL for (int i = 0; i < kOwnedRows; ++i) parts[i].load(known.data, row(i));
    RowNorm norms[kOwnedRows];
    bool is_rescaled[kOwnedRows];
    const auto standardize = [&] {
      UNROLL for (int i = 0; i < kOwnedRows; ++i) {
        norms[i] = parts[i].norm(known.epsilon);
        is_rescaled[i] = __builtin_expect(kGroups > 0 && !norms[i].is_known(), false);
        if (!kIsOperand && is_rescaled[i]) norms[i] = known.norm(row(i));
      }
    };
    // Waiting for those loads would delay the main loop, but only a small tile has registers to keep them in.
    constexpr bool kKeepsParts = loaded_before(0) == kOwnedRuns && !Config::kIsPersistent && kGroups <= 32;
    if constexpr (!kKeepsParts) standardize();

    Sum sums[kColumns / 2] = {};
    multiply(sums);
    if constexpr (kSplit > 1) send(sums);
    if constexpr (kKeepsParts) standardize();
    if constexpr (kSplit > 1) received().wait(0);

    const auto is_inside = [&](int i) {
      return owned_part(i) < kParts && row_of(i) < rows_ && column_of(i, tile) < columns;
    };
    const auto finish = [&](Epilogue& epilogue, int i, const Vector<Sum, 8>& run, Standardizer line, float scale) {
      Sum results[4 * 8];
      UNROLL for (int j = 0; j < 8; ++j) {
        results[j] = run[j], results[8 + j] = line.slope, results[16 + j] = line.intercept, results[24 + j] = scale;
      }
      epilogue.finish(arguments, row(i), column(i), results);
      measure(row(i), column(i), epilogue.out);
    };
    UNROLL for (int i = 0; i < kOwnedRuns; ++i) {
      const RowNorm norm = norms[i % kOwnedRows];
      if (is_inside(i) && !(kIsOperand && is_rescaled[i % kOwnedRows])) {
        const Standardizer line =
            is_rescaled[i % kOwnedRows] ? known.standardizer(row(i), column(i), norm) : norm.standardizer();
        finish(epilogues[i], i, kSplit > 1 ? add_received(i) : run_of(sums, i), line, norm.inverse_deviation);
      }
      UNROLL for (int next = loaded_before(i); next < loaded_before(i + 1); ++next) {
        epilogues[next].load_constants(arguments, row(next), column(next));
        epilogues[next].load(arguments, row(next), column(next));
      }
    }

    // The sums of an operand's rescaled rows are of no use. Multiplying them again here costs the others no registers.
    if constexpr (kIsOperand) {
      u32 left_out = 0;
      UNROLL for (int i = 0; i < kOwnedRows; ++i) left_out |= u32(is_rescaled[i]) << i;
      if (__builtin_expect(!__any_sync(~0u, left_out), true)) return;
      _Pragma("unroll 1") for (int i = 0; i < kOwnedRuns; ++i) {
        const RowNorm norm = known.norm(row(i));
        const Vector<float, 8> run = known.template multiply<T>(row(i), column(i), norm);
        if (is_inside(i) && (left_out >> i % kOwnedRows & 1) != 0) {
          Epilogue epilogue;
          epilogue.load_constants(arguments, row(i), column(i));
          epilogue.load(arguments, row(i), column(i));
          finish(epilogue, i, run, known.standardizer(row(i), column(i), norm), 1);
        }
        __syncwarp();
      }
    }
  }

 private:
  using T = typename Config::Operand;
  using Sum = SumOf<T>;
  using Format = typename Config::Format;
  static constexpr int kRows = Config::kRows;
  static constexpr int kColumns = Config::kColumns;
  static constexpr int kStages = Config::kStages;
  static constexpr int kSplit = Config::kSplit;
  static constexpr bool kIsMapped = Config::kFetch == Fetch::kMapped;
  static constexpr int kWarps = kRows / 16;
  static constexpr int kMostSteps = (Config::kSteps + kSplit - 1) / kSplit;

  /// A run is eight consecutive columns of one row, which one thread holds. A part is one run of each thread of a warp.
  static constexpr int kRuns = kColumns / 16;
  static constexpr int kParts = kRuns * kWarps;
  static constexpr int kPartBytes = 32 * 8 * sizeof(float);
  static constexpr int kOwnedParts = (kParts + kSplit - 1) / kSplit;
  static constexpr int kOwnedRuns = (kOwnedParts + kWarps - 1) / kWarps;

  static constexpr int kOwnedRows = kSplit > 1 ? kOwnedRuns : 2;

  /// Runs go in pairs, which share their columns' constants. Finished ones free registers for the loads of more.
  static constexpr int loaded_before(int run) {
    const int count = Config::kEpiloguesAhead + run / 2 * 2 + run / 4 * 2;
    return count < kOwnedRuns ? count : kOwnedRuns;
  }
  static constexpr bool kReusesStages = Config::kIsPersistent || kMostSteps > kStages;

  static constexpr int kLeftBytes = kRows * 128;
  static constexpr int kRightBytes = kColumns * 128;
  static constexpr int kWeightBytes = kColumns * Format::kColumnBytes;
  static constexpr int kCodesOffset = kStages * (kLeftBytes + kRightBytes);
  static constexpr int kInboxOffset = kCodesOffset + (Format::kIsCoded ? kStages * kWeightBytes : 0);
  static constexpr int kBarrierOffset = kInboxOffset + (kSplit > 1 ? kOwnedParts * kSplit * kPartBytes : 0);

  INLINE u32 left(u32 stage) const { return base_ + stage * (kLeftBytes + kRightBytes); }
  INLINE u32 right(u32 stage) const { return left(stage) + kLeftBytes; }
  INLINE static u32 codes_offset(u32 stage) { return kCodesOffset + stage * kWeightBytes; }
  INLINE Barrier full(u32 stage) const { return {base_ + kBarrierOffset + stage * 16}; }
  INLINE Barrier empty(u32 stage) const { return {full(stage).address + 8}; }
  INLINE Barrier received() const { return full(kStages); }
  INLINE u32 first_row() const { return tile_ / column_tiles_ * kRows; }
  INLINE bool is_first_tile() const { return !Config::kIsPersistent || tile_ == blockIdx.x; }
  INLINE static u32 lane() { return threadIdx.x % 32; }
  INLINE static u32 producer_thread() { return threadIdx.x - kWarps * 32; }

  INLINE u32 owned_part(int i) const { return (i * kWarps + warp_) * kSplit + rank_; }
  INLINE u32 owned_run(int i) const { return kSplit > 1 ? owned_part(i) / kWarps : i; }
  INLINE u32 row_of(int i) const {
    return first_row() + (kSplit > 1 ? owned_part(i) % kWarps : warp_) * 16 + owned_run(i) % 2 * 8 + lane() / 4;
  }
  INLINE u32 column_of(int i, u32 tile) const { return tile * kColumns + owned_run(i) / 2 * 32 + lane() % 4 * 8; }

  INLINE static Vector<Sum, 8> run_of(const Sum (&sums)[kColumns / 2], int run) {
    Vector<Sum, 8> result;
    UNROLL for (int i = 0; i < 8; ++i) result[i] = sums[run / 2 * 16 + i / 2 * 4 + run % 2 * 2 + i % 2];
    return result;
  }

  INLINE void fetch_weights(u32 stage, const u8* source) const {
    const u32 target = Format::kIsCoded ? base_ + codes_offset(stage) : right(stage);
    if constexpr (Config::kIsHopper) {
      if (!kIsMapped && producer_thread() != 0) return;
      full(stage).arrive_expecting(kWeightBytes + (kIsMapped ? kLeftBytes : 0));
      copy_bulk(target, source, kWeightBytes, full(stage));
    } else {
      UNROLL for (int i = 0; i < kWeightBytes; i += kFetchThreads * 16) {
        const u32 offset = i + producer_thread() * 16;
        if (i + kFetchThreads * 16 <= kWeightBytes || offset < kWeightBytes)
          copy_async(target + offset, source + offset);
      }
      full(stage).arrive_after_copies();
    }
  }

  INLINE void next_stage() {
    if (++stage_ == kStages && kReusesStages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  template <class FetchLeft>
  INLINE void run_ring(const PackedWeights& weights, FetchLeft fetch_left) {
    const u32 first_column = (column_tile() - weights.first_tile) * kColumns;
    const auto weights_at = [&](u32 step) {
      const u64 packed_step = (first_step_ + step) / (Format::kTerms / kStepDepth<T>);
      return static_cast<const u8*>(weights.data) +
             (packed_step * weights.padded_columns + first_column) * Format::kColumnBytes;
    };
    const u32 early_steps = is_first_tile() ? min(steps_, u32(kStages)) : 0;
    _Pragma("unroll 1") for (u32 step = 0; step < early_steps; ++step) fetch_weights(step, weights_at(step));
    if constexpr (Config::kIsHopper && !Config::kIsPersistent) {
      if (first_row() == 0 && (kIsMapped || producer_thread() == 0)) {
        _Pragma("unroll 1") for (u32 step = kStages; step < steps_; ++step) {
          prefetch_bulk_to_l2(weights_at(step), kWeightBytes);
        }
      }
    }
    await_inputs();
    // Unrolled, the positions of single elements are constants.
    constexpr int kUnrolled = kMostSteps <= 6 ? 6 : 1;
    _Pragma("unroll kUnrolled") for (u32 step = 0; step < steps_; ++step) {
      if (kReusesStages && step >= early_steps) {
        empty(stage_).wait(parity_ ^ 1);
        fetch_weights(stage_, weights_at(step));
      }
      fetch_left(stage_, (first_step_ + step) * kStepDepth<T>);
      next_stage();
    }
  }

  INLINE void release(u32 stage) const {
    if (kReusesStages && lane() == 0) empty(stage).arrive();
  }

  /// Hopper adds 8-bit floats with about 14 bits, so those sums are moved to ordinary ones every few steps.
  INLINE void multiply(Sum (&sums)[kColumns / 2]) {
    constexpr u32 kRoughSteps = 2;
    if constexpr (kIsSame<T, e4m3> && Config::kIsHopper) {
      _Pragma("unroll 1") for (u32 step = 0; step < steps_; step += kRoughSteps) {
        Sum rough[kColumns / 2] = {};
        multiply_steps<true>(rough, min(kRoughSteps, steps_ - step));
        UNROLL for (int i = 0; i < kColumns / 2; ++i) sums[i] += rough[i];
      }
    } else {
      multiply_steps<Config::kIsPersistent>(sums, steps_);
    }
  }

  /// All the consumers share the work. A step of TF32 is half a step of codes.
  INLINE void decode_weights(u32 step) const {
    constexpr int kQuarters = kStepDepth<T> / 16;
    constexpr int kChunks = 16 / kChunk<T>;
    UNROLL for (int first = 0; first < kColumns * kQuarters; first += kWarps * 32) {
      const u32 position = (first + threadIdx.x) / kQuarters;
      const u32 part = threadIdx.x % kQuarters;
      if (first + kWarps * 32 > kColumns * kQuarters && position >= kColumns) break;
      const auto fragment = Format::read(shared_memory + codes_offset(stage_), position, step * kQuarters % 4 + part);
      UNROLL for (int i = 0; i < kChunks; ++i) {
        *reinterpret_cast<uint4*>(shared_memory + (right(stage_) - base_) + swizzled(position, part * kChunks + i)) =
            Format::operands(fragment, i);
      }
    }
    if constexpr (Config::kIsHopper) fence_async_proxy();
    asm volatile("bar.sync 1, %0;" ::"n"(kWarps * 32) : "memory");
  }

  template <bool kHasSequel>
  INLINE void multiply_steps(Sum (&sums)[kColumns / 2], u32 steps) {
    if constexpr (Config::kIsHopper) pin_registers(sums);
    u32 previous = 0;
    _Pragma("unroll 1") for (u32 step = 0; step < steps; ++step) {
      full(stage_).wait(parity_);
      if constexpr (Format::kIsCoded) decode_weights(first_step_ + step);
      if constexpr (Config::kIsHopper) {
        start_group_step(sums, stage_);
        if constexpr (kReusesStages) await_group_multiplies<1>();
        if (step > 0) release(previous);
        previous = stage_;
      } else {
        run_warp_step(sums, stage_);
        __syncwarp();
        release(stage_);
      }
      next_stage();
    }
    if constexpr (Config::kIsHopper) {
      await_group_multiplies<0>();
      pin_registers(sums);
      if constexpr (kHasSequel) release(previous);
    }
  }

  INLINE void start_group_step(Sum (&sums)[kColumns / 2], u32 stage) const {
    if constexpr (!kIsMapped) fence_async_proxy();
    const u64 a = matrix_descriptor(left(stage) + warp_ / 4 * 64 * 128);
    const u64 b = matrix_descriptor(right(stage));
    begin_group_multiplies();
    UNROLL for (int chunk = 0; chunk < 8; chunk += 2) group_multiply<T>(sums, a + chunk, b + chunk);
    commit_group_multiplies();
  }

  INLINE void run_warp_step(Sum (&sums)[kColumns / 2], u32 stage) const {
    UNROLL for (int chunk = 0; chunk < 8; chunk += 2) {
      const uint4 a = load_matrices(left(stage) + swizzled(warp_ * 16 + lane() % 16, chunk + lane() / 16));
      UNROLL for (int column = 0; column < kColumns; column += 16) {
        const uint4 b =
            load_matrices(right(stage) + swizzled(column + lane() / 16 * 8 + lane() % 8, chunk + lane() / 8 % 2));
        warp_multiply<T>(sums + column / 2, a, b.x, b.y);
        warp_multiply<T>(sums + column / 2 + 4, a, b.z, b.w);
      }
    }
  }

  /// The first half of this lane's run. The second lies half a part further on.
  INLINE static u32 inbox_offset(u32 slot, u32 sender) {
    return kInboxOffset + (slot * kSplit + sender) * kPartBytes + lane() * 16;
  }

  INLINE void send(const Sum (&sums)[kColumns / 2]) const {
    UNROLL for (int run = 0; run < kRuns; ++run) {
      const u32 part = run * kWarps + warp_;
      const u32 target = base_ + inbox_offset(part / kSplit, rank_);
      const Vector<Sum, 8> values = run_of(sums, run);
      send_to_block(part % kSplit, target, values.lanes, received());
      send_to_block(part % kSplit, target + kPartBytes / 2, values.lanes + 4, received());
    }
  }

  INLINE Vector<Sum, 8> add_received(int i) const {
    Vector<Sum, 8> total = {};
    UNROLL for (int sender = 0; sender < kSplit; ++sender) {
      UNROLL for (int half = 0; half < 2; ++half) {
        const u8* source = shared_memory + inbox_offset(i * kWarps + warp_, sender) + half * kPartBytes / 2;
        const Vector<Sum, 4> values = load_aligned<4>(reinterpret_cast<const Sum*>(source));
        UNROLL for (int j = 0; j < 4; ++j) total[half * 4 + j] += values[j];
      }
    }
    return total;
  }

  u32 rows_;
  u32 column_tiles_;
  u32 rank_;
  u32 first_step_;
  u32 steps_;
  u32 warp_;
  u32 base_;
  u32 tile_;
  u32 stage_ = 0;
  u32 parity_ = 0;
};
