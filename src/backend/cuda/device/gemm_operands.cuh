// The left operand of a tiled product: the rows of a matrix or the windows of an image, and three ways to bring
// one step of them into a swizzled tile.
#pragma once

#include "tensor_core.cuh"

template <class Element>
struct MatrixRows {
  using Stored = Element;
  const Stored* data;
  i64 stride;
  u32 depth;
  static constexpr const Stored* fill = nullptr;

  struct Row {
    const Stored* start;
  };
  INLINE Row row(u32 index) const { return {data + index * stride}; }
  INLINE bool contains(const Row&, u32 k) const { return k < depth; }
  INLINE u32 chunk_length(u32 k) const {
    return depth % kChunk<Stored> == 0 ? kChunk<Stored> : min(u32(kChunk<Stored>), depth - k);
  }
  INLINE const Stored* address(const Row& row, u32 k) const { return row.start + k; }

  INLINE void copy_mapped(const TensorMap& map, u32 tile, u32 first_row, u32 k, Barrier barrier) const {
    map.copy_box(tile, k, first_row, barrier);
  }
};

struct ImageAxis {
  u32 input;
  u32 output;
  u32 taps;
  int stride;
  int dilation;
  int padding;
  /// In elements.
  i64 pitch;
};

/// Row i is the window of output pixel i, with `tap_depth` columns for each tap: its channels, then zeros.
template <class Element>
struct ImageWindows {
  using Stored = Element;
  const Stored* data;
  i64 image_pitch;
  ImageAxis y;
  ImageAxis x;
  u32 channels;
  u32 tap_depth;
  i64 channel_pitch;
  /// A chunk of what lies outside the image, if not zeros. A tensor map cannot give that.
  const Stored* fill;

  struct Row {
    const Stored* corner;
    int top;
    int left;
  };
  INLINE u32 image_of(u32 index) const { return index / x.output / y.output; }
  INLINE Row row(u32 index) const {
    const int top = int(index / x.output % y.output) * y.stride - y.padding;
    const int left = int(index % x.output) * x.stride - x.padding;
    return {data + image_of(index) * image_pitch + top * y.pitch + left * x.pitch, top, left};
  }
  INLINE int down(u32 k) const { return k / tap_depth / x.taps * y.dilation; }
  INLINE int across(u32 k) const { return k / tap_depth % x.taps * x.dilation; }
  INLINE bool contains(const Row& row, u32 k) const {
    return k < y.taps * x.taps * tap_depth && k % tap_depth < channels && u32(row.top + down(k)) < y.input &&
           u32(row.left + across(k)) < x.input;
  }
  INLINE u32 chunk_length(u32 k) const {
    return channels % kChunk<Stored> == 0 ? kChunk<Stored> : min(u32(kChunk<Stored>), channels - k % tap_depth);
  }
  INLINE const Stored* address(const Row& row, u32 k) const {
    return row.corner + (down(k) * y.pitch + across(k) * x.pitch + k % tap_depth * channel_pitch);
  }

  INLINE void copy_mapped(const TensorMap& map, u32 tile, u32 first_row, u32 k, Barrier barrier) const {
    const Row first = row(first_row);
    map.copy_taps(tile, k % tap_depth, first.left, first.top, image_of(first_row), across(k), down(k), barrier);
  }
};

enum class Fetch {
  /// One thread drives the copy engine through a tensor map.
  kMapped,
  /// Chunks of 16 bytes are contiguous, aligned and of the operand type.
  kChunks,
  kElements,
};

/// Threads that fetch by chunks or elements.
constexpr int kFetchThreads = 128;

/// One thread's share of fetching kRows rows. Rows past the last are zeros.
template <class T, int kRows, class Source>
class ChunkFetcher {
 public:
  INLINE ChunkFetcher(const Source& source, u32 first_row, u32 rows, u32 thread)
      : source_(source), thread_(thread), rows_left_(rows - first_row) {
    UNROLL for (int i = 0; i < kCount; ++i) rows_[i] = source.row(first_row + tile_row(i));
  }

  INLINE void fetch(u32 tile, u32 first_k, Barrier barrier) const {
    const u32 k = first_k + thread_ % 8 * kChunk<T>;
    const u32 target = tile + swizzled(tile_row(0), thread_ % 8);
    const u32 bytes = source_.chunk_length(k) * sizeof(T);
    UNROLL for (int i = 0; i < kCount; ++i) {
      const bool is_inside = tile_row(i) < rows_left_ && source_.contains(rows_[i], k);
      if (source_.fill != nullptr && !is_inside) {
        copy_cached_async(target + i * kRowsAtOnce * 128, source_.fill);
      } else {
        copy_async(target + i * kRowsAtOnce * 128, source_.address(rows_[i], k), is_inside ? bytes : 0);
      }
    }
    barrier.arrive_after_copies();
  }

 private:
  static constexpr int kRowsAtOnce = kFetchThreads / 8;
  static constexpr int kCount = kRows / kRowsAtOnce;

  INLINE u32 tile_row(int i) const { return i * kRowsAtOnce + thread_ / 8; }

  const Source& source_;
  u32 thread_;
  u32 rows_left_;
  typename Source::Row rows_[kCount];
};

/// The same for any layout, with the last row repeated. A thread keeps to one row, so that a warp shares the arithmetic
/// on k.
template <class T, int kRows, class Source>
class ElementFetcher {
  static_assert(kRows == kFetchThreads || 2 * kRows == kFetchThreads);

 public:
  INLINE ElementFetcher(const Source& source, u32 first_row, u32 rows, u32 thread)
      : source_(source), thread_(thread), row_(source.row(min(first_row + thread % kRows, rows - 1))) {}

  INLINE void fetch(u32 tile, u32 first_k, Barrier barrier) const {
    // Written as a loop, the compiler may merge the parts and lose their constants.
    if (thread_ < kRows) {
      fetch_chunks<0>(tile, first_k);
    } else if constexpr (kParts == 2) {
      fetch_chunks<kCount>(tile, first_k);
    }
    barrier.arrive();
  }

 private:
  static constexpr int kParts = kFetchThreads / kRows;
  static constexpr int kCount = 8 / kParts;

  template <int kFirstChunk>
  INLINE void fetch_chunks(u32 tile, u32 first_k) const {
    using Stored = typename Source::Stored;
    const Stored outside = source_.fill != nullptr ? *source_.fill : Stored{};
    Vector<Stored, kChunk<T>> chunks[kCount];
    UNROLL for (int i = 0; i < kCount; ++i) {
      UNROLL for (int j = 0; j < kChunk<T>; ++j) {
        const u32 k = first_k + (kFirstChunk + i) * kChunk<T> + j;
        chunks[i][j] = outside;
        if (source_.contains(row_, k)) chunks[i][j] = *source_.address(row_, k);
      }
    }
    UNROLL for (int i = 0; i < kCount; ++i) {
      store_shared(tile + swizzled(thread_ % kRows, kFirstChunk + i), narrow_chunk<T>(chunks[i]));
    }
  }

  const Source& source_;
  u32 thread_;
  typename Source::Row row_;
};
