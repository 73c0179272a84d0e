// Products of up to eight rows with packed weights (see tensor_core/packed_weights.h), at the speed of memory.
//
// A tile is eight columns of each of one or two strips, whose results meet in one epilogue. The warps of a block share
// out its steps. Weights go straight to registers, a round ahead, and the first round before the previous kernel ends.
#pragma once

#include "weight_formats.cuh"

/// Columns of packed weights: `run` consecutive ones from `first` on, then the same every `pitch`.
struct Strip {
  const void* data;
  u32 padded_columns;
  u32 first;
  u32 run;
  u32 pitch;

  INLINE u32 position(u32 index) const {
    const u32 column = first + index / run * pitch + index % run;
    return packed_position(column);
  }
  INLINE const u8* at_step(int step, int column_bytes) const {
    return static_cast<const u8*>(data) + u64(step) * padded_columns * column_bytes;
  }
};

/// Rows of the left operand in global memory.
template <class T, class Stored, bool kIsAligned>
struct StoredRows {
  static constexpr bool kIsShared = false;
  const Stored* data;
  i64 stride;
  int depth;

  INLINE Vector<Stored, kChunk<T>> values(u32 row, int k) const {
    const Stored* source = data + row * stride + k;
    return kIsAligned ? load_aligned<kChunk<T>>(source) : load_vector<kChunk<T>>(source, depth - k);
  }
  INLINE uint4 chunk(u32 row, int k) const { return narrow_chunk<T>(values(row, k)); }
};

/// Rows that the block has computed for itself, as for a norm.
template <class T, int kOffset, int kPitch>
struct SharedRows {
  static constexpr bool kIsShared = true;
  INLINE static T* start(u32 row) { return reinterpret_cast<T*>(shared_memory + kOffset) + row * kPitch; }
  INLINE Vector<T, kChunk<T>> values(u32 row, int k) const { return load_aligned<kChunk<T>>(start(row) + k); }
  INLINE uint4 chunk(u32 row, int k) const { return *reinterpret_cast<const uint4*>(start(row) + k); }
};

/// Config has Operand, Format, kDepth, kWarps (at least 2), kRoundSteps and kHasManyTiles (in a block).
template <class Config, int kStrips>
class Matvec {
 public:
  /// This is block `block` of the `blocks` that share `columns` columns of each strip.
  INLINE Matvec(const Strip (&strips)[kStrips], u32 rows, u32 columns, u32 block, u32 blocks)
      : strips_(strips), rows_(rows), columns_(columns), first_tile_(block), blocks_(blocks) {}

  /// The epilogue has width 1, and its `finish` takes a result from each strip. `prologue()` readies `left`.
  template <class Epilogue, class Arguments, class Rows, class Prologue>
  INLINE void run(const Arguments& arguments, const Rows& left, Prologue prologue) {
    const u32 row = threadIdx.x / 8;
    const auto column = [&](u32 tile) { return column_at(tile, threadIdx.x % 8); };
    const auto has_result = [&](u32 tile) { return row < rows_ && column(tile) < columns_; };
    Epilogue epilogue;

    if (has_result(first_tile_)) epilogue.load_constants(arguments, row, column(first_tile_));
    Position position = {first_tile_, 0};
    load_round(position);
    await_inputs();
    start_next_kernel_near_end(position);
    if (has_result(first_tile_)) epilogue.load(arguments, row, column(first_tile_));
    prologue();

    for (u32 turn = 0; is_inside(position); turn ^= 1) {
      const u32 tile = position.tile;
      Sum sums[kStrips][kSums] = {};
      _Pragma("unroll 1") for (int round = 0; round < kRounds; ++round) {
        position = after({tile, round});
        if constexpr (Format::kIsCoded && kIsSame<T, float>) {
          multiply_round_in_full(left, round, position, sums);
        } else if constexpr (Format::kIsCoded) {
          multiply_coded_round(left, round, position, sums);
        } else {
          multiply_round(left, round, position, sums);
        }
        start_next_kernel_near_end(position);
      }
      UNROLL for (int strip = 0; strip < kStrips; ++strip) {
        UNROLL for (int i = 0; i < 2 && kSums > 4; ++i) sums[strip][i] += sums[strip][kSums - 2 + i];
        store_aligned<2>(partials(turn, strip, warp()) + lane() * 2, {sums[strip][0], sums[strip][1]});
      }
      __syncthreads();
      if (has_result(tile)) {
        Sum results[kStrips] = {};
        UNROLL for (int i = 0; i < kStrips * kWarps; ++i) {
          results[i / kWarps] += partials(turn, i / kWarps, i % kWarps)[threadIdx.x];
        }
        epilogue.finish(arguments, row, column(tile), results);
      }
      if (!Config::kHasManyTiles) return;
      if (has_result(position.tile)) {
        epilogue.load_constants(arguments, row, column(position.tile));
        epilogue.load(arguments, row, column(position.tile));
      }
    }
  }

 private:
  using T = typename Config::Operand;
  using Sum = SumOf<T>;
  using Format = typename Config::Format;
  static constexpr int kWarps = Config::kWarps;
  static constexpr int kRoundSteps = Config::kRoundSteps;
  static constexpr int kSteps = (Config::kDepth + Format::kTerms - 1) / Format::kTerms;
  static constexpr int kRounds = (kSteps + kWarps * kRoundSteps - 1) / (kWarps * kRoundSteps);
  static constexpr bool kReloads = kRounds > 1 || Config::kHasManyTiles;
  static constexpr int kSums = Format::kIsCoded && !kIsSame<T, float> ? 8 : 4;

  struct Position {
    u32 tile;
    int round;
  };

  INLINE static u32 lane() { return threadIdx.x % 32; }
  INLINE static u32 warp() { return threadIdx.x / 32; }
  INLINE static int step_of(int round, int slot) { return (round * kRoundSteps + slot) * kWarps + warp(); }
  INLINE static bool has_step(int round, int slot) {
    return kSteps % (kWarps * kRoundSteps) == 0 || step_of(round, slot) < kSteps;
  }
  INLINE static Sum* partials(u32 turn, int strip, u32 warp) {
    return reinterpret_cast<Sum*>(shared_memory) + ((turn * kStrips + strip) * kWarps + warp) * 64;
  }
  INLINE bool is_inside(Position position) const { return position.tile * 8 < (columns_ + 31) / 32 * 32; }
  /// A tile's columns are neighbours in memory, if the strip's runs allow.
  INLINE static u32 column_at(u32 tile, u32 index) { return packed_position(tile * 8 + index); }
  INLINE Position after(Position position) const {
    if (position.round + 1 < kRounds) return {position.tile, position.round + 1};
    return {position.tile + blocks_, 0};
  }

  /// Once this block has asked for its last weights, the next kernel's first ones can keep the memory busy.
  INLINE void start_next_kernel_near_end(Position loaded) const {
    if (!is_inside(after(loaded))) start_next_kernel();
  }

  INLINE u32 packed_row(int strip, u32 tile, u32 index) const {
    const u32 column = column_at(tile, index);
    return strips_[strip].position(columns_ % 32 == 0 ? column : min(column, columns_ - 1));
  }

  INLINE void load_weights(Position position, int slot) {
    const int step = step_of(position.round, slot);
    if (!is_inside(position) || !has_step(position.round, slot)) return;
    UNROLL for (int i = 0; i < kStrips; ++i) {
      Format::load(weights_[slot][i], strips_[i].at_step(step, Format::kColumnBytes),
                   packed_row(i, position.tile, lane() / 4), lane() % 4);
    }
  }

  INLINE void load_round(Position position) {
    if (!is_inside(position)) return;
    UNROLL for (int slot = 0; slot < kRoundSteps; ++slot) load_weights(position, slot);
  }

  /// Which of a step's terms an instruction sums is free, as long as both operands agree.
  template <class Rows>
  INLINE void multiply_round(const Rows& left, int round, Position next, Sum (&sums)[kStrips][4]) {
    uint4 chunks[kRoundSteps][2] = {};
    UNROLL for (int i = 0; i < kRoundSteps * 2; ++i) {
      const int k = step_of(round, i / 2) * Format::kTerms + Format::first_term(lane() % 4, i % 2);
      if (lane() / 4 < rows_ && k < Config::kDepth) chunks[i / 2][i % 2] = left.chunk(lane() / 4, k);
    }
    __syncwarp();  // Keeps the compiler from putting off some of those loads.
    UNROLL for (int slot = 0; slot < kRoundSteps; ++slot) {
      if (step_of(round, slot) < kSteps) {
        UNROLL for (int i = 0; i < kStrips * 2; ++i) {
          const uint4 a = chunks[slot][i % 2];
          const uint4 b = Format::operands(weights_[slot][i / 2], i % 2);
          warp_multiply<T>(sums[i / 2], {a.x, 0, a.y, 0}, b.x, b.y);
          warp_multiply<T>(sums[i / 2], {a.z, 0, a.w, 0}, b.z, b.w);
        }
      }
      if (kReloads) load_weights(next, slot);
    }
  }

  /// Here instructions count. A chunk goes to the tensor cores as it is, which puts half of its terms in each of rows g
  /// and g + 8. One set of sums has the upper half's weights, and the other the lower half's.
  template <class Rows>
  INLINE void multiply_coded_round(const Rows& left, int round, Position next, float (&sums)[kStrips][8]) {
    constexpr bool kHasWholeRounds = Config::kDepth % (kWarps * kRoundSteps * Format::kTerms) == 0;
    uint4 chunks[kRoundSteps][2];
    const auto load_left = [&](int slot) {
      UNROLL for (int i = 0; i < 2; ++i) {
        const int k = step_of(round, slot) * Format::kTerms + Format::first_term(lane() % 4, i);
        chunks[slot][i] = {};
        if (kHasWholeRounds || k < Config::kDepth) chunks[slot][i] = left.chunk(min(lane() / 4, rows_ - 1), k);
      }
    };
    UNROLL for (int slot = 0; slot < kRoundSteps && !Rows::kIsShared; ++slot) load_left(slot);
    __syncwarp();
    typename Format::Fragment current[kRoundSteps][kStrips];
    UNROLL for (int i = 0; i < kRoundSteps * kStrips; ++i) current[i / kStrips][i % kStrips] =
        weights_[i / kStrips][i % kStrips];
    constexpr bool kHasRoomForTwoRounds = Rows::kIsShared || kRoundSteps <= 4;
    if (kReloads && kHasRoomForTwoRounds) load_round(next);
    UNROLL for (int slot = 0; slot < kRoundSteps; ++slot) {
      if (!has_step(round, slot)) break;
      if (Rows::kIsShared) load_left(slot);
      UNROLL for (int i = 0; i < kStrips * 2; ++i) {
        const uint4 b = Format::operands(current[slot][i / 2], i % 2);
        warp_multiply<T>(sums[i / 2], chunks[slot][i % 2], b.x, b.z);
        warp_multiply<T>(sums[i / 2] + 4, chunks[slot][i % 2], b.y, b.w);
      }
    }
    if (kReloads && !kHasRoomForTwoRounds) load_round(next);
  }

  /// Without the tensor cores, row by row.
  template <class Rows>
  INLINE void multiply_round_in_full(const Rows& left, int round, Position next, float (&sums)[kStrips][4]) {
    _Pragma("unroll 1") for (u32 row = 0; row < rows_; ++row) {
      float totals[kStrips] = {};
      Vector<float, 4> chunks[kRoundSteps][4] = {};
      UNROLL for (int i = 0; i < kRoundSteps * 4; ++i) {
        const int k = step_of(round, i / 4) * Format::kTerms + Format::first_term(lane() % 4, i % 4);
        if (k < Config::kDepth) chunks[i / 4][i % 4] = left.values(row, k);
      }
      UNROLL for (int i = 0; i < kRoundSteps * kStrips; ++i) {
        if (step_of(round, i / kStrips) < kSteps)
          totals[i % kStrips] += dot(chunks[i / kStrips], weights_[i / kStrips][i % kStrips]);
      }
      UNROLL for (int strip = 0; strip < kStrips; ++strip) {
        UNROLL for (int i = 1; i <= 2; ++i) totals[strip] += __shfl_xor_sync(~0u, totals[strip], i);
        UNROLL for (int i = 0; i < 2; ++i) {
          const float total = __shfl_sync(~0u, totals[strip], (lane() % 4 * 2 + i) * 4);
          if (lane() / 4 == row) sums[strip][i] += total;
        }
      }
    }
    if (kReloads) load_round(next);
  }

  INLINE static float dot(const Vector<float, 4> (&chunks)[4], typename Format::Fragment& fragment) {
    pin_registers(fragment.codes);  // Decoding once for all rows would take too many registers.
    float total = 0;
    UNROLL for (int i = 0; i < 16; ++i) total =
        fmaf(chunks[i / 4][i % 4], Format::values(fragment, i / 4)[i % 4], total);
    return total;
  }

  const Strip (&strips_)[kStrips];
  u32 rows_;
  u32 columns_;
  u32 first_tile_;
  u32 blocks_;
  typename Format::Fragment weights_[kRoundSteps][kStrips];
};
