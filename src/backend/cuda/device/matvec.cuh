// Products of up to eight rows with packed weights (see tensor_core/packed_weights.h), at the speed of memory.
//
// A tile is eight columns of each of one or two strips, whose results meet in one epilogue. The warps of a block share
// out its steps. Weights go straight to registers, a round ahead, and the first round before the previous kernel ends.
#pragma once

#include "tensor_core.cuh"

/// Columns of packed weights: `run` consecutive ones from `first` on, then the same every `pitch`.
struct Strip {
  const void* data;
  u32 padded_columns;
  u32 first;
  u32 run;
  u32 pitch;

  /// The 128 bytes that the `index`-th column has in step 0, as a number of such rows.
  INLINE u32 packed_row(u32 index) const {
    const u32 column = first + index / run * pitch + index % run;
    return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
  }
};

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

/// Config has Operand, kDepth, kWarps (at least 2), kRoundSteps and kPrefetchedRounds.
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
    const auto column = [&](u32 tile) { return tile * 8 + threadIdx.x % 8; };
    const auto has_result = [&](u32 tile) { return row < rows_ && column(tile) < columns_; };
    Epilogue epilogue;

    if (has_result(first_tile_)) epilogue.load_constants(arguments, row, column(first_tile_));
    Position position = {first_tile_, 0};
    UNROLL for (int slot = 0; slot < kRoundSteps; ++slot) load_weights(position, slot);
    prefetch_after(position);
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
  INLINE bool is_inside(Position position) const { return position.tile * 8 < columns_; }
  INLINE Position after(Position position) const {
    if (position.round + 1 < kRounds) return {position.tile, position.round + 1};
    return {position.tile + blocks_, 0};
  }

  /// Once this block has asked for its last weights, the next kernel's first ones can keep the memory busy.
  INLINE void start_next_kernel_near_end(Position loaded) const {
    if (!is_inside(after(loaded))) start_next_kernel();
  }

  /// Calls `visit(strip, half, address)` for the chunks that this lane multiplies in one step.
  template <class Visit>
  INLINE void for_each_chunk(Position position, int slot, Visit visit) const {
    const int step = step_of(position.round, slot);
    if (!is_inside(position) || step >= kSteps) return;
    UNROLL for (int strip = 0; strip < kStrips; ++strip) {
      const Strip& source = strips_[strip];
      const u32 row = source.packed_row(min(position.tile * 8 + lane() / 4, columns_ - 1));
      const u8* start = static_cast<const u8*>(source.data) + u64(step) * source.padded_columns * 128;
      UNROLL for (int half = 0; half < 2; ++half) visit(strip, half, start + swizzled(row, lane() % 4 + half * 4));
    }
  }

  INLINE void load_weights(Position position, int slot) {
    // Each weight is read once per run, and should not push what is read again out of the caches.
    for_each_chunk(position, slot, [&](int strip, int half, const u8* address) {
      uint4& target = weights_[slot][strip][half];
      asm volatile(
          "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
          " ld.global.nc.L1::no_allocate.L2::cache_hint.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4], policy; }"
          : "=r"(target.x), "=r"(target.y), "=r"(target.z), "=r"(target.w)
          : "l"(address));
    });
  }

  INLINE void prefetch_after(Position position) const {
    UNROLL for (int i = 0; i < Config::kPrefetchedRounds; ++i) {
      position = after(position);
      UNROLL for (int slot = 0; slot < kRoundSteps; ++slot) {
        for_each_chunk(position, slot, [](int, int, const u8* address) { prefetch_to_l2(address); });
      }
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
      load_weights(next, slot);
    }
  }

  const Strip (&strips_)[kStrips];
  u32 rows_;
  u32 columns_;
  u32 first_tile_;
  u32 blocks_;
  uint4 weights_[kRoundSteps][kStrips][2];
};
