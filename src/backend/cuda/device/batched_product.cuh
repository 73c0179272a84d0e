// Many small products on the tensor cores, with 16-bit operands that need not be constant, aligned or packed.
//
// A block computes 64 x 64 results of one product, a square patch to each of its warps. kPatch is their
// side: 32, or 16 so that more threads share the work of a small problem.
#pragma once

#include "tensor_core.cuh"

template <int kPatch>
struct Batched {
  static constexpr int kSide = 64;
  static constexpr int kFragments = kPatch / 16;
  static constexpr int kThreads = kSide / kPatch * (kSide / kPatch) * 32;
  static constexpr int kStages = 3;
  static constexpr int kTileBytes = kSide * 128;
  /// A thread fetches one chunk from each of this many lines of a tile.
  static constexpr int kLinesPerThread = kSide * 8 / kThreads;

  INLINE static u32 own_line(int i) { return i * (kThreads / 8) + threadIdx.x / 8; }
  INLINE static u32 patch_row() { return threadIdx.x / 32 / (kSide / kPatch) * kPatch; }
  INLINE static u32 patch_column() { return threadIdx.x / 32 % (kSide / kPatch) * kPatch; }

  /// Up to eight consecutive elements. `count` may also be above eight or below one.
  template <class Stored>
  struct Run {
    const Stored* start;
    i64 count;
  };

  /// Contiguous lines that lie `stride` apart.
  template <class Stored>
  struct Matrix {
    const Stored* data;
    i64 stride;
    i64 lines;
    i64 length;

    template <class Args>
    INLINE Run<Stored> run(const Args&, int i, i64 first_line, i64 position) const {
      const i64 line = first_line + own_line(i);
      return {data + line * stride + position, line < lines ? length - position : 0};
    }
  };

  /// A line is one output pixel's window over one group of channels, with each tap padded to whole chunks.
  template <class Window, int kChannels>
  struct Windows {
    Window windows[kLinesPerThread];
    i64 pixels;
    int first_channel;

    template <class Args>
    INLINE Windows(const Args& a, i64 first_pixel, i64 pixels, int group)
        : pixels(pixels), first_channel(group * kChannels) {
      UNROLL for (int i = 0; i < kLinesPerThread; ++i) windows[i].place(a, first_pixel + own_line(i));
    }

    template <class Args>
    INLINE Run<typename Window::Element> run(const Args& a, int i, i64 first_line, u32 position) const {
      constexpr int kTapDepth = (kChannels + 7) / 8 * 8;
      const int tap = position / kTapDepth, channel = position % kTapDepth;
      const int row = tap / Window::kColumns, column = tap % Window::kColumns;
      const bool is_inside = first_line + own_line(i) < pixels && row < Window::kRows && windows[i].has(a, row, column);
      return {windows[i].at(a, row, column) + (first_channel + channel), is_inside ? kChannels - channel : 0};
    }
  };

  /// Brings 64 lines of 64 elements into a swizzled tile, with zeros for what lies outside.
  template <class T, class Args, class Source>
  INLINE static void fetch(const Args& a, const Source& source, u32 tile, i64 first_line, i64 first_position) {
    UNROLL for (int i = 0; i < kLinesPerThread; ++i) {
      const auto run = source.run(a, i, first_line, first_position + threadIdx.x % 8 * 8);
      const int count = scalar::max<i64>(0, scalar::min<i64>(run.count, 8));
      const u32 target = tile + swizzled(own_line(i), threadIdx.x % 8);
      if (kIsSame<decltype(run.start), const T*> && u64(run.start) % 16 == 0) copy_async(target, run.start, count * 2);
      else store_shared(target, narrow_chunk<T>(load_vector<8>(run.start, count)));
    }
  }

  /// Which results a block has.
  struct Place {
    u32 batch;
    i64 row;
    i64 column;

    INLINE Place(i64 rows, i64 columns) {
      const u32 across = (columns + kSide - 1) / kSide, down = (rows + kSide - 1) / kSide;
      batch = blockIdx.x / across / down;
      row = i64(blockIdx.x / across % down) * kSide;
      column = i64(blockIdx.x % across) * kSide;
    }
  };

  template <class T, bool kRightHasRows>
  INLINE static void multiply(u32 left, u32 right, float (&sums)[kFragments][kPatch / 2]) {
    const u32 lane = threadIdx.x % 32, top = patch_row(), side = patch_column();
    UNROLL for (int chunk = 0; chunk < 8; chunk += 2) {
      uint4 a[kFragments];
      UNROLL for (int i = 0; i < kFragments; ++i) a[i] =
          load_matrices(left + swizzled(top + i * 16 + lane % 16, chunk + lane / 16));
      UNROLL for (int j = 0; j < kFragments; ++j) {
        const u32 column = side + j * 16 + lane / 16 * 8;
        const uint4 b = kRightHasRows ? load_transposed_matrices(right + swizzled(chunk * 8 + lane % 16, column / 8))
                                      : load_matrices(right + swizzled(column + lane % 8, chunk + lane / 8 % 2));
        UNROLL for (int i = 0; i < kFragments; ++i) {
          warp_multiply<T>(sums[i] + j * 8, a[i], b.x, b.y);
          warp_multiply<T>(sums[i] + j * 8 + 4, a[i], b.z, b.w);
        }
      }
    }
  }

  /// The lines of `right` are its columns or, with kRightHasRows, its rows. The epilogue gets positions within the
  /// product, moved on by `row_offset` and `column_offset`.
  template <class T, bool kRightHasRows, class Epilogue, class Args, class Left, class Right>
  INLINE static void run(const Args& a, const Place& place, const Left& left, const Right& right, i64 rows, i64 columns,
                         i64 depth, i64 row_offset, i64 column_offset) {
    const auto tile = [](u32 stage, int operand) {
      return shared_address(shared_memory) + (stage * 2 + operand) * kTileBytes;
    };
    const auto fetch_step = [&](u32 stage, i64 k) {
      if (k < depth) {
        fetch<T>(a, left, tile(stage, 0), place.row, k);
        fetch<T>(a, right, tile(stage, 1), kRightHasRows ? k : place.column, kRightHasRows ? place.column : k);
      }
      commit_copies();
    };
    take_turn();
    _Pragma("unroll 1") for (int stage = 0; stage < kStages - 1; ++stage) fetch_step(stage, stage * kSide);
    float sums[kFragments][kPatch / 2] = {};
    u32 stage = 0;
    _Pragma("unroll 1") for (i64 k = 0; k < depth; k += kSide, stage = (stage + 1) % kStages) {
      await_copies<kStages - 2>();
      __syncthreads();
      fetch_step((stage + kStages - 1) % kStages, k + (kStages - 1) * kSide);
      multiply<T, kRightHasRows>(tile(stage, 0), tile(stage, 1), sums);
    }

    // By way of shared memory, each thread gets consecutive columns.
    constexpr int kPitch = kSide + 8;
    float* const results = reinterpret_cast<float*>(shared_memory);
    __syncthreads();
    UNROLL for (int i = 0; i < kFragments; ++i) {
      UNROLL for (int j = 0; j < kPatch / 2; j += 2) {
        const u32 row = patch_row() + i * 16 + j / 2 % 2 * 8 + threadIdx.x % 32 / 4;
        const u32 column = patch_column() + j / 4 * 8 + threadIdx.x % 4 * 2;
        store_aligned<2>(results + row * kPitch + column, {sums[i][j], sums[i][j + 1]});
      }
    }
    __syncthreads();
    constexpr int kAcross = kSide / Epilogue::kWidth;
    constexpr int kAtOnce = kFragments;
    const u32 column = threadIdx.x % kAcross * Epilogue::kWidth;
    if (place.column + column >= columns) return;
    _Pragma("unroll 1") for (u32 first = threadIdx.x / kAcross; first < kSide; first += kAtOnce * kThreads / kAcross) {
      Epilogue epilogues[kAtOnce];
      UNROLL for (int phase = 0; phase < 2 * kAtOnce; ++phase) {
        const u32 row = first + phase % kAtOnce * (kThreads / kAcross);
        if (place.row + row >= rows) continue;
        const i64 at_row = row_offset + place.row + row, at_column = column_offset + place.column + column;
        Epilogue& epilogue = epilogues[phase % kAtOnce];
        if (phase < kAtOnce) epilogue.load_constants(a, at_row, at_column), epilogue.load(a, at_row, at_column);
        else
          epilogue.finish(a, at_row, at_column, load_aligned<Epilogue::kWidth>(results + row * kPitch + column).lanes);
      }
    }
  }
};
