// Products of up to eight rows with packed weights (see tensor_core/packed_weights.h), at the speed of memory.
//
// A tile is eight columns of each of one or two strips, whose results meet in one epilogue. The warps of a block share
// out its steps. Weights go straight to registers, a round ahead, and the first round before the previous kernel ends.
#pragma once

#include "tensor_core.cuh"

/// Where a column lies among the packed ones, and also which column lies at a position.
INLINE u32 packed_position(u32 column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
}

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
  INLINE const u8* at_step(int step) const { return static_cast<const u8*>(data) + u64(step) * padded_columns * 128; }
};

/// Each weight is read once per run, and should not push what is read again out of the cache.
INLINE u64 streaming_policy() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

/// Rows of the left operand in global memory.
template <class T, class Stored, bool kIsAligned>
struct StoredRows {
  const Stored* data;
  i64 stride;
  int depth;

  INLINE uint4 chunk(u32 row, int k) const {
    const Stored* source = data + row * stride + k;
    return narrow_chunk<T>(kIsAligned ? load_aligned<kChunk<T>>(source) : load_vector<kChunk<T>>(source, depth - k));
  }
};

/// Rows that the block has computed for itself, as for a norm.
template <class T, int kOffset, int kPitch>
struct SharedRows {
  INLINE static T* start(u32 row) { return reinterpret_cast<T*>(shared_memory + kOffset) + row * kPitch; }
  INLINE uint4 chunk(u32 row, int k) const { return *reinterpret_cast<const uint4*>(start(row) + k); }
};

/// Config has Operand, kDepth, kWarps (at least 2), kRoundSteps and kHasManyTiles (in a block).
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
    UNROLL for (int slot = 0; slot < kRoundSteps; ++slot) load_weights(position, slot);
    await_inputs();
    start_next_kernel_near_end(position);
    if (has_result(first_tile_)) epilogue.load(arguments, row, column(first_tile_));
    prologue();

    for (u32 turn = 0; is_inside(position); turn ^= 1) {
      const u32 tile = position.tile;
      float sums[kStrips][4] = {};
      _Pragma("unroll 1") for (int round = 0; round < kRounds; ++round) {
        position = after({tile, round});
        multiply_round(left, round, position, sums);
        start_next_kernel_near_end(position);
      }
      UNROLL for (int strip = 0; strip < kStrips; ++strip) {
        store_aligned<2>(partials(turn, strip, warp()) + lane() * 2, {sums[strip][0], sums[strip][1]});
      }
      __syncthreads();
      if (has_result(tile)) {
        float results[kStrips] = {};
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
  static constexpr int kWarps = Config::kWarps;
  static constexpr int kRoundSteps = Config::kRoundSteps;
  static constexpr int kSteps = (Config::kDepth + kStepDepth<T> - 1) / kStepDepth<T>;
  static constexpr int kRounds = (kSteps + kWarps * kRoundSteps - 1) / (kWarps * kRoundSteps);

  struct Position {
    u32 tile;
    int round;
  };

  INLINE static u32 lane() { return threadIdx.x % 32; }
  INLINE static u32 warp() { return threadIdx.x / 32; }
  INLINE static int step_of(int round, int slot) { return (round * kRoundSteps + slot) * kWarps + warp(); }
  INLINE static float* partials(u32 turn, int strip, u32 warp) {
    return reinterpret_cast<float*>(shared_memory) + ((turn * kStrips + strip) * kWarps + warp) * 64;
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
    if (!is_inside(position) || step >= kSteps) return;
    UNROLL for (int i = 0; i < kStrips * 2; ++i) {
      const u32 offset = swizzled(packed_row(i / 2, position.tile, lane() / 4), lane() % 4 + i % 2 * 4);
      uint4& target = weights_[slot][i / 2][i % 2];
      asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4], %5;"
                   : "=r"(target.x), "=r"(target.y), "=r"(target.z), "=r"(target.w)
                   : "l"(strips_[i / 2].at_step(step) + offset), "l"(streaming_policy()));
    }
  }

  /// Which of a step's terms an instruction sums is free, as long as both operands agree.
  template <class Rows>
  INLINE void multiply_round(const Rows& left, int round, Position next, float (&sums)[kStrips][4]) {
    uint4 chunks[kRoundSteps][2] = {};
    UNROLL for (int i = 0; i < kRoundSteps * 2; ++i) {
      const int k = (step_of(round, i / 2) * 8 + i % 2 * 4 + lane() % 4) * kChunk<T>;
      if (lane() / 4 < rows_ && k < Config::kDepth) chunks[i / 2][i % 2] = left.chunk(lane() / 4, k);
    }
    __syncwarp();  // Keeps the compiler from putting off some of those loads.
    UNROLL for (int slot = 0; slot < kRoundSteps; ++slot) {
      if (step_of(round, slot) < kSteps) {
        UNROLL for (int i = 0; i < kStrips * 2; ++i) {
          const uint4 a = chunks[slot][i % 2];
          const uint4 b = weights_[slot][i / 2][i % 2];
          warp_multiply<T>(sums[i / 2], {a.x, 0, a.y, 0}, b.x, b.y);
          warp_multiply<T>(sums[i / 2], {a.z, 0, a.w, 0}, b.z, b.w);
        }
      }
      if (kRounds > 1 || Config::kHasManyTiles) load_weights(next, slot);
    }
  }

  const Strip (&strips_)[kStrips];
  u32 rows_;
  u32 columns_;
  u32 first_tile_;
  u32 blocks_;
  uint4 weights_[kRoundSteps][kStrips][2];
};
