// Matrix products in float32, over operands with any layout.
#pragma once

#include "async.cuh"

namespace product {

constexpr int kThreads = 256;
/// Each warp sums a patch this high. Where a tile has fewer patches than warps, several share the depth.
constexpr int kPatchRows = 32;
using Quad = Vector<float, 4>;

/// Puts `*source`, or zero, in shared memory.
template <class T>
INLINE void fetch_element(float* target, const T* source, bool is_inside) {
  if constexpr (sizeof(T) == sizeof(float)) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(target)), "l"(source),
                 "r"(is_inside ? 4 : 0)
                 : "memory");
  } else {
    *target = is_inside ? to_float(*source) : 0.0f;
  }
}

/// The same for four elements that lie `stride` apart, of which the first `count` are inside. Aligned quads are
/// contiguous, and wholly inside or outside.
template <bool kIsAligned, class T>
INLINE void fetch_quad(float* target, const T* source, i64 stride, int count) {
  if constexpr (kIsAligned && sizeof(T) == sizeof(float)) {
    copy_async(shared_address(target), source, count > 0 ? 16 : 0);
  } else if (count <= 0) {
    store_aligned<4>(target, Quad{});
  } else if (sizeof(T) == sizeof(float) && stride == 1 && u64(source) % sizeof(Quad) == 0) {
    copy_async(shared_address(target), source, 4 * scalar::min(count, 4));
  } else {
    UNROLL for (int i = 0; i < 4; ++i) fetch_element(target + i, i < count ? source + i * stride : source, i < count);
  }
}

/// Elements k to k + 3 of a convolution's window, tap after tap.
template <bool kWholeQuads, bool kIsAligned, class Window, class Args>
INLINE void fetch_window(float* target, const Args& a, const Window& window, int first_channel, int channels, int k,
                         int count) {
  UNROLL for (int i = 0; i < (kWholeQuads ? 1 : 4); ++i) {
    const u32 tap = u32(k + i) / u32(channels);
    const int row = tap / Window::kColumns;
    const int column = tap % Window::kColumns;
    const bool is_inside = i < count && window.has(a, row, column);
    const auto* element = window.at(a, row, column) + int(first_channel + k + i - tap * channels);
    if constexpr (kWholeQuads) fetch_quad<kIsAligned>(target, element, 1, is_inside ? 4 : 0);
    else if (is_inside) fetch_element(target + i, element, true);
    else target[i] = 0;
  }
}

/// Moves kLines x kDepth elements of an operand to shared memory.
template <class Operand, int kLines, int kDepth, int kPitch>
struct Loader {
  static constexpr int kCount = kLines / 32;
  const int line = Operand::kIsAlongDepth ? threadIdx.x / 8 : threadIdx.x % 32;
  const int first = 4 * (Operand::kIsAlongDepth ? threadIdx.x % 8 : threadIdx.x / 32);
  Operand operands[kCount];
  bool is_inside[kCount];

  template <class Args>
  INLINE Loader(const Args& a, u32 batch, i64 first_line, i64 lines) {
    UNROLL for (int i = 0; i < kCount; ++i) {
      is_inside[i] = first_line + line + 32 * i < lines;
      operands[i].place(a, batch, first_line + line + 32 * i);
    }
  }
  template <class Args, class Index>
  INLINE void fetch(const Args& a, float* tile, Index start, Index end) {
    UNROLL for (int k = first, part = 0; part < kDepth / 32; ++part, k += 32) {
      const int count = scalar::min<Index>(4, end - start - k);
      UNROLL for (int i = 0; i < kCount; ++i) operands[i].fetch(a, tile + (line + 32 * i) * kPitch + k, start + k,
                                                                is_inside[i] ? count : 0);
    }
  }
};

/// Each lane sums every fourth row and every eighth column of the patch.
template <int kPatchColumns>
struct Sums {
  static constexpr int kCount = kPatchColumns / 8;
  static constexpr int kPatchPitch = kPatchColumns + 8;
  float sums[8][kCount] = {};

  // Shared memory serves 16-byte loads twice as fast when each four lanes in a row ask for only two addresses.
  INLINE static u32 row() { return threadIdx.x / 2 % 2 + threadIdx.x / 16 % 2 * 2; }
  INLINE static u32 column() { return threadIdx.x % 2 + threadIdx.x / 4 % 4 * 2; }

  /// Four elements of the depth. Where the right operand has its pairs swapped, the factors of each multiply-add lie in
  /// different register banks.
  template <int kPitch, bool kIsSwapped>
  INLINE void add(const float* left, const float* right) {
    Quad y[kCount];
    UNROLL for (int j = 0; j < kCount; ++j) y[j] = load_aligned<4>(right + (column() + 8 * j) * kPitch);
    UNROLL for (int i = 0; i < 8; ++i) {
      const Quad x = load_aligned<4>(left + (row() + 4 * i) * kPitch);
      UNROLL for (int l = 0; l < 4; ++l) {
        UNROLL for (int j = 0; j < kCount; ++j) sums[i][j] = fmaf(x[l], y[j][l ^ kIsSwapped], sums[i][j]);
      }
    }
  }
  INLINE void spill(float* patch) const {
    UNROLL for (int i = 0; i < 8; ++i) {
      UNROLL for (int j = 0; j < kCount; ++j) patch[(row() + 4 * i) * kPatchPitch + column() + 8 * j] = sums[i][j];
    }
  }
};

INLINE void add_to(Quad& total, const Quad& part) { UNROLL for (int l = 0; l < 4; ++l) total[l] += part[l]; }

/// Adds up the results of the blocks that split the depth, in a fixed order. True in the one block that gets the total.
template <int kCount>
INLINE bool gather_splits(Quad (&results)[kCount], float* partials, u32* arrivals) {
  constexpr int kElements = 4 * kCount * kThreads;
  float* const shares = partials + i64(blockIdx.x) * gridDim.y * kElements + 4 * threadIdx.x;
  UNROLL for (int i = 0; i < kCount; ++i)
      store_aligned<4>(shares + blockIdx.y * kElements + 4 * kThreads * i, results[i]);
  __syncthreads();
  u32 earlier = 0;
  if (threadIdx.x == 0) {
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(arrivals + blockIdx.x), "r"(gridDim.y - 1)
                 : "memory");
  }
  if (!__syncthreads_or(earlier == gridDim.y - 1)) return false;
  constexpr int kAtOnce = 16 / kCount;
  UNROLL for (int i = 0; i < kCount; ++i) results[i] = {};
  for (int first = 0; first < gridDim.y; first += kAtOnce) {
    float4 parts[kAtOnce * kCount] = {};
    UNROLL for (int i = 0; i < kAtOnce * kCount; ++i) {
      const int split = first + i / kCount;
      if (split < gridDim.y)
        parts[i] = __ldcg(reinterpret_cast<const float4*>(shares + split * kElements) + i % kCount * kThreads);
    }
    UNROLL for (int i = 0; i < kAtOnce * kCount; ++i)
        add_to(results[i % kCount], {parts[i].x, parts[i].y, parts[i].z, parts[i].w});
  }
  return true;
}

/// Block x computes one tile of one of the batch's products, over the y-th share of the depth. `locate` turns a batch,
/// row and column into the epilogue's row and column.
template <class Left, class Right, class Epilogue, int kRows, int kColumns, int kDepth, int kStages, int kUnrolling,
          class Index, class Args, class Locate>
INLINE void run(const Args& a, i64 rows, i64 columns, Index depth, float* partials, u32* arrivals, Locate locate) {
  // Eight lines in a row then start in different banks.
  constexpr int kPitch = kDepth + 4;
  constexpr int kPatchColumns = kColumns % 64 == 0 ? 64 : 48;
  constexpr int kPatchPitch = Sums<kPatchColumns>::kPatchPitch;
  constexpr int kAcross = kColumns / kPatchColumns;
  constexpr int kPatches = kRows / kPatchRows * kAcross;
  constexpr int kSharers = kThreads / 32 / kPatches;
  const u32 across = (columns + kColumns - 1) / kColumns;
  const u32 down = (rows + kRows - 1) / kRows;
  const u32 batch = blockIdx.x / across / down;
  const i64 first_row = i64(blockIdx.x / across % down) * kRows;
  const i64 first_column = i64(blockIdx.x % across) * kColumns;
  const Index share = ((depth + kDepth - 1) / kDepth + gridDim.y - 1) / gridDim.y * kDepth;
  const Index begin = share * blockIdx.y;
  const Index end = scalar::min<Index>(depth, begin + share);

  float* const memory = reinterpret_cast<float*>(shared_memory);
  const auto left_tile = [&](int stage) { return memory + stage * (kRows + kColumns) * kPitch; };
  const auto right_tile = [&](int stage) { return left_tile(stage) + kRows * kPitch; };
  Loader<Left, kRows, kDepth, kPitch> left(a, batch, first_row, rows);
  Loader<Right, kColumns, kDepth, kPitch> right(a, batch, first_column, columns);
  if (!Right::kIsConstant) take_turn();
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1 && begin + stage * kDepth < end; ++stage)
    right.fetch(a, right_tile(stage), Index(begin + stage * kDepth), end);
  if (Right::kIsConstant) take_turn();
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1; ++stage) {
    if (begin + stage * kDepth < end) left.fetch(a, left_tile(stage), Index(begin + stage * kDepth), end);
    commit_copies();
  }

  const int warp = threadIdx.x / 32;
  constexpr int kWarpDepth = kDepth / kSharers;
  const int left_start = warp % kPatches / kAcross * kPatchRows * kPitch + warp / kPatches * kWarpDepth;
  const int right_start = warp % kAcross * kPatchColumns * kPitch + warp / kPatches * kWarpDepth;
  Sums<kPatchColumns> sums;
  int stage = 0;
  for (Index k = begin; k < end; k += kDepth, stage = stage + 1 == kStages ? 0 : stage + 1) {
    await_copies<kStages - 2>();
    __syncthreads();
    if (const Index ahead = k + (kStages - 1) * kDepth; ahead < end) {
      const int free = stage == 0 ? kStages - 1 : stage - 1;
      left.fetch(a, left_tile(free), ahead, end);
      right.fetch(a, right_tile(free), ahead, end);
    }
    commit_copies();
#pragma unroll kUnrolling
    for (int part = 0; part < kWarpDepth; part += 4) {
      sums.template add<kPitch, Right::kIsSwapped>(left_tile(stage) + left_start + part,
                                                   right_tile(stage) + right_start + part);
    }
  }
  __syncthreads();
  sums.spill(memory + warp * kPatchRows * kPatchPitch);
  __syncthreads();

  constexpr int kCount = kRows * kColumns / 4 / kThreads;
  const auto column_of = [](int i) { return 4 * (i * kThreads + threadIdx.x) % kColumns; };
  const auto row_of = [](int i) { return 4 * (i * kThreads + threadIdx.x) / kColumns; };
  Quad results[kCount] = {};
  UNROLL for (int i = 0; i < kCount * kSharers; ++i) {
    const u32 row = row_of(i % kCount), column = column_of(i % kCount);
    const u32 patch = i / kCount * kPatches + row / kPatchRows * kAcross + column / kPatchColumns;
    add_to(results[i % kCount],
           load_aligned<4>(memory + (patch * kPatchRows + row % kPatchRows) * kPatchPitch + column % kPatchColumns));
  }
  if (partials != nullptr && gridDim.y > 1 && !gather_splits(results, partials, arrivals)) return;

  // The loads of several epilogues are in flight together.
  constexpr int kParts = 4 / Epilogue::kWidth;
  constexpr int kAtOnce = kCount * kParts % 4 == 0 ? 4 : kCount % 3 == 0 ? 3 : 2;
  UNROLL for (int first = 0; first < kCount * kParts; first += kAtOnce) {
    Epilogue epilogues[kAtOnce];
    UNROLL for (int phase = 0; phase < 2 * kAtOnce; ++phase) {
      const int i = (first + phase % kAtOnce) / kParts, lane = (first + phase % kAtOnce) % kParts * Epilogue::kWidth;
      i64 at_row = first_row + row_of(i), at_column = first_column + column_of(i) + lane;
      if (at_row >= rows || at_column >= columns) continue;
      locate(batch, at_row, at_column);
      Epilogue& epilogue = epilogues[phase % kAtOnce];
      if (phase < kAtOnce) epilogue.load_constants(a, at_row, at_column), epilogue.load(a, at_row, at_column);
      else epilogue.finish(a, at_row, at_column, results[i].lanes + lane);
    }
  }
}

}  // namespace product
