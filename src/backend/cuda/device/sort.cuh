// A stable sort of rows by unsigned keys: runs are sorted in shared memory, then merged many at a time.
#pragma once

#include "prelude.cuh"

namespace sorting {

/// Keys whose order is that of the values, with NaN above every number and both zeros equal.
INLINE u64 key_of(double x) {
  if (x != x) return ~0ull;
  const u64 bits = x == 0 ? 0 : __double_as_longlong(x);
  return bits >> 63 ? ~bits : bits | 1ull << 63;
}
INLINE u64 key_of(float x) { return key_of(double(x)); }
template <class T>
INLINE u64 key_of(T x) {
  return scalar::kIsSigned<T> ? u64(i64(x)) ^ 1ull << 63 : u64(x);
}

/// Rows of `length` elements, sorted within each run. Only a run's first `kept` elements are there.
struct Runs {
  u64* keys;
  i64* positions;
};

struct Shape {
  i64 length;
  i64 kept;
  /// [rows, kept], written by whichever kernel is left with one run per row.
  i64* result;

  INLINE void put(const Runs& runs, i64 run_length, i64 row, i64 start, i64 rank, u64 key, i64 position) const {
    if (rank >= kept) return;
    if (length <= run_length) {
      result[row * kept + rank] = position;
    } else {
      runs.keys[row * length + start + rank] = key;
      runs.positions[row * length + start + rank] = position;
    }
  }
};

/// A bitonic sort of one run by each block.
template <int kRun, class Key>
INLINE void sort_run(const Shape& shape, const Runs& target, Key key) {
  __shared__ u64 keys[kRun];
  __shared__ u16 places[kRun];
  const u32 runs = (shape.length + kRun - 1) / kRun;
  const i64 row = blockIdx.x / runs;
  const i64 start = i64(blockIdx.x % runs) * kRun;
  const int count = scalar::min<i64>(kRun, shape.length - start);
  const int padded = count <= 1 ? 1 : 1 << (32 - __clz(count - 1));
  for (int i = threadIdx.x; i < padded; i += blockDim.x) {
    keys[i] = i < count ? key(row, start + i) : ~0ull;
    places[i] = i;
  }
  for (int size = 2; size <= padded; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < padded / 2; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (distance - 1));
        const int high = low + distance;
        const u64 x = keys[low], y = keys[high];
        const u16 p = places[low], q = places[high];
        if ((x < y || (x == y && p < q)) == ((low & size) == 0)) continue;
        keys[low] = y, keys[high] = x;
        places[low] = q, places[high] = p;
      }
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x)
    shape.put(target, kRun, row, start, i, keys[i], start + places[i]);
}

/// Each thread finds one element's rank among kWays neighbouring runs.
template <int kWays>
INLINE void merge_runs(const Shape& shape, i64 rows, i64 run_length, const Runs& source, const Runs& target) {
  const i64 element = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 row = element / shape.length;
  const i64 column = element % shape.length;
  i64 rank = column % run_length;
  if (row >= rows || rank >= shape.kept) return;
  const u64 key = source.keys[element];
  const i64 own = column - rank;
  const i64 start = column - column % (run_length * kWays);
  const i64 end = scalar::min(shape.length, start + run_length * kWays);
  for (i64 other = start; other < end && rank < shape.kept; other += run_length) {
    if (other == own) continue;
    const u64* keys = source.keys + row * shape.length + other;
    i64 low = 0;
    for (i64 high = scalar::min(scalar::min(run_length, end - other), shape.kept); low < high;) {
      const i64 middle = (low + high) / 2;
      if (keys[middle] < key || (keys[middle] == key && other < own)) low = middle + 1;
      else high = middle;
    }
    rank += low;
  }
  shape.put(target, run_length * kWays, row, start, rank, key, source.positions[element]);
}

}  // namespace sorting
