// Matrix products in float32 or TF32, over operands with any layout.
#pragma once

#include "prelude.cuh"

namespace product {

constexpr int kThreads = 256;
constexpr int kDepth = 32;
/// Four more than a tile's depth, so that neither kind of read from shared memory conflicts.
constexpr int kPitch = kDepth + 4;
using Quad = Vector<float, 4>;

template <class T>
INLINE Quad widen(const Vector<T, 4>& x) {
  return {to_float(x[0]), to_float(x[1]), to_float(x[2]), to_float(x[3])};
}

/// Four elements from `k` on of a line whose elements lie `stride` apart. Those from `depth` on are zero.
template <class T, class Index>
INLINE Quad load_line(const T* line, i64 stride, Index k, Index depth) {
  const int count = scalar::min<Index>(4, depth - k);
  if (stride == 1) return widen(load_vector<4>(line + k, count));
  Quad result;
  UNROLL for (int i = 0; i < 4; ++i) result[i] = i < count ? to_float(line[(k + i) * stride]) : 0.0f;
  return result;
}

/// The same for the channels of a convolution's window, tap after tap.
template <bool kWholeQuads, class Window, class Args>
INLINE Quad load_window(const Args& a, const Window& window, int first_channel, int channels, int k) {
  Quad result = {};
  UNROLL for (int i = 0; i < (kWholeQuads ? 1 : 4); ++i) {
    const int tap = u32(k + i) / u32(channels);
    const int row = tap / Window::kColumns;
    const int column = tap % Window::kColumns;
    if (row >= Window::kRows || !window.has(a, row, column)) continue;
    const auto* element = window.at(a, row, column) + (first_channel + k + i - tap * channels);
    if constexpr (kWholeQuads) return widen(load_vector<4>(element));
    else result[i] = to_float(*element);
  }
  return result;
}

INLINE float round_to_tf32(float x) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return __uint_as_float(bits);
}

/// Moves kLines x kDepth elements of an operand to shared memory, by way of registers.
template <class Operand, int kLines, bool kTf32>
struct Loader {
  static constexpr int kCount = kLines / 32;
  const int line = Operand::kIsAlongDepth ? threadIdx.x / 8 : threadIdx.x % 32;
  const int k = 4 * (Operand::kIsAlongDepth ? threadIdx.x % 8 : threadIdx.x / 32);
  Operand operands[kCount];
  bool is_inside[kCount];
  Quad loaded[kCount];

  template <class Args>
  INLINE Loader(const Args& a, u32 batch, i64 first, i64 lines) {
    UNROLL for (int i = 0; i < kCount; ++i) {
      is_inside[i] = first + line + 32 * i < lines;
      operands[i].place(a, batch, first + line + 32 * i);
    }
  }
  template <class Args, class Index>
  INLINE void fetch(const Args& a, Index start, Index depth) {
    UNROLL for (int i = 0; i < kCount; ++i) {
      loaded[i] = is_inside[i] && start + k < depth ? operands[i].load(a, start + k) : Quad{};
    }
  }
  INLINE void put(float* tile) {
    UNROLL for (int i = 0; i < kCount; ++i) {
      UNROLL for (int l = 0; l < 4 && kTf32; ++l) loaded[i][l] = round_to_tf32(loaded[i][l]);
      store_aligned<4>(tile + (line + 32 * i) * kPitch + k, loaded[i]);
    }
  }
};

/// Each thread sums every 16th row and column of the tile.
template <int kRows, int kColumns>
struct ExactSums {
  float sums[kRows / 16][kColumns / 16] = {};

  INLINE static int row(int i) { return threadIdx.x / 16 + 16 * i; }
  INLINE static int column(int j) { return threadIdx.x % 16 + 16 * j; }
  INLINE void add(const float* left, const float* right) {
#pragma unroll 2
    for (int k = 0; k < kDepth; k += 4) {
      Quad y[kColumns / 16];
      UNROLL for (int j = 0; j < kColumns / 16; ++j) y[j] = load_aligned<4>(right + column(j) * kPitch + k);
      UNROLL for (int i = 0; i < kRows / 16; ++i) {
        const Quad x = load_aligned<4>(left + row(i) * kPitch + k);
        UNROLL for (int l = 0; l < 4; ++l) {
          UNROLL for (int j = 0; j < kColumns / 16; ++j) sums[i][j] = fmaf(x[l], y[j][l], sums[i][j]);
        }
      }
    }
  }
  INLINE void spill(float* tile, int pitch) const {
    UNROLL for (int i = 0; i < kRows / 16; ++i) {
      UNROLL for (int j = 0; j < kColumns / 16; ++j) tile[row(i) * pitch + column(j)] = sums[i][j];
    }
  }
};

/// The eight warps form two rows of four, on tensor cores.
template <int kRows, int kColumns>
struct Tf32Sums {
  float sums[kRows / 32][kColumns / 32][4] = {};

  INLINE static int row(int i) { return threadIdx.x / 128 * (kRows / 2) + 16 * i + threadIdx.x % 32 / 4; }
  INLINE static int first_column(int j) { return threadIdx.x / 32 % 4 * (kColumns / 4) + 8 * j; }
  INLINE void add(const float* left, const float* right) {
    UNROLL for (int k = threadIdx.x % 4, step = 0; step < kDepth / 8; ++step, k += 8) {
      UNROLL for (int i = 0; i < kRows / 32; ++i) {
        const u32* x = reinterpret_cast<const u32*>(left) + row(i) * kPitch + k;
        UNROLL for (int j = 0; j < kColumns / 32; ++j) {
          const u32* y = reinterpret_cast<const u32*>(right) + (first_column(j) + threadIdx.x % 32 / 4) * kPitch + k;
          float* sum = sums[i][j];
          asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
              : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
              : "r"(x[0]), "r"(x[8 * kPitch]), "r"(x[4]), "r"(x[8 * kPitch + 4]), "r"(y[0]), "r"(y[4]));
        }
      }
    }
  }
  INLINE void spill(float* tile, int pitch) const {
    UNROLL for (int i = 0; i < kRows / 32; ++i) {
      UNROLL for (int j = 0; j < kColumns / 32; ++j) {
        float* corner = tile + row(i) * pitch + first_column(j) + threadIdx.x % 4 * 2;
        UNROLL for (int l = 0; l < 4; ++l) corner[l / 2 * 8 * pitch + l % 2] = sums[i][j][l];
      }
    }
  }
};

/// Adds up the tiles of the blocks that split the depth, in a fixed order. True in the one block that gets the total.
template <int kRows, int kColumns>
INLINE bool gather_splits(float* tile, int pitch, float* partials, u32* arrivals) {
  constexpr int kElements = kRows * kColumns;
  float* shares = partials + i64(blockIdx.x) * gridDim.y * kElements;
  const auto in_tile = [&](int i) { return tile + i / kColumns * pitch + i % kColumns; };
  for (int i = 4 * threadIdx.x; i < kElements; i += 4 * kThreads) {
    store_aligned<4>(shares + blockIdx.y * kElements + i, load_aligned<4>(in_tile(i)));
  }
  __threadfence();
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(arrivals + blockIdx.x, gridDim.y - 1) == gridDim.y - 1))
    return false;
  __threadfence();
  for (int i = 4 * threadIdx.x; i < kElements; i += 4 * kThreads) {
    Quad total = {};
#pragma unroll 8
    for (int split = 0; split < gridDim.y; ++split) {
      const float4 share = __ldcg(reinterpret_cast<const float4*>(shares + split * kElements + i));
      total = {total[0] + share.x, total[1] + share.y, total[2] + share.z, total[3] + share.w};
    }
    store_aligned<4>(in_tile(i), total);
  }
  __syncthreads();
  return true;
}

/// Block x computes one tile of one of the batch's products, over the y-th share of the depth. `finish` takes kWidth
/// columns of a row.
template <class Left, class Right, template <int, int> class Sums, int kRows, int kColumns, int kWidth, bool kTf32,
          class Index, class Args, class Finish>
INLINE void run(const Args& a, i64 rows, i64 columns, Index depth, float* partials, u32* arrivals, Finish finish) {
  const u32 across = (columns + kColumns - 1) / kColumns;
  const u32 down = (rows + kRows - 1) / kRows;
  const u32 batch = blockIdx.x / across / down;
  const i64 first_row = i64(blockIdx.x / across % down) * kRows;
  const i64 first_column = i64(blockIdx.x % across) * kColumns;
  const Index share = ((depth + kDepth - 1) / kDepth + gridDim.y - 1) / gridDim.y * kDepth;
  const Index begin = share * blockIdx.y;
  const Index end = scalar::min<Index>(depth, begin + share);

  float* const tile = reinterpret_cast<float*>(shared_memory);
  Loader<Left, kRows, kTf32> left(a, batch, first_row, rows);
  Loader<Right, kColumns, kTf32> right(a, batch, first_column, columns);
  Sums<kRows, kColumns> sums;
  if (Right::kIsConstant) right.fetch(a, begin, end);
  take_turn();
  if (!Right::kIsConstant) right.fetch(a, begin, end);
  left.fetch(a, begin, end);
  for (Index k = begin; k < end; k += kDepth) {
    left.put(tile);
    right.put(tile + kRows * kPitch);
    __syncthreads();
    left.fetch(a, k + kDepth, end);
    right.fetch(a, k + kDepth, end);
    sums.add(tile, tile + kRows * kPitch);
    __syncthreads();
  }

  constexpr int kResultPitch = kColumns + 4;
  sums.spill(tile, kResultPitch);
  __syncthreads();
  if (gridDim.y > 1 && !gather_splits<kRows, kColumns>(tile, kResultPitch, partials, arrivals)) return;
  for (int i = kWidth * threadIdx.x; i < kRows * kColumns; i += kWidth * kThreads) {
    const int row = i / kColumns;
    const int column = i % kColumns;
    if (first_row + row >= rows || first_column + column >= columns) continue;
    finish(batch, first_row + row, first_column + column,
           load_aligned<kWidth>(tile + row * kResultPitch + column).lanes);
  }
}

}  // namespace product
